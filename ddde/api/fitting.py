"""From rows to a fitted model."""

import copy
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

from ddde.api import calibrating, photo_fitting
from ddde.arrays import Array
from ddde.density import sizing
from ddde.density.blocks import fast_arithmetic
from ddde.density.conditionals import Conditionals
from ddde.density.features import FLOAT32_LIMIT
from ddde.errors import InputError
from ddde.io.tables import Table
from ddde.model.asking import Asking
from ddde.model.chain_scorer import ChainScorer
from ddde.model.fitted import FittedModel
from ddde.model.image_scorer import ImageScorer
from ddde.model.scorer import Scorer
from ddde.schema.cells import Spelling
from ddde.schema.schema import Schema
from ddde.training import splits
from ddde.training.methods import ConditionalsOnly
from ddde.training.module import DDDEModule
from ddde.training.paired import SIZED_EPOCHS, GivenRows, PairedDataModule
from ddde.training.processes import in_processes
from ddde.training.progress import Progress
from ddde.training.quiet import quiet_trainer, train
from ddde.training.updating import LaterRows, continued


def default_epochs(module: Any) -> int:
    return int(module.method.epochs) if isinstance(module, DDDEModule) else SIZED_EPOCHS


def _scorer(model: FittedModel, data: PairedDataModule) -> Scorer | ChainScorer | ImageScorer:
    x = torch.cat([data.train, data.validation.clamp(-FLOAT32_LIMIT, FLOAT32_LIMIT).float()])
    if model.conditionals:
        return Scorer.fit(model.density, model.asking, x, data.seed)
    if not data.of_images:
        return ChainScorer.fit(model.density, x, data.seed)
    return ImageScorer.fit(data.schema, x, data.image_shape, data.seed)


def assemble(module: DDDEModule, data: PairedDataModule) -> FittedModel:
    """Conclude the density and, where the test rows are for that, calibrate a detector on it."""
    with fast_arithmetic():
        data.setup()
        module.prepare(data)
        density, notes = module.cpu().conclude()
        model = FittedModel(
            data.schema,
            density,
            copy.deepcopy(module.conditionals.chosen()).float() if module.conditionals else None,
            notes=[*data.notes, *notes],
            images=data.image_source,
            fingerprint=data.fingerprint()
            | ({"first": data.first_rows} if data.first_rows else {}),
            roles=data.roles,
        )
        if photos := getattr(data, "photos", None):
            return photo_fitting.finish(model, photos, data.contamination, data.seed)
        if (module.method.scores and (data.calibrates or data.of_images)) or (
            data.calibrates and data.of_images
        ):
            model.scorer = _scorer(model, data)
    if data.calibrates:
        calibrating.calibrate(model, data, module.earlier)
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


def fit_conditionals(data: PairedDataModule, effort: float = 1.5, **options: Any) -> FittedModel:
    """For tasks that ask only about cells. ``options`` are the Trainer's.

    Args:
        effort: The factor on the usual steps. Some of the time that a density would take is free.
    """
    module = DDDEModule()
    module.method = ConditionalsOnly(module.settings)
    data.is_table, data.calibrates, data.is_saved = True, False, False
    data.setup()
    steps = effort * sizing.conditionals_steps(*data.train.shape)
    data.steps_per_epoch = math.ceil(steps / module.method.epochs)
    return fit_quietly(module, data, **options)


def _fit_fold(data: GivenRows, effort: float, progress: bool) -> Conditionals:
    bars = [Progress("Fitting", metrics=False)] if progress else []
    return fit_conditionals(data, effort, callbacks=bars).asking.network


def fit_folds(
    schema: Schema, values: Array, folds: int, seed: int, effort: float, progress: bool = False
) -> tuple[Array, list[Asking]]:
    """Each row's fold, and for each fold conditionals that saw neither its rows nor their copies."""
    rng = np.random.default_rng(seed)
    fold = splits.tickets(values, rng).argsort(kind="stable").argsort() * folds // len(values)
    fits: list[Callable[[], Conditionals]] = []
    for k in range(folds):
        data = GivenRows(schema, rng.permutation(values[fold != k]), seed=seed)
        # The fits run side by side where they can, so the last one's bar stands for all.
        fits.append(partial(_fit_fold, data, effort, progress and k == folds - 1))
    return fold, [Asking(schema, network, padded=False) for network in in_processes(fits)]


def update(
    model: FittedModel, table: Table, spelling: Spelling, seed: int, **options: Any
) -> FittedModel:
    """A new model that has taken in these later rows. ``options`` are the Trainer's."""
    if model.images is not None:
        raise InputError("A model of images cannot be updated; fit the folder again.")
    data = LaterRows(model, table, spelling, seed)
    module, epochs = continued(model, data)
    updated = fit_quietly(module, data, epochs, **options)
    updated.from_array, updated.parameters = model.from_array, model.parameters
    return updated
