"""A cell that is not of its column's kind, such as 12,5x among numbers."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import Hamming

from ddde import priors
from ddde.schema import cells, kind_inference
from ddde.schema.columns import Column, DatetimeColumn, NumericColumn
from ddde.tasks.errors.cell_table import CellTable, plain_value
from ddde.tasks.errors.detector import Suspect
from ddde.tasks.errors.finding import Proposal
from ddde.tasks.errors.messages import shown

CAUSE = "cannot be read"
# A number with something else before or after it.
WRAPPED = r"^[^\d+-]*([+-]?\d[\d.,]*)(?:\s*[^\d\s.,]{2,}\D*|\s+\D+|\W*)$"
# What a hand or a scanner puts for a digit.
LOOKALIKES = str.maketrans("oOlI", "0011")
MOST_RESPELT = 2000
LEVEL_ROWS = 3


def is_word(cell: object) -> bool:
    """Say whether a cell is text without a digit, or a spreadsheet's error value such as #DIV/0!."""
    return isinstance(cell, str) and bool(re.fullmatch(r"\D+(/0!)?", cell.strip()))


def _has_strayed(column: int, word: str, table: CellTable) -> bool:
    """Say whether a word is a value of a column of text beside this one."""
    beside = (each for each in (column - 1, column + 1) if 0 <= each < len(table.columns))
    key = cells.keys(pd.Series([word], dtype="str"), ()).iloc[0]
    return any(key in table.vocabulary(each).keys for each in beside if not table.is_measured(each))


def without_levels(suspects: list[Suspect], table: CellTable) -> tuple[list[Suspect], list[str]]:
    """Take out the words that recur among numbers or dates, as At-Large does, and name each in a note."""
    words = {
        (each.row, each.column): (each.column, table.raw(each.row, each.column).strip())
        for each in suspects
        if each.proposal.cause == CAUSE
        and table.is_measured(each.column)
        and is_word(table.raw(each.row, each.column))
    }
    levels = {
        key: rows
        for key, rows in Counter(words.values()).items()
        if rows >= LEVEL_ROWS and not _has_strayed(*key, table)
    }
    notes = [
        f"{shown(word)} stands in {rows:,} rows of {table.names[column]!r}, and is taken as meant."
        for (column, word), rows in levels.items()
    ]
    return [each for each in suspects if words.get((each.row, each.column)) not in levels], notes


def _is_unambiguous(cell: str, column: str) -> bool:
    """Say whether a number can do without the rest of its cell, as it cannot in "<5" or, among kilograms, "98 lbs"."""
    rest = re.sub(r"[\d\s.,+-]", "", cell)
    mistyped = len(rest) == 1 and rest.translate(LOOKALIKES).isdigit() and cell[-1].isdigit()
    return mistyped or rest.lower() in kind_inference.words(column)


def find(table: CellTable) -> Iterator[Suspect]:
    for index, column in enumerate(table.columns):
        parsed = table.parsed.get(column.name)
        if parsed is None or not len(rows := np.flatnonzero(np.isinf(parsed.values))):
            continue
        kinds = {NumericColumn: "a number", DatetimeColumn: "a date"}
        what = kinds.get(type(column), "like the others")
        texts = table.cells[column.name].iloc[rows].astype("str").str.strip()
        numbers = [np.nan] * len(rows)
        spellings = None
        if isinstance(column, NumericColumn):
            numbers = _numbers(column, texts)
            spellings = _commonest(table, index)
        for row, text, number in zip(rows.tolist(), texts, numbers, strict=True):
            proposal = Proposal(CAUSE, f"{shown(text)} is not {what}")
            if np.isfinite(number):
                proposal.value = plain_value(column, number)
                proposal.exact = _is_unambiguous(text, column.name)
                proposal.probability = 0.95 if proposal.exact else 0.5
            if not proposal.exact and spellings is not None and len(rows) <= MOST_RESPELT:
                _respell(proposal, text, spellings, column)
            yield Suspect(row, index, priors.MALFORMED, proposal)


def _commonest(table: CellTable, column: int) -> pd.Series:
    """Return the commonest readable cells of a column, as they are written, with their counts."""
    name = table.columns[column].name
    readable = table.cells[name][np.isfinite(table.parsed[name].values)]
    return readable.astype("str").str.strip().value_counts()[:MOST_RESPELT]


def _respell(proposal: Proposal, text: str, spellings: pd.Series, column: Column) -> None:
    """Propose the commonest cell that differs in one character, as 97% does from 9x%."""
    near = process.extract(
        text, spellings.index, scorer=Hamming.distance, score_cutoff=1, limit=None
    )
    counts = spellings.iloc[sorted(place for cell, _, place in near if len(cell) == len(text))]
    if len(counts):
        proposal.value = plain_value(column, column.parse(counts.index[:1].to_series()).values[0])
        proposal.probability = float(counts.iloc[0] / counts.sum()) / 2


def _numbers(column: NumericColumn, texts: pd.Series) -> list[float]:
    """Return the number that each cell holds, once lookalikes are read as digits or its wrapping is gone."""
    digits = texts.str.translate(LOOKALIKES).where(texts.str.contains(r"\d"))
    inner = texts.str.extract(WRAPPED, expand=False)
    return list(column.parse(digits.where(np.isfinite(column.parse(digits).values), inner)).values)
