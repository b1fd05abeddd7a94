"""Each number's Gaussian regression on whichever of the others are known."""

import torch
from torch import Tensor, nn

# A pattern of known cells costs the cube of its size, so wide tables go in groups of related columns.
GROUP = 40
MAX_ROWS = 4000
ROUNDS = 10
GPU_PATTERNS = 4096
# A row is left out of the fit if a residual is this many times its column's 95th percentile.
FAR = 4.0


def _patterns(covariance: Tensor, known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Invert the covariance of the known cells, for each distinct row of ``known``, with zeros elsewhere.

    Returns:
        The patterns (m, d), their inverses (m, d, d), and each row's pattern (n,).
    """
    if known.is_cpu or len(known) > GPU_PATTERNS:
        bits = 2 ** torch.arange(known.shape[1], device=known.device)
        codes, index = (known * bits).sum(1).unique(return_inverse=True)
        patterns = codes[:, None] & bits > 0
    else:
        # A GPU inverts a training batch's patterns sooner than it could say which are distinct.
        patterns, index = known, torch.arange(len(known), device=known.device)
    both = patterns[:, :, None] & patterns[:, None]
    identity = torch.eye(known.shape[1], dtype=covariance.dtype, device=known.device)
    return patterns, torch.linalg.inv_ex(covariance.where(both, identity)).inverse * both, index


def _regress(covariance: Tensor, centred: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of every cell given the other known ones of its row, each (n, d)."""
    if (known.is_cpu or len(known) > GPU_PATTERNS) and known.all():
        inverse = torch.linalg.inv(covariance)
        variance = 1 / inverse.diagonal()
        return centred @ (inverse * -variance).fill_diagonal_(0), variance.expand(len(known), -1)
    patterns, inverse, index = _patterns(covariance, known)
    own = inverse.diagonal(dim1=1, dim2=2)
    onto_unknown = covariance @ inverse
    slopes = torch.where(patterns[..., None], inverse / -own[..., None], onto_unknown)
    slopes.diagonal(dim1=1, dim2=2).zero_()
    left = covariance.diag() - (onto_unknown * covariance).sum(2)
    variance = torch.where(patterns, 1 / own, left)
    if len(patterns) == 1:
        return centred.where(known, 0) @ slopes[0].T, variance.expand(len(known), -1)
    return (slopes[index] * centred.where(known, 0)[:, None]).sum(2), variance[index]


def _trimmed_fit(values: Tensor, known: Tensor, ordinary: Tensor, step: Tensor) -> list[Tensor]:
    """The mean and covariance, by expectation-maximisation without the rows that break the fit."""
    count, width = values.shape
    mean = values.new_zeros(width)
    covariance = torch.eye(width, dtype=values.dtype)
    # Shrinkage vanishes quickly with many rows, so that exact relations between columns survive.
    shrink = min(1.0, (2 * width / count) ** 3)
    for _ in range(ROUNDS):
        expected = mean + _regress(covariance, values - mean, known)[0]
        miss = (values - expected).abs().where(ordinary, torch.nan)
        far = (miss > FAR * (miss.nanquantile(0.95, 0, interpolation="higher") + step)).any(1)
        kept = ~far | (far.float().mean() > 0.5)
        filled = values.where(known, expected)[kept]
        _, inverse, index = _patterns(covariance, known[kept])
        usual = (inverse * (index.bincount() / len(index))[:, None, None]).sum(0)
        unknown = covariance - covariance @ usual @ covariance
        mean = filled.mean(0)
        covariance = (filled - mean).T @ (filled - mean) / len(filled) + (unknown + unknown.T) / 2
        # The millionth keeps it invertible when it is stored as float32.
        floor = (shrink + 1e-6) * covariance.diag() + step**2 / 12 + 1e-7
        covariance = (1 - shrink) * covariance + floor.diag()
    return [mean.float(), covariance.float()]


class LinearConditionals(nn.Module):
    """A Gaussian over ``numbers`` columns, independent between groups of them."""

    order: Tensor
    mean: Tensor
    covariance: Tensor

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.groups = max(-(-numbers // GROUP), 1)
        self.register_buffer("order", torch.arange(numbers))
        self.register_buffer("mean", torch.zeros(numbers))
        # Each column's covariances with those of its group.
        self.register_buffer("covariance", self.mean.new_zeros(numbers, min(numbers, GROUP)))

    def fit(self, values: Tensor, known: Tensor, ordinary: Tensor, step: Tensor) -> None:
        """``ordinary`` marks the known cells that are no special value. All are (n, numbers)."""
        values = values[:MAX_ROWS].double()
        known = known[:MAX_ROWS]
        ordinary = ordinary[:MAX_ROWS]
        if self.groups > 1:
            from scipy.cluster.hierarchy import leaves_list, linkage

            likeness = values.where(known, 0).asinh().T.corrcoef().nan_to_num().abs()
            pairs = (1 - likeness)[torch.ones_like(likeness).triu(1) > 0].clamp_min(0)
            self.order = torch.as_tensor(leaves_list(linkage(pairs.numpy(), "average"))).long()
        for group in self.order.tensor_split(self.groups):
            self.mean[group], self.covariance[group, : len(group)] = _trimmed_fit(
                values[:, group], known[:, group], ordinary[:, group], step[group].double()
            )

    def forward(self, values: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's expected value and standard deviation, (n, numbers). Neither depends on the cell."""
        centre = torch.empty_like(values)
        spread = torch.empty_like(values)
        for group in self.order.tensor_split(self.groups):
            mean = self.mean[group].double()
            covariance = self.covariance[group, : len(group)].double()
            shift, variance = _regress(covariance, values[:, group] - mean, known[:, group])
            centre[:, group] = (mean + shift).to(values.dtype)
            spread[:, group] = variance.clamp_min(1e-9).sqrt().to(values.dtype)
        return centre, spread
