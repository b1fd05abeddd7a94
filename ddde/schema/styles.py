"""How each column of the source was written, so that drawn rows can be written alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.io.arrow import UNTYPED, as_text, decoded, is_text
from ddde.io.tables import Chunk
from ddde.schema import cells, spelt, timestamps
from ddde.schema.cells import Reading
from ddde.schema.columns import Column, Numbers, Timestamps, as_modelled
from ddde.schema.made_up import IdShape
from ddde.schema.rules.margins import Quantiles, on_grid

TICKS = (timestamps.DAY, timestamps.HOUR, 1800, 900, 300, 60, 1)
CALENDAR_PARTS = ("year", "month", "day", "hour", "day_of_week", "quarter", "day_of_year")
SURVEYED_ROWS = 20_000


@dataclass
class Dates:
    """A timestamp column's.

    Attributes:
        span: Its quantiles, in seconds.
        tick: The seconds that its times are multiples of.
        form: Its ``strftime`` format, if it was text; or else, if numbers, one of the same size.
        monthly: Whether every date is a month's "first" day, or its "last".
        open_share: The share of its blank or open-ended cells that were open-ended.
        after: 1 if it was never before the anchor, and -1 if never after it.
    """

    span: Quantiles
    tick: float
    form: str | float | None = None
    monthly: str = ""
    open_share: float = 0.0
    after: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.span, dict):
            self.span = Quantiles(**self.span)


@dataclass
class Style:
    """One column's.

    Attributes:
        held: Its Arrow type's name, "text" in a file without types, or "" if it is none of the plain ones.
        listed: Whether it was a pandas category, or the like.
        blanks: The share of its cells that were blank.
        part: For a column that repeats a part of the anchor, such as its month, that part.
        names: If that column is a category, the part's value for each of its keys.
    """

    held: str = ""
    listed: bool = False
    blanks: float = 0.0
    part: str = ""
    names: dict[str, int] = field(default_factory=dict)
    ids: IdShape | None = None
    dates: Dates | None = None

    def __post_init__(self) -> None:
        self.ids = IdShape(**self.ids) if isinstance(self.ids, dict) else self.ids
        self.dates = Dates(**self.dates) if isinstance(self.dates, dict) else self.dates


def parts_of(seconds: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.nan_to_num(seconds, posinf=0, neginf=0).astype("datetime64[s]"))


def _dates(
    column: Timestamps, found: pa.ChunkedArray, raw: Reading, seconds: Array, anchor: Array
) -> Dates | None:
    if not len(known := seconds[np.isfinite(seconds)]):
        return None
    tick = next((tick for tick in TICKS if on_grid(np.unique(known), tick).mean() > 0.95), 0.001)
    dates, days = Dates(Quantiles.of(known), tick), parts_of(known)
    dates.monthly = (
        "first" if days.is_month_start.all() else "last" if days.is_month_end.all() else ""
    )
    dates.monthly *= tick == timestamps.DAY
    dates.open_share = float(
        (raw.values == column.open_end).sum() / max(np.isnan(seconds).sum(), 1)
    )
    gaps = np.sign(seconds - anchor)[np.isfinite(seconds - anchor)]
    dates.after = (
        int(np.sign(gaps.sum()))
        if len(gaps) and min((gaps > 0).mean(), (gaps < 0).mean()) < 0.01
        else 0
    )
    if not pa.types.is_temporal(decoded(found).type):
        usual = np.flatnonzero(np.isfinite(seconds))
        examples = (
            as_text(found.take(usual[:: 1 + len(usual) // 20]))
            .to_pandas()
            .astype("str")
            .str.strip()
        )
        numbers = pd.to_numeric(examples, errors="coerce")
        dates.form = (
            float(f"{numbers.iloc[0]:.1e}")
            if numbers.notna().all()
            else spelt.form_of(column, examples)
        )
    return dates


def _named_part(reading: Reading, calendar: pd.DatetimeIndex) -> tuple[str, dict[str, int]]:
    """The part whose values the levels name, one each, as Monday and March do."""
    keys = pd.Series([*reading.keys, ""]).iloc[
        np.nan_to_num(reading.values, nan=-1, posinf=-1).astype(int)
    ]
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
    columns: Sequence[Column], chunk: Chunk, readings: Mapping[str, Reading], anchor: str | None
) -> dict[str, Style]:
    styles, times = {}, as_modelled(columns, readings)
    start = times[anchor].values if anchor else np.full(len(chunk.rows), np.nan)
    some = slice(None, None, 1 + len(start) // SURVEYED_ROWS)
    calendar = parts_of(start[some])
    for column, found, own in zip(columns, chunk.cells.columns, chunk.cells.schema, strict=True):
        kind, reading = decoded(found).type, readings.get(column.name)
        untyped = is_text(kind) and (own.metadata or {}).items() >= UNTYPED.items()
        style = Style("text" if untyped else str(kind), kind != found.type)
        if column.kind == "id":
            text = as_text(found).to_pandas().astype("str")
            filled = text[cells.text(text, column.blanks) != ""]
            style.blanks, style.ids = (
                1 - len(filled) / len(text),
                IdShape.of(filled) if len(filled) else None,
            )
        elif isinstance(column, Timestamps) and reading:
            style.blanks = float(np.isnan(times[column.name].values).mean())
            style.dates = _dates(column, found, reading, times[column.name].values, start)
        elif isinstance(column, Numbers) and reading and anchor and column.kind == "count":
            same = (
                p
                for p in CALENDAR_PARTS
                if (getattr(calendar, p) == reading.values[some]).mean() > 0.98
            )
            style.part = next(same, "")
        elif reading and anchor and column.kind == "category" and len(reading.keys) <= 60:
            style.part, style.names = _named_part(reading.at(np.arange(len(start))[some]), calendar)
        styles[column.name] = style
    return styles


def extended(
    styles: Mapping[str, Style],
    columns: Sequence[Column],
    chunk: Chunk,
    readings: Mapping[str, Reading],
    share: float,
) -> dict[str, Style]:
    """With the dates of later rows, which count for ``share``, and with counted ids that start past theirs."""
    found, times = dict(styles), as_modelled(columns, readings)
    for name, style in styles.items():
        if style.dates and name in times and np.isfinite(new := times[name].values).any():
            levels = np.linspace(0, 1, 2000)
            later = np.quantile(
                new[np.isfinite(new)], levels[:: max(round(1 / share), 1)], method="nearest"
            )
            span = Quantiles.of(
                np.append(
                    style.dates.span(levels[:: max(round(1 / max(1 - share, 1e-3)), 1)]), later
                )
            )
            found[name] = replace(style, dates=replace(style.dates, span=span))
        elif style.ids and (own := cells.column_named(name, chunk.cells.column_names)):
            filled = as_text(chunk.cells[own]).to_pandas().astype("str").dropna()
            first = max(style.ids.first, IdShape.of(filled).first if len(filled) else 0)
            found[name] = replace(style, ids=replace(style.ids, first=first))
    return found
