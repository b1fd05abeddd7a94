"""Cells as people type them, turned into numbers and category keys."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from ddde.arrays import Array
from ddde.data import units
from ddde.errors import InputError

BLANKS = (
    "", "na", "n/a", "nan", "nat", "null", "<na>", "\\n", "-", "--", "?", ".",
    "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "0000-00-00", "0000-00-00 00:00:00",
)  # fmt: skip
BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), "true") | dict.fromkeys(
    ("false", "f", "no", "n", "0"), "false"
)
REMEDY = "correct it, list it with --missing, or fit with another --kind for the column"
CURRENCY = r" ?([$€£¥₹]|\b(usd|eur|gbp|chf)\b) ?"
GROUPING = "[ '\u2019]([0-9]{3})"
NUMBER = {
    mark: rf"[+-]?(((\d+|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?|\{mark}\d+)"
    r"(e[+-]?\d+)?%?|inf(inity)?)"
    for mark, group in (".,", ",.")
}


@dataclass(frozen=True)
class Spelling:
    """How a file writes its cells. None means that the cells themselves must settle it.

    Attributes:
        units: What follows the numbers of some columns, such as kg, by the column's name key.
    """

    missing: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    units: dict[str, str] | None = None

    def unit(self, column: object) -> str | None:
        return (self.units or {}).get(name_key(column))


def listed(values: Any) -> list[str]:
    """None, one name or marker, or several of them, as a list of text."""
    return (
        []
        if values is None
        else [str(value) for value in np.atleast_1d(np.array(values, dtype=object))]
    )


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
    """Category keys: equal for cells that differ in case, spacing, a full stop or padding zeros."""
    codes, distinct = pd.factorize(column.astype("str"), use_na_sentinel=False)
    cleaned = text(pd.Series(distinct), spelling)
    for pattern, replacement in (
        (r"^(-?)0*(\d+)([.,]0+)?$", r"\1\2"),
        (r"^(-?\d+),(\d+)$", r"\1.\2"),
        (r"([a-z]{2})\.$", r"\1"),
    ):
        cleaned = cleaned.str.replace(pattern, replacement, regex=True)
    if boolean:
        cleaned = cleaned.replace(BOOLEANS)
    return cleaned.iloc[codes].set_axis(column.index).rename(column.name)


def usual_unit(column: pd.Series, spelling: Spelling, measured: bool) -> str | None:
    if is_typed_number(column):
        return None
    bare = _bare(column, spelling)
    return units.usual(bare[bare != ""], measured)


def _bare(column: pd.Series, spelling: Spelling) -> pd.Series:
    """Without units, currency, the spaces and apostrophes that group thousands, or accountants' signs."""
    cleaned = text(column, spelling).replace("none", "").str.replace("\u2212", "-")
    if unit := spelling.unit(column.name):
        cleaned = units.removed(cleaned, unit)
    for pattern, replacement in (
        (CURRENCY, ""),
        (GROUPING, r"\1"),
        (r"^\((.*)\)$|^(\d.*)-$", r"-\1\2"),
        (" %", "%"),
    ):
        cleaned = cleaned.str.replace(pattern, replacement, regex=True)
    return cleaned


def number_share(column: pd.Series, spelling: Spelling) -> float:
    """The share of filled cells that are numbers. Zero-padded codes are not."""
    if is_typed_number(column) or types.is_timedelta64_dtype(column):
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
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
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
        unit = spelling.unit(column.name)
        refuse(column, bad, f"is not a number{f' with the unit {unit}' if unit else ''}; {REMEDY}")
    plain = bare.str.replace("." if mark == "," else ",", "").str.replace(",", ".")
    return _as_float(plain.str.rstrip("%")) / np.where(plain.str.endswith("%"), 100, 1)


def _as_float(column: pd.Series) -> Array:
    arrow = pa.array(column.mask(column == ""), type=pa.large_string(), from_pandas=True)
    return np.array(arrow.cast(pa.float64()))
