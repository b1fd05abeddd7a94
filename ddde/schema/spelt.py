"""New cells in a user's column, typed and written as its other cells are."""

import re
import warnings
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from ddde.io.arrow import as_text, decoded, is_text
from ddde.schema import dates, units, zones
from ddde.schema.columns import Column, Numbers, Timestamps
from ddde.schema.number_format import NumberFormat

EXAMPLES = 200
# Formats that pandas cannot guess.
DAYS = (
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%y",
    "%d-%b-%y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%Y-%m-%d",
    "%Y-%m",
    "%b %Y",
    "",
)
CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "")


def _numbers(column: Numbers, values: pd.Series, examples: pd.Series) -> list[str]:
    """In the examples' notation."""
    if column.unit == units.SECONDS and examples.str.contains(":").any():
        return [f"{s // 3600}:{s // 60 % 60:02d}:{s % 60:02d}" for s in values.round().astype(int)]
    notation = NumberFormat.of(examples, column.read(examples).values, column.decimal or ".")
    return [notation.format(value) for value in values.astype(float)]


def as_numbers(times: pd.Series, example: float) -> pd.Series:
    """The inverse of :func:`ddde.schema.dates.of_numbers`."""
    if 19e6 < example < 21e6:
        return times.dt.strftime("%Y%m%d").astype(int)
    seconds = (times - pd.Timestamp(0, tz=times.dt.tz)).dt.total_seconds()
    if example < 1e9:
        return seconds / 86_400 + dates.SERIAL_1970
    return (seconds * 1000 ** int(np.log10(example / 1e9) / 3)).round().astype(int)


def _plain_form(column: Timestamps, examples: pd.Series) -> str | None:
    """The format under which most of the examples read as the column reads them."""
    if examples.empty:
        return None
    wanted = dates.read(examples, column.blanks, column.date_order).values
    with warnings.catch_warnings(action="ignore"):
        guesses = examples.map(partial(guess_datetime_format, dayfirst=column.date_order == "dmy"))
    for form in (
        *guesses.value_counts().index,
        *(f"{day} {clock}".strip() for day in DAYS for clock in CLOCKS),
    ):
        times = pd.to_datetime(examples, format=form, errors="coerce", utc=True).dt.tz_localize(
            None
        )
        missed = (
            times - pd.Timestamp(0 if re.search("%[dY]", form) else "1900")
        ).dt.total_seconds() - wanted
        if (missed.abs() < (86_400 if "%z" in form else 1)).mean() > 0.5:
            return str(form)
    return None


def form_of(column: Timestamps, examples: pd.Series) -> str | None:
    """A ``strftime`` format, in which "%:z" is an offset with a colon, and a last "Z" means UTC."""
    if column.dotted:
        return "%H.%M.%S"
    form = _plain_form(column, examples)
    if form is None or not form.endswith("%z"):
        return form
    if examples.str.endswith("Z").all():
        return f"{form[:-2]}Z"
    return f"{form[:-2]}%:z" if examples.str.contains(r"[+-]\d\d:\d\d$").any() else form


def formatted(times: pd.Series, form: str) -> pd.Series:
    if form.endswith("Z") and times.dt.tz:
        times = times.dt.tz_convert("UTC")
    texts = times.dt.strftime(form.replace("%:z", "%z"))
    return texts.str.replace(r"([+-]\d\d)(\d\d)$", r"\1:\2", regex=True) if "%:z" in form else texts


def _times(column: Timestamps, times: pd.Series, like: pa.ChunkedArray, examples: pd.Series) -> Any:
    shown = column.zones or zones.learned(dates.read(examples, column.blanks, column.date_order))
    if times.dt.tz and shown:
        times = times.dt.tz_convert(shown[0])
    if pa.types.is_temporal(like.type):
        zoned = getattr(like.type, "tz", None)
        return times if zoned and times.dt.tz else times.dt.tz_localize(None)
    if len(examples) and (counted := pd.to_numeric(examples, errors="coerce")).notna().all():
        return as_numbers(times, counted.iloc[0])
    if not is_text(like.type):
        return times
    form = form_of(column, examples[:20])
    return times.astype("str") if form is None else formatted(times, form)


def like_column(column: Column, values: pd.Series, like: pa.ChunkedArray) -> pa.Array:
    """The values in the type of the cells ``like`` or, if that cannot hold them, in their own."""
    like = decoded(like)
    if like.null_count == len(like):
        return pa.array(values, from_pandas=True) if len(values) else pa.nulls(0)
    some = like.take(np.arange(0, len(like), 1 + len(like) // (10 * EXAMPLES)))
    examples = pd.Series(as_text(some), dtype="str")
    if isinstance(column, Numbers | Timestamps):
        examples = examples[np.isfinite(column.read(examples).values)][:EXAMPLES].str.strip()
    new: Any = values
    if isinstance(column, Timestamps):
        new = _times(column, values, like, examples)
    elif isinstance(column, Numbers) and is_text(like.type):
        new = _numbers(column, values, examples)
    elif pa.types.is_duration(like.type):
        new = pd.to_timedelta(values, "s").dt.round("ms")
    elif pa.types.is_decimal(like.type):
        new = [Decimal(f"{float(value):.{like.type.scale}f}") for value in values]
    array = pa.array(new, from_pandas=True) if len(values) else pa.nulls(0)
    if is_text(like.type):
        return as_text(pa.chunked_array([array])).cast(like.type).combine_chunks()
    try:
        return array.cast(like.type, safe=not pa.types.is_temporal(like.type))
    except pa.ArrowException:
        return array


def placed(new: pa.Array, rows: Any, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells, with ``new`` ones at these positions, in a type that holds both."""
    cells = decoded(cells)
    if cells.null_count == len(cells) or pc.all(pc.is_null(cells, nan_is_null=True)).as_py():
        cells = pa.chunked_array([pa.nulls(len(cells), new.type)])
    elif new.type != cells.type:
        numeric = all(
            pa.types.is_integer(t) or pa.types.is_floating(t) for t in (new.type, cells.type)
        )
        both = (cells, pa.chunked_array([new]))
        cells, new = (
            each.cast(pa.float64(), safe=False) if numeric else as_text(each) for each in both
        )
    source = np.arange(len(cells))
    source[rows] = len(cells) + np.arange(len(new))
    return pa.chunked_array([*cells.chunks, *getattr(new, "chunks", [new])]).take(source)
