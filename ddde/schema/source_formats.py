"""How the source stored each column, so that drawn rows can be stored alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.io.arrow import UNTYPED, as_text, decoded, is_text
from ddde.io.tables import Chunk
from ddde.resolution import on_grid
from ddde.schema import cells, time_features
from ddde.schema.cells import Parsed
from ddde.schema.columns import Column, DatetimeColumn, NumericColumn, as_modelled
from ddde.schema.quantiles import COMMON, Quantiles, once_each, shared_quantiles
from ddde.schema.synthetic_ids import PREFIX, IdShape, Prefixes, pattern_of

TICKS = (time_features.DAY, time_features.HOUR, 1800, 900, 300, 60, 1)
CALENDAR_PARTS = ("year", "month", "day", "hour", "day_of_week", "quarter", "day_of_year")


@dataclass
class DateRange:
    """The range and resolution of a timestamp column, from which its dates are drawn.

    Attributes:
        span: Its quantiles, in seconds.
        tick: The seconds that its times are multiples of.
        monthly: Whether every date is a month's "first" day, or its "last".
        open_share: The share of its missing or open-ended cells that were open-ended.
    """

    span: Quantiles
    tick: float
    monthly: str = ""
    open_share: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.span, dict):
            self.span = Quantiles(**self.span)


@dataclass
class SourceFormat:
    """The storage type of one column, and what else its samples need that no variable describes.

    Attributes:
        held: Its Arrow type's name, "text" in a file without types, or "" if it is none of the plain ones.
        listed: Whether it was a pandas category, or the like.
        missing_share: The share of its cells that were missing.
        part: For a column that repeats a part of the anchor, such as its month, that part.
        names: If that column is a category, the part's value for each of its keys.
        ids, prefixes: For an id, its shape; after its prefix, if there are several.
        pattern: A regular expression that every id matches, if they have one form.
    """

    held: str = ""
    listed: bool = False
    missing_share: float = 0.0
    part: str = ""
    names: dict[str, int] = field(default_factory=dict)
    ids: IdShape | None = None
    prefixes: Prefixes | None = None
    pattern: str = ""
    dates: DateRange | None = None

    def __post_init__(self) -> None:
        self.ids = IdShape(**self.ids) if isinstance(self.ids, dict) else self.ids
        if isinstance(self.prefixes, dict):
            self.prefixes = Prefixes(**self.prefixes)
        self.dates = DateRange(**self.dates) if isinstance(self.dates, dict) else self.dates


def parts_of(seconds: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.nan_to_num(seconds, posinf=0, neginf=0).astype("datetime64[s]"))


def _dates(column: DatetimeColumn, raw: Parsed, seconds: Array, owners: Array) -> DateRange | None:
    if len(known := once_each(seconds, owners)) < COMMON:
        return None
    tick = next((tick for tick in TICKS if on_grid(np.unique(known), tick).mean() > 0.95), 0.001)
    days = parts_of(known)
    monthly = "first" if days.is_month_start.all() else "last" if days.is_month_end.all() else ""
    open_share = float((raw.values == column.open_end).sum() / max(np.isnan(seconds).sum(), 1))
    is_daily = tick == time_features.DAY
    return DateRange(Quantiles.of(known), tick, monthly if is_daily else "", open_share)


def _keys(parsed: Parsed) -> pd.Series:
    """Return each row's key in a category; empty for a missing value."""
    codes = np.nan_to_num(parsed.values, nan=-1, posinf=-1).astype(int)
    return pd.Series([*parsed.keys, ""]).iloc[codes].reset_index(drop=True)


def _shape(ids: pd.Series, source: SourceFormat) -> IdShape:
    """Learn the shape of some ids, without the prefixes that are drawn apart."""
    if source.prefixes:
        prefixed = ids[ids.str.fullmatch(PREFIX)]
        ids = prefixed.str.replace(r"^\D+", "", regex=True) if len(prefixed) else ids
    return IdShape.of(ids)


def _named_part(keys: pd.Series, calendar: pd.DatetimeIndex) -> tuple[str, dict[str, int]]:
    """The part whose values the levels name, one each, as Monday and March do."""
    for part in ("day_of_week", "month", "quarter"):
        pairs = (
            pd.DataFrame({"key": keys.to_numpy(), "value": getattr(calendar, part)})
            .query("key != ''")
            .drop_duplicates()
        )
        if len(pairs) > 1 and pairs["key"].is_unique and pairs["value"].is_unique:
            return part, dict(zip(pairs["key"], pairs["value"].tolist(), strict=True))
    return "", {}


def learn(
    columns: Sequence[Column],
    chunk: Chunk,
    parsed_columns: Mapping[str, Parsed],
    anchor: str | None,
    owners: Array,
) -> dict[str, SourceFormat]:
    formats = {}
    times = as_modelled(columns, parsed_columns)
    start = times[anchor].values if anchor else np.full(len(chunk.rows), np.nan)
    some = slice(None, None, 1 + len(start) // cells.SURVEYED_ROWS)
    calendar = parts_of(start[some])
    categories = {
        column.name: _keys(parsed_columns[column.name])[some]
        for column in columns
        if column.kind == "category" and column.name in parsed_columns
    }
    for column, found, own in zip(columns, chunk.cells.columns, chunk.cells.schema, strict=True):
        kind = decoded(found).type
        parsed = parsed_columns.get(column.name)
        untyped = is_text(kind) and (own.metadata or {}).items() >= UNTYPED.items()
        source = SourceFormat("text" if untyped else str(kind), kind != found.type)
        if parsed:
            source.missing_share = float(np.isnan(parsed.values).mean())
        if column.kind == "id":
            text = as_text(found).to_pandas().astype("str")
            filled = text[cells.text(text, column.missing_markers) != ""]
            source.missing_share = 1 - len(filled) / len(text)
            if len(filled):
                source.prefixes = Prefixes.of(filled[filled.index % some.step == 0], categories)
                source.pattern = pattern_of(filled)
                source.ids = _shape(filled, source)
        elif isinstance(column, DatetimeColumn) and parsed:
            source.missing_share = float(np.isnan(times[column.name].values).mean())
            source.dates = _dates(column, parsed, times[column.name].values, owners)
        elif isinstance(column, NumericColumn) and parsed and anchor and column.kind == "count":
            counts = parsed.values[some]
            same = (p for p in CALENDAR_PARTS if (getattr(calendar, p) == counts).mean() > 0.98)
            source.part = next(same, "")
        elif parsed and anchor and column.kind == "category" and len(parsed.keys) <= 60:
            source.part, source.names = _named_part(categories[column.name], calendar)
        formats[column.name] = source
    return formats


def extended(
    formats: Mapping[str, SourceFormat],
    columns: Sequence[Column],
    chunk: Chunk,
    parsed_columns: Mapping[str, Parsed],
    share: float,
    owners: Array,
) -> dict[str, SourceFormat]:
    """Add the dates of later rows, which count for ``share``, and start counted ids past theirs."""
    found = dict(formats)
    times = as_modelled(columns, parsed_columns)
    for name, source in formats.items():
        if (
            source.dates
            and name in times
            and len(new := once_each(times[name].values, owners)) >= COMMON
        ):
            levels = np.linspace(0, 1, 2000)
            later = shared_quantiles(new, levels[:: max(round(1 / share), 1)])
            earlier = source.dates.span(levels[:: max(round(1 / max(1 - share, 1e-3)), 1)])
            span = Quantiles.of(np.append(earlier, later))
            found[name] = replace(source, dates=replace(source.dates, span=span))
        elif source.ids and (own := cells.column_named(name, chunk.cells.column_names)):
            filled = as_text(chunk.cells[own]).to_pandas().astype("str").dropna()
            first = max(source.ids.first, _shape(filled, source).first if len(filled) else 0)
            found[name] = replace(source, ids=replace(source.ids, first=first))
    return found
