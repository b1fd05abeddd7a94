"""Estimators from a saved model, a checkpoint or a trained module."""

import copy
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

from ddde.api.classifier import Classifier
from ddde.api.estimators import estimator_of
from ddde.model import folder, store
from ddde.model.fitted_classifier import FittedClassifier


def from_module(module: Any, datamodule: Any = None) -> Any:
    """The finished model of a trained ``DDDEModule`` or ``WeightedClassifierModule``.

    It is an :class:`AnomalyDetector` if the module's DataModule, or the one given, has calibration rows.
    """
    from ddde.api.fitting import assemble
    from ddde.training.module import DDDEModule

    if not isinstance(module, DDDEModule):
        return Classifier(module.model())
    data = datamodule or module.data
    model = module.cpu().model() if data is None else assemble(module, data)
    model.from_array = list(model.schema.by_name) == [*map(str, range(len(model.schema.columns)))]
    model.parameters = {"method": module.settings.method}
    return estimator_of(model)


def load(
    path: str | PathLike[str],
    *,
    critic: nn.Module | None = None,
    density: nn.Module | None = None,
    classifier: nn.Module | None = None,
    device: str = "auto",
) -> Any:
    """Open a saved model, a run's folder or a ``.ckpt`` file, as the class that was saved.

    A file never says what code to run, so for a network of your own, pass one of the same shape.
    A folder's density or detector answers on the ``device``, which by default is the CPU.
    """
    # The weights go into copies, so that one network can open several models.
    path = Path(path)
    (critic, density, classifier) = copy.deepcopy((critic, density, classifier))
    if path.suffix == ".ckpt" and path.is_file():
        from ddde.training.checkpoints import read_checkpoint
        from ddde.training.classifier import WeightedClassifierModule
        from ddde.training.module import DDDEModule

        of_density = "features" in read_checkpoint(path).get("ddde", ())
        given = {"critic": critic, "density": density} if of_density else {"classifier": classifier}
        own: dict[str, Any] = {
            name: network for name, network in given.items() if network is not None
        }
        kind = DDDEModule if of_density else WeightedClassifierModule
        return from_module(kind.load_from_checkpoint(path, "cpu", weights_only=True, **own))
    if store.kind(path) == "classifier":
        return Classifier(FittedClassifier.load(path, classifier))
    return estimator_of(folder.load(path, density if critic is None else critic), device)
