"""The table under inspection: its cells as they were written, as parsed, and as words in a message."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import decoded, name_key
from ddde.io.tables import Chunk
from ddde.schema import cells, formatting
from ddde.schema.cells import Parsed
from ddde.schema.columns import Column, DatetimeColumn, NumericColumn
from ddde.schema.reader import Reader, matched
from ddde.tasks.errors.messages import shown

# A value in less than this share of the rows is not usual.
RARE = 0.005


class Vocabulary(NamedTuple):
    """A column's distinct values. The first is the missing value, whether it occurs or not.

    Attributes:
        codes: Each row's value.
        rows: For each value, a row that has its commonest spelling.
    """

    codes: Array
    keys: pd.Index
    counts: Array
    rows: Array


def plain_value(column: Column, value: float, offsets: Array | None = None, row: int = 0) -> Any:
    """Return a parsed number or time as a value of its column's type, or None if it is not finite.

    A time takes the zone that the ``row`` has among any ``offsets``.
    """
    if not math.isfinite(value):
        return None
    if isinstance(column, DatetimeColumn):
        time = pd.Timestamp(round(1000 * value), unit="ms")
        offset = np.nan if offsets is None else offsets[row]
        return time if np.isnan(offset) else time.tz_localize(round(offset))
    return round(value) if column.kind == "count" and float(value).is_integer() else float(value)


def plain_values(column: Column, parsed: Parsed) -> list[Any]:
    return [plain_value(column, v, parsed.offsets, row) for row, v in enumerate(parsed.values)]


@dataclass
class CellTable:
    """Rows to inspect. Columns are named by their position in ``columns``.

    Attributes:
        columns: Those to check, set to parse this table, in its order.
        cells: Their cells, by name.
        parsed: The parsed cells of the modelled ones. A masked cell is missing here.
        masked: The cells whose form has given them away, and that no other evidence may rest on.
    """

    table: pa.Table
    columns: list[Column]
    cells: dict[str, pd.Series]
    parsed: dict[str, Parsed]
    masked: Array = field(init=False)

    def __post_init__(self) -> None:
        self.masked = np.zeros((len(self), len(self.columns)), bool)
        self.parsed = {
            n: each._replace(values=each.values.copy()) for n, each in self.parsed.items()
        }
        self._vocabularies: dict[int, Vocabulary] = {}
        self._formatted: dict[int, Column] = {}

    @classmethod
    def of(cls, chunk: Chunk, columns: list[Column], parsed: dict[str, Parsed]) -> Self:
        columns = [column for column in columns if column.kind != "ignore"]
        if not columns:
            raise InputError("Every column is ignored, so there is nothing to check.")
        names = [column.name for column in columns]
        return cls(chunk.cells, columns, matched(chunk, names), parsed)

    @classmethod
    def read(cls, chunk: Chunk, reader: Reader) -> Self:
        """Wrap some of a reader's rows. Columns that its schema lacks are text."""
        exact = {column.name: column for column in (*reader.schema.columns, *reader.columns)}
        names = chunk.cells.column_names
        alike = {name_key(name): column for name, column in exact.items() if name not in names}
        columns = [exact.get(n) or alike.pop(name_key(n), None) or Column(n, "text") for n in names]
        table = cls.of(chunk, columns, reader.read(chunk))
        table.examples = reader.sample
        return table

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def examples(self) -> Chunk:
        """Rows of the whole file, whose notation messages follow."""
        return Chunk(self.table, np.arange(len(self)))

    @cached_property
    def names(self) -> list[str]:
        """The columns, as the table calls them."""
        return [cells.find_column(column.name, self.table.column_names) for column in self.columns]

    @cached_property
    def place(self) -> dict[str, int]:
        return {column.name: index for index, column in enumerate(self.columns)}

    def including(self, names: Iterable[str]) -> Self:
        """Return the table with some of its ignored columns too, as text, after the others."""
        added = [name for name in dict.fromkeys(names) if name not in self.names]
        if not added:
            return self
        columns = [*self.columns, *(Column(name, "text") for name in added)]
        cells = self.cells | matched(Chunk(self.table, np.arange(len(self))), added)
        wider = replace(self, columns=columns, cells=cells)
        wider.masked[:, : len(self.columns)] = self.masked
        return wider

    def is_measured(self, column: int) -> bool:
        """Say whether a column holds parsed numbers or times."""
        own = self.columns[column]
        return isinstance(own, NumericColumn | DatetimeColumn) and own.name in self.parsed

    def mask(self, row: int, column: int) -> None:
        self.masked[row, column] = True
        if parsed := self.parsed.get(self.columns[column].name):
            parsed.values[row] = np.nan

    def vocabulary(self, column: int) -> Vocabulary:
        if column not in self._vocabularies:
            own = self.columns[column]
            found = self.cells[own.name].reset_index(drop=True)
            codes, keys = pd.factorize(pd.concat([pd.Series([""]), own.keys(found)]))
            codes = codes[1:]
            spelling = pd.factorize(found.astype("str"), use_na_sentinel=False)[0]
            by_use = np.argsort(np.bincount(spelling)[spelling], kind="stable")
            rows = np.zeros(len(keys), int)
            rows[codes[by_use]] = by_use
            counts = np.bincount(codes, minlength=len(keys))
            self._vocabularies[column] = Vocabulary(codes, keys, counts, rows)
        return self._vocabularies[column]

    def spellings(self, column: int) -> tuple[Array, list[str], Array]:
        """Return each row's code, and each code's text in lower case and count. A masked cell is missing."""
        words = self.vocabulary(column)
        codes = np.where(self.masked[:, column], 0, words.codes)
        texts = cells.text(self.cells[self.columns[column].name].iloc[words.rows], ()).tolist()
        return codes, texts, np.bincount(codes[codes > 0], minlength=len(texts))

    def is_missing(self, column: int) -> Array:
        if parsed := self.parsed.get(self.columns[column].name):
            return np.asarray(np.isnan(parsed.values) & ~self.masked[:, column])
        return np.asarray(self.vocabulary(column).codes == 0)

    def belong(self, column: int, cells: pd.Series | None = None) -> Array:
        """Say whether cells, by default the column's own, are within its usual range or among its usual values."""
        own = self.columns[column]
        if self.is_measured(column):
            known = self.parsed[own.name].values
            values = known if cells is None else own.parse(cells.astype("str")).values
            known = known[np.isfinite(known)]
            low, high = np.quantile(known, [0.02, 0.98]) if len(known) else (0, 0)
            usual = np.abs(values - (low + high) / 2) <= 1.5 * (high - low)
            return np.where(np.isnan(values), self.is_missing(column).mean() > RARE, usual)
        if own.name not in self.parsed:
            return np.ones(len(self) if cells is None else len(cells), bool)
        words = self.vocabulary(column)
        codes = words.codes if cells is None else words.keys.get_indexer(pd.Index(own.keys(cells)))
        return np.asarray((codes >= 0) & (words.counts[codes] > min(RARE * len(self), 5)))

    def raw(self, row: int, column: int) -> Any:
        cell = self.cells[self.columns[column].name].iloc[row]
        return None if pd.isna(cell) else cells.label_of(cell)

    def value(self, row: int, column: int) -> Any:
        """Return a cell as a plain value of its column's type."""
        own = self.columns[column]
        if self.is_measured(column):
            parsed = self.parsed[own.name]
            return plain_value(own, parsed.values[row], parsed.offsets, row)
        return self.raw(row, column) if self.vocabulary(column).codes[row] else None

    def as_cells(self, values: Sequence[Any], column: int) -> pa.Array:
        """Return plain values, or None, as the table would hold them in one column."""
        like = self.table[self.names[column]]
        every = pd.Series(values, dtype=object)
        if (given := every.dropna()).empty:
            return pa.nulls(len(every), decoded(like).type)
        is_zoned = getattr(given.iloc[0], "tz", None)
        given = pd.to_datetime(given, utc=True) if is_zoned else given.infer_objects()
        new = formatting.like_column(self.columns[column], given, like)
        return new.take(pa.array(every.notna().cumsum() - 1, mask=every.isna().to_numpy()))

    def with_values(
        self, table: pa.Table, values: Sequence[Any], rows: Sequence[int], column: int
    ) -> pa.Table:
        """Return this table, or a part of it, with plain values at some of its positions in one column."""
        place = table.column_names.index(self.names[column])
        new = formatting.placed(self.as_cells(values, column), rows, table.column(place))
        return table.set_column(place, table.field(place).with_type(new.type), new)

    def written(self, value: Any, column: int) -> str:
        """Write a value for a message, in the file's notation."""
        if value is None or not self.is_measured(column):
            return shown(value)
        if column not in self._formatted:
            own = self.columns[column]
            self._formatted[column] = own.with_format(matched(self.examples, [own.name])[own.name])
        own = self._formatted[column]
        if isinstance(own, NumericColumn):
            return own.notation.format(value) if own.notation else shown(value)
        return str(own.format(pd.Series([value])).iloc[0])

    def written_range(self, ends: Iterable[Any], column: int) -> str:
        """Write one value, or the two ends of a range, for a message."""
        return " to ".join(self.written(each, column) for each in dict.fromkeys(ends))

    def quoted(self, row: int, column: int) -> str:
        """Quote a cell in a message, as the file has it."""
        cell = self.raw(row, column)
        if self.masked[row, column]:
            return shown(cell)
        if self.is_measured(column):
            known = np.isfinite(self.parsed[self.columns[column].name].values[row])
            return (cell if isinstance(cell, str) else shown(cell)) if known else shown(None)
        return shown(self.value(row, column))
