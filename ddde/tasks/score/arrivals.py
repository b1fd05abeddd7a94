"""How a file's rows arrive, gathered one chunk at a time in memory that does not grow with the file."""

import numpy as np

from ddde.arrays import Array
from ddde.io.tables import Chunk
from ddde.schema.notation import time_zones
from ddde.schema.schema import Schema
from ddde.schema.time_features import HOUR
from ddde.structure import loads
from ddde.structure.loads import Streams
from ddde.structure.profile import Profile
from ddde.structure.row_index import RowIndex

KEPT_ROWS = 100_000


class Arrivals:
    """Some rows' digests, the earliest times, and the spans of time in which rows came without a gap.

    Attributes:
        share: The share of the rows whose digests are kept. They are chosen by their values, so that
            a row and its copies are kept together.
        spans: The first and the last time of each span, and the last on the file's own clock, (spans, 3).
    """

    def __init__(self, schema: Schema, profile: Profile, rows: int) -> None:
        self.schema = schema
        self.profile = profile
        self.share = min(KEPT_ROWS / rows, 1.0)
        self.digests = np.zeros(0)
        self.times = np.zeros(0)
        self.spans = np.zeros((0, 3))

    def add(self, chunk: Chunk, values: Array, row_index: RowIndex | None) -> None:
        """Take in a chunk. Rows that are not dated need no ``row_index``."""
        times = np.full(len(values), np.nan) if row_index is None else row_index.dates
        kept = loads.hashes_of(values, times) % KEPT_ROWS < self.share * KEPT_ROWS
        keys = loads.keys_of(self.schema, Chunk(chunk.cells.filter(kept), chunk.rows[kept]))
        rows = loads.of_rows(values[kept], times[kept], loads.of_texts(self.schema, keys))
        self.digests = np.append(self.digests, rows[loads.ROWS])[: 2 * KEPT_ROWS]

        dated = np.isfinite(times)
        self.times = np.sort(np.append(self.times, times[dated]))[:KEPT_ROWS]
        if row_index is not None and self.profile.longest_gap and dated.any():
            new = np.column_stack([times, times, row_index.wall_times])[dated]
            self.spans = _merged(np.vstack([self.spans, new]), self.profile.longest_gap)

    @property
    def is_later(self) -> bool:
        """Rows from the history's own period may be any part of it, such as a random test set."""
        last = self.profile.last_time
        return bool(len(self.times) and last is not None and np.median(self.times) > last)

    def streams(self) -> Streams:
        gaps = loads.of_pace(self.schema, self.times) if self.is_later else {}
        return {loads.ROWS: self.digests} | gaps

    def gaps(self) -> tuple[Array, Array]:
        """Return the length of each gap, and the time before it on the file's own clock."""
        lengths = self.spans[1:, 0] - self.spans[:-1, 1]
        before = self.spans[:-1, 2]
        lengths = lengths - HOUR * time_zones.skip_an_hour(before, before + lengths)
        is_long = (lengths > (self.profile.longest_gap or 0)) & self.is_later
        return lengths[is_long], before[is_long]


def _merged(spans: Array, reach: float) -> Array:
    """Join the spans that lie within ``reach`` of each other."""
    spans = spans[np.argsort(spans[:, 0])]
    ends = np.maximum.accumulate(spans[:, 1:])
    is_last = np.append(spans[1:, 0] - ends[:-1, 0] > reach, True)
    return np.column_stack([spans[np.roll(is_last, 1), 0], ends[is_last]])
