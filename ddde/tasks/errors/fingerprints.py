"""Fingerprints, by which a cell is found again after its row has moved, or other cells have changed.

A fingerprint is a few tokens, each the digest of a column's name and a value: first the cell's own, and
then those of the row's most distinctive cells.
"""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.io.arrow import name_key
from ddde.tasks.errors.cell_table import CellTable

TOKENS = 8
DIGITS = 8
# The letter keeps a spreadsheet from taking it for a number.
PATTERN = re.compile(rf"k(?:[0-9a-f]{{{DIGITS}}})+")


def tokens_of(fingerprint: str) -> list[int]:
    return [int(fingerprint[i : i + DIGITS], 16) for i in range(1, len(fingerprint), DIGITS)]


class Fingerprints:
    """The tokens of one table's cells."""

    def __init__(self, table: CellTable) -> None:
        self.table = table
        self._tokens: dict[int, Array] = {}

    def tokens(self, column: int) -> Array:
        """Return each row's token in one column, (n,). 12.5 and 12.50 have the same."""
        if column not in self._tokens:
            words = self.table.vocabulary(column)
            keys = words.keys.str.replace(r"^(-?\d+\.\d*?[1-9])0+$", r"\1", regex=True)
            named = (name_key(self.table.names[column]) + "=" + keys).to_numpy(object)
            digests = pd.util.hash_array(named, categorize=False).astype(np.uint32)
            self._tokens[column] = digests[words.codes]
        return self._tokens[column]

    def _numbers_the_rows(self, column: int) -> bool:
        """A column that runs 0, 1, 2 or 1, 2, 3 may be made afresh with every export."""
        cells = self.table.cells[self.table.columns[column].name]
        first = cells[:100].astype("str").str.strip().tolist()
        return any(first == [*map(str, range(start, start + len(first)))] for start in (0, 1))

    @cached_property
    def _by_distinctness(self) -> list[int]:
        columns = [c for c in range(len(self.table.columns)) if not self._numbers_the_rows(c)]
        return sorted(columns, key=lambda column: -len(self.table.vocabulary(column).keys))

    def of(self, cells: Sequence[tuple[int, int]]) -> list[str]:
        """Return the fingerprint of each (row, column). The cells are suspects, and so never identify a row."""
        suspects = set(cells)
        found = []
        for row, column in cells:
            others = (c for c in self._by_distinctness if (row, c) not in suspects)
            columns = [column, *islice(others, TOKENS - 1)]
            found.append("k" + "".join(f"{self.tokens(c)[row]:0{DIGITS}x}" for c in columns))
        return found

    def _places(self, wanted: Collection[int]) -> dict[int, tuple[int, int]]:
        """Return the column of each token that the table has, and its number of rows."""
        places: dict[int, tuple[int, int]] = {}
        for column in range(len(self.table.columns)):
            own = self.tokens(column)
            tokens, counts = np.unique(own[np.isin(own, list(wanted))], return_counts=True)
            places |= {
                t: (column, n) for t, n in zip(tokens.tolist(), counts.tolist(), strict=True)
            }
        return places

    def rows(self, fingerprints: Sequence[str], columns: Sequence[int]) -> list[Array]:
        """Return, for each fingerprint, the rows whose cell in that column it is.

        The cell must be unchanged. So must the other tokens; or else half of them, if the first is in that row alone.
        """
        every = [*map(tokens_of, fingerprints)]
        places = self._places({token for tokens in every for token in tokens})
        indices = {
            column: pd.Index(self.tokens(column)) for column in {c for c, _ in places.values()}
        }
        found = []
        for (own, *others), column in zip(every, columns, strict=True):
            first = (*others, own)[0]
            if first not in places:
                found.append(np.zeros(0, int))
                continue
            rows = np.asarray(indices[places[first][0]].get_indexer_for([first]))
            rows = rows[self.tokens(column)[rows] == own]
            agreeing = np.zeros(len(rows), int)
            for token in (token for token in others if token in places):
                agreeing += self.tokens(places[token][0])[rows] == token
            least = len(others) / 2 if places[first][1] == 1 else len(others)
            found.append(rows[agreeing >= least])
        return found
