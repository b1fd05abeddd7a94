"""From trained networks to a model: its scorer, its sample critic and its calibration."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch

from ddde import devices
from ddde.api import calibrating, photo_fitting
from ddde.density import sizing
from ddde.density.base import Density
from ddde.density.conditionals import Conditionals
from ddde.density.features import FLOAT32_LIMIT
from ddde.density.joint import JointDensity
from ddde.density.row_blocks import fast_arithmetic
from ddde.errors import InputError
from ddde.model.anomaly_score import AnomalyScore
from ddde.model.density_score import DensityScore
from ddde.model.fitted import FittedModel, Scorer, standardised
from ddde.model.image_score import ImageScore
from ddde.model.whole_row_score import WholeRowScore
from ddde.model.wide_score import WideScore
from ddde.preparation.prepared import PreparedTable
from ddde.tasks.sampling.resampling import fitted_critic
from ddde.tasks.sampling.sampler import Sampler

SMALL_ROWS = 5000
# A fit does not wait for a sample critic if its density rejects more draws than this share allows.
LEAST_ACCEPTANCE = 0.05


def _scorer(model: FittedModel, prepared: PreparedTable) -> Scorer:
    x = torch.cat(
        [prepared.train, prepared.validation.clamp(-FLOAT32_LIMIT, FLOAT32_LIMIT).float()]
    )
    if model.conditionals and sizing.is_wide(prepared.layout):
        return WideScore.fit(
            prepared.schema, model.density, prepared.train, prepared.validation, prepared.seed
        )
    if model.conditionals:
        return AnomalyScore.fit(model.density, model.conditional_model, x, prepared.seed)
    if prepared.source != "images":
        return DensityScore.fit(model.density, x, prepared.seed)
    return ImageScore.fit(prepared.schema, x, prepared.image_shape, prepared.seed)


def _take_in_calibration_rows(model: FittedModel, prepared: PreparedTable) -> None:
    """Place a small table's centres among all its rows. New rows then lie no further off, so the rate still holds."""
    placed = model.scorer.whole_row if isinstance(model.scorer, AnomalyScore) else model.scorer
    # An entity's held-out rows could make a centre of their own.
    has_entities = model.schema.structure and model.schema.structure.entity
    if len(prepared.train) >= SMALL_ROWS or prepared.contamination or has_entities:
        return
    if isinstance(placed, WholeRowScore | WideScore) and placed.columns:
        held_out = np.concatenate([prepared.validation_values, prepared.test_values])
        placed.place(
            torch.cat([prepared.train, standardised(model.schema, held_out)]), prepared.seed
        )


def _fit_sample_critic(model: FittedModel, prepared: PreparedTable) -> None:
    if (
        prepared.examples is None
        or not model.schema.source_formats
        or sizing.is_wide(prepared.layout)
    ):
        return
    if isinstance(model.density, JointDensity) and model.density.acceptance < LEAST_ACCEPTANCE:
        return
    draw = partial(Sampler(model).values, rng=np.random.default_rng([prepared.seed, 4]))
    # A model that cannot draw says so when it is asked to, and can still score.
    with suppress(InputError):
        model.sample_critic = fitted_critic(
            model.schema, *prepared.examples, prepared.validation_values, draw
        )


def finish(
    prepared: PreparedTable,
    density: Density,
    conditionals: Conditionals | None,
    notes: Sequence[str] = (),
    scores: bool = True,
) -> FittedModel:
    """Return the model of these networks. It is a detector if the test rows are for calibration.

    Args:
        notes: What the density's user should know about it.
        scores: False to rank rows by -log p alone, as the paper does. A detector of images never does.
    """
    model = FittedModel(
        prepared.schema,
        density,
        conditionals=conditionals,
        constraints=prepared.constraints,
        notes=[*prepared.notes, *notes],
        images=prepared.images,
        fingerprint=prepared.fingerprint,
        roles=prepared.roles,
    )
    are_images = prepared.source == "images"
    with fast_arithmetic():
        if prepared.photos:
            return photo_fitting.finish(
                model, prepared.photos, prepared.contamination, prepared.seed
            )
        if (prepared.calibrates and are_images) or (scores and (prepared.calibrates or are_images)):
            model.scorer = _scorer(model, prepared)
    _fit_sample_critic(model, prepared)
    if prepared.calibrates:
        calibrating.calibrate(model.for_job(prepared.test_values.size), prepared)
        model.to(devices.CPU)
        _take_in_calibration_rows(model, prepared)
    return model
