"""Codes that break their column's pattern of digits, letters and signs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ddde import priors
from ddde.arrays import Array
from ddde.tasks.errors.detector import ErrorDetector, Suspect
from ddde.tasks.errors.finding import Proposal
from ddde.tasks.errors.messages import shown

MIN_VALUES = 20
MAX_PATTERNS = 3
# The usual patterns must cover this share of the rows.
COVER = 0.9
MAX_ODDS = 6.0


class Patterns(NamedTuple):
    """For each value, the odds that its pattern is wrong; and a value of the commonest pattern."""

    odds: Array
    example: int


def _views(texts: pd.Series, counts: Array) -> Iterator[pd.Series]:
    """Each value's pattern, from the finest to the coarsest."""
    digits = texts.str.replace(r"\d", "0", regex=True)
    if counts @ digits.str.contains("0") > COVER * counts.sum():
        # Counting passes from 99 to 100, so a length says nothing of a number with near neighbours.
        size = np.log(
            pd.to_numeric(texts.str.replace(r"\D", "", regex=True).str[:18], errors="coerce") + 1.0
        )
        lengths = size.groupby(digits.str.len()).agg(["min", "max"])
        if not (lengths["min"] - lengths["max"].shift() < 0.1).any():
            yield digits
            yield digits.str.replace(r"\pL", "a", regex=True)
        yield digits.str.replace(r"0+", "0", regex=True)
        yield digits.str.replace(r"0+", "0", regex=True).str.replace(r"\pL+", "a", regex=True)
    for sign in "@:/":
        has_sign = texts.str.contains(sign, regex=False)
        if counts @ has_sign > COVER * counts.sum():
            yield has_sign.map({True: sign, False: ""})
            return


def patterns_among(texts: list[str], counts: Array) -> Patterns:
    """Find the usual patterns of a column's distinct values, given in lower case with their counts."""
    has_enough = (counts > 0).sum() >= MIN_VALUES
    for view in _views(pd.Series(texts, dtype="str"), counts) if has_enough else ():
        rows = pd.Series(counts).groupby(view.array).sum().sort_values(ascending=False)
        usual = rows[:MAX_PATTERNS][rows[:MAX_PATTERNS] >= 0.05 * counts.sum()]
        if usual.sum() >= COVER * counts.sum():
            alike = rows[view].to_numpy()
            odds = (priors.BROKEN_PATTERN * counts.sum() / (alike - 0.5)).clip(0, MAX_ODDS)
            odds = odds * ~view.isin(usual.index)
            # Another word or two is how text varies.
            odds = odds.where(
                view.str.count(" ") <= usual.index.str.count(" ").max(), odds.clip(upper=0.9)
            )
            example = int(np.argmax(counts * (view == usual.index[0])))
            return Patterns(np.asarray(odds), example)
    return Patterns(np.zeros(len(texts)), 0)


def mended(text: str, example: str) -> str | None:
    """The cell's digits among the example's other characters, if that changes only other characters."""
    runs = re.findall(r"\d+", text)
    parts = re.split(r"\d+", example)
    if not runs or len(runs) != len(parts) - 1:
        return None
    result = "".join(part + run for part, run in zip(parts, [*runs, ""], strict=True))
    return result if len(result) == len(text) and result != text else None


class BrokenPatternDetector(ErrorDetector):
    def find(self) -> Iterator[Suspect]:
        table = self.table
        for column in range(len(table.columns)):
            if table.is_measured(column):
                continue
            codes, texts, counts = table.spellings(column)
            patterns = patterns_among(texts, counts)
            example = table.value(table.vocabulary(column).rows[patterns.example], column)
            for row in np.flatnonzero((patterns.odds[codes] > 0) & (codes > 0)).tolist():
                cell = table.raw(row, column)
                value = mended(str(cell), str(example))
                reason = f"{shown(cell)} is not written like the others, such as {shown(example)}"
                proposal = Proposal(
                    "breaks the pattern", reason, value, 0.9 if value else 0.0, exact=bool(value)
                )
                yield Suspect(row, column, float(patterns.odds[codes[row]]), proposal)
