"""Dates and times as people type them, turned into seconds."""

from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from ddde.arrays import Array
from ddde.data.cells import REMEDY, Spelling, number_share, numbers, refuse, text

MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
CLOCK = r"([01]?\d|2[0-3]):\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?"
DAY_AND_MONTH = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.]\d{2,4}"
DATE = (
    r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|(19|20)\d\d-(0\d|1[012])|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}"
    r"|\d{1,2}[-/]\d{1,2}[-/]\d\d|\d\d\.\d\d\.\d\d"
    rf"|(\d{{1,2}}[a-z.]*[- /])?{MONTH}[-, /]+\d{{2,4}}|{MONTH} \d{{1,2}}[a-z]*,? \d{{4}})"
)
ZONE = r"(:\d\d(?:[.,]\d+)?) ?(?:z|utc|gmt|[a-z]{1,3}[sde]t|[+-]\d\d(?::?\d\d)?)$"
OFFSET = r":\d\d(?:[.,]\d+)? ?(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?$"
# Spreadsheets count days from 1899; this range is the years 1990 to 2049.
SERIAL_DAYS, SERIAL_1970 = (32_874, 54_789), 25_569


def time_share(column: pd.Series, spelling: Spelling) -> float:
    """The share of filled cells that are dates or times of day."""
    if types.is_datetime64_any_dtype(column):
        return 1.0
    cleaned = text(column, spelling).str.replace(ZONE, r"\1", regex=True)
    filled = cleaned[cleaned != ""]
    return (
        float(filled.str.fullmatch(f"{DATE}([t,: ]+{CLOCK})?|{CLOCK}").mean())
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
    """Seconds since 1970 on the clock as written, NaN for blanks."""
    if types.is_datetime64_any_dtype(column):
        return _since_1970(pd.to_datetime(column).dt.tz_localize(None))
    if number_share(column.iloc[:1000], spelling) < 1:
        return _since_1970(_read_times(column, spelling))
    values = numbers(column, spelling)
    result = numbers_as_seconds(values)
    if (bad := np.isnan(result) & ~np.isnan(values)).any():
        refuse(column, bad, "is not a date or a Unix time")
    return result


def utc_offsets(column: pd.Series, spelling: Spelling) -> Array | None:
    """The seconds by which each cell's clock is ahead of UTC, if the column says."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return np.asarray(
            _since_1970(column.dt.tz_localize(None)) - _since_1970(column.dt.tz_convert(None))
        )
    if (
        types.is_datetime64_any_dtype(column)
        or not text(column.iloc[:1000], spelling).str.contains(r"\d(?:z| ?[+-]\d\d:?\d\d)$").any()
    ):
        return None
    parts = text(column, spelling).str.extract(OFFSET)
    hours, minutes = (pd.to_numeric(parts[name]).fillna(0) for name in ("hours", "minutes"))
    return np.asarray(np.where(parts["sign"] == "-", -1, 1) * (3600 * hours + 60 * minutes))


def numbers_as_seconds(values: Array) -> Array:
    """Read spreadsheet days, YYYYMMDD, and Unix times in any unit; NaN for other numbers."""
    result = np.full(len(values), np.nan)
    serial = (values >= SERIAL_DAYS[0]) & (values < SERIAL_DAYS[1])
    result[serial] = np.rint((values[serial] - SERIAL_1970) * 86_400)
    compact = (values > 19e6) & (values < 21e6) & (values == np.rint(values))
    dates = pd.to_datetime(
        pd.Series(values[compact].astype(int), dtype="str"), format="%Y%m%d", errors="coerce"
    )
    result[compact] = _since_1970(dates)
    for unit in (1, 1e3, 1e6, 1e9):
        unix = (values >= 1e9 * unit) & (values < 2.5e9 * unit)
        result[unix] = values[unix] / unit
    return result


def _since_1970(times: pd.Series) -> Array:
    return np.asarray((times - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(seconds=1), dtype=float)


def _read_times(column: pd.Series, spelling: Spelling) -> pd.Series:
    cleaned = text(column, spelling).str.replace(ZONE, r"\1", regex=True)
    cleaned = cleaned.str.replace(r"(/\d{4}):", r"\1 ", regex=True)
    cleaned = cleaned.str.replace(r"^([a-z]{3})-(\d\d)$", r"1 \1 20\2", regex=True)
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
        refuse(column, bad, f"is not a date; {REMEDY}")
    return times.dt.tz_localize(None)
