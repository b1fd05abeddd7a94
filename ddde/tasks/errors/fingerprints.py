"""Fingerprints, by which a cell is found again after its row has moved.

A fingerprint is a few tokens, each the digest of a column's name and a value: first the cell's own, and
then those of the cells that identify its row. A row matches only if it has every one of them.
"""

import re
from collections.abc import Collection, Sequence
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.io.arrow import name_key
from ddde.schema.kind_inference import named_as_id
from ddde.tasks.errors.cell_table import CellTable

# A row of more cells than this is known by one token for them all.
MOST_TOKENS = 24
WHOLE_ROW = -1
DIGITS = 8
# The letter keeps a spreadsheet from taking it for a number.
PATTERN = re.compile(rf"k(?:[0-9a-f]{{{DIGITS}}})+")


def tokens_of(fingerprint: str) -> list[int]:
    return [int(fingerprint[i : i + DIGITS], 16) for i in range(1, len(fingerprint), DIGITS)]


class Fingerprints:
    """The tokens of one table's cells."""

    def __init__(self, table: CellTable) -> None:
        self._checked = len(table.columns)
        self.table = table.including(table.table.column_names)
        self._tokens: dict[int, Array] = {}

    def tokens(self, column: int) -> Array:
        """Return each row's token in one column, (n,). 12.5 and 12.50 have the same."""
        if column == WHOLE_ROW and column not in self._tokens:
            self._tokens[column] = reduce(np.add, map(self.tokens, self._lasting))
        elif column not in self._tokens:
            words = self.table.vocabulary(column)
            keys = words.keys.str.replace(r"^(-?\d+\.\d*?[1-9])0+$", r"\1", regex=True)
            named = (name_key(self.table.names[column]) + "=" + keys).to_numpy(object)
            digests = pd.util.hash_array(named, categorize=False).astype(np.uint32)
            self._tokens[column] = digests[words.codes]
        return self._tokens[column]

    def _numbers_the_rows(self, column: int) -> bool:
        """A column that runs 0, 1, 2 or 1, 2, 3 may be made afresh with every export, unless it is named as an id."""
        name = self.table.columns[column].name
        first = self.table.cells[name][:100].astype("str").str.strip().tolist()
        counts_up = any(first == [*map(str, range(start, start + len(first)))] for start in (0, 1))
        return counts_up and not named_as_id(name)

    def _is_unique(self, column: int) -> bool:
        counts = self.table.vocabulary(column).counts
        return bool(counts.max() == 1 and not counts[0])

    @cached_property
    def _lasting(self) -> list[int]:
        """The columns whose cells stay with their row, the most distinctive first. An ignored one must be unique."""
        columns = [c for c in range(len(self.table.columns)) if not self._numbers_the_rows(c)]
        columns = [c for c in columns if c < self._checked or self._is_unique(c)]
        return sorted(columns, key=lambda column: -len(self.table.vocabulary(column).keys))

    @cached_property
    def _ids(self) -> list[int]:
        texts = (c for c in self._lasting if self.table.columns[c].kind in ("id", "text"))
        return [*filter(self._is_unique, texts)]

    @cached_property
    def _key(self) -> list[int]:
        """The unique ids, with what tells loads apart: the dates, and columns that never vary.

        An id may be unique only within one load, as a worker's is in a week's timesheet.
        """
        table = self.table
        counts = {column: table.vocabulary(column).counts for column in self._lasting}
        dates = [c for c in counts if table.columns[c].kind == "timestamp"]
        constants = [c for c in counts if counts[c][1:].max(initial=0) == len(table)]
        return [*dict.fromkeys([*self._ids, *dates, *constants])]

    def _identifying(self, column: int) -> list[int]:
        """List the columns by which the row of a cell in this column is known."""
        known_by = self._key if {*self._ids} - {column} else self._lasting
        others = [each for each in known_by if each != column]
        return others if len(others) <= MOST_TOKENS else [WHOLE_ROW]

    def of(self, cells: Sequence[tuple[int, int]]) -> list[str]:
        """Return the fingerprint of each (row, column)."""
        columns = {own: [own, *self._identifying(own)] for own in {column for _, column in cells}}
        return [
            "k" + "".join(f"{self.tokens(each)[row]:0{DIGITS}x}" for each in columns[column])
            for row, column in cells
        ]

    def _places(self, wanted: Collection[int]) -> dict[int, int]:
        """Return the column of each token that the table has."""
        places: dict[int, int] = {}
        for column in (*[WHOLE_ROW] * bool(self._lasting), *range(len(self.table.columns))):
            own = self.tokens(column)
            places |= dict.fromkeys(np.unique(own[np.isin(own, list(wanted))]).tolist(), column)
        return places

    def rows(self, fingerprints: Sequence[str], columns: Sequence[int]) -> list[Array]:
        """Return, for each fingerprint, the rows that have its cell in that column, and all its other tokens."""
        every = [*map(tokens_of, fingerprints)]
        places = self._places({token for tokens in every for token in tokens})
        indices = {column: pd.Index(self.tokens(column)) for column in {*places.values()}}
        found = []
        for (own, *others), column in zip(every, columns, strict=True):
            if not all(token in places for token in (own, *others)):
                found.append(np.zeros(0, int))
                continue
            first = (*others, own)[0]
            rows = np.asarray(indices[places[first]].get_indexer_for([first]))
            rows = rows[self.tokens(column)[rows] == own]
            for token in others:
                rows = rows[self.tokens(places[token])[rows] == token]
            found.append(rows)
        return found
