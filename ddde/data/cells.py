"""Cells as people type them, turned into numbers, times and category keys."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from ddde.arrays import Array
from ddde.errors import InputError

BLANKS = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "<na>", "\\n", "-", "--", "?", ".")
BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), "true") | dict.fromkeys(
    ("false", "f", "no", "n", "0"), "false"
)
# Currency signs, and the spaces and apostrophes that group thousands.
DECORATION = "[$€£¥₹]|[ '\u2019\u00a0\u202f]"
NUMBER = {
    mark: rf"[+-]?(((\d+|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?|\{mark}\d+)"
    r"(e[+-]?\d+)?%?|inf(inity)?)"
    for mark, group in (".,", ",.")
}
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?"
DAY_AND_MONTH = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.]\d{2,4}"
DATE = (
    r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|(19|20)\d\d-(0\d|1[012])|\d{1,2}[-/.]\d{1,2}[-/.](\d\d){1,2}"
    rf"|(\d{{1,2}}[a-z.]*[- /])?{MONTH}[-, /]+\d{{2,4}}|{MONTH} \d{{1,2}}[a-z]*,? \d{{4}})"
)
ZONE = r"(:\d\d(?:[.,]\d+)?) ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)$"
# Spreadsheets count days from 1899; this range is the years 1990 to 2049.
SERIAL_DAYS, SERIAL_1970 = (32_874, 54_789), 25_569


@dataclass(frozen=True)
class Spelling:
    """How a file writes its cells. None means that the cells themselves must settle it."""

    missing: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None


def name_key(name: object) -> str:
    """What two spellings of a column's name have in common."""
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def refuse(column: pd.Series, bad: Array | pd.Series, problem: str) -> NoReturn:
    """Name the first bad cell of a column, whose index counts data rows from 0."""
    position = int(np.argmax(np.asarray(bad)))
    value = str(column.iloc[position])[:60]
    raise InputError(
        f"Column {column.name!r}, row {column.index[position] + 1}: {value!r} {problem}."
    )


def is_typed_number(column: pd.Series) -> bool:
    return types.is_numeric_dtype(column) and not types.is_bool_dtype(column)


def text(column: pd.Series, spelling: Spelling) -> pd.Series:
    """Lower-case text with single spaces; empty for a blank."""
    cleaned = column.astype("str").fillna("").str.normalize("NFKC").str.lower()
    cleaned = cleaned.str.replace(r"\s+", " ", regex=True).str.strip()
    markers = [*BLANKS, *(marker.strip().lower() for marker in spelling.missing)]
    return cleaned.mask(cleaned.isin(markers), "")


def keys(column: pd.Series, spelling: Spelling, boolean: bool = False) -> pd.Series:
    """Category keys: equal for cells that differ only in case, spacing, a full stop or a ``.0``."""
    codes, distinct = pd.factorize(column.astype("str"), use_na_sentinel=False)
    cleaned = text(pd.Series(distinct), spelling).str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    cleaned = cleaned.str.replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True).str.replace(
        r"(\pL{2})\.$", r"\1", regex=True
    )
    if boolean:
        cleaned = cleaned.replace(BOOLEANS)
    return cleaned.iloc[codes].set_axis(column.index).rename(column.name)


def _bare(column: pd.Series, spelling: Spelling) -> pd.Series:
    cleaned = text(column, spelling).replace("none", "").str.replace(DECORATION, "", regex=True)
    return cleaned.str.replace("\u2212", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)


def number_share(column: pd.Series, spelling: Spelling) -> float:
    """The share of filled cells that are numbers. Zero-padded codes are not."""
    if is_typed_number(column):
        return 1.0
    bare = _bare(column, spelling)
    filled = bare[bare != ""]
    if not len(filled) or filled.str.fullmatch(r"0\d+").any():
        return 0.0
    return float((filled.str.fullmatch(NUMBER["."]) | filled.str.fullmatch(NUMBER[","])).mean())


def decimal_evidence(column: pd.Series, spelling: Spelling) -> set[str]:
    """The decimal marks that some cell of this column can only be read with."""
    if is_typed_number(column):
        return set()
    bare = _bare(column, spelling)
    point, comma = (bare.str.fullmatch(NUMBER[mark]) for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def numbers(
    column: pd.Series, spelling: Spelling, table_marks: frozenset[str] = frozenset()
) -> Array:
    """Finite float64 values, NaN for blanks.

    Args:
        table_marks: The decimal marks that the table's other columns show, which settle ``1,234``.
    """
    if is_typed_number(column) or types.is_bool_dtype(column):
        values: Array = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    else:
        values = _read_numbers(column, spelling, table_marks)
    if spelling.missing:
        markers = pd.to_numeric(pd.Series(spelling.missing), errors="coerce").to_numpy(float)
        values[np.isin(values, markers)] = np.nan
    if np.isinf(values).any():
        refuse(column, np.isinf(values), "is infinite; blank it, or list it with --missing")
    return values


def _read_numbers(column: pd.Series, spelling: Spelling, table_marks: frozenset[str]) -> Array:
    if "," not in {spelling.decimal, *table_marks} and types.is_string_dtype(column):
        # Plain numbers are the rule, and Arrow reads them many times faster than the patterns below.
        with suppress(ValueError):
            return _as_float(column)
    bare = _bare(column, spelling)
    marks = {spelling.decimal} if spelling.decimal else decimal_evidence(column, spelling)
    marks = marks or set(table_marks)
    if len(marks) != 1 and (unclear := bare.str.contains(",", regex=False)).any():
        refuse(
            column,
            unclear,
            "could use a decimal comma or group thousands; say which with --decimal",
        )
    mark = "," if marks == {","} else "."
    if (bad := ~bare.str.fullmatch(NUMBER[mark]) & (bare != "")).any():
        refuse(column, bad, "is not a number; list it with --missing, or set the column's --kind")
    plain = bare.str.replace("." if mark == "," else ",", "").str.replace(",", ".")
    return _as_float(plain.str.rstrip("%")) / np.where(plain.str.endswith("%"), 100, 1)


def _as_float(column: pd.Series) -> Array:
    arrow = pa.array(column.mask(column == ""), type=pa.large_string(), from_pandas=True)
    return np.array(arrow.cast(pa.float64()))


def time_share(column: pd.Series, spelling: Spelling) -> float:
    """The share of filled cells that are dates or times of day."""
    if types.is_datetime64_any_dtype(column):
        return 1.0
    cleaned = text(column, spelling).str.replace(ZONE, r"\1", regex=True)
    filled = cleaned[cleaned != ""]
    return (
        float(filled.str.fullmatch(f"{DATE}([t, ]+{CLOCK})?|{CLOCK}").mean())
        if len(filled)
        else 0.0
    )


def date_order(column: pd.Series, spelling: Spelling) -> Literal["dmy", "mdy"] | None:
    """Whether the day or the month comes first, where some cell of the column shows it."""
    cleaned = text(column, spelling)
    parts = cleaned[cleaned.str.match(DAY_AND_MONTH)].str.extract(DAY_AND_MONTH)
    day_first, month_first = parts["first"].astype(int) > 12, parts["second"].astype(int) > 12
    if day_first.any() and month_first.any():
        refuse(
            column[parts.index],
            month_first,
            "has its month first, but other rows have the day first",
        )
    if month_first.any():
        return "mdy"
    return "dmy" if day_first.any() or (parts["mark"] == ".").any() else None


def seconds(column: pd.Series, spelling: Spelling) -> Array:
    """Seconds since 1970 on the clock as written, NaN for blanks. Numbers are Unix times or spreadsheet days."""
    if types.is_datetime64_any_dtype(column):
        times = column.dt.tz_localize(None)
    elif number_share(column.iloc[:1000], spelling) == 1:
        values = numbers(column, spelling)
        serial = (values >= SERIAL_DAYS[0]) & (values < SERIAL_DAYS[1])
        if (bad := (values < 1e8) & ~serial).any():
            refuse(column, bad, "is not a date or a Unix time")
        unix = np.where(values > 1e11, values / 1000, values)
        return np.where(serial, np.rint((values - SERIAL_1970) * 86_400), unix)
    else:
        times = _read_times(column, spelling)
    return np.asarray((times - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(seconds=1), dtype=float)


def _read_times(column: pd.Series, spelling: Spelling) -> pd.Series:
    cleaned = text(column, spelling).str.replace(ZONE, r"\1", regex=True)
    cleaned = cleaned.mask(cleaned.str.fullmatch(CLOCK), "1970-01-01 " + cleaned).str.upper()
    times = pd.to_datetime(cleaned, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    rest = cleaned[times.isna() & (cleaned != "")]
    if len(rest):
        order = date_order(column, spelling) or spelling.date_order
        parts = rest.str.extract(DAY_AND_MONTH).dropna()
        if (
            order is None
            and (unclear := parts["first"].astype(int) != parts["second"].astype(int)).any()
        ):
            refuse(
                column[parts.index],
                unclear,
                "could be day or month first; say which with --date-order",
            )
        for year_first, group in rest.groupby(rest.str.match(r"\d{4}")):
            day_first = order == "dmy" and not year_first
            read = pd.to_datetime(
                group, format="mixed", dayfirst=day_first, errors="coerce", utc=True
            )
            times[group.index] = read.dt.as_unit("us")
    if (bad := times.isna() & (cleaned != "")).any():
        refuse(column, bad, "is not a date; list it with --missing, or set the column's --kind")
    return times.dt.tz_localize(None)
