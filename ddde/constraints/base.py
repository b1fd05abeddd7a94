"""The interface of a constraint, and the one test by which any is accepted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import numpy as np

from ddde.arrays import Array
from ddde.constraints.records import UNKNOWN, Records

# A constraint is accepted if, with 95% confidence, at least this share of the rows comply that
# chance alone would have made violate it.
LEAST_COMPLIANCE = 0.9
Z = 1.645
# No fewer rows could show that.
MIN_ROWS = 25
# Partners are sought this many fields to each side, so that discovery is linear in their number.
REACH = 10
WIDE_REACH = 60

KINDS: dict[str, type["Constraint"]] = {}


def lower_bound(successes: float, trials: float) -> float:
    """Return Wilson's lower confidence bound on a binomial share."""
    if successes <= 0:
        return 0.0
    margin = Z * math.sqrt(successes * (trials - successes) / trials + Z**2 / 4)
    return (successes + Z**2 / 2 - margin) / (trials + Z**2)


def near(names: list[str], name: str, reach: int = REACH) -> list[str]:
    """List the other names within ``reach`` places of one."""
    place = names.index(name)
    return [each for each in names[max(place - reach, 0) : place + reach + 1] if each != name]


class SqlNotation(Protocol):
    """Writes a field's name, or one of its values, in SQL."""

    records: Records

    def name(self, name: str) -> str: ...

    def value(self, name: str, value: float) -> str: ...


@dataclass
class Constraint:
    """A statement about some fields that is true of nearly every row.

    A kind of constraint is a dataclass in :mod:`ddde.constraints.kinds` that sets ``kind`` and
    implements :meth:`discover`, :meth:`holds` and :meth:`describe`. If it also implements
    :meth:`solve`, it proposes repairs, fills missing values and corrects drawn rows; otherwise drawn
    rows that violate it are rejected. Its attributes are saved as JSON.

    Attributes:
        fields: The names of its fields. The first is the target, which the others bear on.
        support: The number of rows to which it applied when it was discovered.
        compliance: The share of those that kept it.
        kind: Its name in a saved model, and in :data:`ddde.priors.VIOLATION`.
        directed: Whether the other fields can give the target exactly. Drawn rows then take it from
            them, and a cell that has that value is confirmed.
        computes: Whether they do so in every row.
        of_presence: Whether it speaks of where values are missing, and not of the values.
        extrapolates: Whether it goes on holding where its fields trend out of the training range.
        is_certain: Whether a user has stated it, so that a row which violates it has an error.
    """

    fields: list[str]
    support: int = 0
    compliance: float = 1.0

    kind: ClassVar[str]
    directed: ClassVar[bool] = False
    computes: ClassVar[bool] = False
    of_presence: ClassVar[bool] = False
    extrapolates: ClassVar[bool] = False
    is_certain: ClassVar[bool] = False

    def __init_subclass__(cls, discovered: bool = True) -> None:
        if discovered:
            KINDS[cls.kind] = cls

    @classmethod
    def discover(cls, records: Records) -> Iterator["Constraint"]:
        """Yield the constraints of this kind that hold, each by way of :meth:`accepted`."""
        raise NotImplementedError

    def holds(self, records: Records) -> Array:
        """Say whether each row keeps the constraint, (n,). It matters only where that :meth:`applies`."""
        raise NotImplementedError

    def describe(self, records: Records) -> str:
        """State the constraint in a few words. ``records`` gives the labels of levels."""
        raise NotImplementedError

    def solve(self, records: Records, name: str) -> Array:
        """Return the value of one field with which each row would keep the constraint, (n,).

        Of several such values it is the nearest to the present one, and so ``UNKNOWN`` if that is
        unknown. It is also ``UNKNOWN`` if there is none, and NaN if the value must be missing.
        """
        return np.full(len(records), UNKNOWN)

    def as_sql(self, sql: SqlNotation) -> list[str]:
        """Return the conditions that say the same in a rules file, if SQL can say it."""
        return []

    @property
    def target(self) -> str:
        return self.fields[0]

    @property
    def spans_rows(self) -> bool:
        """Whether a row's verdict depends on the other rows of its file."""
        return False

    @property
    def preference(self) -> tuple[float, ...]:
        """Of two constraints that compute one target, drawn rows follow the one with the lower key."""
        return (round(1 - self.compliance, 2),)

    def is_row_wise(self, records: Records) -> bool:
        """Say whether one row's fields, of those that ``records`` holds, decide its verdict."""
        return not self.spans_rows and all(name in records.arrays for name in self.fields)

    def overrules(self, other: "Constraint") -> bool:
        """Say whether it replaces a discovered constraint, when a user states it."""
        return False

    def applies(self, records: Records) -> Array:
        """Say which rows the constraint speaks of, (n,). As in SQL, a missing operand exempts a row."""
        return np.asarray(np.isfinite(records.matrix(self.fields)).all(1))

    def violations(self, records: Records) -> Array:
        """Say which rows violate the constraint, (n,)."""
        with np.errstate(all="ignore"):
            return np.asarray(self.applies(records) & ~self.holds(records))

    def can_mend(self, records: Records, name: str) -> Array:
        """Say for each row whether a wrong value in this field alone could explain a violation, (n,)."""
        return np.ones(len(records), bool)

    def certainty(self, records: Records, name: str) -> Array:
        """Return the chance that :meth:`solve` gives a wrong cell's very value, (n,)."""
        return np.full(len(records), 0.99 if self.directed else 0.0)

    def typicality(self, records: Records) -> Array:
        """Return the share of rows that keep it in the same way as each row, where there are several ways, (n,)."""
        return np.ones(len(records))

    def exception_rate(self, records: Records) -> Array:
        """Return the chance that a row violates it, by Laplace's rule of succession, (n,)."""
        return np.full(len(records), 1 - self.compliance + 1 / (1 + self.support))

    def chance(self, records: Records) -> float:
        """Return the share of rows that would violate it if the target were shuffled."""
        shuffled = records[self.target].copy()
        known = np.isfinite(shuffled)
        shuffled[known] = np.random.default_rng(0).permutation(shuffled[known])
        records = records.replacing(self.target, shuffled)
        return float(self.violations(records).sum() / max(self.applies(records).sum(), 1))

    def accepted(self, records: Records) -> Iterator[Self]:
        """Yield the constraint with its support if the rows bear it out, and otherwise nothing."""
        support = int(self.applies(records).sum())
        violated = int(self.violations(records).sum())
        if support < MIN_ROWS or violated > (1 - LEAST_COMPLIANCE) * support:
            return
        trials = self.chance(records) * support
        if lower_bound(trials - violated, trials) >= LEAST_COMPLIANCE:
            yield replace(self, support=support, compliance=1 - violated / support)

    def saved(self, records: Records) -> Iterator["Constraint"]:
        """Yield the form in which a model keeps it to judge other rows by, if there is one."""
        yield self
