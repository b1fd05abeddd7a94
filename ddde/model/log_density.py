"""A fitted density of numbers as plain torch objects: a module, and a distribution."""

import copy
import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints

from ddde.density.gaussians import GaussianMixture
from ddde.errors import InputError
from ddde.model.fitted import FittedModel
from ddde.schema.columns import NumericColumn
from ddde.schema.variables import NOVEL, Constant, Number

# A fraction equals a special value to this share, as it does after a trip through float32.
TOLERANCE = 1e-7


def _equal(values: Tensor, special: Tensor) -> Tensor:
    tolerance = TOLERANCE * special.abs() * (special != special.round())
    return (values - special).abs() <= tolerance


def _check(model: FittedModel) -> None:
    model.require_normalised()
    if model.images is not None:
        raise InputError("This needs a model of numbers alone, and this one reads image files.")
    for column in model.schema.columns:
        if not isinstance(column, NumericColumn):
            raise InputError(
                f"This needs a model of numbers alone, and {column.name!r} is of the kind {column.kind}. "
                "Fit without that column, or use score_samples."
            )
    if len(model.schema.variables) < len(model.schema.columns):
        raise InputError("This needs every column to be modelled; see the model's schema_.")


class LogDensity(nn.Module):
    """Maps rows (..., d) in the user's units to log p (...), differentiably. NaN is a missing value.

    It encodes rows as :meth:`Schema.encode` does, but with no branch on their values or their number,
    so that it can be traced, exported and mapped. It has its own copy of the weights.

    Attributes:
        names: The d columns, in order.
    """

    centre: Tensor
    scale: Tensor
    is_count: Tensor
    is_constant: Tensor
    atoms: Tensor
    missing_state: Tensor
    coordinates: Tensor

    def __init__(self, model: FittedModel) -> None:
        super().__init__()
        _check(model)
        self.density = copy.deepcopy(model.density).requires_grad_(False).eval()
        for part in self.density.modules():
            if isinstance(part, GaussianMixture):
                part.looks_for_missing = False
        variables: list[Any] = model.schema.variables
        self.names = [variable.column for variable in variables]
        width = len(variables)
        # A constant is a number whose one special value may be the missing one.
        atoms = [v.atoms if isinstance(v, Number) else [None] * v.has_missing for v in variables]
        padded = np.full((width, max(1, *map(len, atoms))), np.nan)
        coordinates = []
        for index, (variable, own) in enumerate(zip(variables, atoms, strict=True)):
            padded[index, : len(own)] = np.array(own, float)
            coordinates += [index] if own else []
            coordinates += [width + index] if isinstance(variable, Number) else []
        buffers = {
            "centre": [v.centre if isinstance(v, Number) else v.value for v in variables],
            "scale": [v.scale if isinstance(v, Number) else abs(v.value) or 1.0 for v in variables],
            "is_count": [isinstance(v, Number) and v.exact_mass for v in variables],
            "is_constant": [isinstance(v, Constant) for v in variables],
            "atoms": padded,
            "missing_state": [own.index(None) + 1 if None in own else 0 for own in atoms],
            "coordinates": coordinates,
        }
        for name, values in buffers.items():
            self.register_buffer(
                name, torch.as_tensor(np.array(values), device=self.density.device)
            )
        self.eval()

    def _encoded(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the density's coordinates (n, features), and the log-correction (n,)."""
        is_missing = ~values.isfinite()
        is_novel = is_missing & (self.missing_state == 0)
        known = values.where(~is_missing, self.centre)
        # A count is rounded, and keeps the gradient that it would have between its values.
        rounding = (known.round() - known).detach() * self.is_count
        x = (known + rounding - self.centre) / self.scale

        numbered = torch.arange(1, self.atoms.shape[1] + 1, device=values.device)
        state = (_equal(known[..., None], self.atoms) * numbered).amax(2)
        state = self.missing_state.where(is_missing, state)
        of_number = -self.scale.log() * ((state == 0) & ~is_novel)
        of_number = of_number + math.log1p(-NOVEL) * ((self.missing_state == 0) & ~is_novel)
        of_number = of_number + math.log(NOVEL) * is_novel

        cauchy = -(math.pi * self.scale * (1 + x.square())).log() * ~is_missing
        departs = is_novel | ~_equal(known, self.centre)
        of_constant = (math.log(NOVEL) + cauchy).masked_fill(~departs, math.log1p(-2 * NOVEL))

        # NaN marks a coordinate that the correction has already priced.
        both = torch.cat([state.to(x.dtype), x], 1).masked_fill(is_novel.repeat(1, 2), math.nan)
        # An infinite value is unreadable, and so novel even where missing ones are usual.
        unreadable = math.log(NOVEL) * (values.isinf() & ~is_novel)
        log_correction = of_constant.where(self.is_constant, of_number) + unreadable
        return both[:, self.coordinates], log_correction.sum(1)

    def forward(self, rows: Tensor) -> Tensor:
        if rows.ndim == 0 or rows.shape[-1] != len(self.names):
            raise InputError(
                f"Expected rows of shape (..., {len(self.names)}); got {tuple(rows.shape)}."
            )
        x, log_correction = self._encoded(rows.reshape(-1, len(self.names)).to(self.centre))
        log_density = (self.density.log_prob(x) + log_correction).reshape(rows.shape[:-1])
        return log_density.to(rows.device, rows.dtype if rows.is_floating_point() else None)


class FittedDistribution(Distribution):
    """A model's density over rows of d numbers. Draws follow torch's own random state."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, model: FittedModel) -> None:
        self.module = LogDensity(model)
        self.schema = model.schema
        super().__init__(event_shape=torch.Size([len(self.module.names)]), validate_args=False)

    def to(self, device: torch.device | str) -> "FittedDistribution":
        """Move the density, in place."""
        self.module.to(device)
        return self

    def log_prob(self, value: Tensor) -> Tensor:
        return self.module(value)  # type: ignore[no-any-return]

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Draw rows in float64, since float32 could not tell apart values such as Unix times."""
        density = self.module.density
        generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
        count = math.prod(sample_shape)
        x = density.sample(max(count, 1), generator)[:count]
        values = torch.as_tensor(self.schema.decode(x.cpu().double().numpy()))
        return values.to(density.device).view(*sample_shape, *self.event_shape)
