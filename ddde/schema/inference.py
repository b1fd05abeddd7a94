"""Learning a schema from a history: first each column's kind and spelling, then its variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, get_args

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import name_key
from ddde.io.tables import Chunk
from ddde.schema import cells, dates, identifiers, kinds, numbers, reader, timestamps, units, zones
from ddde.schema.cells import Reading, Spelling
from ddde.schema.columns import (
    MEASURED,
    UNMODELLED,
    Booleans,
    Categories,
    Column,
    Kind,
    Numbers,
    Timestamps,
    as_modelled,
)
from ddde.schema.schema import Schema


@dataclass(frozen=True)
class Hints:
    """What a user says about a table: some columns' kinds, and how its cells are written.

    Attributes:
        otherwise: The kind of every other column, in place of a guess.
        numeric_times: Whether numbers that are dates are timestamps.
        units: Each column's unit by its name's key, in place of a guess.
        zoned: Whether instants are converted to the history's time zone, and dates joined to times.
        anonymous: Whether columns that identify people are ids, as they must be in a saved model.
    """

    kinds: Mapping[str, str] = field(default_factory=dict)
    spelling: Spelling = field(default_factory=Spelling)
    otherwise: Kind | None = None
    numeric_times: bool = True
    units: Mapping[str, str] | None = None
    zoned: bool = True
    anonymous: bool = True

    @classmethod
    def given(cls, ignore: Any, kinds: Any, missing: Any, decimal: Any, date_order: Any) -> Self:
        """From the options of these names, any of which may be None."""
        spelling = Spelling(tuple(cells.listed(missing)), decimal, date_order)
        return cls(dict(kinds or {}), spelling).ignoring(ignore)

    def ignoring(self, columns: Any) -> Self:
        return replace(self, kinds={**self.kinds, **dict.fromkeys(cells.listed(columns), "ignore")})

    def stated(self, names: list[str]) -> dict[str, Any]:
        """Each column's kind, or None."""
        # pandas stores an index without a name under this one.
        result: dict[str, Any] = {
            name: "id" if name.startswith("__index_level_") else self.otherwise for name in names
        }
        for name, kind in self.kinds.items():
            if kind not in get_args(Kind):
                raise InputError(f"{kind!r} is not a kind; use one of {', '.join(get_args(Kind))}.")
            result[cells.find_column(str(name), result)] = kind
        return result


def _column(name: str, found: pd.Series, kind: Any, hints: Hints) -> Column:
    """The class that reads these cells. A column of numbers gets its kind once they are read."""
    probe, blanks, unit = cells.probe_of(found), [*hints.spelling.missing], None
    if hints.units is not None:
        unit = hints.units.get(name_key(name))
    elif kind in (None, *MEASURED) and cells.is_text(probe):
        plain = numbers.bare(probe, blanks)
        unit = units.usual(plain[plain != ""], kind in MEASURED)
    dotted = hints.zoned and cells.is_text(probe) and kind in (None, "timestamp")
    if dotted and dates.are_dotted_times(probe):
        return Timestamps(name, "timestamp", blanks, dotted=True)
    held = kinds.cell_type(name, probe, blanks, unit)
    if kind in MEASURED or (held == "number" and kind in (None, "constant")):
        return Numbers(name, kind, blanks, unit=unit)
    if kind == "timestamp" or (held == "time" and kind is None):
        return Timestamps(name, "timestamp", blanks)
    if held == "truth" and kind is None and probe.nunique() > 1:
        return Booleans(name, "boolean", blanks)
    kind = kind or kinds.of_text(name, cells.keys(found, blanks))
    padded = cells.is_text(probe) and probe.str.contains(r"\x00").mean() > kinds.SLIPS
    return (
        Column(name, kind) if kind in UNMODELLED else Categories(name, kind, blanks, bool(padded))
    )


def _of_numbers(column: Column, values: Array, hints: Hints) -> Column:
    name, kind = column.name, kinds.of_numbers(column.name, values, hints.numeric_times)
    if kind in (*MEASURED, "constant"):
        return replace(column, kind=kind)
    classes: dict[str, type[Column]] = {
        "timestamp": Timestamps,
        "boolean": Booleans,
        "category": Categories,
    }
    return classes.get(kind, Column)(name, kind, column.blanks)


@dataclass
class History:
    """The rows to fit, read once.

    Attributes:
        columns: Every column, with its kind and spelling.
        readings: Of the modelled ones.
        rows: Each row's position in the table.
        identifiers: The columns that are ids because they identify people.
    """

    columns: list[Column]
    readings: dict[str, Reading]
    rows: Array
    notes: list[str] = field(default_factory=list)
    identifiers: list[str] = field(default_factory=list)

    @classmethod
    def infer(cls, chunk: Chunk, hints: Hints) -> Self:
        stated = hints.stated(chunk.cells.column_names)
        found = reader.matched(chunk, [n for n, kind in stated.items() if kind not in UNMODELLED])
        history = cls([], {}, chunk.rows)
        columns = {n: _column(n, found[n], stated[n], hints) for n in found}
        for column in reader.settle([*columns.values()], found, hints.spelling):
            columns[column.name] = history._learn(column, found[column.name], hints)
        history.columns = [columns.get(name) or Column(name, stated[name]) for name in stated]
        if hints.anonymous:
            history._conceal([name for name in history.readings if stated[name] is None])
        if hints.zoned:
            history._join_dates()
        return history._checked(found)

    @classmethod
    def following(cls, chunk: Chunk, schema: Schema, spelling: Spelling) -> Self:
        """The same rows again, read as they were when the schema was learned."""
        modelled = [column for column in schema.columns if column.kind not in UNMODELLED]
        found = reader.matched(chunk, [column.name for column in modelled])
        settled = reader.settle(modelled, found, spelling)
        readings = {column.name: column.read(found[column.name]) for column in settled}
        return cls(schema.columns, readings, chunk.rows)._checked(found)

    def _learn(self, column: Column, found: pd.Series, hints: Hints) -> Column:
        """Read a column, and complete it with what its readings show."""
        if column.kind in UNMODELLED:
            return column
        reading = column.read(found)
        if isinstance(column, Numbers | Timestamps):
            strays = cells.text(found[np.isinf(reading.values)], column.blanks)
            markers = cells.recurring(strays, len(found)).index.tolist()
            if 0 < len(markers) < len(np.unique(reading.values[np.isfinite(reading.values)])):
                column = replace(column, blanks=[*column.blanks, *markers])
                self.notes.append(
                    f"Took {', '.join(map(repr, markers[:5]))} for a blank in {column.name!r}."
                )
                reading = column.read(found)
        if column.kind is None:
            column = _of_numbers(column, reading.values, hints)
            if not isinstance(column, Numbers):
                return self._learn(column, found, hints)
        if isinstance(column, Timestamps) and hints.zoned:
            named = getattr(getattr(found.dtype, "tz", None), "key", "")
            some = dates.read(cells.probe_of(found), column.blanks, column.date_order)
            column = replace(column, zones=[named] if "/" in named else zones.learned(some))
            reading = zones.converted(reading, column.zones[0]) if column.zones else reading
            column = replace(column, open_end=timestamps.open_end(reading.values))
        self.readings[column.name] = reading
        return column

    def _conceal(self, names: list[str]) -> None:
        for place, column in enumerate(self.columns):
            if column.name not in names or isinstance(column, Timestamps | Booleans):
                continue
            reading = self.readings[column.name]
            if (
                identifiers.in_text(column.name, pd.Series([*{*reading.keys}], dtype="str"))
                if reading.keys
                else identifiers.in_numbers(column.name, reading.values)
            ):
                self.columns[place] = Column(column.name, "id", column.blanks)
                self.identifiers.append(column.name)
                del self.readings[column.name]
        if self.identifiers:
            self.notes.append(
                f"The model keeps no value of {', '.join(map(repr, self.identifiers))}, which may "
                "identify people. To model one, give --kind COLUMN=category."
            )

    def _join_dates(self) -> None:
        """Each time of day takes the nearest column of dates that is still free."""
        known = {
            place: values[np.isfinite(values)]
            for place, column in enumerate(self.columns)
            if isinstance(column, Timestamps)
            and np.isfinite(values := self.readings[column.name].values).any()
        }
        days = [
            p
            for p, seconds in known.items()
            if seconds.any() and not (seconds % timestamps.DAY).any()
        ]
        for place, seconds in known.items():
            near = [day for day in days if abs(day - place) <= 2 and day != place]
            if near and ((seconds >= 0) & (seconds < timestamps.DAY)).all():
                days.remove(day := min(near, key=lambda day: abs(day - place)))
                self.columns[place] = replace(self.columns[place], day=self.columns[day].name)  # type: ignore[call-arg]

    def _checked(self, found: Mapping[str, pd.Series]) -> Self:
        unreadable = reader.Unreadable()
        unreadable.add(self.readings, self.rows)
        for column in self.columns:
            if column.name in unreadable.found:
                reader.refuse_if_mostly_unreadable(
                    column, found[column.name], self.readings[column.name]
                )
        self.notes += [f"{note} Those rows are not fitted." for note in unreadable.notes]
        return self

    @property
    def readable(self) -> Array:
        """The positions of the rows without an unreadable cell. The others would pass for normal."""
        bad = np.zeros(len(self.rows), bool)
        for reading in self.readings.values():
            bad |= np.isinf(reading.values)
        return np.flatnonzero(~bad)

    def last_time(self, schema: Schema) -> float:
        """The later of the schema's own and these rows'."""
        anchor = as_modelled(self.columns, self.readings).get(schema.anchor or "")
        times = anchor.values[np.isfinite(anchor.values)] if anchor else np.zeros(0)
        return float(times.max(initial=schema.last_time))

    def schema(self, fitted: Array, atoms: bool = True) -> Schema:
        """With variables learned from these readable rows."""
        schema = self.any_schema(fitted, atoms)
        if not schema.features:
            found = ", ".join(f"{column.name} ({column.kind})" for column in self.columns[:20])
            raise InputError(
                f"No column varies in a way that can be modelled: {found}. Set a --kind."
            )
        return schema

    def any_schema(self, fitted: Array, atoms: bool = True) -> Schema:
        """The same, even if it leaves nothing to model."""
        modelled = [column for column in self.columns if column.name in self.readings]
        days = {getattr(column, "day", None) for column in modelled}
        modelled, readings = (
            [c for c in modelled if c.name not in days],
            as_modelled(modelled, self.readings),
        )
        clocks = {
            c.name: readings[c.name].at(fitted) for c in modelled if isinstance(c, Timestamps)
        }
        closed = {
            c.name: clocks[c.name]
            for c in modelled
            if c.name in clocks and getattr(c, "open_end", None) is None
        }
        name = timestamps.choose_anchor(closed or clocks)
        anchor = None if name is None else clocks[name]
        variables = [
            variable
            for c in modelled
            for variable in c.learn(
                clocks.get(c.name) or self.readings[c.name].at(fitted), anchor, atoms
            )
        ]
        return Schema(
            self.columns, variables, name, float(np.nanmax(anchor.values)) if anchor else 0.0
        )
