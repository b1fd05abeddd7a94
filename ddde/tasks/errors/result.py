"""Findings as a table, and a copy of the input with the confident ones repaired."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.errors import counted
from ddde.io.arrow import as_text, python_values
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.finding import Finding
from ddde.tasks.errors.fingerprints import Fingerprints

# A repair needs this chance that the cell is wrong and that the suggestion is right.
CONFIDENT = 0.9
LIKELY = 0.5


def _by_column(findings: list[Finding]) -> dict[int, list[int]]:
    """Return the positions of each column's findings."""
    places = defaultdict(list)
    for place, finding in enumerate(findings):
        places[finding.column].append(place)
    return places


@dataclass
class CheckResult:
    """The findings on a table.

    Attributes:
        broken_rules: The stated rules that rows break, as ``Breaches.record`` lists them.
        evidence: What the fitted probabilities rest on, for every cell that was weighed.
    """

    cells: CellTable
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)
    broken_rules: list[dict[str, Any]] = field(default_factory=list)
    evidence: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def likely(self) -> int:
        """The number of cells that are more likely wrong than not."""
        return sum(each.probability >= LIKELY for each in self.findings)

    @cached_property
    def repairs(self) -> list[Finding]:
        exact = (each for each in self.findings if each.proposal.exact)
        return [each for each in exact if each.probability * each.proposal.probability >= CONFIDENT]

    @cached_property
    def reasons(self) -> list[str]:
        reasons = []
        for finding in self.findings:
            given = finding.proposal.reason
            reason = given if isinstance(given, str) else given()
            if finding.violated and not finding.proposal.cause.startswith("breaks "):
                reason += f"; it breaks the rule that {finding.violated}"
            if finding.rival is not None:
                rival = self.cells.columns[finding.rival].name
                reason += f"; it may be {rival} that is wrong: nothing settles which"
            reasons.append(reason)
        return reasons

    def frame(self) -> pd.DataFrame:
        """``row`` is a position, and ``value`` and ``suggestion`` are plain values."""
        table = self.cells.table
        found = self.findings
        names = self.cells.names
        values = [python_values(table[names[f.column]].slice(f.row, 1))[0] for f in found]
        chances = [f.proposal.probability * (f.proposal.value is not None) for f in found]
        fingerprints = Fingerprints(self.cells).of([(f.row, f.column) for f in found])
        return pd.DataFrame(
            {
                "row": np.array([f.row for f in found], int),
                "column": pd.Series([names[f.column] for f in found], dtype="str"),
                "value": pd.Series(values, dtype=object),
                "suggestion": pd.Series([f.proposal.value for f in found], dtype=object),
                "probability": np.array([f.probability for f in found], float),
                "reason": pd.Series(self.reasons, dtype="str"),
                "suggestion_probability": np.array(chances, float),
                "cause": pd.Series([f.proposal.cause for f in found], dtype="str"),
                "verdict": pd.Series([None] * len(found), dtype="str"),
                "fingerprint": pd.Series(fingerprints, dtype="str"),
            }
        )

    @cached_property
    def texts(self) -> pd.DataFrame:
        """:meth:`frame` for a file: rows count from 1, and cells are text, as the table writes them."""
        frame = self.frame()
        for column, places in _by_column(self.findings).items():
            own = self.cells.table[self.cells.names[column]].take(frame["row"].to_numpy()[places])
            values = [self.findings[i].proposal.value for i in places]
            new = pa.chunked_array([self.cells.as_cells(values, column)])
            for name, part in (("value", own), ("suggestion", new)):
                frame.loc[places, name] = pd.Series(as_text(part).to_pylist(), places, dtype=object)
        frame["row"] += 1
        return frame.astype({"value": "str", "suggestion": "str"}).round(3)

    def repaired(self) -> pa.Table:
        table = self.cells.table
        for column, places in _by_column(self.repairs).items():
            values = [self.repairs[i].proposal.value for i in places]
            rows = [self.repairs[i].row for i in places]
            table = self.cells.with_values(table, values, rows, column)
        return table

    def summary(self) -> list[str]:
        found = self.findings
        lines = [
            f"Checked {counted(self.cells.masked.size, 'cell')}: {len(found):,} suspect, "
            f"{self.likely:,} of them more likely wrong than not."
        ]
        tally = Counter((self.cells.names[each.column], each.proposal.cause) for each in found)
        causes = tally.most_common(5)
        rest = len(found) - sum(count for _, count in causes)
        return [
            *lines,
            *(f"  {count:,} in {name!r}: {cause}" for (name, cause), count in causes),
            *([f"  {rest:,} of other kinds"] if rest else []),
            *self.notes,
        ]

    def record(self) -> dict[str, Any]:
        """Return the outcome as plain data, for a program to read."""
        columns = Counter(self.cells.names[each.column] for each in self.findings)
        return {
            "rows": len(self.cells),
            "cells": self.cells.masked.size,
            "findings": len(self.findings),
            "likely": self.likely,
            "repairs": len(self.repairs),
            "findings_by_column": dict(columns.most_common()),
            "broken_rules": self.broken_rules,
            "notes": self.summary(),
        }
