"""Filling a table of any size, one chunk at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import counted
from ddde.io.arrow import beside
from ddde.io.tables import Chunk
from ddde.model.asking import Asking
from ddde.schema import cells, spelt
from ddde.schema.cells import Reading
from ddde.schema.reader import Reader
from ddde.tasks.fill import Blanks
from ddde.tasks.twins import Twins

DRAWN_ROWS = 10_000


def written(reader: Reader, name: str, values: pd.Series, table: pa.Table) -> pa.ChunkedArray:
    """Column ``name`` of the table, with the values at their index's positions, in the file's style."""
    column = next(each for each in reader.columns if each.name == name)
    own = cells.find_column(name, table.column_names)
    new = spelt.like_column(column, values, reader.sample.cells[own])
    return spelt.placed(new, values.index, table[own])


def with_cells(reader: Reader, table: pa.Table, new: Mapping[str, pd.Series]) -> pa.Table:
    for name, values in new.items():
        place = table.column_names.index(cells.find_column(name, table.column_names))
        column = written(reader, name, values, table)
        table = table.set_column(place, table.field(place).with_type(column.type), column)
    return table


@dataclass
class Filling:
    """Iterating yields the output table's chunks; afterwards :meth:`summary` has the totals.

    Attributes:
        interval: The coverage of the bounds to add.
        draws: How many drawn copies of each row to give, in place of one with best guesses.
    """

    asking: Asking
    reader: Reader
    keep: Sequence[str] = ()
    interval: float | None = None
    draws: int | None = None
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    twins: Twins | None = None

    def __post_init__(self) -> None:
        self.filled, self.blank = Counter[str](), Counter[str]()
        for _, readings in self.reader.readings():
            self.blank.update({name: int(np.isnan(r.values).sum()) for name, r in readings.items()})
        self.keep = [cells.find_column(name, self.asking.schema.by_name) for name in self.keep]
        # Every chunk must have the same columns, of the same types, whether it has such blanks or not.
        self.open = [name for name, count in self.blank.items() if count and name not in self.keep]

    def _every_column(self, found: Mapping[str, pd.Series]) -> dict[str, pd.Series]:
        return {name: found[name] for name in self.open if name in found}

    def _bounds(self, blanks: Blanks, table: pa.Table) -> dict[str, Any]:
        added: dict[str, Any] = {}
        bounds, chances = blanks.bounds(self.interval or 0), blanks.chances()
        empty = pa.table([pa.nulls(len(table))] * table.num_columns, table.column_names)
        for name in self.open:
            if name in chances:
                added[f"{name}_probability"] = chances[name].reindex(range(len(table))).round(4)
            for side, values in zip(("low", "high"), bounds.get(name, ()), strict=False):
                column = written(self.reader, name, values, empty)
                added[f"{name}_{side}"] = column.to_pandas(types_mapper=pd.ArrowDtype)
        return added

    def _filled(
        self, chunk: Chunk, readings: Mapping[str, Reading], draw: Array | None = None
    ) -> pa.Table:
        blanks = Blanks(self.asking, readings, self.keep, self.open, self.twins)
        new = self._every_column(blanks.guesses() if draw is None else blanks.draws(self.rng))
        marks = np.full(len(chunk.rows), "", object)
        for name, values in new.items():
            marks[values.index] += f"; {name}"
            self.filled[name] += (
                len(values) if draw is None else int((draw[values.index] == 1).sum())
            )
        added = {"filled": pd.Series(marks, dtype="str").str[2:]}
        added |= self._bounds(blanks, chunk.cells) if self.interval else {}
        added |= {} if draw is None else {"row": chunk.rows + 1, "draw": draw}
        return beside(with_cells(self.reader, chunk.cells, new), pd.DataFrame(added))

    def __iter__(self) -> Iterator[pa.Table]:
        for chunk, readings in self.reader.readings():
            if not self.draws:
                yield self._filled(chunk, readings)
                continue
            # A few rows are drawn many times at once.
            count = len(chunk.rows)
            together = max(DRAWN_ROWS // count, 1)
            for first in range(0, self.draws, together):
                draw, rows = np.divmod(
                    np.arange(first * count, min(first + together, self.draws) * count), count
                )
                copies = {name: reading.at(rows) for name, reading in readings.items()}
                yield self._filled(
                    Chunk(chunk.cells.take(rows), chunk.rows[rows]), copies, draw + 1
                )

    def summary(self) -> list[str]:
        def listed(counts: Counter[str]) -> str:
            return ", ".join(f"{count:,} in {name!r}" for name, count in counts.most_common(8))

        filled, left = +self.filled, self.blank - self.filled
        lines = [f"Filled {counted(filled.total(), 'cell')}{': ' * bool(filled)}{listed(filled)}."]
        lines += [f"Left blank: {listed(left)}."] * bool(left)
        kinds = self.asking.schema.kinds
        passed = [name for name in kinds if name not in self.blank and kinds[name] != "ignore"]
        lines += [f"Not modelled, so never filled: {', '.join(passed[:8])}."] * bool(passed)
        return [*lines, *self.reader.notes]
