"""Writing numbers in the notation of a column's own cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ddde.arrays import Array

GROUP_MARKS = ".,'\u2019 \u00a0\u202f"
CELL = rf"^(?P<prefix>\D*?)(?P<digits>[.,]?\d(?:[\d{GROUP_MARKS}]*\d)?)(?P<suffix>\D*)$"


def _commonest(parts: pd.DataFrame, otherwise: tuple[str, str]) -> tuple[str, str]:
    counts = parts[["prefix", "suffix"]].value_counts()
    return otherwise if counts.empty else counts.index[0]


@dataclass(frozen=True)
class NumberFormat:
    """A number is written as prefix, digits and suffix. The two ends hold its sign, currency and unit.

    Attributes:
        positive, negative: The prefix and the suffix for each sign, such as "($" and ")".
        decimal: The decimal mark.
        group: The mark between thousands; empty for none.
        places: The least number of decimal places.
        duration: Whether a number of seconds is written as h:mm:ss instead.
    """

    positive: tuple[str, str] = ("", "")
    negative: tuple[str, str] = ("-", "")
    decimal: str = "."
    group: str = ""
    places: int = 0
    duration: bool = False

    @classmethod
    def of(cls, cells: pd.Series, values: Array, decimal: str) -> Self:
        """The commonest notation among some cells, given the values that they stand for."""
        parts = cells.str.extract(CELL).assign(value=values).dropna()
        if parts.empty:
            return cls(decimal=decimal)
        below_zero = np.signbit(parts["value"])
        # Where no cell is positive, the currency and unit are those of the negative ones.
        unsigned = parts[["prefix", "suffix"]].replace(
            r"(?i)[-\u2212\u2013()<>]| ?\b[cd]r\b\.? ?", "", regex=True
        )
        prefix, suffix = _commonest(parts[~below_zero], _commonest(unsigned, ("", "")))
        # A mark that says "positive" must not stand in a negative number.
        bare_prefix, bare_suffix = _commonest(unsigned.replace(r"\+", "", regex=True), ("", ""))
        negative = _commonest(parts[below_zero], (f"-{bare_prefix}", bare_suffix))
        whole, _, fraction = (each for _, each in parts["digits"].str.partition(decimal).items())
        marks = whole[whole.str.len() > 3].str.extract(r"(\D)", expand=False).fillna("")
        group = "" if marks.empty else marks.mode()[0]
        return cls((prefix, suffix), negative, decimal, group, int(fraction.str.len().min()))

    def format(self, value: float) -> str:
        if self.duration:
            minutes, seconds = divmod(abs(round(value)), 60)
            return f"{'-' * (round(value) < 0)}{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"
        prefix, suffix = self.negative if value < 0 else self.positive
        size = abs(value) * (100 if "%" in suffix else 1)
        digits = np.format_float_positional(float(f"{size:.15g}"), min_digits=self.places, trim="k")
        whole, _, fraction = digits.partition(".")
        grouped = f"{int(whole):,}".replace(",", self.group)
        return f"{prefix}{grouped}{self.decimal if fraction else ''}{fraction}{suffix}"
