"""The table under check, and what is found in it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import name_key
from ddde.io.tables import Chunk
from ddde.schema import cells
from ddde.schema.cells import Reading
from ddde.schema.columns import Column, Numbers, Timestamps
from ddde.schema.reader import Reader, matched

SHOWN_LENGTH = 40


@dataclass
class Finding:
    """A suspect cell, by the positions of its row and of its column in the sheet.

    Attributes:
        sure: The chance that the suggestion is exactly right, if the cell is wrong.
        cause: A few words that like findings share.
        expected: For a chart: "quantiles" of a number, or "levels" with their chances.
        others: The columns of the row that bear on it.
    """

    row: int
    column: int
    probability: float = 0.0
    suggestion: Any = None
    sure: float = 0.0
    cause: str = ""
    reason: str = ""
    expected: dict[str, Any] = field(default_factory=dict)
    others: tuple[int, ...] = ()


class Vocabulary(NamedTuple):
    """A column's distinct values. The first is the blank, whether it occurs or not.

    Attributes:
        codes: Each row's value.
        rows: For each value, a row that has its commonest spelling.
    """

    codes: Array
    keys: pd.Index
    counts: Array
    rows: Array


def shown(value: Any) -> str:
    """A value inside a sentence."""
    if value is None or value is pd.NaT or value != value or value == "":
        return "blank"
    if isinstance(value, str):
        return f"'{value[:SHOWN_LENGTH]}{'...' * (len(value) > SHOWN_LENGTH)}'"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def typed(column: Column, reading: Reading, row: int) -> Any:
    """A number or a time as a plain value of its column's type."""
    value = float(reading.values[row])
    if not np.isfinite(value):
        return None
    if isinstance(column, Timestamps):
        offset = np.nan if reading.offsets is None else float(reading.offsets[row])
        time = pd.Timestamp(round(1000 * value), unit="ms")
        return time if np.isnan(offset) else time.tz_localize(round(offset))
    return round(value) if column.kind == "count" and value.is_integer() else value


@dataclass
class Sheet:
    """Every row of a table.

    Attributes:
        columns: Those to check, as this table spells them, in its order.
        found: Their cells, by name.
        readings: Of the modelled ones. A cell that is already known to be wrong is blank or mended.
        doubted: The findings for such cells, by row and column.
    """

    table: pa.Table
    columns: list[Column]
    found: dict[str, pd.Series]
    readings: dict[str, Reading]
    doubted: dict[tuple[int, int], Finding] = field(default_factory=dict)

    @classmethod
    def of(cls, chunk: Chunk, columns: list[Column], readings: dict[str, Reading]) -> Self:
        columns = [column for column in columns if column.kind != "ignore"]
        if not columns:
            raise InputError("Every column is ignored, so there is nothing to check.")
        return cls(
            chunk.cells, columns, matched(chunk, [column.name for column in columns]), readings
        )

    @classmethod
    def read(cls, chunk: Chunk, reader: Reader) -> Self:
        """Some of a reader's rows. Columns that its schema lacks, or passes through, are text."""
        exact = {column.name: column for column in (*reader.schema.columns, *reader.columns)}
        names = chunk.cells.column_names
        alike = {name_key(name): column for name, column in exact.items() if name not in names}
        columns = [exact.get(n) or alike.pop(name_key(n), None) or Column(n, "text") for n in names]
        return cls.of(chunk, columns, reader.read(chunk))

    @cached_property
    def names(self) -> list[str]:
        """The columns, as the table calls them."""
        return [cells.find_column(column.name, self.table.column_names) for column in self.columns]

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def place(self) -> dict[str, int]:
        return {column.name: index for index, column in enumerate(self.columns)}

    @cached_property
    def vocabularies(self) -> list[Vocabulary]:
        return [self._vocabulary(column) for column in self.columns]

    def _vocabulary(self, column: Column) -> Vocabulary:
        found = self.found[column.name].reset_index(drop=True)
        codes, keys = pd.factorize(pd.concat([pd.Series([""]), cells.keys(found, column.blanks)]))
        spelling = pd.factorize(found.astype("str"), use_na_sentinel=False)[0]
        by_use = np.argsort(np.bincount(spelling)[spelling], kind="stable")
        rows = np.zeros(len(keys), int)
        rows[codes[1:][by_use]] = by_use
        return Vocabulary(codes[1:], keys, np.bincount(codes[1:], minlength=len(keys)), rows)

    def doubts(self) -> Array:
        """Which cells are in ``doubted``, (rows, columns)."""
        mask = np.zeros((len(self), len(self.columns)), bool)
        for place in self.doubted:
            mask[place] = True
        return mask

    def raw(self, row: int, column: int) -> Any:
        cell = self.found[self.columns[column].name].iloc[row]
        return None if pd.isna(cell) else cells.label_of(cell)

    def value(self, row: int, column: int) -> Any:
        """A cell as a plain value of its column's type."""
        own = self.columns[column]
        if isinstance(own, Numbers | Timestamps) and own.name in self.readings:
            return typed(own, self.readings[own.name], row)
        return self.raw(row, column) if self.vocabularies[column].codes[row] else None

    def said(self, row: int, column: int) -> str:
        """A cell inside a sentence."""
        return shown(
            self.raw(row, column) if (row, column) in self.doubted else self.value(row, column)
        )
