"""A number or a time that only grows, or only falls, from row to row: a counter, or a log's clock."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ddde.arrays import Array
from ddde.constraints.base import MIN_ROWS, Constraint
from ddde.constraints.records import UNKNOWN, Records

MAX_KEYS = 8
MOST_BACKWARD_STEPS = 0.05


@dataclass
class Monotone(Constraint):
    """The target times ``direction`` never falls in the file's order, within each key of any second field.

    The row that violates it is the one whose removal restores the order.
    """

    direction: int = 1

    kind = "monotone"

    @classmethod
    def discover(cls, records: Records) -> Iterator[Constraint]:
        keys = records.varying("key", "category")
        keys = [name for name in keys if records.codes(name).max() < len(records) / 3][:MAX_KEYS]
        orders: dict[tuple[str, ...], Array] = {(): np.arange(len(records))}
        orders |= {(key,): np.argsort(records.codes(key), kind="stable") for key in keys}
        for name in records.varying("time", "number"):
            for within, order in orders.items():
                with np.errstate(invalid="ignore"):
                    steps = np.diff(records[name][order])
                keys_in_order = records.matrix(within)[order]
                steps = steps[(keys_in_order[1:] == keys_in_order[:-1]).all(1)]
                falls, rises = np.sum(steps < 0), np.sum(steps > 0)
                if max(falls, rises) < MIN_ROWS:
                    continue
                candidate = cls([name, *within], direction=1 if rises > falls else -1)
                if min(falls, rises) <= MOST_BACKWARD_STEPS * max(falls, rises) and (
                    found := list(candidate._without_restarts(records))
                ):
                    yield from found
                    break

    def _without_restarts(self, records: Records) -> Iterator[Constraint]:
        """A column that starts again and goes on from there is sorted by something else first."""
        rest = records.at(~self.violations(records), self.fields)
        before = self._neighbours(rest)[0]
        if not np.any(self.direction * rest[self.target] < before):
            yield from self.accepted(records)

    @property
    def spans_rows(self) -> bool:
        return True

    def _neighbours(self, records: Records) -> Array:
        """Return the known value before each row, and the two after it, (3, n)."""
        keys = records.codes(self.fields[1]) if self.fields[1:] else np.zeros(len(records), int)
        order = np.argsort(keys, kind="stable")
        values = self.direction * records[self.target][order]
        known = np.flatnonzero(np.isfinite(values) & (keys[order] >= 0))
        before = np.searchsorted(known, np.arange(len(order))) - 1
        after = np.searchsorted(known, np.arange(len(order)), "right")
        places = np.array([before, after, after + 1])
        rows = np.append(known, 0)[places.clip(0, len(known))]
        exists = (places >= 0) & (places < len(known)) & (keys[order][rows] == keys[order])
        ends = np.array([-np.inf, np.inf, np.inf])[:, None]
        return np.where(exists, values[rows], ends)[:, order.argsort()]

    def holds(self, records: Records) -> Array:
        value = self.direction * records[self.target]
        before, after, later = self._neighbours(records)
        # Where removing either of two rows would do, the one that runs backwards is blamed.
        too_high = (value > after) & (value > later)
        too_low = value < before
        return ~np.asarray((too_high | too_low) & (before <= after))

    def can_mend(self, records: Records, name: str) -> Array:
        return np.full(len(records), name == self.target)

    def solve(self, records: Records, name: str) -> Array:
        if name != self.target:
            return super().solve(records, name)
        value = self.direction * records[name]
        before, after, _ = self._neighbours(records)
        nearest = np.where(np.isfinite(value), value.clip(before, after), UNKNOWN)
        solved = np.where(before == after, before, nearest)
        return np.where(np.isfinite(solved) & (before <= after), self.direction * solved, UNKNOWN)

    def describe(self, records: Records) -> str:
        within = f" within each {self.fields[1]}" if self.fields[1:] else ""
        return f"{self.target} only {'grows' if self.direction > 0 else 'falls'}{within}"
