"""From rows to a fitted model."""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

from ddde import devices
from ddde.api import calibrating, photo_fitting
from ddde.arrays import Array
from ddde.density import sizing
from ddde.density.conditionals import Conditionals
from ddde.density.features import FLOAT32_LIMIT
from ddde.density.joint import JointDensity
from ddde.density.row_blocks import fast_arithmetic
from ddde.errors import InputError
from ddde.io.tables import Table
from ddde.model.anomaly_score import AnomalyScore
from ddde.model.conditional_model import ConditionalModel
from ddde.model.density_score import DensityScore
from ddde.model.fitted import FittedModel, Scorer, standardised
from ddde.model.image_score import ImageScore
from ddde.model.whole_row_score import WholeRowScore
from ddde.model.wide_score import WideScore
from ddde.schema.cells import ParseOptions
from ddde.schema.schema import Schema
from ddde.structure.splits import Splitter
from ddde.tasks.sampling.resampling import fitted_critic
from ddde.tasks.sampling.sampler import Sampler
from ddde.training.data.options import FitOptions
from ddde.training.methods import ConditionalsOnly
from ddde.training.module import DDDEModule
from ddde.training.paired import SIZED_EPOCHS, PairedDataModule, ValuesDataModule
from ddde.training.parallel_fits import in_processes
from ddde.training.progress import Progress
from ddde.training.trainer import quiet_trainer, train
from ddde.training.updating import UpdateDataModule, continued

SMALL_ROWS = 5000
# A fit does not wait for a sample critic if its density rejects more draws than this share allows.
LEAST_ACCEPTANCE = 0.05


def default_epochs(module: Any) -> int:
    return int(module.networks.method.epochs) if isinstance(module, DDDEModule) else SIZED_EPOCHS


def _scorer(model: FittedModel, data: PairedDataModule) -> Scorer:
    x = torch.cat([data.train, data.validation.clamp(-FLOAT32_LIMIT, FLOAT32_LIMIT).float()])
    if model.conditionals and sizing.is_wide(data.layout):
        return WideScore.fit(data.schema, model.density, data.train, data.validation, data.seed)
    if model.conditionals:
        return AnomalyScore.fit(model.density, model.conditional_model, x, data.seed)
    if not data.options.images:
        return DensityScore.fit(model.density, x, data.seed)
    return ImageScore.fit(data.schema, x, data.image_shape, data.seed)


def _take_in_calibration_rows(model: FittedModel, data: PairedDataModule) -> None:
    """Place a small table's centres among all its rows. New rows then lie no further off, so the rate still holds."""
    placed = model.scorer.whole_row if isinstance(model.scorer, AnomalyScore) else model.scorer
    # An entity's held-out rows could make a centre of their own.
    has_entities = model.schema.structure and model.schema.structure.entity
    if len(data.train) >= SMALL_ROWS or data.options.contamination or has_entities:
        return
    if isinstance(placed, WholeRowScore | WideScore) and placed.columns:
        held_out = np.concatenate([data.validation_values, data.test_values])
        placed.place(torch.cat([data.train, standardised(model.schema, held_out)]), data.seed)


def _fit_sample_critic(model: FittedModel, data: PairedDataModule) -> None:
    if data.examples is None or not model.schema.source_formats or sizing.is_wide(data.layout):
        return
    if isinstance(model.density, JointDensity) and model.density.acceptance < LEAST_ACCEPTANCE:
        return
    draw = partial(Sampler(model).values, rng=np.random.default_rng([data.seed, 4]))
    # A model that cannot draw says so when it is asked to, and can still score.
    with suppress(InputError):
        model.sample_critic = fitted_critic(
            model.schema, *data.examples, data.validation_values, draw
        )


def assemble(module: DDDEModule, data: PairedDataModule) -> FittedModel:
    """Conclude the density and, where the test rows are for that, calibrate a detector on it."""
    with fast_arithmetic():
        data.setup()
        module.prepare(data)
        model = module.cpu().networks.model(final=True)
        model.conditionals = model.conditionals and copy.deepcopy(model.conditionals).float()
        model.notes = [*data.notes, *model.notes]
        model.fingerprint = data.fingerprint() | (
            {"first": data.first_rows} if data.first_rows else {}
        )
        model.roles = data.roles
        model.from_array = data.options.from_array
        if photos := getattr(data, "photos", None):
            return photo_fitting.finish(model, photos, data.options.contamination, data.seed)
        if (module.networks.method.scores and (data.options.calibrated or data.options.images)) or (
            data.options.calibrated and data.options.images
        ):
            model.scorer = _scorer(model, data)
    _fit_sample_critic(model, data)
    if data.options.calibrated:
        calibrating.calibrate(model.for_job(data.test_values.size), data)
        model.to(devices.CPU)
        _take_in_calibration_rows(model, data)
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
    if trainer.world_size > 1 or module.networks.needs_training:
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


def fit_conditionals(data: PairedDataModule, **options: Any) -> FittedModel:
    """Fit a table for tasks that ask only about its cells. ``options`` are the Trainer's."""
    module = DDDEModule()
    module.networks.method = ConditionalsOnly(module.settings)
    data.setup()
    steps = data.options.conditionals_effort * sizing.conditionals_steps(*data.train.shape)
    data.steps_per_epoch = math.ceil(steps / ConditionalsOnly.epochs)
    return fit_quietly(module, data, **options)


def _fit_fold(data: ValuesDataModule, progress: bool) -> Conditionals:
    bars = [Progress("Fitting", metrics=False)] if progress else []
    return fit_conditionals(data, callbacks=bars).conditional_model.network


def fit_folds(
    schema: Schema,
    values: Array,
    folds: int,
    seed: int,
    options: FitOptions,
    progress: bool = False,
) -> tuple[Array, list[ConditionalModel]]:
    """Each row's fold, and for each fold conditionals that saw neither its rows nor their copies."""
    rng = np.random.default_rng(seed)
    fold = Splitter.of(values, rng).folds(folds)
    fits: list[Callable[[], Conditionals]] = []
    for k in range(folds):
        data = ValuesDataModule(
            schema, rng.permutation(values[fold != k]), None, options, seed=seed
        )
        # The fits run side by side where they can, so the last one's bar stands for all.
        fits.append(partial(_fit_fold, data, progress and k == folds - 1))
    device = devices.for_job(values.size)
    networks = (network.to(device) for network in in_processes(fits))
    return fold, [ConditionalModel(schema, network, padded=False) for network in networks]


def update(
    model: FittedModel, table: Table, parse_options: ParseOptions, seed: int, **options: Any
) -> FittedModel:
    """A new model that has taken in these later rows. ``options`` are the Trainer's."""
    if model.images is not None:
        raise InputError("A model of images cannot be updated; fit the folder again.")
    data = UpdateDataModule(model, table, parse_options, seed)
    data.setup()
    if data.unchanged is not None:
        return data.unchanged
    module, epochs = continued(model, data)
    updated = fit_quietly(module, data, epochs, **options)
    updated.from_array = model.from_array
    updated.parameters = model.parameters
    return updated
