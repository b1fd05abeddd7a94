"""Where each row stands: its time, its entity and its series."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.io.arrow import name_key
from ddde.io.tables import Chunk
from ddde.schema import cells, kind_inference, reader, time_features
from ddde.schema.cells import Parsed, ParseOptions
from ddde.schema.columns import Column, DatetimeColumn, NumericColumn
from ddde.schema.structure import Structure

NO_KEY = 0
SECONDS_IN = {"week": time_features.WEEK, "hour": 3600, "minute": 60, "second": 1}


class RowIndex(NamedTuple):
    """Where each row stands. All arrays are (n,).

    Attributes:
        times: Seconds or the clock's own numbers; without a clock, row numbers.
        entities, series: Digests of keys, or ``NO_KEY``.
        wall_times: Seconds on the local clock, which daily cycles follow; NaN if rows are not dated.
    """

    times: Array
    entities: Array
    series: Array
    wall_times: Array

    @property
    def dates(self) -> Array:
        """The ``times`` of the rows that are dated, and NaN for the others."""
        return np.where(np.isnan(self.wall_times), np.nan, self.times)

    def at(self, rows: Array) -> Self:
        return type(self)(*(part[rows] for part in self))


def codes_of(column: pd.Series, missing_markers: Sequence[str] = ()) -> tuple[Array, pd.Index]:
    """Each cell's position among the column's distinct keys, or -1 for a missing value; and those keys."""
    keys = cells.keys(column, missing_markers)
    return pd.factorize(keys.mask(keys == ""))  # type: ignore[no-any-return]


def digests(codes: Array, keys: pd.Index, salt: str) -> Array:
    """A keyed hash for each row, by which a key can be recognised but not read."""
    each = [hashlib.blake2b(key.encode(), digest_size=8, key=salt.encode()) for key in keys]
    return np.append(np.frombuffer(b"".join(h.digest() for h in each), "<i8"), NO_KEY)[codes]


def _calendar_seconds(parts: Mapping[str, Array]) -> Array:
    """Seconds since 1970 from a year of any size, such as 91, and any finer parts. NaN for no date."""
    year, month, day = np.broadcast_arrays(
        parts["year"], parts.get("month", 1), parts.get("day", 1)
    )
    valid = (np.abs(year) < 10_000) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, 12 * (year - 1970) + month - 1, 0).astype(int).astype("datetime64[M]")
    start, end = (each.astype("datetime64[s]").astype(float) for each in (months, months + 1))
    midnight = start + (day - 1) * time_features.DAY
    later = sum(seconds * parts.get(name, 0) for name, seconds in SECONDS_IN.items())
    return np.where(valid & (midnight < end), midnight + later, np.nan)


def times_of(clock: Mapping[str, str], parsed_columns: Mapping[str, Parsed]) -> Array:
    """Seconds, or the clock's own numbers; NaN where a part is missing or unreadable."""
    parts = {
        name: np.where(np.isinf(v := parsed_columns[name].values), np.nan, v) for name in clock
    }
    if "year" in clock.values():
        return _calendar_seconds({role: parts[name] for name, role in clock.items()})
    first, *others = clock
    if others:
        return time_features.joined(Parsed(parts[first]), Parsed(parts[others[0]])).values
    # Clocks go back when summer time ends, and instants do not.
    offsets = parsed_columns[first].offsets
    return parts[first] if offsets is None else parts[first] - np.nan_to_num(offsets)


class RowIndexer:
    """Reads places from the chunks of one file. A column that the file lacks is taken to be missing."""

    def __init__(
        self,
        structure: Structure,
        columns: Sequence[Column],
        sample: Chunk,
        parse_options: ParseOptions,
        clock: list[Column] | None = None,
    ) -> None:
        """``clock`` is already settled, if the file is part of a larger one."""
        self.structure = structure
        self.known = {column.name: column for column in columns}
        self.present = {*map(name_key, sample.cells.column_names)}
        timed = all(name_key(name) in self.present for name in structure.clock)
        found = reader.matched(sample, list(structure.clock) if timed else [])
        self.clock = clock or reader.settle(
            [self._reader(n, found[n]) for n in found], found, parse_options
        )

    def _reader(self, name: str, found: pd.Series) -> Column:
        """A column that is not modelled as numbers or times can order the rows all the same."""
        if isinstance(column := self.known[name], NumericColumn | DatetimeColumn):
            return column
        if (
            kind_inference.cell_type("", cells.probe_of(found), column.missing_markers, None)
            == "number"
        ):
            return NumericColumn(name, "continuous", column.missing_markers)
        orders = (getattr(other, "date_order", None) for other in self.known.values())
        return replace(
            DatetimeColumn(name, "timestamp"), date_order=next(filter(None, orders), None)
        )

    @property
    def dated(self) -> bool:
        """Whether times are seconds since 1970."""
        return bool(self.clock) and (
            isinstance(self.clock[0], DatetimeColumn) or "year" in self.structure.clock.values()
        )

    def held(self, names: Sequence[str | None]) -> list[str]:
        return [name for name in names if name is not None and name_key(name) in self.present]

    def _keys(self, chunk: Chunk, names: Sequence[str | None]) -> Array:
        keys = np.full(len(chunk.rows), NO_KEY)
        for name, found in reader.matched(chunk, self.held(names)).items():
            own = digests(*codes_of(found, self.known[name].missing_markers), self.structure.salt)
            keys = keys * 31 + own
        return keys

    def parse_clock(self, chunk: Chunk) -> dict[str, Parsed]:
        found = reader.matched(chunk, [column.name for column in self.clock])
        return {column.name: column.parse(found[column.name]) for column in self.clock}

    def _times(self, chunk: Chunk, parsed_columns: Mapping[str, Parsed]) -> Array:
        if not parsed_columns:
            return chunk.rows.astype(float)
        return times_of(self.structure.clock, parsed_columns)

    def as_written(self, chunk: Chunk, clock: Mapping[str, Parsed] | None = None) -> Array:
        """Return each row's time on the file's own clock, whatever its zone. ``clock`` is already parsed."""
        clock = clock or self.parse_clock(chunk)
        return self._times(chunk, {name: Parsed(each.values) for name, each in clock.items()})

    def __call__(self, chunk: Chunk) -> RowIndex:
        clock = self.parse_clock(chunk)
        return RowIndex(
            self._times(chunk, clock),
            self._keys(chunk, [self.structure.entity]),
            self._keys(chunk, self.structure.series or []),
            self.as_written(chunk, clock) if self.dated else np.full(len(chunk.rows), np.nan),
        )


def salt_of(parsed_columns: Iterable[Parsed]) -> str:
    """Derive a salt from the rows themselves, so that every process of a run takes the same one."""
    text = str([[f"{value:.6g}" for value in parsed.values[:100]] for parsed in parsed_columns])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def owners_of(entities: Array) -> Array:
    """Give each row without an entity a key of its own."""
    return np.where(entities == NO_KEY, np.arange(len(entities)), entities)
