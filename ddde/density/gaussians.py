"""The fitted reference: a mixture of Gaussians over the numbers, with one broad component.

Each component is written as a chain of linear regressions, z = W (x - mean) with W triangular.
That keeps it normalised over mixed columns: a count takes the mass of its cell, and a gated number
drops its term. Categories are independent within a component.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.special import log_ndtr, ndtri

from ddde.density import tails
from ddde.density.base import Reference
from ddde.density.features import Layout

LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
BAND = 64


def _log_sum(terms: Tensor) -> Tensor:
    """logsumexp(0), sparing exp its slow path for the many components that underflow."""
    top = terms.detach().amax(0).nan_to_num()
    return (terms - top).clamp_min(-80).exp().sum(0).log() + top


def _forget_factor(mixture: "GaussianMixture", _: object) -> None:
    mixture._factor = None


class GaussianMixture(Reference):
    """``components`` Gaussians, then the heavy-tailed component of :mod:`ddde.density.tails`.

    Attributes:
        looks_for_missing: Whether rows without a NaN take a quicker path, which cannot be traced.
    """

    looks_for_missing = True
    log_weight: Tensor
    mean: Tensor
    whiten: Tensor
    log_level: Tensor

    def __init__(self, layout: Layout, components: int) -> None:
        super().__init__(layout, components=components)
        numbers = len(layout.numeric)
        self.register_buffer("log_weight", torch.zeros(components + 1, 1))
        self.register_buffer("mean", torch.zeros(components, numbers, 1))
        self.register_buffer("whiten", torch.zeros(components, numbers, numbers))
        self.register_buffer("log_level", torch.zeros(components + 1, layout.total_levels))
        self._factor: Tensor | None = None
        self.register_load_state_dict_post_hook(_forget_factor)  # type: ignore[no-untyped-call]

    def _component_log_probs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Numbers' and categories' log-probabilities, (components + 1, numbers or categories, n)."""
        layout = self.layout
        step, whole = layout.grid
        values = layout.exact_numbers(x).T
        with torch.autocast(x.device.type, enabled=False):
            z = self.whiten @ (layout.numbers(x).T.contiguous() - self.mean)
        precision = self.whiten.diagonal(dim1=1, dim2=2)[..., None]
        numbers = torch.addcmul(precision.log() - LOG_SQRT_TWO_PI, z, z, value=-0.5)
        if layout.has_counts:
            counts = layout.counts
            near = -z[:, counts].abs().double()
            half = (precision * step)[:, counts].double() / 2
            upper = log_ndtr(near + half)
            cell = upper + (-(log_ndtr(near - half) - upper).clamp_max(-1e-300).expm1()).log()
            numbers[:, counts] = (cell - step[counts].log()).float()
        broad = tails.log_prob(values, step, whole)
        numbers = torch.cat([numbers, broad[None].float()])
        active = layout.active(x).T
        levels = self.log_level[:, layout.level_index(x).T]
        return numbers.mul_(active[layout.numeric]), levels * active[layout.categorical]

    def _plain_log_prob(self, x: Tensor) -> Tensor:
        """Return log p of rows of plain numbers, with one product and one square for each component."""
        values = pad(self.layout.numbers(x), (1, 0), value=1.0)
        each = (self.whiten.diagonal(dim1=1, dim2=2).log() - LOG_SQRT_TWO_PI).sum(1, keepdim=True)
        with torch.autocast(x.device.type, enabled=False):
            # W is triangular, so each band of its rows needs only the columns up to its own.
            for start in range(0, x.shape[1], BAND):
                band = self.whiten[:, start : start + BAND, : start + BAND]
                affine = torch.cat([-band @ self.mean[:, : start + BAND], band], 2)
                z = affine.flatten(0, 1) @ values[:, : affine.shape[2]].T
                squares = z.square() if z.requires_grad else z.square_()
                each = each - 0.5 * squares.unflatten(0, band.shape[:2]).sum(1)
        broad = tails.log_prob(x.T, self.layout.step, None).sum(0, keepdim=True).float()
        return _log_sum(self.log_weight + torch.cat([each, broad])).to(x.dtype)

    def log_prob(self, x: Tensor) -> Tensor:
        is_plain = not (self.layout.total_levels or self.layout.has_counts)
        if is_plain and self.looks_for_missing and not x.isnan().any():
            return self._plain_log_prob(x)
        numbers, levels = self._component_log_probs(x)
        return _log_sum(self.log_weight + numbers.sum(1) + levels.sum(1)).to(x.dtype)

    def column_log_probs(self, x: Tensor) -> Tensor:
        numbers, levels = self._component_log_probs(x)
        running = (
            self.log_weight[..., None] + torch.cat([levels, numbers], 1).cumsum(1)
        ).logsumexp(0)
        by_column = running.diff(dim=0, prepend=torch.zeros_like(running[:1]))
        return by_column[torch.cat([self.layout.categorical, self.layout.numeric]).argsort()][None]

    def _factors(self) -> Tensor:
        """Return each component's Cholesky factor, the inverse of W, (components, numbers, numbers)."""
        if self._factor is None or self._factor.device != self.device:
            identity = torch.eye(self.whiten.shape[1], dtype=torch.float64, device=self.device)
            inverse = torch.linalg.solve_triangular(self.whiten.double(), identity, upper=False)
            self._factor = inverse.float()
        return self._factor

    def _correlated(self, z: Tensor, chosen: Tensor) -> Tensor:
        """Multiply each row of z (n, numbers) by the factor of its ``chosen`` component."""
        if z.shape[1] <= 32:
            return (self._factors()[chosen] * z[:, None]).sum(2)
        # Gathering a matrix for every row would need gigabytes.
        found = torch.empty_like(z)
        for k, factor in enumerate(self._factors()):
            own = chosen == k
            if z.is_cuda:
                found = torch.where(own[:, None], z @ factor.T, found)
            else:
                found[own] = z[own] @ factor.T
        return found

    def _settled(self, x: Tensor, chosen: Tensor, is_gaussian: Tensor) -> Tensor:
        """Round the counts of drawn rows, and apply their gates. Later numbers follow the settled values."""
        layout = self.layout
        numeric = [index for index, each in enumerate(layout.features) if not each.levels]
        # How far settling moves each number's own z, (numbers, n).
        shift = x.new_zeros(len(numeric), len(x))
        settled = {}
        for index in layout.unsettled:
            j = numeric.index(index)
            pulls = self._factors()[:, j, :j] @ shift[:j]
            drawn = x[:, index] + pulls.gather(0, chosen[None])[0]
            settled[index] = layout.settle(index, drawn, x)
            shift[j] = (settled[index] - drawn) * self.whiten[chosen, j, j] * is_gaussian
        x[:, layout.numeric] += self._correlated(shift.T, chosen)
        for index, values in settled.items():
            x[:, index] = values
        return x

    def from_uniform(self, uniform: Tensor) -> Tensor:
        layout = self.layout
        uniform = uniform.clamp(2.0**-25, 1 - 2.0**-24)
        component = (self.log_weight.exp().cumsum(0)[:-1] < uniform[:, -1]).sum(0)
        x = torch.empty_like(uniform[:, :-1])
        # Positions come from the features, since reading them from tensors would wait for a GPU.
        levels = {index: each.levels for index, each in enumerate(layout.features) if each.levels}
        for index, log_level in zip(
            levels, self.log_level.split([*levels.values()], 1), strict=False
        ):
            cumulative = log_level.exp().cumsum(1)
            x[:, index] = (cumulative[component, :-1] < uniform[:, index, None]).sum(1).float()

        place = uniform[:, layout.numeric]
        is_gaussian = component < len(self.mean)
        chosen = component.clamp_max(len(self.mean) - 1)
        with torch.autocast(x.device.type, enabled=False):
            drawn = self.mean[chosen, :, 0] + self._correlated(ndtri(place), chosen)
            x[:, layout.numeric] = torch.where(is_gaussian[:, None], drawn, tails.quantile(place))
            return self._settled(x, chosen, is_gaussian) if layout.unsettled else x
