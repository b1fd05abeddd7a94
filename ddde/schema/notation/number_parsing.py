"""Numbers as people type them."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from ddde.arrays import Array
from ddde.io.cell_patterns import CURRENCY
from ddde.schema import cells
from ddde.schema.notation import units
from ddde.schema.notation.votes import Votes

PLAIN = r"([+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)?"
NUMBER = {
    mark: rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}(\{group}[0-9]{{2,3}})*\{group}[0-9]{{3}})(\{mark}[0-9]*)?"
    rf"|\{mark}[0-9]+)([eE][+-]?[0-9]+)?%?"
    for mark, group in (".,", ",.")
}
# CR 1234 is as likely to be a code, so a leading mark needs cents.
LEDGER = r"^(.*\d) ?{0}\.?$|^{0}\.? ?(.*\d[.,]\d\d)$"


def bare(
    column: pd.Series,
    missing_markers: Sequence[str],
    unit: str | None = None,
    negative: str | None = None,
) -> pd.Series:
    """Strip the unit, the currency, accountants' signs, and spaces or apostrophes that group thousands.

    Args:
        negative: Which of "cr" and "dr" marks a negative amount; by default "cr".
    """
    column = column.astype("str").fillna("")
    dressed = ~column.str.fullmatch(PLAIN)
    if not dressed.any():
        return column
    codes, distinct = pd.factorize(column[dressed])
    cleaned = cells.text(pd.Series(distinct), missing_markers).replace("none", "")
    cleaned = units.removed(cleaned, unit) if unit else cleaned
    for pattern, replacement in (
        ("[\u2212\u2013]", "-"),
        (rf"^({CURRENCY}) ?-$|^- ?({CURRENCY})$", "0"),
        (rf" ?({CURRENCY}) ?", ""),
        ("[ '\u2019]([0-9]{3})", r"\1"),
        (LEDGER.format(negative or "cr"), r"-\1\2"),
        (LEDGER.format("[cd]r"), r"\1\2"),
        (r"^'|(\d[.,]\d\d) ?\+$", r"\1"),
        (r"^[(<] ?(.*?) ?[)>]$|^(\d.*?) ?-$|^- (.*)$", r"-\1\2\3"),
        (" %", "%"),
    ):
        cleaned = cleaned.str.replace(pattern, replacement, regex=True)
    return column.mask(dressed, cleaned.iloc[codes].set_axis(column.index[dressed]))


def are_numbers(plain: pd.Series) -> pd.Series:
    return plain.str.fullmatch(NUMBER["."]) | plain.str.fullmatch(NUMBER[","])


def unclear(plain: pd.Series, mark: str) -> pd.Series:
    """The cells in which this mark could be decimal or group thousands, as in 1,234."""
    return plain.str.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}\{mark}[0-9]{{3}}%?")


def votes(plain: pd.Series) -> Votes:
    """Count the votes for a decimal point, and for a decimal comma."""
    point, comma = (plain.str.fullmatch(NUMBER[mark]) for mark in ".,")
    dotted = unclear(plain, ".")
    commas = plain.str.contains(",", regex=False) & (point | comma)
    masks = (
        plain != "",
        point & ~comma,
        comma & ~point,
        dotted | unclear(plain, ","),
        dotted,
        commas,
    )
    return Votes(*(int(mask.sum()) for mask in masks))


def negative_mark(column: pd.Series) -> str | None:
    """Credits are negative, as in a ledger, unless debits alone are marked among plain amounts."""
    credits, debits = (
        column.str.contains(rf"(?i)\d\W*{mark}\.? *$|^ *{mark}\W*\d").sum() for mark in ("cr", "dr")
    )
    if not credits + debits:
        return None
    return "dr" if credits < min(debits, len(column) - debits) / 2 else "cr"


def parsed(plain: pd.Series, decimal: str | None) -> Array:
    """Bare cells as floats. Without a decimal mark it is a point, and 1,234 cannot be read."""
    if decimal != "," and plain.str.fullmatch(PLAIN).all():
        return _floats(plain)
    good = plain.str.fullmatch(NUMBER[decimal or "."])
    good &= True if decimal else ~unclear(plain, ",")
    digits = (
        plain.where(good, "").str.replace("." if decimal == "," else ",", "").str.replace(",", ".")
    )
    values = _floats(digits.str.rstrip("%")) / np.where(digits.str.endswith("%"), 100, 1)
    return np.where(good | (plain == ""), values, cells.UNREADABLE)


def plain_floats(column: pd.Series) -> Array | None:
    """The cells, if each is a plain finite number or empty. Arrow sees that many times faster than a pattern."""
    with suppress(pa.ArrowException):
        values = _floats(column)
        return values if np.isfinite(values).sum() == (column.fillna("") != "").sum() else None
    return None


def typed(column: pd.Series) -> Array:
    """A column that is not text, as floats. Durations are seconds."""
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if types.is_datetime64_any_dtype(column):
        return np.where(column.isna(), np.nan, cells.UNREADABLE)
    return np.asarray(column.to_numpy(dtype=float, na_value=np.nan, copy=True))


def _floats(column: pd.Series) -> Array:
    text = pa.array(column.mask(column == ""), type=pa.large_string(), from_pandas=True)
    return np.asarray(text.cast(pa.float64())).copy()
