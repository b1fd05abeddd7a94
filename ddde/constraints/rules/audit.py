"""Judging a file's own cells by stated rules. It needs no model, so it holds for a file of any size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ddde.arrays import Array
from ddde.constraints.rules.file import Rules
from ddde.constraints.rules.operands import Operand
from ddde.constraints.rules.rule import Condition, Rule
from ddde.errors import counted, rows_in_words
from ddde.io.arrow import name_key
from ddde.io.tables import Chunk
from ddde.schema import reader
from ddde.schema.cells import find_column
from ddde.schema.columns import UNMODELLED, CategoricalColumn, Column
from ddde.schema.inference import Hints, ParsedTable

SHOWN = 15
TRIED_ROWS = 1000


@dataclass
class Breaches:
    """Each rule, with the positions of the rows that break it."""

    rules: Rules
    rows: Sequence[Array]

    def __iter__(self) -> Iterator[tuple[Rule, Array]]:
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


class Audit:
    """The rules with the columns that they name, set to read one file. A rule that cannot apply is refused.

    Args:
        sample: Some rows of the file, which show its notation.
        known: A model's columns. The others are inferred from the sample.

    Attributes:
        names: The file's name for each name in the rules.
    """

    def __init__(
        self, rules: Rules, sample: Chunk, hints: Hints, known: Sequence[Column] = ()
    ) -> None:
        self.rules = rules
        self.names: dict[str, str] = {}
        for rule in rules:
            with rules.at(rule.line):
                self.names |= {n: find_column(n, sample.cells.column_names) for n in rule.columns}
        self.columns = self._columns(sample, hints, known)
        some = self.operands(Chunk(sample.cells[:TRIED_ROWS], sample.rows[:TRIED_ROWS]))
        for rule in rules:
            with rules.at(rule.line):
                rule.evidence(some)

    def _columns(self, sample: Chunk, hints: Hints, known: Sequence[Column]) -> list[Column]:
        names = [*dict.fromkeys(self.names.values())]
        by_key = {name_key(c.name): c for c in known if c.kind not in UNMODELLED}
        columns = {n: replace(by_key[name_key(n)], name=n) for n in names if name_key(n) in by_key}
        if others := [name for name in names if name not in columns]:
            plain = Hints(parse_options=hints.parse_options, anonymous=False)
            inferred = ParsedTable.infer(Chunk(sample.cells.select(others), sample.rows), plain)
            columns |= {column.name: column for column in inferred.columns}
        for name, column in columns.items():
            if column.kind in UNMODELLED:
                column = CategoricalColumn(name, "category", column.missing_markers)
            # A marker such as NA that a rule quotes for this column is a value.
            if isinstance(column, CategoricalColumn):
                column = replace(column, literal=[*column.literal, *self._quoted(name)])
            columns[name] = column
        return reader.settle(
            [*columns.values()], reader.matched(sample, names), hints.parse_options
        )

    def _quoted(self, name: str) -> list[str]:
        conditions = (rule for rule in self.rules if isinstance(rule, Condition))
        own = (rule for rule in conditions if name in map(self.names.get, rule.columns))
        return [text.strip().lower() for rule in own for text in rule.texts if text.strip()]

    def operands(self, chunk: Chunk) -> dict[str, Operand]:
        found = reader.matched(chunk, [column.name for column in self.columns])
        own = {c.name: Operand(c, c.parse(found[c.name]), found[c.name]) for c in self.columns}
        return {name: own[column] for name, column in self.names.items()}

    def breaches(self, rows: Sequence[Array]) -> Breaches:
        return Breaches(self.rules, rows)

    def of(self, chunks: Iterable[Chunk]) -> Breaches:
        """Judge the rows of all these chunks together."""
        evidence = []
        positions = []
        for chunk in chunks:
            operands = self.operands(chunk)
            evidence.append([rule.evidence(operands) for rule in self.rules])
            positions.append(chunk.rows)
        rows = np.concatenate(positions)
        by_rule = zip(self.rules, zip(*evidence, strict=True), strict=True)
        return self.breaches(
            [rows[rule.violations(np.concatenate(parts))] for rule, parts in by_rule]
        )
