"""What a history shows of its loads, and the one test by which a later load is judged.

A load has drifted if the least p-value of its marks' counts, times their number, is under ``LEVEL``.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema.quantiles import once_each, shared_quantiles
from ddde.schema.schema import Schema
from ddde.structure.history_marks import marks_from, shared_values
from ddde.structure.loads import Stream, Streams
from ddde.structure.marks import TWO_SIDED, Mark

LEVEL = 0.01
# A share must move by this much, or grow or shrink this many times, to matter.
LEAST = 0.1
LEAST_RATIO = 3
# A gap is this many times the longest usual one, and at least this many usual steps.
LONG_GAP = 2
LEAST_STEPS = 4
# The history may have had an outage or two of its own.
OUTAGES = 2
MIN_TIMES = 20


class Change(NamedTuple):
    """A mark that ``count`` of a load's ``rows`` have."""

    mark: Mark
    count: int  # type: ignore[assignment]
    rows: int

    @property
    def before(self) -> float:
        return self.mark.usual(self.rows)[0]

    @property
    def now(self) -> float:
        return self.count / self.rows

    @property
    def matters(self) -> bool:
        low, high = sorted((self.before, self.now))
        is_news = self.now > self.before or self.mark.test in TWO_SIDED
        return is_news and (high - low > LEAST or high >= LEAST_RATIO * low)


@dataclass
class Profile:
    """The marks of a history of ``rows`` rows.

    Attributes:
        last_time: About its latest time, in seconds, if its rows are dated.
        longest_gap: The seconds without rows beyond which a load has a gap.
        seen: The digests of its texts and its rows, by stream. Only the private file holds them.
    """

    rows: int
    marks: list[Mark]
    last_time: float | None = None
    longest_gap: float | None = None
    seen: dict[Stream, Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls, schema: Schema, streams: Streams, owners: Array, times: Array | None = None
    ) -> Self:
        """Profile a history, whose rows come in the order in which later ones will."""
        marks = list(marks_from(schema, streams, owners))
        typical = _typical_correlations(marks)
        profile = cls(len(owners), [mark.beyond_chance(typical, LEVEL) for mark in marks])
        profile.seen = _seen((each.stream for each in profile.marks if each.is_private), streams)
        known = np.zeros(0) if times is None else once_each(times, owners)
        steps = np.sort(np.diff(np.unique(known)))
        if len(known):
            profile.last_time = float(shared_quantiles(known, 1.0))
        if len(steps) >= MIN_TIMES:
            longest = max(LONG_GAP * steps[-1 - OUTAGES], LEAST_STEPS * np.median(steps))
            profile.longest_gap = float(longest)
        return profile

    def can_judge(self, mark: Mark, streams: Streams) -> bool:
        return mark.stream in streams and (not mark.is_private or mark.stream in self.seen)

    def is_significant(self, change: Change) -> bool:
        tests = len(self.marks) + 1
        return change.matters and tests * change.mark.p_value(change.count, change.rows) < LEVEL

    def changes(self, streams: Streams) -> list[Change]:
        """Count every mark that these streams can answer."""
        found = []
        for mark in (each for each in self.marks if self.can_judge(each, streams)):
            answers = mark.of(streams, self.seen)
            if len(answers):
                found.append(Change(mark, int(answers.sum()), len(answers)))
        return found

    def having_seen(self, streams: Streams, owners: Array) -> Self:
        """Return it with a later load's texts and rows among those that it knows, and within its ranges."""
        later = _seen(self.seen.keys() & streams.keys(), streams)
        seen = {name: np.union1d(own, later.get(name, own[:0])) for name, own in self.seen.items()}
        ranges = {}
        ranged = {mark.stream for mark in self.marks if mark.reach is not None}
        for stream in ranged & streams.keys():
            below, above = [m for m in self.marks if m.stream == stream and m.reach is not None][:2]
            reach = below.reach or 0
            margin = reach * (above.edge - below.edge) / (1 + 2 * reach)
            ends = [below.edge + margin, above.edge - margin]
            known = np.append(shared_values(streams[stream], owners), ends)
            ranges[stream] = float(known.min()), float(known.max())
        marks = [
            mark.beyond(*ranges[mark.stream])
            if mark.reach is not None and mark.stream in ranges
            else mark
            for mark in self.marks
        ]
        return replace(self, marks=marks, seen=seen)

    def with_marks_of(self, later: Self) -> Self:
        """Return it with a later profile's marks for each stream that that has, but for ranges and repeats.

        Drawn rows show no stretches, so each mark keeps the correlations that the one before it had.
        """
        replaced = {mark.stream for mark in later.marks}
        earlier = {(mark.stream, mark.test): mark for mark in self.marks}
        marks = [m for m in self.marks if m.stream not in replaced or m.needs_real_rows]
        for mark in (each for each in later.marks if not each.needs_real_rows):
            old = earlier.get((mark.stream, mark.test), mark)
            powers = np.arange(len(old.correlations))
            kept = np.interp(np.arange(len(mark.correlations)), powers, old.correlations)
            marks.append(replace(mark, correlations=np.maximum(kept, mark.correlations).tolist()))
        return replace(
            self,
            marks=marks,
            last_time=later.last_time or self.last_time,
            longest_gap=later.longest_gap or self.longest_gap,
            seen=later.seen | self.seen,
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(replace(self, seen={})) | {"seen": list(self.seen)}

    def private_arrays(self) -> dict[str, Array]:
        return {str(place): digests for place, digests in enumerate(self.seen.values())}

    @classmethod
    def from_json(cls, stored: dict[str, Any], private_arrays: dict[str, Array]) -> Self:
        seen = {Stream(*stored["seen"][int(place)]): own for place, own in private_arrays.items()}
        marks = [Mark(**each) for each in stored["marks"]]
        return cls(stored["rows"], marks, stored.get("last_time"), stored.get("longest_gap"), seen)


def _seen(names: Iterable[Stream], streams: Streams) -> dict[Stream, Array]:
    return {name: np.unique(streams[name][np.isfinite(streams[name])]) for name in names}


def _typical_correlations(marks: list[Mark]) -> Array:
    """Return the median correlation of the marks that some rows have, for each length of stretch."""
    correlations = pd.DataFrame([dict(enumerate(mark.correlations)) for mark in marks])
    return np.asarray(correlations.loc[[0 < mark.shares[-1] < 1 for mark in marks]].median())
