"""Rules between a row's variables. Each takes the schema's values, (n, variables)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ddde.arrays import Array
from ddde.schema.rules.margins import Quantiles

# The odds that a cell is wrong, before any evidence.
PRIOR_ODDS = 0.01


@dataclass
class Rule:
    """It is about ``target``, given ``sources``, and held in ``share`` of the ``rows`` that it applied to."""

    target: int
    sources: list[int]
    share: float = 1.0
    rows: int = 0

    @property
    def variables(self) -> list[int]:
        return [self.target, *self.sources]

    def applies(self, values: Array) -> Array:
        return np.asarray(np.isfinite(values[:, self.variables]).all(1))

    def nearest(self, values: Array) -> Array:
        """The target that would keep a broken rule with the least change."""
        raise NotImplementedError

    def holds(self, values: Array) -> Array:
        raise NotImplementedError

    def broken(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.applies(values) & ~self.holds(values))

    def support(self, values: Array) -> Array:
        """How many of the history's rows bear the rule out for each of these."""
        return np.full(len(values), self.rows)

    def odds(self, values: Array) -> Array:
        """That rows which break it have a wrong cell.

        A rule that c rows bear out has a true exception once in c + 1, or as often as in the history.
        """
        return np.asarray(PRIOR_ODDS / (1 - self.share + 1 / (1 + self.support(values))))

    def text(self, names: Sequence[str]) -> str:
        raise NotImplementedError


@dataclass
class Ordering(Rule):
    """The target is at most its one source."""

    def nearest(self, values: Array) -> Array:
        return values[:, self.sources[0]]

    def holds(self, values: Array) -> Array:
        return np.asarray(values[:, self.target] <= values[:, self.sources[0]])

    def text(self, names: Sequence[str]) -> str:
        return f"{names[self.target]} is at most {names[self.sources[0]]}"


@dataclass
class Formula(Rule):
    """The target is a signed sum of its sources, plus one of a few remainders; or a multiple of their product.

    Attributes:
        weights: Each source's sign in a sum; for a product, the one factor.
        tolerance: What rounding can leave.
    """

    weights: list[float] = field(default_factory=list)
    product: bool = False
    tolerance: float = 0.0
    remainders: Quantiles = field(default_factory=lambda: Quantiles([0.0, 1.0], [0.0, 0.0]))

    def __post_init__(self) -> None:
        if isinstance(self.remainders, dict):
            self.remainders = Quantiles(**self.remainders)

    def computed(self, values: Array) -> Array:
        terms = values[:, self.sources]
        return np.asarray(self.weights[0] * terms.prod(1) if self.product else terms @ self.weights)

    def nearest(self, values: Array) -> Array:
        common, computed = self.remainders.common, self.computed(values)
        place = np.searchsorted((common[1:] + common[:-1]) / 2, values[:, self.target] - computed)
        return np.asarray(computed + common[place])

    def holds(self, values: Array) -> Array:
        target = values[:, self.target]
        return np.asarray(
            np.abs(target - self.nearest(values)) <= self.tolerance + 1e-9 * np.abs(target)
        )

    def text(self, names: Sequence[str]) -> str:
        terms, common = [names[index] for index in self.sources], self.remainders.common
        if self.product:
            factor = [f"{self.weights[0]:g}"] * (self.weights[0] != 1)
            return f"{names[self.target]} = {' x '.join([*factor, *terms])}"
        signed = sorted(zip(self.weights, terms, strict=True), key=lambda term: -term[0])
        added = " ".join(f"{'+' if sign > 0 else '-'} {name}" for sign, name in signed)
        rest = f" + one of {len(common)} usual amounts" if len(common) > 1 else f" + {common[0]:g}"
        return f"{names[self.target]} = {added.removeprefix('+ ')}{rest * bool(common.any())}"


@dataclass
class Dependency(Rule):
    """The one source decides the target. A blank is a value like any other, and is stored as None.

    Attributes:
        keys: The source's values, ascending, and then any blank.
        answers, counts: For each, the target, and the rows that had the key.
    """

    keys: list[float | None] = field(default_factory=list)
    answers: list[float | None] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)

    def _place(self, values: Array) -> Array:
        keys, source = np.array(self.keys, float), values[:, self.sources[0]]
        place = np.searchsorted(keys, source).clip(max=len(keys) - 1)
        return np.where(
            np.isclose(keys[place], source, rtol=1e-9, atol=0, equal_nan=True), place, -1
        )

    def applies(self, values: Array) -> Array:
        return np.asarray((self._place(values) >= 0) & ~np.isinf(values[:, self.target]))

    def nearest(self, values: Array) -> Array:
        return np.asarray(np.array(self.answers, float)[self._place(values)])

    def holds(self, values: Array) -> Array:
        return np.isclose(
            values[:, self.target], self.nearest(values), rtol=1e-7, atol=0, equal_nan=True
        )

    def support(self, values: Array) -> Array:
        return np.asarray(np.array(self.counts)[self._place(values)])

    def text(self, names: Sequence[str]) -> str:
        return f"{names[self.sources[0]]} decides {names[self.target]}"
