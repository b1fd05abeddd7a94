"""From a trained module to a fitted model."""

from typing import Any

import torch

from ddde.model.calibration import Calibration
from ddde.model.fitted import FittedModel
from ddde.model.scorer import Scorer
from ddde.training.module import DDDEModule
from ddde.training.paired import SIZED_EPOCHS, PairedDataModule
from ddde.training.quiet import fast_arithmetic, train_quietly

# The paper's method has no early stopping and learns slowly, so sized epochs run for longer.
PAPER_EPOCHS = 60


def default_epochs(module: Any) -> int:
    return PAPER_EPOCHS if module.settings.get("method") == "paper" else SIZED_EPOCHS


def assemble(module: DDDEModule, data: PairedDataModule) -> FittedModel:
    """Conclude the density and, where the test rows are for that, calibrate a detector on it."""
    with fast_arithmetic():
        density, notes = module.cpu().conclude(data)
        model = FittedModel(
            data.schema, density, notes=[*data.notes, *notes], images=data.image_source
        )
        if data.calibrates and module.settings.method != "paper" and not data.of_images:
            model.scorer = Scorer.fit(
                density, torch.cat([data.train, data.validation.float()]), data.seed
            )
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
