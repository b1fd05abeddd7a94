"""Learning a schema from the training data: first each column's kind and spelling, then its variables."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, get_args

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import name_key
from ddde.io.tables import Chunk
from ddde.schema import cells, kind_inference, personal_data, reader, time_features
from ddde.schema.cells import Parsed, ParseOptions
from ddde.schema.columns import (
    MEASURED,
    UNMODELLED,
    BooleanColumn,
    CategoricalColumn,
    Column,
    DatetimeColumn,
    Kind,
    NumericColumn,
    as_modelled,
)
from ddde.schema.notation import date_parsing, number_parsing, time_zones, units
from ddde.schema.quantiles import once_each, shared_quantiles
from ddde.schema.schema import Schema


@dataclass(frozen=True)
class Hints:
    """What a user says about a table: some columns' kinds, and how its cells are written.

    Attributes:
        otherwise: The kind of every other column, in place of a guess.
        numeric_times: Whether numbers that are dates are timestamps.
        units: Each column's unit by its name's key, in place of a guess.
        zoned: Whether instants are converted to the training data's time zone, and dates joined to times.
        anonymous: Whether columns that identify people are ids, as they must be in a saved model.
    """

    kinds: Mapping[str, str] = field(default_factory=dict)
    parse_options: ParseOptions = field(default_factory=ParseOptions)
    otherwise: Kind | None = None
    numeric_times: bool = True
    units: Mapping[str, str] | None = None
    zoned: bool = True
    anonymous: bool = True

    @classmethod
    def given(cls, ignore: Any, kinds: Any, missing: Any, decimal: Any, date_order: Any) -> Self:
        """Make hints from the options of these names, any of which may be None."""
        parse_options = ParseOptions(tuple(cells.listed(missing)), decimal, date_order)
        return cls(dict(kinds or {}), parse_options).ignoring(ignore)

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


def _column(
    name: str, found: pd.Series, kind: Any, hints: Hints, used: Collection[str] = ()
) -> Column:
    """Choose the class that parses these cells. A column of numbers gets its kind once they are parsed.

    Args:
        used: The markers that the file uses for missing numbers, which are then never levels.
    """
    probe = cells.probe_of(found)
    missing_markers = [*hints.parse_options.missing]
    unit = None
    if hints.units is not None:
        unit = hints.units.get(name_key(name))
    elif kind in (None, *MEASURED) and cells.is_text(probe):
        plain = number_parsing.bare(probe, missing_markers)
        unit = units.usual(plain[plain != ""], kind in MEASURED)
    dotted = hints.zoned and cells.is_text(probe) and kind in (None, "timestamp")
    if dotted and date_parsing.are_dotted_times(probe):
        return DatetimeColumn(name, "timestamp", missing_markers, dotted=True)
    held = kind_inference.cell_type(name, probe, missing_markers, unit)
    if kind in MEASURED or (held == "number" and kind in (None, "constant")):
        return NumericColumn(name, kind, missing_markers, unit=unit)
    if kind == "timestamp" or (held == "time" and kind is None):
        return DatetimeColumn(name, "timestamp", missing_markers)
    if held == "truth" and kind is None and probe.nunique() > 1:
        return BooleanColumn(name, "boolean", missing_markers)
    literal = [each for each in cells.literal_markers(probe) if hints.zoned and each not in used]
    kind = kind or kind_inference.of_text(name, cells.keys(found, missing_markers, literal))
    if kind in UNMODELLED:
        return Column(name, kind)
    padded = cells.is_text(probe) and probe.str.contains(r"\x00").mean() > kind_inference.ERROR_RATE
    return CategoricalColumn(name, kind, missing_markers, bool(padded), literal)


def _of_numbers(column: Column, values: Array, hints: Hints) -> Column:
    kind = kind_inference.of_numbers(column.name, values, hints.numeric_times)
    if kind in (*MEASURED, "constant"):
        return replace(column, kind=kind)
    classes: dict[str, type[Column]] = {
        "timestamp": DatetimeColumn,
        "boolean": BooleanColumn,
        "category": CategoricalColumn,
    }
    return classes.get(kind, Column)(column.name, kind, column.missing_markers)


@dataclass
class ParsedTable:
    """The rows to fit, read once.

    Attributes:
        columns: Every column, with its kind and spelling.
        parsed_columns: Of the modelled ones.
        rows: Each row's position in the table.
        identifiers: The columns that are ids because they identify people.
    """

    columns: list[Column]
    parsed_columns: dict[str, Parsed]
    rows: Array
    notes: list[str] = field(default_factory=list)
    identifiers: list[str] = field(default_factory=list)

    @classmethod
    def infer(cls, chunk: Chunk, hints: Hints) -> Self:
        stated = hints.stated(chunk.cells.column_names)
        found = reader.matched(chunk, [n for n, kind in stated.items() if kind not in UNMODELLED])
        parsed_table = cls([], {}, chunk.rows)
        columns = {n: _column(n, found[n], stated[n], hints) for n in found}
        if doubtful := [n for n, c in columns.items() if getattr(c, "literal", None)]:
            used: set[str] = set()
            for name, column in columns.items():
                if isinstance(column, NumericColumn) and cells.is_text(found[name]):
                    used.update(cells.probe_of(found[name]).str.strip().str.lower().unique())
            columns |= {n: _column(n, found[n], stated[n], hints, used) for n in doubtful}
        for column in reader.settle([*columns.values()], found, hints.parse_options):
            columns[column.name] = parsed_table._learn(column, found[column.name], hints)
        parsed_table.columns = [columns.get(name) or Column(name, stated[name]) for name in stated]
        if hints.anonymous:
            parsed_table._conceal(stated)
        if hints.zoned:
            parsed_table._join_dates()
        return parsed_table._checked(found)

    @classmethod
    def following(cls, chunk: Chunk, schema: Schema, parse_options: ParseOptions) -> Self:
        """Read rows as they were read when the schema was learned."""
        modelled = [column for column in schema.columns if column.kind not in UNMODELLED]
        found = reader.matched(chunk, [column.name for column in modelled])
        settled = reader.settle(modelled, found, parse_options)
        parsed_columns = {column.name: column.parse(found[column.name]) for column in settled}
        return cls(schema.columns, parsed_columns, chunk.rows)._checked(found)

    def _learn(self, column: Column, found: pd.Series, hints: Hints) -> Column:
        """Read a column, and complete it with what its parsed cells show."""
        if column.kind in UNMODELLED:
            return column
        parsed = column.parse(found)
        if isinstance(column, NumericColumn | DatetimeColumn):
            strays = cells.text(found[np.isinf(parsed.values)], column.missing_markers)
            markers = cells.recurring(strays, len(found)).index.tolist()
            if 0 < len(markers) < len(np.unique(parsed.values[np.isfinite(parsed.values)])):
                column = replace(column, missing_markers=[*column.missing_markers, *markers])
                self.notes.append(
                    f"Took {', '.join(map(repr, markers[:5]))} for a blank in {column.name!r}."
                )
                parsed = column.parse(found)
        if column.kind is None:
            column = _of_numbers(column, parsed.values, hints)
            if not isinstance(column, NumericColumn):
                return self._learn(column, found, hints)
        if isinstance(column, DatetimeColumn) and hints.zoned:
            named = getattr(getattr(found.dtype, "tz", None), "key", "")
            some = date_parsing.read(
                cells.probe_of(found), column.missing_markers, column.date_order
            )
            column = replace(column, zones=[named] if "/" in named else time_zones.learned(some))
            parsed = time_zones.converted(parsed, column.zones[0]) if column.zones else parsed
            column = replace(column, open_end=time_features.open_end(parsed.values))
        self.parsed_columns[column.name] = parsed
        return column

    def _shows_people(self, name: str) -> bool:
        parsed = self.parsed_columns[name]
        if not parsed.keys:
            return personal_data.in_numbers(name, parsed.values)
        return personal_data.in_text(
            name, pd.Series([*{*parsed.keys}], dtype="str"), len(self.rows)
        )

    def _fixes_others(self, name: str) -> bool:
        others = (each for other, each in self.parsed_columns.items() if other != name)
        return personal_data.by_structure(name, self.parsed_columns[name], others)

    def _conceal(self, stated: Mapping[str, Any]) -> None:
        asked = [
            column.name
            for column in self.columns
            if column.name in self.parsed_columns
            and stated[column.name] is None
            and not isinstance(column, DatetimeColumn | BooleanColumn)
        ]
        shown = [name for name in asked if self._shows_people(name)]
        guessed = [name for name in asked if name not in shown and self._fixes_others(name)]
        self.identifiers = [name for name in asked if name in (*shown, *guessed)]
        for place, column in enumerate(self.columns):
            if column.name in self.identifiers:
                self.columns[place] = Column(column.name, "id", column.missing_markers)
                del self.parsed_columns[column.name]
        if shown:
            self.notes.append(
                f"The model keeps no value of {', '.join(map(repr, shown))}, which may "
                "identify people. To model one, give --kind COLUMN=category."
            )
        self.notes += [
            f"The model keeps no value of {name!r}. Each fixes other cells of its rows, as a person's name "
            f"would. If they are things, give --kind {shlex.quote(f'{name}=category')}."
            for name in guessed
        ]

    def _join_dates(self) -> None:
        """Each time of day takes the nearest column of dates that is still free."""
        known = {
            place: values[np.isfinite(values)]
            for place, column in enumerate(self.columns)
            if isinstance(column, DatetimeColumn)
            and np.isfinite(values := self.parsed_columns[column.name].values).any()
        }
        days = [
            p
            for p, seconds in known.items()
            if seconds.any() and not (seconds % time_features.DAY).any()
        ]
        for place, seconds in known.items():
            near = [day for day in days if abs(day - place) <= 2 and day != place]
            if near and ((seconds >= 0) & (seconds < time_features.DAY)).all():
                days.remove(day := min(near, key=lambda day: abs(day - place)))
                self.columns[place] = replace(self.columns[place], day=self.columns[day].name)  # type: ignore[call-arg]

    def _checked(self, found: Mapping[str, pd.Series]) -> Self:
        unreadable = reader.Unreadable()
        unreadable.add(self.parsed_columns, self.rows)
        for column in self.columns:
            if column.name in unreadable.found:
                reader.refuse_if_mostly_unreadable(
                    column, found[column.name], self.parsed_columns[column.name]
                )
        self.notes += [f"{note} Those rows are not fitted." for note in unreadable.notes]
        return self

    @property
    def readable(self) -> Array:
        """The positions of the rows without an unreadable cell. The others would pass for normal."""
        bad = np.zeros(len(self.rows), bool)
        for parsed in self.parsed_columns.values():
            bad |= np.isinf(parsed.values)
        return np.flatnonzero(~bad)

    def last_time(self, schema: Schema, owners: Array) -> float:
        """Return the later of the schema's own and about these rows', which is no one individual's."""
        anchor = as_modelled(self.columns, self.parsed_columns).get(schema.anchor or "")
        times = once_each(anchor.values, owners) if anchor else np.zeros(0)
        if not len(times):
            return schema.last_time
        return max(schema.last_time, float(shared_quantiles(times, 1.0)))

    def schema(self, fitted: Array, atoms: bool = True) -> Schema:
        """Learn a schema's variables from these readable rows, and refuse a table with nothing to model."""
        schema = self.any_schema(fitted, atoms)
        if not schema.features:
            found = ", ".join(f"{column.name} ({column.kind})" for column in self.columns[:20])
            raise InputError(
                f"No column varies in a way that can be modelled: {found}. Set a --kind."
            )
        return schema

    def any_schema(self, fitted: Array, atoms: bool = True) -> Schema:
        """Learn a schema's variables from these readable rows, even if there are none."""
        modelled = [column for column in self.columns if column.name in self.parsed_columns]
        days = {getattr(column, "day", None) for column in modelled}
        parsed_columns = as_modelled(modelled, self.parsed_columns)
        modelled = [c for c in modelled if c.name not in days]
        timed = [c for c in modelled if isinstance(c, DatetimeColumn)]
        clocks = {c.name: parsed_columns[c.name].at(fitted) for c in timed}
        closed = {c.name: clocks[c.name] for c in timed if c.open_end is None}
        name = time_features.choose_anchor(closed or clocks)
        anchor = None if name is None else clocks[name]
        variables = []
        for column in modelled:
            parsed = clocks.get(column.name) or parsed_columns[column.name].at(fitted)
            variables += column.learn(parsed, anchor, atoms)
        last_time = float(np.nanmax(anchor.values)) if anchor else 0.0
        return Schema(self.columns, variables, name, last_time)
