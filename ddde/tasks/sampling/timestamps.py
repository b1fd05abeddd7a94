"""Dates for drawn rows: from the training data's span, on each row's weekday and at its hour."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.constraints.marginal import levels_of
from ddde.schema import time_features
from ddde.schema.quantiles import Quantiles
from ddde.schema.schema import Schema
from ddde.schema.source_formats import DateRange, SourceFormat, parts_of
from ddde.schema.time_features import DAY, HOUR, WEEK
from ddde.schema.variables import Category

CANDIDATES = 8000
LONGEST = 1000 * 365 * DAY


def snapped(seconds: Array, dates: DateRange) -> Array:
    """Back to the last time that the column could have recorded."""
    if not dates.monthly:
        return np.asarray(np.floor(seconds / dates.tick + 1e-6) * dates.tick)
    is_last = dates.monthly == "last"
    month = np.nan_to_num(seconds).astype("datetime64[s]").astype("datetime64[M]") + is_last
    return np.asarray(month.astype("datetime64[s]").astype(float) - DAY * is_last + 0 * seconds)


def span_within(dates: DateRange, low: float, high: float) -> Quantiles:
    """An open end stops where the training data does, or else after as long as the training data lasted."""
    first, last = dates.span.values[0], dates.span.values[-1]
    low = low if np.isfinite(low) else first if first < high else high - (last - first)
    high = high if np.isfinite(high) else last if last > low else low + (last - first)
    return Quantiles([0, 1], [low, high])


def drawn(
    span: Quantiles,
    dates: DateRange,
    parts: Mapping[str, Array],
    asked: Collection[str],
    levels: Array,
    rng: np.random.Generator,
) -> Array:
    """Seconds, with as many of each row's calendar ``parts`` as the span has together.

    Args:
        asked: The parts that the user gave, which come first.
        levels: A uniform for each row. Later times go to higher ones.
    """
    candidates = snapped(span((np.arange(CANDIDATES) + 0.5) / CANDIDATES), dates)
    calendar = parts_of(candidates)
    times = snapped(span(levels), dates)
    names = sorted(
        parts.keys() - {"hour"}, key=lambda name: (name not in asked, name != "day_of_week", name)
    )
    own = {name: getattr(calendar, name).to_numpy() for name in names}
    groups = pd.DataFrame({name: parts[name] for name in names}).fillna(-1)
    for wanted, rows in groups.groupby(names).indices.items() if names else ():
        fitting = np.arange(CANDIDATES)
        for name, value in zip(names, np.atleast_1d(wanted), strict=True):
            narrower = fitting[own[name][fitting] == value]
            fitting = narrower if len(narrower) else fitting
        chosen = candidates[fitting[(levels[rows] * len(fitting)).astype(int)]]
        times[rows] = chosen // DAY * DAY + times[rng.permutation(rows)] % DAY
    if "hour" in parts:
        hours = np.where(np.isnan(parts["hour"]), times % DAY // HOUR, parts["hour"])
        times = snapped(times // DAY * DAY + (hours + rng.random(len(levels))) * HOUR, dates)
    low, high = span.values[0], span.values[-1]
    # Only the span's first and last days can be left, by an hour too early or too late for them.
    inside = times + DAY * (times < low) - DAY * (times > high)
    return np.asarray(np.where((inside >= low) & (inside <= high), inside, times.clip(low, high)))


@dataclass
class TimestampSampler:
    """Gives drawn values their times, which the density does not model."""

    schema: Schema

    def _source_format(self, name: str) -> SourceFormat:
        return self.schema.source_formats.get(name, SourceFormat())

    def _repeated(self, index: int) -> tuple[str, Array | None]:
        """The calendar part that a variable repeats, if any, and for a category each level's value of it."""
        variable = self.schema.variables[index]
        source = self._source_format(variable.column)
        if not (source.part and isinstance(variable, Category)):
            return source.part, None
        return source.part, np.array(
            [*(source.names.get(key, np.nan) for key in variable.levels), np.nan]
        )

    def _lacks_anchor(self, values: Array, rng: np.random.Generator) -> Array:
        """Say which rows have no anchor, (n,).

        Its calendar parts tell. Without any, its usual share falls on rows with no span from it.
        """
        parts = np.array([variable.part for variable in self.schema.variables])
        if (is_calendar := np.isin(parts, list(time_features.LABELS))).any():
            return np.asarray(np.isnan(values[:, is_calendar]).any(1))
        share = self._source_format(str(self.schema.anchor)).missing_share
        may_lack = np.isnan(values[:, parts == "since"]).all(1) & (share > 0)
        if not may_lack.any():
            return np.asarray(may_lack)
        return np.asarray(may_lack & (rng.random(len(values)) < share / may_lack.mean()))

    def _anchor(
        self,
        values: Array,
        fixed: Collection[int],
        within: tuple[float, float] | None,
        levels: Array,
        rng: np.random.Generator,
    ) -> Array:
        schema = self.schema
        last = schema.last_time
        # A model without styles knows only its last time.
        week = Quantiles([0, 1], [last // DAY * DAY - WEEK + DAY, last // DAY * DAY + DAY - 1])
        dates = self._source_format(str(schema.anchor)).dates or DateRange(
            week, 1 if last % DAY else DAY
        )
        parts = dict[str, Array]()
        asked = set()
        for index, variable in enumerate(schema.variables):
            part, names = self._repeated(index)
            own = values[:, index]
            if variable.part in time_features.LABELS:
                parts.setdefault(variable.part.replace("weekday", "day_of_week"), own)
            elif part and (index in fixed or part not in parts):
                parts[part] = own if names is None else names[levels_of(own)]
                asked |= {part} if index in fixed else set()
        span = dates.span if within is None else span_within(dates, *within)
        return np.where(
            self._lacks_anchor(values, rng) & (within is None),
            np.nan,
            drawn(span, dates, parts, asked, levels, rng),
        )

    def _times(self, values: Array, anchor: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Seconds for each timestamp column."""
        schema = self.schema
        times = {str(schema.anchor): anchor}
        for index, variable in enumerate(schema.variables):
            if variable.part == "since":
                later = anchor + values[:, index].clip(-LONGEST, LONGEST)
                dates = self._source_format(variable.column).dates
                half = dates and (15 * DAY * (dates.monthly == "first") or dates.tick / 2)
                times[variable.column] = snapped(later + (half or 0), dates) if dates else later
        days = {getattr(column, "day", None) for column in schema.columns}
        for name, source in schema.source_formats.items():
            if source.dates and name not in times and name not in days:
                drawn = snapped(source.dates.span(rng.random(len(values))), source.dates)
                times[name] = np.where(
                    rng.random(len(values)) < source.missing_share, np.nan, drawn
                )
        return times

    def times(
        self,
        values: Array,
        rng: np.random.Generator,
        levels: Array,
        fixed: Collection[int],
        within: tuple[float, float] | None = None,
        given: Array | None = None,
    ) -> dict[str, Array]:
        """Return each timestamp column's seconds, and make the columns that repeat a calendar part agree.

        Args:
            levels: Each row's quantile among the anchor's times.
            fixed: The variables that the user gave, and that the dates must follow.
            within, given: The anchor's range, and its seconds where they are known.
        """
        if self.schema.anchor is None:
            return {}
        anchor = self._anchor(values, fixed, within, levels, rng)
        anchor = anchor if given is None else np.where(np.isfinite(given), given, anchor)
        calendar = parts_of(anchor)
        for index, own in enumerate(values.T):
            part, names = self._repeated(index)
            if part:
                true = getattr(calendar, part).to_numpy()
                if names is not None:
                    matches = names == true[:, None]
                    true = np.where(matches.any(1), matches.argmax(1), own)
                values[:, index] = np.where(np.isnan(anchor + own), own, true)
        return self._times(values, anchor, rng)
