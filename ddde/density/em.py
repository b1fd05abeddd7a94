"""Fitting the Gaussian mixture by expectation-maximisation, and sizing it on held-out rows."""

import math
from collections.abc import Iterator
from operator import itemgetter

import torch
from torch import Tensor

from ddde.density.chain_least_squares import tame
from ddde.density.features import Layout
from ddde.density.gaussians import GaussianMixture
from ddde.density.row_blocks import in_blocks

MAX_ROWS = 20_000
# Wider rows are clustered on their principal components, then fitted once in full.
CLUSTER_COLUMNS = 40
# A smaller component would be little more than a stored training row.
MIN_MEMBERS = 2.5
RANKS = (0, 2, 6, 16, 48)
RIDGES = (0.0, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0)


class Clusters:
    """Soft clusters of the rows and their moments, from which mixtures of any smoothness follow.

    Args:
        ridge: The variance added to every column while clustering.
    """

    def __init__(
        self, layout: Layout, x: Tensor, count: int, seed: int, ridge: float = 0.0, rounds: int = 40
    ) -> None:
        generator = torch.Generator().manual_seed(seed)
        x = x[torch.randperm(len(x), generator=generator)[:MAX_ROWS]]
        x = x[tame(layout.numbers(x))]
        self.layout = layout
        self.levels = layout.level_index(x)
        values = layout.numbers(x).T.contiguous()
        self.floor = layout.step[layout.numeric] ** 2 / 12
        reduced = values
        floor = self.floor + ridge
        if len(values) > CLUSTER_COLUMNS and count > 1:
            centred = values - values.mean(1, keepdim=True)
            basis = leading_axes(centred, generator)
            reduced = basis.T @ centred
            floor = basis.T.square() @ floor + 1e-3
        share = self._start(reduced, min(count, len(x)), generator)
        previous = -math.inf
        for _ in range(rounds if len(share) > 1 else 0):
            share = _populated(share)
            mean, covariance = _moments(reduced, share)
            whiten = _whiten(covariance, share.sum(1), floor)
            joint = (whiten @ (reduced - mean)).square_().sum(1).mul_(-0.5)
            joint += whiten.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)
            joint += self._log_level(share)[:, self.levels.T].sum(1) + share.mean(1, True).log()
            share = (joint - joint.amax(0)).clamp_min_(-30).softmax(0)
            fit = float(joint.amax(0).mean())
            if abs(fit - previous) < 2e-3:
                break
            previous = fit
        share = _populated(share)
        self.mean, self.covariance = _moments(values, share)
        self.size = share.sum(1)
        self.log_level = self._log_level(torch.cat([share, torch.ones_like(share[:1])]))

    def _start(self, values: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """A few rounds of k-means, on a random projection where there are categories."""
        codes = torch.randn(self.layout.total_levels, 8, generator=generator) / 4
        points = torch.cat([values.T.asinh(), codes[self.levels].sum(1)], 1)
        return k_means(points, count, generator, rounds=5)

    def _log_level(self, share: Tensor) -> Tensor:
        """Each cluster's level frequencies, drawn a little towards those of all rows."""
        owner = self.layout.level_owner
        counts = share.new_zeros(len(share), len(owner))
        for column in self.levels.T:
            counts.index_add_(1, column, share)
        counts += 2 * (counts.sum(0) + 0.5) / share.sum()
        totals = counts.new_zeros(len(share), self.levels.shape[1]).index_add_(1, owner, counts)
        return (counts / totals[:, owner]).log()

    def mixture(self, ridge: float = 0.0, rank: int | None = None) -> GaussianMixture:
        """The mixture with ``ridge`` added to every variance; of low rank plus noise given a rank."""
        covariance = (
            self.covariance if rank is None else _factored(self.covariance, rank, self.floor)
        )
        mixture = GaussianMixture(self.layout, len(self.mean))
        weight = torch.cat([self.size, self.size.new_full((1,), 0.1)])
        mixture.log_weight = (weight / weight.sum()).log()[:, None]
        mixture.mean = self.mean
        mixture.log_level = self.log_level
        mixture.whiten = _whiten(covariance, self.size, self.floor + ridge)
        return mixture


def leading_axes(centred: Tensor, generator: torch.Generator) -> Tensor:
    """Return a basis (d, 40) of about the principal subspace of values (d, n), by subspace iteration."""
    basis = torch.randn(len(centred), CLUSTER_COLUMNS, generator=generator)
    for _ in range(4):
        basis = torch.linalg.qr(centred @ (centred.T @ basis)).Q
    return basis


def k_means(points: Tensor, count: int, generator: torch.Generator, rounds: int = 10) -> Tensor:
    """Return the clusters' memberships (count, n) of points (n, d), as zeros and ones."""
    centres = _spread_out(points[:5000], count, generator)
    for _ in range(rounds):
        share = torch.eye(count)[:, torch.cdist(points, centres).argmin(1)]
        centres = share @ points / share.sum(1, keepdim=True).clamp_min(1)
    return share


def _spread_out(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Greedy k-means++ seeds. Not scikit-learn's: a resumed run needs the very same seeds."""
    chosen = [0]
    nearest = (points - points[0]).square().sum(1)
    for _ in range(count - 1):
        tries = torch.multinomial(nearest + 1e-12, 4, replacement=True, generator=generator)
        after = torch.cdist(points[tries], points).square().minimum(nearest)
        best = after.sum(1).argmin()
        chosen.append(int(tries[best]))
        nearest = after[best]
    return points[chosen]


def _populated(share: Tensor) -> Tensor:
    size = share.sum(1)
    kept = share[size >= min(MIN_MEMBERS, float(size.max()))] + 1e-12
    return kept / kept.sum(0)


def _moments(values: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    """Means (k, d, 1) and covariances (k, d, d) of values (d, n) under shares (k, n)."""
    weight = share / share.sum(1, keepdim=True)
    mean = (weight @ values.T)[..., None]
    covariances = []
    for centre, row_weight in zip(mean, weight, strict=True):
        members = (row_weight > 1e-4 * row_weight.max()).nonzero()[:, 0]
        scaled = ((values.index_select(1, members) - centre) * row_weight[members].sqrt()).double()
        covariances.append(scaled @ scaled.T)
    return mean, torch.stack(covariances)


def _factored(covariance: Tensor, rank: int, floor: Tensor) -> Tensor:
    """Factor analysis: L Lᵀ + diagonal noise, with L of this rank, by a few subspace iterations."""
    variance = covariance.diagonal(dim1=1, dim2=2)
    generator = torch.Generator().manual_seed(0)
    basis = torch.randn(*variance.shape, rank, generator=generator, dtype=covariance.dtype)
    loadings = 0 * basis
    noise = variance
    for _ in range(6 if rank else 0):
        unit = (noise + floor + 1e-9).sqrt()[..., None]
        basis = torch.linalg.qr(covariance @ (basis / unit) / unit).Q
        strengths, turn = torch.linalg.eigh(basis.mT @ (covariance @ (basis / unit) / unit))
        loadings = unit * (basis @ turn) * (strengths - 1).clamp_min(0).sqrt()[:, None]
        noise = (variance - loadings.square().sum(2)).maximum(0.01 * noise)
    return loadings @ loadings.mT + noise.diag_embed()


def _whiten(covariance: Tensor, size: Tensor, floor: Tensor) -> Tensor:
    """Inverse Cholesky factors, after shrinking small clusters towards the pooled covariance."""
    pooled = (covariance * (size / size.sum())[:, None, None]).sum(0)
    prior = (2 / (size + 2))[:, None, None]
    diagonal = floor + 1e-9 * pooled.diagonal() + 1e-12
    factor = torch.linalg.cholesky(covariance.lerp(pooled, prior.double()) + diagonal.diag())
    identity = torch.eye(len(floor), dtype=factor.dtype)
    inverse: Tensor = torch.linalg.solve_triangular(factor, identity, upper=False)
    return inverse.float()


def most_components(layout: Layout, rows: int) -> int:
    """The component count that the rows can support and that stays cheap to store and score."""
    return max(1, min(64, rows // 15, 8_000_000 // (len(layout.numeric) ** 2 + 1)))


def fit_reference(
    layout: Layout, train: Tensor, validation: Tensor, seed: int, limit: int
) -> GaussianMixture:
    """Double the components, each count with its best ridge or rank, while held-out likelihood rises."""

    def held_out(mixture: GaussianMixture) -> float:
        return float(in_blocks(mixture.log_prob, validation[:2048], mixture.device, 256).mean())

    limit = min(limit, most_components(layout, len(train)))
    # With few rows a column, a handful of held-out rows could pick a singular fit by luck.
    ridges = [r for r in RIDGES if r >= min(0.03, (len(layout.numeric) / len(train)) ** 3 - 1e-3)]
    ranks = [rank for rank in RANKS if 2 * rank < min(len(layout.numeric), len(train))]

    def best_of(mixtures: Iterator[GaussianMixture]) -> list[tuple[float, GaussianMixture]]:
        """The best of a series of mixtures, which is left as soon as it turns down."""
        best: list[tuple[float, GaussianMixture]] = []
        for mixture in mixtures:
            score = held_out(mixture)
            if best and score < best[0][0] - 0.01:
                break
            best = [max([*best, (score, mixture)], key=itemgetter(0))]
        return best

    fits: list[tuple[float, GaussianMixture]] = []
    for count in (2**power for power in range(limit.bit_length())):
        clusters = Clusters(layout, train, count, seed)
        full = best_of(clusters.mixture(ridge) for ridge in ridges)
        factored = best_of(clusters.mixture(ridges[0], rank) for rank in ranks)
        fits.append(max(full + factored, key=itemgetter(0)))
        if len(fits) > 2 and max(score for score, _ in fits[-2:]) < fits[-3][0]:
            break
    return max(fits, key=itemgetter(0))[1]
