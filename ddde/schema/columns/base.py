"""The interface of a column."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import as_text
from ddde.schema import cells
from ddde.schema.cells import Parsed, ParseOptions
from ddde.schema.notation.votes import Votes
from ddde.schema.variables import Variable

Kind = Literal[
    "continuous", "count", "category", "boolean", "timestamp", "constant", "id", "text", "ignore"
]
MEASURED = ("continuous", "count")
UNMODELLED = ("id", "text", "ignore")
FORMAT_EXAMPLES = 200


@dataclass
class Column:
    """A column of a table. This base class serves those that are not modelled, such as ids.

    :meth:`parse` and :meth:`format` are inverses, in the notation that :meth:`settled` and
    :meth:`with_format` have learned from a file.

    Attributes:
        missing_markers: The texts that mean a missing value, beyond the usual ones.
    """

    name: str
    kind: Kind
    missing_markers: list[str] = field(default_factory=list)

    def votes(self, probe: pd.Series) -> Votes:
        """Count the cells that speak for each of two notations, such as 1.5 and 1,5."""
        return Votes()

    def settled(self, probe: pd.Series, own: Votes, table: Votes, given: ParseOptions) -> Self:
        """Return a copy that parses one file. ``table`` pools the votes of all columns of this class."""
        return self

    def parse(self, column: pd.Series) -> Parsed:
        """Turn cells into floats. The result for a cell depends on that cell alone."""
        raise NotImplementedError

    def keys(self, column: pd.Series) -> pd.Series:
        """Return a key for each cell, equal for cells that differ only in spelling, and empty if it is missing."""
        return cells.keys(column, self.missing_markers)

    def with_format(self, column: pd.Series) -> Self:
        """Return a copy whose :meth:`format` imitates these cells."""
        return self

    def format(self, values: pd.Series) -> pd.Series:
        """Write values of the column's type as text. A missing value stays missing."""
        texts = as_text(pa.chunked_array([pa.array(values, from_pandas=True)]))
        return pd.Series(texts, values.index, dtype="str")

    def to_arrow(self, values: pd.Series, kind: pa.DataType) -> pa.Array:
        """Convert values for a column whose Arrow type is not text, as far as a cast would not."""
        return pa.array(values, from_pandas=True)

    def learn(self, parsed: Parsed, anchor: Parsed | None, atoms: bool) -> list[Variable]:
        """Fit the variables by which this column is modelled.

        Args:
            anchor: The timestamp column that the other timestamps are measured from.
            atoms: Whether frequent zeros and caps get a probability of their own, and bound samples.
        """
        raise NotImplementedError

    def values(self, variable: Variable, parsed: Parsed, anchor: Parsed | None) -> Array:
        """Return the values of one of its variables, (n,)."""
        return parsed.values

    def typed_values(self, variable: Any, values: Array) -> Any:
        """Invert :meth:`values`: return labels for levels, and integers for counts."""
        return values

    def _examples(self, column: pd.Series) -> pd.Series:
        """Return the text of some cells that parse, spread through the column."""
        some = column.iloc[:: 1 + len(column) // (10 * FORMAT_EXAMPLES)]
        if not np.isfinite(self.parse(some).values).any():
            some = cells.probe_of(column)
        some = some[np.isfinite(self.parse(some).values)]
        return some.iloc[:: 1 + len(some) // FORMAT_EXAMPLES].astype("str").str.strip()

    def _refuse_unclear(self, probe: pd.Series, unclear: Any, problem: str) -> None:
        if unclear.sum() > min(1, len(probe) - 1):
            row = probe.index[np.argmax(unclear)]
            raise InputError(f"Column {self.name!r}, row {row + 1}: {probe[row][:60]!r} {problem}.")
