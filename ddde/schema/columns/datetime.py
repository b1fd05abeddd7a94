"""Columns of dates and times."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.schema import cells, time_features
from ddde.schema.cells import Parsed, ParseOptions
from ddde.schema.columns.base import Column
from ddde.schema.notation import date_format, date_parsing, time_zones
from ddde.schema.notation.votes import Votes, decide
from ddde.schema.variable_fitting import fit_number
from ddde.schema.variables import Category, Variable


@dataclass
class DatetimeColumn(Column):
    """Dates and times.

    Attributes:
        zones: The time zones that the training data could be in. Instants are converted to the first.
        day: For a time of day, the column that has its date.
        dotted: Whether the training data wrote a time of day as 18.00.00.
        open_end: The date, in seconds, that stood for "none", as 9999-12-31 does. It is modelled as a missing value.
        notation: How times are written, as :mod:`~ddde.schema.notation.date_format` describes it.
    """

    date_order: Literal["dmy", "mdy"] | None = None
    zones: list[str] = field(default_factory=list)
    day: str | None = None
    dotted: bool = False
    open_end: float | None = None
    notation: str | float | None = field(default=None, compare=False)

    def votes(self, probe: pd.Series) -> Votes:
        dated = cells.is_text(probe) and not self.dotted
        return date_parsing.votes(cells.text(probe, self.missing_markers)) if dated else Votes()

    def settled(self, probe: pd.Series, own: Votes, table: Votes, given: ParseOptions) -> Self:
        order = given.date_order or decide(("dmy", "mdy"), self.date_order, own, table)
        if order is None and own.unclear:
            problem = "could be day or month first; say which with --date-order"
            self._refuse_unclear(
                probe, date_parsing.unclear(cells.text(probe, self.missing_markers)), problem
            )
        # A winter's history and a summer's file show together that their zone has summer time.
        shown = self.zones[1:] and time_zones.explaining(
            date_parsing.read(probe, self.missing_markers, order), self.zones
        )
        return replace(self, date_order=order, zones=shown or self.zones)

    def parse(self, column: pd.Series) -> Parsed:
        if self.dotted and cells.is_text(column):
            column = column.str.replace(r"^\s*(\d+)\.(\d+)\.", r"\1:\2:", regex=True)
        parsed = date_parsing.read(column, self.missing_markers, self.date_order)
        return time_zones.converted(parsed, self.zones[0]) if self.zones else parsed

    def with_format(self, column: pd.Series) -> Self:
        if column.dtype.kind == "M":
            return self
        if self.dotted:
            return replace(self, notation="%H.%M.%S")
        examples = self._examples(column)
        notation = date_format.infer(examples, self.date_order)
        has_offsets = isinstance(notation, str) and notation.endswith("z")
        zones = self.zones or (time_zones.learned(self.parse(examples)) if has_offsets else [])
        return replace(self, notation=notation, zones=zones)

    def format(self, values: pd.Series) -> pd.Series:
        times = self._in_zone(values)
        if isinstance(self.notation, float):
            return super().format(date_format.as_numbers(times, self.notation))
        return date_format.as_text(times, self.notation) if self.notation else times.astype("str")

    def to_arrow(self, values: pd.Series, kind: pa.DataType) -> pa.Array:
        times = self._in_zone(values)
        if isinstance(self.notation, float):
            return pa.array(date_format.as_numbers(times, self.notation))
        return pa.array(times if getattr(kind, "tz", None) else times.dt.tz_localize(None))

    def _in_zone(self, times: pd.Series) -> pd.Series:
        return times.dt.tz_convert(self.zones[0]) if times.dt.tz and self.zones else times

    def learn(self, parsed: Parsed, anchor: Parsed | None, atoms: bool) -> list[Variable]:
        if parsed is anchor:
            missing: list[Any] = [None] * bool(np.isnan(parsed.values).any())
            variables: list[Variable] = []
            for part in time_features.recurring_parts(parsed.values):
                labels = time_features.LABELS[part] + missing
                variables.append(Category(self.name, part, [each or "" for each in labels], labels))
            return variables
        if anchor is None or not time_features.keeps_pace(parsed, anchor):
            return []
        gaps = time_features.part_of("since", parsed, anchor)
        return [replace(fit_number(self.name, gaps, False, atoms), part="since")]

    def values(self, variable: Variable, parsed: Parsed, anchor: Parsed | None) -> Array:
        return time_features.part_of(variable.part, parsed, anchor or parsed)


def as_modelled(
    columns: Iterable[Column], parsed_columns: Mapping[str, Parsed]
) -> dict[str, Parsed]:
    """Make open ends missing, and join each time of day to its date."""
    found = dict(parsed_columns)
    timed = [c for c in columns if isinstance(c, DatetimeColumn) and c.name in parsed_columns]
    for column in (column for column in timed if column.open_end is not None):
        own = found[column.name]
        found[column.name] = own._replace(
            values=np.where(own.values == column.open_end, np.nan, own.values)
        )
    return found | {
        c.name: time_features.joined(found[c.day], found[c.name]) for c in timed if c.day
    }
