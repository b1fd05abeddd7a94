"""Fitting a density on patches, and calibrating photos by cross-fitting, so that every one counts."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ddde.arrays import Array
from ddde.density import em, sizing
from ddde.density.base import Density
from ddde.density.gaussians import GaussianMixture
from ddde.density.joint import JointDensity
from ddde.density.row_blocks import fast_arithmetic
from ddde.errors import counted
from ddde.model.calibration import Calibration
from ddde.model.fitted import FittedModel, standardised
from ddde.model.image_score import ImageScore
from ddde.model.patch_model import PatchModel, patch_schema, whole_share, worst
from ddde.preparation.photo_features import Photos
from ddde.preparation.prepared import PreparedTable
from ddde.structure.duplicates import groups_of
from ddde.structure.splits import Splitter
from ddde.training.data.randomness import seeded
from ddde.training.methods import Start
from ddde.training.module import DDDEModule
from ddde.training.paired import PreparedDataModule
from ddde.training.trainer import train_quietly

FOLDS = 5
RUN = 5
MAX_CALIBRATION = 1000
MAX_WIDTH = 384
CRITIC_ROWS = 2048
MARGIN = 1.5
OUTLINED = 0.1
# Likelihood is a poor guide to defects, so the number of Gaussians is set and not chosen.
COMPONENTS = 16
PATCHES_A_COMPONENT = 200


def _with_critic(prepared: PreparedTable, reference: GaussianMixture) -> Density:
    with seeded(prepared.seed):
        joint = JointDensity(reference.layout, reference, sizing.JOINT_HIDDEN)
    module = DDDEModule("mixture")
    module.adopt(Start(joint))
    train_quietly(module, PreparedDataModule(prepared), sizing.EPOCHS)
    best: Density = module.cpu().network.best
    return best


def fit_patches(patches: Array, seed: int, held_out: Array | None = None) -> PatchModel:
    """Fit the patches' density. Given ``held_out`` patches to stop on, a critic is trained and kept too."""
    x = torch.tensor(patches).float()
    centre = x.mean(0)
    basis = torch.eye(x.shape[1])
    if x.shape[1] > MAX_WIDTH:
        basis = torch.linalg.eigh(x.T.cov()).eigenvectors[:, -MAX_WIDTH:]
    x = (x - centre) @ basis
    scale = x.var(0).mean().sqrt().clamp_min(1e-6)
    values = (x / scale).numpy()
    stopping = values[:0]
    if held_out is not None:
        stopping = ((torch.tensor(held_out[:CRITIC_ROWS]).float() - centre) @ basis / scale).numpy()
    prepared = PreparedTable.of(patch_schema(x.shape[1]), values, stopping, values[:0], seed)
    count = min(max(len(values) // PATCHES_A_COMPONENT, 1), COMPONENTS)
    with fast_arithmetic():
        mixture = em.Clusters(prepared.layout, prepared.train, count, seed, rounds=10).mixture()
    density = mixture if held_out is None else _with_critic(prepared, mixture)
    return PatchModel(density, centre, (basis / scale).contiguous())


def _folds(rows: Array, seed: int) -> Array:
    """Neighbouring files are often shots of one thing, so short runs of them stay together, as copies do."""
    copies = groups_of([*rows.T])
    run = int(np.clip((copies.max() + 1) // (4 * FOLDS), 1, RUN))
    return Splitter(len(rows), np.random.default_rng(seed), entities=1 + copies // run).folds(FOLDS)


def _fitted(model: FittedModel, photos: Photos, kept: Array, seed: int) -> FittedModel:
    """The scorers of the whole image and of its patches, from the ``kept`` photos."""
    scorer = ImageScore.fit(
        model.schema, standardised(model.schema, photos.rows[kept][: em.MAX_ROWS]), None, seed
    )
    return replace(
        model, scorer=scorer, patches=fit_patches(photos.patches[kept[photos.owners]], seed)
    )


def _cross_fitted(
    model: FittedModel, photos: Photos, kept: Array, chosen: Array, seed: int
) -> Array:
    """Score the chosen photos out of fold: as a whole, and by their worst, highest and median patch."""
    fold = _folds(photos.rows, seed)
    found = np.zeros((len(chosen), 4))
    for number in np.unique(fold[chosen]):
        own = fold[chosen] == number
        others = kept & (fold != number)
        apart: Any = _fitted(model, photos, others if others.sum() > 1 else kept, seed)
        maps = (apart.patches.surprises(each.patches) for each in photos.again(chosen[own]))
        found[own, 0] = apart.row_scores(photos.rows[chosen[own]].astype(float))[1]
        found[own, 1:] = [(worst(each), each.max(), np.median(each)) for each in maps]
    return found


def _weighed(found: Array, rows: Array) -> dict[str, Any]:
    middle, high = np.quantile(found[:, :2], [0.5, 0.9], axis=0)
    share = whole_share(rows)
    weights = np.array([share, 1 - share]) / (high - middle).clip(1e-3 * np.abs(middle) + 1e-9)
    return {"origin": middle.tolist(), "weights": weights.tolist()}


def finish(model: FittedModel, photos: Photos, contamination: float, seed: int) -> FittedModel:
    """The model with its scorers, fitted on every photo, and their calibration."""
    count = len(photos.rows)
    kept = np.ones(len(photos.rows), bool)
    chosen = np.sort(
        np.random.default_rng(seed).permutation(count)[
            : count if contamination else MAX_CALIBRATION
        ]
    )
    found = _cross_fitted(model, photos, kept, chosen, seed)
    weighed = _weighed(found, photos.rows)
    scores = (found[:, :2] - weighed["origin"]) @ weighed["weights"]
    if contamination:
        kept[np.argsort(-scores)[: int(np.ceil(MARGIN * contamination * count))]] = False
        found = _cross_fitted(model, photos, kept, chosen, seed)
        weighed = _weighed(found, photos.rows[kept])
        scores = (found[:, :2] - weighed["origin"]) @ weighed["weights"]
    model = _fitted(model, photos, kept, seed)
    assert model.patches is not None
    model.calibration = Calibration.of(scores, contamination)
    outline = Calibration.of(found[:, 2], contamination).cut(OUTLINED)
    model.patches = replace(
        model.patches, outline=outline, usual=float(np.median(found[:, 3])), **weighed
    )
    local = 1 - whole_share(photos.rows[kept])
    model.notes.append(
        f"Calibrated on {counted(len(chosen), 'photo')}, each scored by a fit without it. "
        f"Patches count for {local:.0%} of the score, and the whole image for the rest."
    )
    return model
