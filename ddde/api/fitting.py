"""From a trained module to a fitted model."""

from typing import Any

import torch

from ddde.data.variables import Number
from ddde.density.base import Density
from ddde.density.features import FLOAT32_LIMIT
from ddde.model.calibration import Calibration
from ddde.model.fitted import FittedModel
from ddde.model.image_scorer import ImageScorer
from ddde.model.scorer import Scorer
from ddde.training.module import DDDEModule
from ddde.training.paired import SIZED_EPOCHS, PairedDataModule
from ddde.training.quiet import fast_arithmetic, train_quietly

# The paper's method has no early stopping and learns slowly, so sized epochs run for longer.
PAPER_EPOCHS = 60


def default_epochs(module: Any) -> int:
    return PAPER_EPOCHS if module.settings.get("method") == "paper" else SIZED_EPOCHS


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
        density, notes = module.cpu().conclude(data)
        model = FittedModel(
            data.schema, density, notes=[*data.notes, *notes], images=data.image_source
        )
        if module.settings.method != "paper" and (data.calibrates or data.of_images):
            model.scorer = _scorer(density, data)
    if data.calibrates:
        model.calibration = Calibration.of(model.evaluate(data.test_values)[1], data.contamination)
    return model


def fit_quietly(
    module: DDDEModule, data: PairedDataModule, epochs: int | None = None, **options: Any
) -> FittedModel:
    data.setup()
    with fast_arithmetic():
        module.prepare(data)
    if module.needs_training:
        train_quietly(module, data, epochs or default_epochs(module), **options)
    return assemble(module, data)
