"""Findings as a table, and a copy of the input with the confident ones repaired."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.errors import counted
from ddde.io.arrow import as_text, decoded, python_values
from ddde.schema import spelt
from ddde.tasks.check.sheet import Finding, Sheet

# A repair needs this chance that the cell is wrong and that the suggestion is right.
CONFIDENT = 0.9


@dataclass
class Checked:
    sheet: Sheet
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)

    @cached_property
    def repairs(self) -> list[Finding]:
        return [f for f in self.findings if f.probability * f.sure >= CONFIDENT]

    def _spelt(self, findings: list[Finding], column: int) -> pa.Array:
        """Suggestions as the table would write them."""
        like = self.sheet.table[self.sheet.names[column]]
        values = pd.Series([f.suggestion for f in findings], dtype=object)
        if (given := values.dropna()).empty:
            return pa.nulls(len(values), decoded(like).type)
        given = (
            pd.to_datetime(given, utc=True)
            if getattr(given.iloc[0], "tz", None)
            else given.infer_objects()
        )
        new = spelt.like_column(self.sheet.columns[column], given, like)
        return new.take(pa.array(values.notna().cumsum() - 1, mask=values.isna().to_numpy()))

    def _by_column(self, findings: list[Finding]) -> dict[int, list[int]]:
        columns = pd.Series([f.column for f in findings], dtype=int)
        return {
            int(column): places.tolist()
            for column, places in columns.groupby(columns).indices.items()
        }

    def frame(self) -> pd.DataFrame:
        """``row`` is a position, and ``value`` and ``suggestion`` are plain values."""
        table, found = self.sheet.table, self.findings
        return pd.DataFrame(
            {
                "row": np.array([f.row for f in found], int),
                "column": pd.Series([self.sheet.names[f.column] for f in found], dtype="str"),
                "value": pd.Series(
                    [
                        python_values(table[self.sheet.names[f.column]].slice(f.row, 1))[0]
                        for f in found
                    ],
                    dtype=object,
                ),
                "suggestion": pd.Series([f.suggestion for f in found], dtype=object),
                "probability": np.array([f.probability for f in found], float),
                "reason": pd.Series([f.reason for f in found], dtype="str"),
            }
        )

    @cached_property
    def texts(self) -> pd.DataFrame:
        """:meth:`frame` for a file: rows count from 1, and cells are text, as the table writes them."""
        frame = self.frame()
        for column, places in self._by_column(self.findings).items():
            own = self.sheet.table[self.sheet.names[column]].take(frame["row"].to_numpy()[places])
            new = pa.chunked_array([self._spelt([self.findings[i] for i in places], column)])
            for name, part in (("value", own), ("suggestion", new)):
                frame.loc[places, name] = pd.Series(as_text(part).to_pylist(), places, dtype=object)
        return (
            frame.astype({"value": "str", "suggestion": "str"})
            .assign(row=frame["row"] + 1)
            .round(3)
        )

    def repaired(self) -> pa.Table:
        table = self.sheet.table
        for column, places in self._by_column(self.repairs).items():
            some, place = (
                [self.repairs[i] for i in places],
                table.column_names.index(self.sheet.names[column]),
            )
            new = spelt.placed(
                self._spelt(some, column), [f.row for f in some], table.column(place)
            )
            table = table.set_column(place, table.field(place).with_type(new.type), new)
        return table

    def summary(self) -> list[str]:
        found, size = self.findings, len(self.sheet) * len(self.sheet.columns)
        likely = sum(f.probability >= 0.5 for f in found)
        lines = [
            f"Checked {counted(size, 'cell')}: {len(found):,} suspect, {likely:,} of them more likely wrong than not."
        ]
        causes = Counter((self.sheet.names[f.column], f.cause) for f in found).most_common(5)
        return [
            *lines,
            *(f"  {count:,} in {name!r}: {cause}" for (name, cause), count in causes),
            *self.notes,
        ]
