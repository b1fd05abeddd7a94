"""What every kind of column needs of its cells: their cleaned text, their keys and their reading."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import as_text, decoded, name_key
from ddde.io.cell_patterns import MISSING_MARKERS

# The value of a cell that is neither missing nor of its column's kind.
UNREADABLE = math.inf
PROBE_ROWS = 5000
# How two columns relate is judged on this many rows.
SURVEYED_ROWS = 20_000
# Up to this many different values work well as a category's levels.
FEW_LEVELS = 20
LONGEST_CODE = 6
# Each way of writing truth values: its spellings of true, and of false.
TRUTH_NOTATIONS = ((("true", "t"), ("false", "f")), (("yes", "y"), ("no", "n")), (("1",), ("0",)))
BOOLEANS = {
    spelling: value
    for notation in TRUTH_NOTATIONS
    for value, spellings in zip(("true", "false"), notation, strict=True)
    for spelling in spellings
}


@dataclass(frozen=True)
class ParseOptions:
    """What a user says of how a file writes its cells. None leaves it to the cells."""

    missing: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None


class Parsed(NamedTuple):
    """A column's cells as floats: NaN for a missing value, or ``UNREADABLE``.

    Attributes:
        values: Numbers, seconds since 1970 on the column's clock, or indices into ``keys``.
        offsets: For times, the seconds by which that clock is ahead of UTC; NaN if unknown.
        keys, labels: For categories, each distinct cell's key, and the cell itself.
    """

    values: Array
    offsets: Array | None = None
    keys: Sequence[str] = ()
    labels: Sequence[Any] = ()

    def at(self, rows: Array) -> "Parsed":
        offsets = None if self.offsets is None else self.offsets[rows]
        return self._replace(values=self.values[rows], offsets=offsets)


def listed(values: Any) -> list[str]:
    """Turn None, one name or marker, or several of them, into a list of text."""
    return [] if values is None else [*map(str, np.atleast_1d(np.array(values, dtype=object)))]


def find_column(name: str, columns: Collection[str]) -> str:
    """The column of this name, whatever its letter case and spacing."""
    if name in columns:
        return name
    matches = [column for column in columns if name_key(column) == name_key(name)]
    if len(matches) > 1:
        raise InputError(f"Columns {matches[0]!r} and {matches[1]!r} could both be {name!r}.")
    if not matches:
        shown = ", ".join(list(columns)[:20])
        raise InputError(f"Column {name!r} is missing; the data has: {shown}.")
    return matches[0]


def column_named(name: str, columns: Collection[str]) -> str | None:
    """:func:`find_column`, or None if there is no such column."""
    return find_column(name, columns) if name_key(name) in map(name_key, columns) else None


def _exact(kind: pa.DataType) -> Any:
    """pandas would turn these into floats or objects, given a missing value."""
    exact = pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind)
    return pd.ArrowDtype(kind) if exact else None


def series(cells: pa.ChunkedArray, index: pd.Index) -> pd.Series:
    """Numbers, truth values, times and durations keep their types. All else is text."""
    cells = decoded(cells)
    kind = cells.type
    if kind == pa.float64():
        return pd.Series(cells.to_numpy(), index, copy=False)
    timed = pa.types.is_temporal(kind) and not (
        pa.types.is_time(kind) or pa.types.is_interval(kind)
    )
    if timed or pa.types.is_floating(kind) or _exact(kind):
        return cells.to_pandas(types_mapper=_exact, date_as_object=False).set_axis(index)
    return pd.Series(as_text(cells), index, dtype="str")


def is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.StringDtype)


def probe_of(column: pd.Series) -> pd.Series:
    """Filled cells spread through the column."""
    filled = column[column.fillna("") != ""] if is_text(column) else column.dropna()
    return filled.iloc[:: max(1, len(filled) // PROBE_ROWS)]


def text(
    column: pd.Series, missing_markers: Sequence[str], literal: Sequence[str] = ()
) -> pd.Series:
    """Lower-case text with single spaces; empty for a missing value."""
    codes, distinct = pd.factorize(column.astype("str").fillna(""))
    cleaned = distinct.str.normalize("NFKC").str.lower()
    cleaned = cleaned.str.replace(r"\s+", " ", regex=True).str.strip()
    is_missing = cleaned.isin(
        [*set(MISSING_MARKERS) - set(literal), *(each.strip().lower() for each in missing_markers)]
    )
    return pd.Series(cleaned.where(~is_missing, "").take(codes), column.index, name=column.name)


def keys(
    column: pd.Series, missing_markers: Sequence[str], literal: Sequence[str] = ()
) -> pd.Series:
    """Category keys: equal for cells that differ in case, spacing, a full stop or padding zeros."""
    codes, distinct = pd.factorize(column.astype("str"), use_na_sentinel=False)
    cleaned = text(pd.Series(distinct), missing_markers, literal)
    for pattern, replacement in (
        (r"^(-?)0*(\d+)([.,]0+)?$", r"\1\2"),
        (r"^(-?\d+),(\d+)$", r"\1.\2"),
        (r"([a-z]{2})\.$", r"\1"),
    ):
        cleaned = cleaned.str.replace(pattern, replacement, regex=True)
    return cleaned.iloc[codes].set_axis(column.index)


def label_of(cell: Any) -> Any:
    """A cell as plain data, to store and to show."""
    value = cell.item() if isinstance(cell, np.generic) else cell
    return value if isinstance(value, bool | int | float) else str(value).strip()


def recurring(strays: pd.Series, rows: int) -> pd.Series:
    """The counts of those cells that come too often, among this many rows, to be errors."""
    counts = strays.value_counts()
    return counts[counts > max(2, min(0.04 * rows, 10), 0.01 * rows)]


def are_truth_values(keys: pd.Series) -> bool:
    """Whether these filled cells all spell true or false.

    The N of T, F and N is a third category: it recurs beside another spelling of false, and
    nothing says yes.
    """
    present = set(keys.unique())
    if not present <= BOOLEANS.keys():
        return False
    unpaired = [
        spelling
        for true, false in TRUTH_NOTATIONS
        if present.isdisjoint(true) or present.isdisjoint(false)
        for spelling in (*true, *false)
    ]
    spellings = Counter(BOOLEANS[key] for key in present)
    frequent = recurring(keys[keys.isin(unpaired)], len(keys)).index
    return all(spellings[BOOLEANS[key]] == 1 for key in frequent)


def literal_markers(probe: pd.Series) -> list[str]:
    """Return the short markers of a missing value that recur among codes of their own shape.

    NA stands so among EU and APAC, and - beside +. Among M and F, or among words, NA is missing.
    """
    if not is_text(probe):
        return []
    counts = probe.str.strip().value_counts()
    is_marker = counts.index.str.lower().isin(MISSING_MARKERS)
    shapes = counts.index.str.replace(r"[A-Z]", "A", regex=True).str.replace(
        r"[a-z]", "a", regex=True
    )
    shapes = shapes.str.replace(r"[^\w\s]", "+", regex=True)
    codes = shapes[~is_marker]
    if codes.empty or codes.str.len().max() > LONGEST_CODE:
        return []
    alike = (
        is_marker
        & shapes.isin(codes)
        & (shapes.str.len() <= 2)
        & (counts >= max(3, 0.01 * len(probe)))
    )
    return sorted(set(counts.index[alike].str.lower()))
