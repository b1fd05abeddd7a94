"""What the training data shows of a whole load: its pace, its repeated rows, and its ids' missing values."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.io.tables import Chunk
from ddde.schema import cells, reader
from ddde.schema.quantiles import once_each, shared_quantiles
from ddde.schema.schema import Schema
from ddde.structure.duplicates import marks_of
from ddde.structure.row_index import RowIndex

MIN_TIMES = 20
WINDOWS = 2000
# The training data may have had an outage or two of its own.
OUTAGES = 2


class Load(NamedTuple):
    """Some rows as a load.

    Attributes:
        marks: A hash of each row, (n,).
        times, wall_times: As in a ``RowIndex``, but both NaN where rows are not dated.
        missing: The number of missing values in each id or text column.
    """

    marks: Array
    times: Array
    wall_times: Array
    missing: dict[str, int]

    @classmethod
    def of(cls, schema: Schema, chunk: Chunk, values: Array, row_index: RowIndex | None) -> Self:
        """Columns that the chunk lacks are left out. Rows that are not dated need no ``row_index``."""
        wall_times = np.full(len(values), np.nan) if row_index is None else row_index.wall_times
        times = (
            wall_times
            if row_index is None
            else np.where(np.isnan(wall_times), np.nan, row_index.times)
        )
        names = [c.name for c in schema.columns if c.kind in ("id", "text")]
        names = [name for name in names if cells.column_named(name, chunk.cells.column_names)]
        texts = {
            name: cells.text(column, schema.by_name[name].missing_markers)
            for name, column in reader.matched(chunk, names).items()
        }
        marks = marks_of([*values.T, times, *(each.to_numpy(object) for each in texts.values())])
        return cls(
            marks,
            times,
            wall_times,
            {name: int((each == "").sum()) for name, each in texts.items()},
        )

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        marks, times, wall_times, missing = zip(*parts, strict=True)
        counts = {name: sum(each[name] for each in missing) for name in missing[0]}
        return cls(np.concatenate(marks), np.concatenate(times), np.concatenate(wall_times), counts)

    def repeats(self) -> tuple[int, int]:
        """Count the rows that repeat an earlier one, and the pairs of equal rows."""
        sizes = np.bincount(pd.factorize(self.marks)[0])
        return int((sizes - 1).sum()), int((sizes * (sizes - 1) // 2).sum())


@dataclass
class Pace:
    """How rows arrive. Times are in seconds.

    Attributes:
        tick: The usual time between distinct times.
        longest_gap: The longest usual time without rows.
        spans: Lengths of time, ascending.
        rates: The least and the most rows a second, in stretches of each of those lengths.
    """

    last: float
    tick: float
    longest_gap: float
    spans: list[float]
    rates: list[list[float]]

    @classmethod
    def of(cls, times: Array, owners: Array) -> Self | None:
        each_once = once_each(times, owners)
        times = np.sort(times[np.isfinite(times)])
        gaps = np.diff(np.unique(times))
        if len(gaps) < MIN_TIMES:
            return None
        tick = float(np.median(gaps))
        pace = cls(
            float(shared_quantiles(each_once, 1.0)),
            tick,
            float(np.sort(gaps)[-1 - OUTAGES]),
            [],
            [],
        )
        span = tick
        while span <= np.ptp(times) / 2:
            starts = times[times <= times[-1] - span]
            starts = starts[:: 1 + len(starts) // WINDOWS]
            first, after = np.searchsorted(times, [starts, starts + span])
            # A file starts and ends with a row, so a stretch that runs into a night is not like one.
            own = times[np.maximum(after - 1, first)] - starts + tick
            rates = ((after - first) / own)[own >= 0.8 * span]
            if len(rates):
                pace.spans.append(span)
                pace.rates.append(np.quantile(rates, [0.01, 0.99]).tolist())
            span *= 2**0.5
        return pace if pace.spans else None

    def usual_rows(self, span: float) -> Array:
        """Return the least and the most rows that the training data had in so long a time."""
        place = max(int(np.searchsorted(self.spans, span, "right")) - 1, 0)
        return np.asarray(span * np.array(self.rates[place]))


@dataclass
class BatchProfile:
    """A load of ``rows`` rows.

    Attributes:
        repeats, pairs: See :meth:`Load.repeats`.
        missing: The share of missing values in each id or text column.
    """

    rows: int
    repeats: int
    pairs: int
    missing: dict[str, float] = field(default_factory=dict)
    pace: Pace | None = None

    def __post_init__(self) -> None:
        if isinstance(self.pace, dict):
            self.pace = Pace(**self.pace)

    @classmethod
    def of(cls, load: Load, owners: Array, whole: bool) -> Self:
        """Profile a load. Only a ``whole`` one, and no sample of it, shows its pace."""
        rows = len(load.marks)
        missing = {name: count / rows for name, count in load.missing.items()}
        return cls(rows, *load.repeats(), missing, Pace.of(load.times, owners) if whole else None)

    def with_pace_of(self, load: Load, owners: Array) -> Self:
        """Return it with the pace of a later load, if that shows one."""
        return replace(self, pace=Pace.of(load.times, owners) or self.pace)

    def expected_repeats(self, rows: int) -> float:
        """Return a generous estimate, since equal rows meet by chance more often in a larger file."""
        by_chance = (self.pairs + 1) * (rows / self.rows) ** 2
        return max(by_chance, self.repeats * rows / self.rows)
