"""The quantities that a model describes, and their passage to and from standardised coordinates.

A variable's *values* are floats: a number in the user's units, or the index of a category's level
(-1 if unseen), and NaN for a missing value. What the training rows never showed is priced here, at a fixed
small probability, so that the density stays normalised and the networks never meet it.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ddde.arrays import Array
from ddde.resolution import MAX_PLACES
from ddde.schema.time_features import handy_unit

NOVEL = 1e-6
OPEN = 0.1
UNSEEN = -1


class Encoded(NamedTuple):
    """A variable's coordinates, the log-density that they leave out, and how novel each cell is.

    Novelty is minus the log-probability of a kind of cell that training never showed, and otherwise 0.
    """

    coordinates: list[Array]
    log_correction: Array
    novelty: Array


@dataclass
class Variable:
    """``part`` of ``column``: its "value", or a timestamp's "hour", "weekday" or seconds "since"."""

    column: str
    part: str = "value"

    def features(self, start: int) -> list[dict[str, Any]]:
        """Describe the coordinates, the first of which has index ``start``."""
        raise NotImplementedError

    @property
    def missing_levels(self) -> list[int]:
        """For each coordinate, the level that stands for a missing value, or -1."""
        raise NotImplementedError

    @property
    def has_values(self) -> bool:
        """Whether the training data held anything but missing values."""
        return True

    @property
    def shown_unit(self) -> tuple[int, str]:
        """The size and the name of the unit in which a span of time is shown. Other values are shown as they are."""
        return 1, ""

    def on_grid(self, values: Array) -> Array:
        """The nearest values that the column could have recorded."""
        return values

    def encode(self, values: Array) -> Encoded:
        raise NotImplementedError

    def decode(self, x: Array) -> Array:
        """Values from this variable's coordinates, (n, coordinates)."""
        raise NotImplementedError


@dataclass
class Category(Variable):
    """Levels by key, the empty key being a missing value; ``labels`` are their usual spellings."""

    levels: list[str] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    unseen: float = NOVEL

    @property
    def is_open(self) -> bool:
        """Whether so many rows have a level that is not held that one more is no surprise."""
        return self.unseen >= OPEN

    def features(self, start: int) -> list[dict[str, Any]]:
        return [{"levels": len(self.levels)}] if len(self.levels) > 1 else []

    @property
    def missing_levels(self) -> list[int]:
        return [self.missing_level] * (len(self.levels) > 1)

    @property
    def missing_level(self) -> int:
        return self.levels.index("") if "" in self.levels else -1

    @property
    def has_values(self) -> bool:
        return self.levels != [""]

    def encode(self, values: Array) -> Encoded:
        is_missing = self.levels.index("") if "" in self.levels else np.nan
        level = np.where(np.isnan(values), is_missing, np.where(values == UNSEEN, np.nan, values))
        novel = np.isnan(level)
        known = math.log1p(-self.unseen - (NOVEL if np.isnan(is_missing) else 0))
        price = np.where(novel, np.log(np.where(values == UNSEEN, self.unseen, NOVEL)), known)
        return Encoded([level] if len(self.levels) > 1 else [], price, np.where(novel, -price, 0))

    def decode(self, x: Array) -> Array:
        level = x[:, 0] if x.shape[1] else np.zeros(len(x))
        return np.where(level == self.missing_level, np.nan, level)


def equal(values: Array, value: float) -> Array:
    """Equality that survives a fraction's trip through float32."""
    return np.isclose(values, value, rtol=0 if float(value).is_integer() else 1e-7, atol=0)


@dataclass
class Constant(Variable):
    """A number that never varied. Other values share a small mass that falls with distance."""

    value: float = 0.0
    has_missing: bool = False

    def features(self, start: int) -> list[dict[str, Any]]:
        return [{"levels": 2}] if self.has_missing else []

    @property
    def missing_levels(self) -> list[int]:
        return [1] * self.has_missing

    def encode(self, values: Array) -> Encoded:
        unit = abs(self.value) or 1.0
        is_missing = np.isnan(values)
        novel = ~equal(values, self.value) & ~(is_missing & self.has_missing)
        cauchy = math.log(unit / math.pi) - 2 * np.log(np.hypot(values - self.value, unit))
        price = np.where(novel, math.log(NOVEL) + np.nan_to_num(cauchy), math.log1p(-2 * NOVEL))
        return Encoded([is_missing] if self.has_missing else [], price, -math.log(NOVEL) * novel)

    def decode(self, x: Array) -> Array:
        return np.where(x.any(1), np.nan, self.value)


@dataclass
class Number(Variable):
    """A continuous value or a count, standardised as (value - centre) / scale.

    Attributes:
        step: The resolution in the user's units.
        whole: Whether values are whole numbers.
        exact_mass: Whether each whole number gets the exact mass of its cell. Counts that spread over
            hundreds of values use the density at the number instead.
        atoms: Values with a probability of their own, such as zero or a cap. None is a missing value.
        low, high: The usual range, in which explanations look for an expected value.
        floor, cap: Bounds that samples respect.
        grid: Samples are rounded to multiples of this, as the recorded values were.
        negative_below: Values under this, which is at most 0, are novel.
    """

    centre: float = 0.0
    scale: float = 1.0
    step: float = 0.0
    whole: bool = False
    exact_mass: bool = False
    atoms: list[float | None] = field(default_factory=list)
    low: float = 0.0
    high: float = 1.0
    floor: float | None = None
    cap: float | None = None
    # These two leave the density as it is.
    grid: float = field(default=0.0, compare=False)
    negative_below: float | None = field(default=None, compare=False)

    @property
    def shown_unit(self) -> tuple[int, str]:
        return handy_unit(max(abs(self.low), abs(self.high))) if self.part == "since" else (1, "")

    def standard(self, values: Any) -> Any:
        with np.errstate(over="ignore"):
            return np.clip((values - self.centre) / self.scale, -1e300, 1e300)

    def features(self, start: int) -> list[dict[str, Any]]:
        number = {"step": self.step / self.scale, "whole": self.exact_mass}
        if not self.atoms:
            return [number]
        fills = [0.0 if atom is None else float(self.standard(atom)) for atom in self.atoms]
        return [{"levels": len(self.atoms) + 1}, number | {"gate": start, "fills": fills}]

    @property
    def missing_levels(self) -> list[int]:
        gate = self.atoms.index(None) + 1 if None in self.atoms else -1
        return [gate, -1] if self.atoms else [-1]

    def on_grid(self, values: Array) -> Array:
        if self.whole:
            values = np.rint(values) + 0.0
        if self.grid:
            values = (np.rint(values / self.grid) * self.grid).round(MAX_PLACES) + 0.0
        return np.clip(values, self.floor, self.cap)

    def encode(self, values: Array) -> Encoded:
        is_missing = np.isnan(values)
        novel = is_missing & (None not in self.atoms)
        x = self.standard(np.rint(values) if self.exact_mass else values)
        state = np.where(novel, np.nan, 0.0)
        for index, atom in enumerate(self.atoms, 1):
            state[is_missing if atom is None else equal(values, atom)] = index
        price = np.where(state == 0, -math.log(self.scale), 0.0)
        if None in self.atoms:
            x[is_missing] = 0.0
        else:
            price += np.where(novel, math.log(NOVEL), math.log1p(-NOVEL))
        if self.whole:
            novel = novel | ((state == 0) & (values != np.rint(values)))
        if self.negative_below is not None:
            novel = novel | (values < self.negative_below)
        return Encoded([state, x] if self.atoms else [x], price, -math.log(NOVEL) * novel)

    def decode(self, x: Array) -> Array:
        values = self.centre + self.scale * x[:, -1]
        if not self.whole:
            # Reflection keeps the little mass that spills past a bound from piling up on it.
            values = values if self.cap is None else self.cap - abs(values - self.cap)
            values = values if self.floor is None else self.floor + abs(values - self.floor)
        values = self.on_grid(values)
        for index, atom in enumerate(self.atoms, 1):
            values[x[:, 0] == index] = np.nan if atom is None else atom
        return np.asarray(values)
