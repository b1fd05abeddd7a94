"""From rows to a fitted model."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from ddde.density.base import Density
from ddde.density.blocks import fast_arithmetic
from ddde.density.features import FLOAT32_LIMIT
from ddde.model.calibration import Calibration
from ddde.model.fitted import FittedModel
from ddde.model.image_scorer import ImageScorer
from ddde.model.scorer import Scorer
from ddde.schema.variables import Number
from ddde.training.module import DDDEModule
from ddde.training.paired import SIZED_EPOCHS, PairedDataModule
from ddde.training.quiet import quiet_trainer, train


def default_epochs(module: Any) -> int:
    return int(module.method.epochs) if isinstance(module, DDDEModule) else SIZED_EPOCHS


def _scorer(density: Density, data: PairedDataModule) -> Scorer | ImageScorer:
    x = torch.cat([data.train, data.validation.clamp(-FLOAT32_LIMIT, FLOAT32_LIMIT).float()])
    if not data.of_images:
        return Scorer.fit(density, x, data.seed)
    numbers = [variable for variable in data.schema.variables if isinstance(variable, Number)]
    origin, unit = torch.tensor([(number.centre, number.scale) for number in numbers]).T
    return ImageScorer.fit(x, origin, unit, data.image_shape, data.seed)


def assemble(module: DDDEModule, data: PairedDataModule) -> FittedModel:
    """Conclude the density and, where the test rows are for that, calibrate a detector on it."""
    with fast_arithmetic():
        data.setup()
        module.prepare(data)
        density, notes = module.cpu().conclude()
        model = FittedModel(
            data.schema,
            density,
            notes=[*data.notes, *notes],
            images=data.image_source,
            fingerprint=data.fingerprint(),
        )
        if module.method.scores and (data.calibrates or data.of_images):
            model.scorer = _scorer(density, data)
    if data.calibrates:
        model.calibration = Calibration.of(model.evaluate(data.test_values)[1], data.contamination)
    return model


def fit(
    module: DDDEModule, data: PairedDataModule, trainer: Trainer, checkpoint: Path | None = None
) -> FittedModel | None:
    """The one fit: of the command line, the estimators and the benchmarks.

    Args:
        checkpoint: Training carries on from it, if it exists.

    Returns:
        The model on the first rank, and None on the others.
    """
    data.setup()
    if trainer.is_global_zero:
        module.prepare(data)
    if trainer.world_size > 1 or module.needs_training:
        train(trainer, module, data, checkpoint)
    return assemble(module, data) if trainer.is_global_zero else None


def fit_quietly(
    module: DDDEModule,
    data: PairedDataModule,
    epochs: int | None = None,
    checkpoint: Path | None = None,
    **options: Any,
) -> FittedModel:
    """:func:`fit` on one device, printing nothing. ``options`` are the Trainer's."""
    model = fit(
        module,
        data,
        quiet_trainer(epochs or default_epochs(module), checkpoint, **options),
        checkpoint,
    )
    assert model is not None
    return model
