"""Reading one table by a schema: its spelling is settled first, and then every row is read alike."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import InputError, counted
from ddde.io.arrow import is_text, name_key
from ddde.io.tables import Chunk, Table
from ddde.schema import cells
from ddde.schema.cells import Parsed, ParseOptions
from ddde.schema.columns import Column
from ddde.schema.notation.votes import Votes
from ddde.schema.schema import Schema

# A file's spelling is settled on this many of its cells, drawn from all of it.
SURVEYED_CELLS = 500_000
# So few cells cannot show that a whole column is wrong.
FEW_CELLS = 3


def matched(chunk: Chunk, names: Sequence[str]) -> dict[str, pd.Series]:
    """The chunk's columns of these names, indexed by row."""
    present = dict(zip(chunk.cells.column_names, chunk.cells.columns, strict=True))
    rows = pd.Index(chunk.rows)
    alike = defaultdict(list)
    for name in present:
        alike[name_key(name)].append(name)
    found = (cells.find_column(name, alike.get(name_key(name)) or present) for name in names)
    return {n: cells.series(present[f], rows) for n, f in zip(names, found, strict=True)}


def padded(table: Table, schema: Schema, hidden: str | None = None) -> Table:
    """The table, with a missing column for each modelled one that it lacks, and in place of ``hidden``."""
    needed = [column.name for column in schema.needed]

    def batches() -> Iterator[pa.Table]:
        for batch in table.batches():
            present = {*map(name_key, batch.column_names)}
            lacking = [name for name in needed if name == hidden or name_key(name) not in present]
            rows = len(batch)
            if hidden is not None and name_key(hidden) in present:
                batch = batch.drop_columns(cells.find_column(hidden, batch.column_names))
            fields = [*batch.schema, *(pa.field(name, pa.null()) for name in lacking)]
            yield pa.table(
                [*batch.columns, *[pa.nulls(rows)] * len(lacking)], schema=pa.schema(fields)
            )

    return Table(batches, table.notes)


def settle(
    columns: Sequence[Column], found: Mapping[str, pd.Series], given: ParseOptions
) -> list[Column]:
    """The columns as this file spells them."""
    columns = [
        replace(c, missing_markers=[*dict.fromkeys([*c.missing_markers, *given.missing])])
        for c in columns
    ]
    # Typed numbers have no spelling to survey.
    probes = [f if (f := found[c.name]).dtype.kind in "fiu" else cells.probe_of(f) for c in columns]
    votes = [column.votes(probe) for column, probe in zip(columns, probes, strict=True)]
    pooled = {
        cls: Votes.pooled(v for c, v in zip(columns, votes, strict=True) if type(c) is cls)
        for cls in {*map(type, columns)}
    }
    each = zip(columns, probes, votes, strict=True)
    return [column.settled(probe, own, pooled[type(column)], given) for column, probe, own in each]


def refuse_if_mostly_unreadable(column: Column, found: pd.Series, parsed: Parsed) -> None:
    bad = np.isinf(parsed.values)
    if bad.sum() > max(FEW_CELLS, np.isfinite(parsed.values).sum()):
        unit = f" in {unit}" if (unit := getattr(column, "unit", None)) else ""
        raise InputError(
            f"Most of column {column.name!r} cannot be read as its kind, {column.kind}{unit}: row "
            f"{found.index[bad][0] + 1} has {str(found[bad].iloc[0])[:60]!r}. Correct the column, "
            "list markers of a blank with --missing, or fit with another --kind for it."
        )


@dataclass
class Unreadable:
    """Each column's count of unreadable cells, and the first one's row."""

    found: dict[str, tuple[int, int]] = field(default_factory=dict)

    def add(self, parsed_columns: Mapping[str, Parsed], rows: Array) -> None:
        for name, parsed in parsed_columns.items():
            if len(bad := rows[np.isinf(parsed.values)]):
                count, first = self.found.get(name, (0, bad[0] + 1))
                self.found[name] = count + len(bad), first

    @property
    def notes(self) -> list[str]:
        each = [
            f"{counted(count, 'cell')} of {name!r} ({'first in ' * (count > 1)}row {row})"
            for name, (count, row) in self.found.items()
        ]
        more = f", and cells of {len(each) - 5} more columns" * (len(each) > 5)
        return [f"Could not read {', '.join(each[:5])}{more}."] if each else []


class Reader:
    """Iterating yields each chunk of the table with its values, (n, variables)."""

    def __init__(
        self,
        schema: Schema,
        table: Table,
        given: ParseOptions | None = None,
        columns: list[Column] | None = None,
    ) -> None:
        """``columns`` are already settled, if this table is part of a larger one."""
        self.schema = schema
        self.table = table
        self.unreadable = Unreadable()
        self.given = given or ParseOptions()
        self.sample, self.count = table.sample(SURVEYED_CELLS, 0)
        # Without a header, a surplus column could be any of them.
        names = self.sample.cells.column_names
        nameless = names == [str(i) for i in range(len(names))] and "0" in schema.by_name
        if nameless and len(names) != len(schema.columns):
            raise InputError(
                f"The data has {len(names)} unnamed columns; the model has {len(schema.columns)}."
            )
        found = matched(self.sample, [column.name for column in schema.needed])
        self.columns = columns or settle(schema.needed, found, self.given)
        self.sampled = {column.name: column.parse(found[column.name]) for column in self.columns}
        for column in () if columns else self.columns:
            refuse_if_mostly_unreadable(column, found[column.name], self.sampled[column.name])

    def __iter__(self) -> Iterator[tuple[Chunk, Array]]:
        for chunk, parsed_columns in self.parsed_chunks():
            yield chunk, self.schema.values(parsed_columns)

    def parsed_chunks(self) -> Iterator[tuple[Chunk, dict[str, Parsed]]]:
        """Each chunk with the parsed cells of the columns that the schema needs."""
        self.unreadable = Unreadable()
        for chunk in self.table.chunks():
            if self.count == len(self.sample.rows):
                parsed_columns = {name: each.at(chunk.rows) for name, each in self.sampled.items()}
            else:
                parsed_columns = self.read(chunk)
            self.unreadable.add(parsed_columns, chunk.rows)
            yield chunk, parsed_columns

    def values(self) -> Array:
        """Return the values of every row."""
        return np.concatenate([values for _, values in self])

    def whole(self) -> dict[str, Parsed]:
        """The parsed cells of every row at once."""
        if self.count == len(self.sample.rows):
            return self.sampled
        table = pa.concat_tables(self.table.batches())
        return self.read(Chunk(table, np.arange(len(table))))

    def read(self, chunk: Chunk) -> dict[str, Parsed]:
        found = matched(chunk, list(self.sampled))
        return {column.name: column.parse(found[column.name]) for column in self.columns}

    def sampled_values(self) -> Array:
        """Return the values of every row of a small table, or of a uniform sample of a large one."""
        return self.schema.values(self.sampled)

    @property
    def decimal(self) -> str:
        """The file's decimal mark, for the numbers that are added to it."""
        sample = self.sample.cells
        names = (c.name for c in self.columns if getattr(c, "decimal", None) == ",")
        found = (sample[cells.find_column(name, sample.column_names)] for name in names)
        return "," if any(is_text(each.type) for each in found) else "."

    @property
    def notes(self) -> list[str]:
        return [*self.table.notes, *self.unreadable.notes]
