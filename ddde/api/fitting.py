"""From rows to a fitted model: the density, then a table's conditionals, then the finish."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from ddde.api import conditional_fitting
from ddde.api.finishing import finish
from ddde.density import sizing
from ddde.density.row_blocks import fast_arithmetic
from ddde.model.fitted import FittedModel
from ddde.preparation.prepared import PreparedTable
from ddde.training.module import DDDEModule
from ddde.training.paired import PairedDataModule, PreparedDataModule
from ddde.training.trainer import quiet_trainer, train


def default_epochs(module: Any) -> int:
    return module.method.epochs if isinstance(module, DDDEModule) else sizing.EPOCHS


def assemble(module: DDDEModule, data: PairedDataModule) -> FittedModel:
    """Return a trained module's model. A table's conditionals are trained first, if it has none yet."""
    module.cpu().prepare(data)
    prepared = data.prepared
    finished = module.finished
    if prepared.source == "table" and finished.conditionals is None:
        finished.conditionals = conditional_fitting.second_stage(module, data)
    with fast_arithmetic():
        density = module.finalise().float()
    return finish(prepared, density, finished.conditionals, finished.notes, module.method.scores)


def train_density(
    module: DDDEModule, data: PairedDataModule, trainer: Trainer, checkpoint: Path | None = None
) -> None:
    """Train the first stage, carrying on from the ``checkpoint`` if it exists."""
    if trainer.is_global_zero:
        module.prepare(data)
    if trainer.world_size > 1 or module.needs_training:
        train(trainer, module, data, checkpoint)


def fit(
    module: DDDEModule, data: PairedDataModule, trainer: Trainer, checkpoint: Path | None = None
) -> FittedModel | None:
    """The one fit: of the command line, the estimators and the benchmarks.

    Returns:
        The model on the first rank, and None on the others.
    """
    train_density(module, data, trainer, checkpoint)
    return assemble(module, data) if trainer.is_global_zero else None


def fit_quietly(
    module: DDDEModule,
    data: PairedDataModule | PreparedTable,
    epochs: int | None = None,
    checkpoint: Path | None = None,
    **options: Any,
) -> FittedModel:
    """:func:`fit` on one device, printing nothing. ``options`` are the Trainer's."""
    if isinstance(data, PreparedTable):
        data = PreparedDataModule(data)
    trainer = quiet_trainer(epochs or default_epochs(module), checkpoint, **options)
    model = fit(module, data, trainer, checkpoint)
    assert model is not None
    return model
