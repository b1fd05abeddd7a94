"""Fitting a density on patches, and calibrating photos by cross-fitting, so that every one counts."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import kneighbors_graph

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
from ddde.model.patch_model import PatchDensity, PatchModel, patch_schema, view_scores, worst
from ddde.preparation.photo_features import Photos
from ddde.preparation.prepared import PreparedTable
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
# A near copy lies within this share of the distance to a photo's last neighbour.
NEIGHBOURS = 16
NEAR = 0.65
# The least share of the false alarms that the whole image, or its patches, get.
LEAST_SHARE = 0.2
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


def fit_patches(patches: Array, seed: int, held_out: Array | None = None) -> PatchDensity:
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
    return PatchDensity(density, centre, (basis / scale).contiguous())


def _near_copies(rows: Array) -> Array:
    """Number the photos, alike for those that are mirrored, lightened or other copies of one."""
    count = int(np.clip(len(rows) // 4, 1, NEIGHBOURS))
    graph = kneighbors_graph(rows, count, mode="distance")
    distances = graph.data.reshape(-1, count)
    graph.data = (distances <= NEAR * distances.max(1, keepdims=True)).ravel()
    graph.eliminate_zeros()
    return np.asarray(connected_components(graph, directed=False)[1])


def _folds(rows: Array, seed: int) -> Array:
    """Neighbouring files are often shots of one thing, so short runs of them stay together, as copies do."""
    copies = _near_copies(rows)
    run = int(np.clip((copies.max() + 1) // (4 * FOLDS), 1, RUN))
    return Splitter(len(rows), np.random.default_rng(seed), entities=1 + copies // run).folds(FOLDS)


def _fitted(model: FittedModel, photos: Photos, kept: Array, seed: int) -> FittedModel:
    """Fit the scorers of the whole image and of its patches on the ``kept`` photos."""
    rows = standardised(model.schema, photos.rows[kept][: em.MAX_ROWS])
    scorer = ImageScore.fit(model.schema, rows, None, seed)
    samples = zip(photos.patches, photos.owners, strict=True)
    grids = [fit_patches(patches[kept[owners]], seed) for patches, owners in samples]
    return replace(model, scorer=scorer, patches=PatchModel(grids))


def _cross_fitted(
    model: FittedModel, photos: Photos, kept: Array, chosen: Array, seed: int
) -> tuple[Array, Array]:
    """Score the chosen photos out of fold.

    Returns:
        The signal of each view, (n, views); and the highest and the median surprise of the finest grid, (n, 2).
    """
    fold = _folds(photos.rows, seed)
    signals = np.zeros((len(chosen), 1 + len(photos.patches)))
    levels = np.zeros((len(chosen), 2))
    for number in np.unique(fold[chosen]):
        own = np.flatnonzero(fold[chosen] == number)
        others = kept & (fold != number)
        apart = _fitted(model, photos, others if others.sum() > 1 else kept, seed)
        assert apart.patches is not None
        signals[own, 0] = apart.row_scores(photos.rows[chosen[own]].astype(float))[1]
        for place, seen in zip(own, photos.again(chosen[own]), strict=True):
            maps = apart.patches.maps(seen.grids)
            signals[place, 1:] = [*map(worst, maps)]
            levels[place] = maps[0].max(), np.median(maps[0])
    return signals, levels


def _shares(rows: Array, grids: int) -> list[float]:
    """Photos of one product are told by their details, and photos of varied things by what they show.

    With v the variance of the unit-length features, the whole image's share is v³ / (v³ + (1 - v)³).
    """
    variance = min(float(rows.var(0).sum()), 1.0)
    whole = variance**3 / (variance**3 + (1 - variance) ** 3)
    whole = float(np.clip(whole, LEAST_SHARE, 1 - LEAST_SHARE))
    return [whole, *[(1 - whole) / grids] * grids]


def _each_against_the_others(signals: Array, is_good: Array, shares: list[float]) -> Array:
    """Join each photo's views as a new photo's would be, by the other good photos' signals."""
    scores = []
    for place, own in enumerate(signals):
        others = is_good & (np.arange(len(signals)) != place)
        scores.append(view_scores(own[None], signals[others], shares)[0])
    return np.array(scores)


def finish(model: FittedModel, photos: Photos, contamination: float, seed: int) -> FittedModel:
    """Return the model with its scorers, fitted on every photo, and their calibration."""
    count = len(photos.rows)
    kept = np.ones(count, bool)
    most = count if contamination else MAX_CALIBRATION
    chosen = np.sort(np.random.default_rng(seed).permutation(count)[:most])
    shares = _shares(photos.rows, len(photos.patches))
    signals, levels = _cross_fitted(model, photos, kept, chosen, seed)
    is_good = kept[chosen]
    scores = _each_against_the_others(signals, is_good, shares)
    if contamination:
        strangest = np.argsort(-scores)
        kept[strangest[: math.ceil(MARGIN * contamination * count)]] = False
        is_good[strangest[: math.ceil(contamination * count)]] = False
        signals, levels = _cross_fitted(model, photos, kept, chosen, seed)
        scores = _each_against_the_others(signals, is_good, shares)
    model = _fitted(model, photos, kept, seed)
    assert model.patches is not None
    model.calibration = Calibration.of(scores, contamination)
    model.patches = replace(
        model.patches,
        shares=shares,
        references=signals[is_good].tolist(),
        outline=Calibration.of(levels[:, 0], contamination).cut(OUTLINED),
        usual=float(np.median(levels[:, 1])),
    )
    model.notes.append(
        f"Calibrated on {counted(len(chosen), 'photo')}, each scored by a fit without it. "
        f"Patches get {1 - shares[0]:.0%} of the false alarms, and the whole image the rest."
    )
    return model
