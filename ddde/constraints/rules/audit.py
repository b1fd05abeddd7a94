"""Judging a file's own cells by stated rules. It needs no model, so it holds for a file of any size."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.constraints.collection import SHOWN
from ddde.constraints.records import SURVEYED_ROWS, Field, Records
from ddde.constraints.rules.file import Rules
from ddde.constraints.rules.operands import EXACT, Operand
from ddde.constraints.rules.stated import Condition, Determines, Stated, Unique
from ddde.errors import counted, rows_in_words
from ddde.io.arrow import name_key
from ddde.io.tables import Chunk
from ddde.schema import reader
from ddde.schema.cells import column_named
from ddde.schema.columns import UNMODELLED, CategoricalColumn, Column, DatetimeColumn, NumericColumn
from ddde.schema.inference import Hints, ParsedTable
from ddde.schema.schema import Schema

# New values by column, indexed by position.
Cells = Mapping[str, pd.Series]


@dataclass
class Breaches:
    """Each rule, with the positions of the rows that break it."""

    rules: Sequence[Stated]
    rows: Sequence[Array]

    def __iter__(self) -> Iterator[tuple[Stated, Array]]:
        """Yield the broken rules."""
        return (each for each in zip(self.rules, self.rows, strict=True) if len(each[1]))

    def record(self) -> list[dict[str, Any]]:
        """List the broken rules as plain data. Rows count from 1."""
        return [
            {
                "rule": rule.text,
                "line": rule.line,
                "rows": len(rows),
                "first_row": int(rows.min()) + 1,
            }
            for rule, rows in self
        ]

    def lines(self) -> list[str]:
        """Say which rules are broken, and where."""
        lines = [f"Broken: {rule.text}, in {rows_in_words(rows)}." for rule, rows in self]
        more = [f"... and {len(lines) - SHOWN} more broken rules."] * (len(lines) > SHOWN)
        return [*lines[:SHOWN], *more] or [
            f"Every row keeps the {counted(len(self.rules), 'stated rule')}."
        ]


def _holds_long_ids(written: pd.Series) -> bool:
    """Say whether a column has whole numbers that floats would round into each other."""
    long = written[pd.to_numeric(written.astype("str"), errors="coerce").abs() >= EXACT]
    return bool(len(long) and long.astype("str").str.fullmatch(r"\s*\d+\s*").all())


class Audit:
    """The rules with the columns that they name, set to read one file. A rule that cannot apply is refused.

    Args:
        sample: Some rows of the file, which show its notation.
        known: A model's columns. The others are inferred from the sample.

    Attributes:
        constraints: The rules, with their fields named as the file names its columns.
    """

    def __init__(
        self, rules: Rules, sample: Chunk, hints: Hints, known: Sequence[Column] = ()
    ) -> None:
        self.rules = rules
        self.constraints: list[Stated] = []
        for rule in rules:
            with rules.at(rule.line):
                self.constraints.append(rule.on(sample.cells.column_names))
        self.columns = self._columns(sample, hints, known)
        for rule, records in self.records(sample.cells[:SURVEYED_ROWS]):
            with rules.at(rule.line):
                rule.violations(records)
                if isinstance(rule, Condition) and not rules.is_stored:
                    for name in rule.fields:
                        if records.operands[name].shows_percentages:
                            rule.check_percentages(name)

    def _columns(self, sample: Chunk, hints: Hints, known: Sequence[Column]) -> list[Column]:
        names = [*dict.fromkeys(name for rule in self.constraints for name in rule.fields)]
        found = reader.matched(sample, names)
        by_key = {name_key(c.name): c for c in known if c.kind not in UNMODELLED}
        columns = {n: replace(by_key[name_key(n)], name=n) for n in names if name_key(n) in by_key}
        if others := [name for name in names if name not in columns]:
            plain = Hints(parse_options=hints.parse_options, anonymous=False)
            inferred = ParsedTable.infer(Chunk(sample.cells.select(others), sample.rows), plain)
            columns |= {column.name: column for column in inferred.columns}
        for name, column in columns.items():
            # Rising ids pass for nanoseconds, which they are only if a rule sets them against a time.
            may_be_ids = isinstance(column, NumericColumn) or (
                isinstance(column, DatetimeColumn) and not self._quoted(name)
            )
            if column.kind in UNMODELLED or (may_be_ids and _holds_long_ids(found[name])):
                column = CategoricalColumn(name, "category", column.missing_markers)
            # A marker such as NA that a rule quotes for this column is a value.
            if isinstance(column, CategoricalColumn):
                column = replace(column, literal=[*column.literal, *self._quoted(name)])
            columns[name] = column
        return reader.settle([*columns.values()], found, hints.parse_options)

    def _quoted(self, name: str) -> list[str]:
        own = (r for r in self.constraints if isinstance(r, Condition) and name in r.fields)
        return [text.strip().lower() for rule in own for text in rule.texts if text.strip()]

    def records(self, cells: pa.Table) -> Iterator[tuple[Stated, Records]]:
        """Yield each rule with some of the file's rows, as that rule judges them."""
        found = reader.matched(Chunk(cells, np.arange(len(cells))), [c.name for c in self.columns])
        operands = {c.name: Operand.of_cells(c, found[c.name]) for c in self.columns}
        fields = {name: Field("key", (name,)) for name in operands}
        records = Records(Schema(self.columns, []), fields, {}, len(cells))
        for rule in self.constraints:
            if rule.spans_rows:
                names = [*rule.fields, *getattr(rule, "siblings", ())]
                arrays = {name: operands[name].identity(isinstance(rule, Unique)) for name in names}
                yield rule, replace(records, arrays=arrays)
            else:
                yield rule, replace(records, operands=operands)

    def of(self, chunks: Iterable[Chunk]) -> Breaches:
        """Judge the rows of all these chunks together. Only a rule across rows keeps anything of them."""
        parts = []
        positions = []
        for chunk in chunks:
            judged = self.records(chunk.cells)
            parts.append([own if rule.spans_rows else rule.violations(own) for rule, own in judged])
            positions.append(chunk.rows)
        rows = np.concatenate(positions)
        found = []
        for rule, own in zip(self.constraints, zip(*parts, strict=True), strict=True):
            violated = (
                rule.violations(Records.joined(own)) if rule.spans_rows else np.concatenate(own)
            )
            found.append(rows[violated])
        return Breaches(self.constraints, found)

    def allowed(
        self, new: Cells, written: Callable[[Cells], pa.Table], are_copies: bool = False
    ) -> dict[str, pd.Series]:
        """Return new cells without those that break a rule. A key's leading text replaces any other.

        A model cannot see every cell that a rule names, so it is the written ones that are judged.

        Args:
            written: Gives the rows with some new values in them.
            are_copies: Whether rows come several times, which would break any rule across rows.
        """
        new = dict(new)
        texts = {column.name for column in self.columns if isinstance(column, CategoricalColumn)}
        before = written({})
        for rule, records in () if are_copies else self.records(before):
            name = column_named(rule.target, new)
            if isinstance(rule, Determines) and name and rule.target in texts:
                source = rule.consensus(records).source[new[name].index]
                leading = before[rule.target].take(source.clip(0)).to_pylist()
                new[name] = new[name].astype(object).mask(source >= 0, leading).infer_objects()

        for rule, records in self.records(written(new)):
            if are_copies and rule.spans_rows:
                continue
            violated = rule.violations(records)
            if rule.spans_rows:
                # Of two rows that share a value, the new one may be the first.
                violated |= rule.violations(records.at(slice(None, None, -1)))[::-1]
            for name in filter(None, (column_named(each, new) for each in rule.fields)):
                new[name] = new[name][~violated[new[name].index]]
        return new
