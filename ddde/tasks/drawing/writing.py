"""From drawn values to cells, in the source's types and date formats."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.schema import spelt, timestamps
from ddde.schema.columns import Column, Timestamps
from ddde.schema.rules.margins import Quantiles
from ddde.schema.schema import Schema
from ddde.schema.styles import Dates, Style, parts_of
from ddde.schema.timestamps import DAY, HOUR, WEEK

TRIES = 60
LONGEST = 1000 * 365 * DAY


def _snapped(seconds: Array, dates: Dates) -> Array:
    if not dates.monthly:
        return np.asarray(np.floor(seconds / dates.tick + 1e-6) * dates.tick)
    month = seconds.astype("datetime64[s]").astype("datetime64[M]") + (dates.monthly == "last")
    return np.asarray(month.astype("datetime64[s]").astype(float) - DAY * (dates.monthly == "last"))


@dataclass
class Writer:
    """``seed`` decides the ids, which stay distinct over the chunks of one draw."""

    schema: Schema
    seed: int
    typed: bool = False

    def _style(self, name: str) -> Style:
        return self.schema.styles.get(name, Style())

    def _anchor(
        self, values: Array, within: tuple[float, float] | None, rng: np.random.Generator
    ) -> Array:
        """Times from the history's span, or from ``within``, that have each row's hour, weekday and month."""
        schema, last = self.schema, self.schema.last_time
        week = Quantiles(
            [0, 1], [last - WEEK + DAY, last] if last % DAY else [last - WEEK + DAY, last + DAY - 1]
        )
        dates = self._style(str(schema.anchor)).dates or Dates(week, 1 if last % DAY else DAY)
        span, (low, high) = dates.span, (dates.span.values[0], dates.span.values[-1])
        if within is not None:
            width = high - low
            low, high = (
                np.clip(within[0], min(low, within[1] - width), None),
                np.clip(within[1], None, max(high, within[0] + width)),
            )
            span = Quantiles([0, 1], [low, high + dates.tick * 0.999])
        parts = {
            v.part: values[:, i]
            for i, v in enumerate(schema.variables)
            if v.part in timestamps.LABELS
        }
        repeats = {
            s.part: values[:, i]
            for i, v in enumerate(schema.variables)
            if (s := self._style(v.column)).part
        }
        times, rows = np.empty(len(values)), np.arange(len(values))
        for _ in range(TRIES):
            drawn = span(rng.random(len(rows)))
            if "weekday" in parts:
                now = timestamps.weekday(drawn)
                drawn += ((parts["weekday"][rows] - now + 3) % 7 - 3) * DAY
            if "hour" in parts:
                drawn = (
                    drawn // DAY * DAY + parts["hour"][rows] * HOUR + rng.random(len(rows)) * HOUR
                )
            times[rows] = drawn = _snapped(drawn, dates)
            wrong, calendar = (drawn < low) | (drawn > high), parts_of(drawn)
            for part in repeats.keys() & {"year", "month", "quarter"} if within is None else ():
                wrong |= getattr(calendar, part) != repeats[part][rows]
            if not len(rows := rows[wrong]):
                break
        blank = np.zeros(len(values), bool)
        for part, levels in parts.items():
            blank |= ~(levels < len(timestamps.LABELS[part]))
        return np.where(blank, np.nan, times.clip(low, high) if within or schema.styles else times)

    def _times(self, values: Array, anchor: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Seconds for each timestamp column."""
        schema, times = self.schema, {str(self.schema.anchor): anchor}
        for index, variable in enumerate(schema.variables):
            if variable.part == "since":
                later, dates = (
                    anchor + values[:, index].clip(-LONGEST, LONGEST),
                    self._style(variable.column).dates,
                )
                times[variable.column] = (
                    np.rint(later / dates.tick) * dates.tick if dates else later
                )
        days = {getattr(column, "day", None) for column in schema.columns}
        for name, style in schema.styles.items():
            if style.dates and name not in times and name not in days:
                drawn, rows = np.empty(len(values)), np.arange(len(values))
                for _ in range(TRIES):
                    drawn[rows] = _snapped(style.dates.span(rng.random(len(rows))), style.dates)
                    rows = rows[(drawn[rows] - anchor[rows]) * style.dates.after < 0]
                drawn[rows] = _snapped(anchor[rows], style.dates)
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
    ) -> pd.DataFrame:
        """``first`` is the first row's number in the draw. ``dated`` has the anchor's seconds where they are given."""
        schema, count = self.schema, len(values)
        columns: dict[str, Any] = {name: pd.Series(pd.NA, range(count)) for name in schema.by_name}
        times: Mapping[str, Array] = {}
        if schema.anchor is not None:
            anchor = self._anchor(values, within, rng)
            anchor = anchor if dated is None else np.where(np.isfinite(dated), dated, anchor)
            times, calendar = self._times(values, anchor, rng), parts_of(anchor)
        for variable, own in zip(schema.variables, values.T, strict=True):
            if part := self._style(variable.column).part:
                own = np.where(np.isnan(anchor), own, getattr(calendar, part))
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
