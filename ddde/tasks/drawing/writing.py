"""From drawn values to cells, in the source's types and date formats."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.schema import spelt, timestamps
from ddde.schema.columns import Column, Timestamps
from ddde.schema.rules.finding import levels_of
from ddde.schema.rules.margins import Quantiles
from ddde.schema.schema import Schema
from ddde.schema.styles import Dates, Style, parts_of
from ddde.schema.timestamps import DAY, WEEK
from ddde.schema.variables import Category
from ddde.tasks.drawing import dating

TRIES = 60
LONGEST = 1000 * 365 * DAY


@dataclass
class Writer:
    """``seed`` decides the ids, which stay distinct over the chunks of one draw."""

    schema: Schema
    seed: int
    typed: bool = False

    def _style(self, name: str) -> Style:
        return self.schema.styles.get(name, Style())

    def _repeated(self, index: int) -> tuple[str, Array | None]:
        """The calendar part that a variable repeats, if any, and for a category each level's value of it."""
        variable = self.schema.variables[index]
        style = self._style(variable.column)
        if not (style.part and isinstance(variable, Category)):
            return style.part, None
        return style.part, np.array(
            [*(style.names.get(key, np.nan) for key in variable.levels), np.nan]
        )

    def _anchor(
        self,
        values: Array,
        fixed: Collection[int],
        within: tuple[float, float] | None,
        rng: np.random.Generator,
    ) -> Array:
        schema, last = self.schema, self.schema.last_time
        # A model without styles knows only its last time.
        week = Quantiles([0, 1], [last // DAY * DAY - WEEK + DAY, last // DAY * DAY + DAY - 1])
        dates = self._style(str(schema.anchor)).dates or Dates(week, 1 if last % DAY else DAY)
        parts, asked, blank = dict[str, Array](), set(), np.zeros(len(values), bool)
        for index, variable in enumerate(schema.variables):
            (part, names), own = self._repeated(index), values[:, index]
            if variable.part in timestamps.LABELS:
                parts.setdefault(variable.part.replace("weekday", "day_of_week"), own)
                blank |= np.isnan(own)
            elif part and (index in fixed or part not in parts):
                parts[part] = own if names is None else names[levels_of(own)]
                asked |= {part} if index in fixed else set()
        span = dates.span if within is None else dating.span_within(dates, *within)
        return np.where(
            blank & (within is None),
            np.nan,
            dating.drawn(span, dates, parts, asked, len(values), rng),
        )

    def _times(self, values: Array, anchor: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Seconds for each timestamp column."""
        schema, times = self.schema, {str(self.schema.anchor): anchor}
        for index, variable in enumerate(schema.variables):
            if variable.part == "since":
                later, dates = (
                    anchor + values[:, index].clip(-LONGEST, LONGEST),
                    self._style(variable.column).dates,
                )
                half = dates and (15 * DAY * (dates.monthly == "first") or dates.tick / 2)
                times[variable.column] = (
                    dating.snapped(later + (half or 0), dates) if dates else later
                )
        days = {getattr(column, "day", None) for column in schema.columns}
        for name, style in schema.styles.items():
            if style.dates and name not in times and name not in days:
                drawn, rows = np.empty(len(values)), np.arange(len(values))
                for _ in range(TRIES):
                    drawn[rows] = dating.snapped(
                        style.dates.span(rng.random(len(rows))), style.dates
                    )
                    rows = rows[(drawn[rows] - anchor[rows]) * style.dates.after < 0]
                drawn[rows] = dating.snapped(anchor[rows], style.dates)
                times[name] = np.where(rng.random(len(values)) < style.blanks, np.nan, drawn)
        for column in schema.columns:
            if (day := getattr(column, "day", None)) and column.name in times:
                times[day], times[column.name] = (
                    times[column.name] // DAY * DAY,
                    times[column.name] % DAY,
                )
        return times

    def _time_cells(self, column: Timestamps, seconds: Array, rng: np.random.Generator) -> Any:
        style = self._style(column.name)
        if style.dates and column.open_end is not None:
            is_open = np.isnan(seconds) & (rng.random(len(seconds)) < style.dates.open_share)
            seconds = np.where(is_open, column.open_end, seconds)
        fine = style.dates is not None and style.dates.tick < 1
        times = pd.Series(
            (1000 * seconds).round().astype("datetime64[ms]")
            if fine
            else seconds.round().astype("datetime64[s]")
        )
        form = style.dates and style.dates.form
        if column.zones:
            times = times.dt.tz_localize(
                column.zones[0], ambiguous=np.zeros(len(times), bool), nonexistent="shift_forward"
            )
        if isinstance(form, float):
            return spelt.as_numbers(times.dropna(), form).convert_dtypes().reindex(times.index)
        return spelt.formatted(times, form) if form and not self.typed else times

    def _typed(self, column: Column, found: Any) -> Any:
        """In the source's type, where that holds the cells."""
        style, found = self._style(column.name), pd.Series(found)
        if style.held.startswith("duration"):
            return pd.to_timedelta(found.astype(float), "s").dt.round("ms")
        if style.held.startswith(("int", "uint", "float", "double", "date32")) or (
            style.held.startswith("timestamp") and "tz" not in style.held
        ):
            with suppress(pa.ArrowException, ValueError, TypeError):
                kind = pa.type_for_alias(style.held)
                cast = pa.array(found, from_pandas=True).cast(
                    kind, safe=not pa.types.is_floating(kind)
                )
                whole = pa.types.is_integer(kind) and cast.null_count
                found = cast.to_pandas(types_mapper=(lambda _: pd.Int64Dtype()) if whole else None)
        return found.astype("category") if style.listed else found

    def frame(
        self,
        values: Array,
        first: int,
        rng: np.random.Generator,
        within: tuple[float, float] | None = None,
        dated: Array | None = None,
        fixed: Collection[int] = (),
    ) -> pd.DataFrame:
        """The rows as cells.

        Args:
            first: The first row's number in the draw.
            within, dated: The anchor's range, and its seconds where they are given.
            fixed: The variables that the user gave, and that the dates must follow.
        """
        schema, count = self.schema, len(values)
        columns: dict[str, Any] = {name: pd.Series(pd.NA, range(count)) for name in schema.by_name}
        times: Mapping[str, Array] = {}
        if schema.anchor is not None:
            anchor = self._anchor(values, fixed, within, rng)
            anchor = anchor if dated is None else np.where(np.isfinite(dated), dated, anchor)
            times, calendar = self._times(values, anchor, rng), parts_of(anchor)
        for index, (variable, own) in enumerate(zip(schema.variables, values.T, strict=True)):
            part, names = self._repeated(index)
            if part:
                true = getattr(calendar, part).to_numpy()
                if names is not None:
                    matches = names == true[:, None]
                    true = np.where(matches.any(1), matches.argmax(1), own)
                own = np.where(np.isnan(anchor + own), own, true)
            if variable.part == "value":
                own = np.where(np.isinf(own), np.nan, own)
                columns[variable.column] = schema.by_name[variable.column].written(variable, own)
        for place, column in enumerate(schema.columns):
            style = self._style(column.name)
            if isinstance(column, Timestamps) and column.name in times:
                columns[column.name] = self._time_cells(column, times[column.name], rng)
            elif style.ids:
                made = style.ids.made(first + np.arange(count), self.seed + place)
                columns[column.name] = made.mask(rng.random(count) < style.blanks)
            if column.kind not in ("text", "ignore"):
                columns[column.name] = self._typed(column, columns[column.name])
        return pd.DataFrame(columns, index=pd.RangeIndex(count))
