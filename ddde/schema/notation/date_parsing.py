"""Dates and times as people type them, turned into seconds."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from ddde.arrays import Array
from ddde.io.cell_patterns import CLOCK, ZONE
from ddde.schema import cells
from ddde.schema.cells import UNREADABLE, Parsed
from ddde.schema.notation import number_parsing
from ddde.schema.notation.votes import Votes

DAY_AND_MONTH = r"^(?:[a-z]+,? )?(?P<first>\d{1,2})[-/.](?P<second>\d{1,2})[-/.]\d{2,4}"
CLOCK_END = r":\d\d(?:[.,]\d+)?(?: ?[ap]m)?"
SIGNED = r"(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?(?: [a-z]{3,4})?"
OFFSET = rf"{CLOCK_END} ?(?:z|utc|gmt|(?:utc|gmt)?{SIGNED})$"
# In their commonest meaning. Another, such as IST, leaves the clock as written.
ABBREVIATIONS = {
    "-08": "pst", "-07": "pdt|mst", "-06": "mdt|cst", "-05": "est|cdt", "-04": "edt", "+01": "cet|bst",
    "+02": "cest|eet", "+03": "eest", "+08": "hkt|sgt", "+09": "jst|kst", "+10": "aest", "+11": "aedt",
}  # fmt: skip
# Spreadsheets count days from 1899; this range is the years 1990 to 2049.
SERIAL_DAYS = (32_874, 54_789)
SERIAL_1970 = 25_569
# A database's endless dates are the open ends that others write out.
ENDLESS = {"infinity": "9999-12-31", "-infinity": "0001-01-01"}


def _groups(cleaned: pd.Series, pattern: str) -> list[Array]:
    """Each named group as a number: NaN where the pattern fails, and 0 where the group is empty."""
    found = pc.extract_regex(pa.array(cleaned), pattern).flatten()
    signed = (pc.replace_substring_regex(group, "^([+-])$", r"\11") for group in found)
    return [np.array(pc.utf8_lpad(group, 1, "0").cast(pa.float64())) for group in signed]


def _orders(cleaned: pd.Series) -> tuple[Array, Array, Array]:
    """The cells that must have their day first, must have their month first, and could have either."""
    first, second = _groups(cleaned, DAY_AND_MONTH)
    either = (np.maximum(first, second) <= 12) & (first != second)
    return (first > 12) & (second <= 12), (second > 12) & (first <= 12), either


def unclear(cleaned: pd.Series) -> Array:
    return _orders(cleaned)[2]


def votes(cleaned: pd.Series) -> Votes:
    """Count the votes for the day first, and for the month first. Those who write dots put the day first."""
    days, months, either = _orders(cleaned)
    if months.sum() < 2:
        dotted = either & cleaned.str.match(r"[a-z, ]*\d+\.").to_numpy()
        days = days | dotted
        either = either & ~dotted
    counts = [int(mask.sum()) for mask in (days, months, either)]
    return Votes(sum(counts), *counts)


def of_numbers(values: Array) -> Parsed:
    """Spreadsheet days, YYYYMMDD, and Unix times in any unit, which are in UTC."""
    seconds = np.where(np.isnan(values), np.nan, UNREADABLE)
    offsets = np.full(len(values), np.nan)
    serial = (values >= SERIAL_DAYS[0]) & (values < SERIAL_DAYS[1])
    seconds[serial] = np.rint((values[serial] - SERIAL_1970) * 86_400)
    compact = (values > 19e6) & (values < 21e6) & (values == np.rint(values))
    digits = pd.Series(values[compact].astype(int), dtype="str")
    days = _since_1970(pd.to_datetime(digits, format="%Y%m%d", errors="coerce"))
    seconds[compact] = np.nan_to_num(days, nan=UNREADABLE)
    for unit in (1, 1e3, 1e6, 1e9):
        unix = (values >= 1e9 * unit) & (values < 2.5e9 * unit)
        seconds[unix] = values[unix] / unit
        offsets[unix] = 0
    return Parsed(seconds, offsets)


def _since_1970(times: pd.Series) -> Array:
    return np.array((times - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(seconds=1), dtype=float)


def in_century(times: pd.Series, texts: pd.Series) -> pd.Series:
    """Put the times whose texts have a two-digit year in the years 1950 to 2049."""
    late = texts[times.dt.year >= 2050]
    is_short = ~late.str.replace(CLOCK, "", regex=True).str.contains(r"\d{4}")
    rows = times.index.isin(late.index[is_short])
    return times.mask(rows, times[rows] - pd.DateOffset(years=100))


def _of_text(cleaned: pd.Series, order: str | None) -> Parsed:
    for offset, names in ABBREVIATIONS.items() if cleaned.str.endswith("t").any() else ():
        cleaned = cleaned.str.replace(rf"({CLOCK_END}) ?(?:{names})$", rf"\1{offset}", regex=True)
    sign, hours, minutes = _groups(cleaned, OFFSET)
    for pattern, replacement in (
        (rf"({CLOCK_END}){ZONE}$", r"\1"),
        (r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2"),
        (r"(/\d{4}):", r"\1 "),
        (r"^([a-z]{3})-(\d\d)$", r"1 \1 \2"),
        (rf"^({CLOCK})$", r"1970-01-01 \1"),
    ):
        cleaned = cleaned.str.replace(pattern, replacement, regex=True)
    days, months, either = _orders(cleaned)
    against = {"dmy": months, "mdy": days, None: either}[order]
    # The parser would make a date of "now", or of a fragment by adding today's.
    dated = cleaned.str.contains(r"\d{4}|\d\W\d+\W\d|\d\W*[a-z]{3}.*\d\d").to_numpy() & ~against
    seconds = np.full(len(cleaned), np.nan)
    year_first = cleaned.str.match(r"\d{4}").to_numpy()
    for form, rows, day_first in (
        ("ISO8601", year_first, False),
        ("mixed", year_first, False),
        ("mixed", ~year_first & (days | (order == "dmy")), True),
        ("mixed", ~year_first, False),
    ):
        if (rows := rows & dated & np.isnan(seconds)).any():
            with warnings.catch_warnings(action="ignore"):
                times = pd.to_datetime(
                    cleaned[rows].str.upper(),
                    format=form,
                    dayfirst=day_first,
                    errors="coerce",
                    utc=True,
                )
            times = in_century(times.dt.as_unit("us").dt.tz_localize(None), cleaned[rows])
            seconds[rows] = _since_1970(times)
    seconds[np.isnan(seconds) & (cleaned != "")] = UNREADABLE
    return Parsed(seconds, sign * (3600 * hours + 60 * minutes))


def are_dotted_times(probe: pd.Series) -> bool:
    """Say whether cells are times such as 18.00.00, of which some could be no date."""
    pattern = r"^\s*(?:[01]?\d|2[0-3])\.(?P<minutes>[0-5]\d)\.[0-5]\d\s*$"
    (minutes,) = _groups(probe, pattern)
    no_day = (minutes == 0) | (minutes > 31)
    return bool(len(probe) and np.isfinite(minutes).mean() > 0.9 and no_day.mean() > 0.1)


def read(column: pd.Series, missing_markers: Sequence[str], order: str | None) -> Parsed:
    """Seconds since 1970 on the clock as written, and its offset from UTC where a cell gives one."""
    if types.is_datetime64_any_dtype(column):
        local = _since_1970(column.dt.tz_localize(None))
        utc = _since_1970(column.dt.tz_convert(None)) if column.dt.tz else np.nan
        return Parsed(local, np.rint(local - utc))
    codes, distinct = pd.factorize(column.astype("str").fillna(""))
    cleaned = cells.text(pd.Series(distinct), missing_markers).replace({"none": "", **ENDLESS})
    numeric = cleaned.str.fullmatch(r"\d+([.,]\d+)?(e\+?\d+)?")
    values = number_parsing.parsed(cleaned.where(numeric, "").str.replace(",", "."), ".")
    counted = of_numbers(values)
    written = _of_text(cleaned.mask(numeric, ""), order)
    seconds, offsets = np.where(numeric, np.array(counted[:2]), np.array(written[:2]))[:, codes]
    return Parsed(seconds, offsets)
