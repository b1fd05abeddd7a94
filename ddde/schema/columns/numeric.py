"""Columns of numbers."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.schema import cells
from ddde.schema.cells import UNREADABLE, Parsed, ParseOptions
from ddde.schema.columns.base import MEASURED, Column
from ddde.schema.notation import number_parsing, units
from ddde.schema.notation.number_format import NumberFormat
from ddde.schema.notation.votes import Votes, decide
from ddde.schema.variable_fitting import fit_number
from ddde.schema.variables import Constant, Number, Variable


@dataclass
class NumericColumn(Column):
    """Continuous values, counts, or one constant number.

    Attributes:
        decimal: The decimal mark; None if the file had no comma, and so does not say.
        negative: Which of "cr" and "dr" marks a negative amount.
        notation: How numbers are written, if the cells were text.
    """

    decimal: str | None = None
    unit: str | None = None
    negative: str | None = None
    notation: NumberFormat | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.notation, dict):
            self.notation = NumberFormat(**self.notation)

    def _bare(self, column: pd.Series) -> pd.Series:
        return number_parsing.bare(column, self.missing_markers, self.unit, self.negative)

    def votes(self, probe: pd.Series) -> Votes:
        return number_parsing.votes(self._bare(probe)) if cells.is_text(probe) else Votes()

    def settled(self, probe: pd.Series, own: Votes, table: Votes, given: ParseOptions) -> Self:
        mark: str | None = given.decimal
        if mark is None and (table.marked or self.decimal):
            mark = decide((".", ","), self.decimal, own, table)
        if mark is None and own.marked:
            problem = "could use a decimal comma or group thousands; say which with --decimal"
            self._refuse_unclear(probe, number_parsing.unclear(self._bare(probe), ","), problem)
        signs = number_parsing.negative_mark(probe) if cells.is_text(probe) else None
        return replace(self, decimal=mark, negative=self.negative or signs)

    def parse(self, column: pd.Series) -> Parsed:
        text = cells.is_text(column)
        if not text:
            values = number_parsing.typed(column)
        elif self.decimal == "," or (plain := number_parsing.plain_floats(column)) is None:
            values = number_parsing.parsed(self._bare(column), self.decimal)
        else:
            values = plain
        if self.missing_markers:
            markers = pd.to_numeric(pd.Series(self.missing_markers), errors="coerce").to_numpy(
                float
            )
            values[np.isin(values, markers[np.isfinite(markers)] if text else markers)] = np.nan
        values[np.isinf(values)] = UNREADABLE
        return Parsed(values)

    def with_format(self, column: pd.Series) -> Self:
        if not cells.is_text(column):
            return self
        examples = self._examples(column)
        if self.unit == units.SECONDS and examples.str.contains(":").any():
            return replace(self, notation=NumberFormat(duration=True))
        values = self.parse(examples).values
        return replace(self, notation=NumberFormat.of(examples, values, self.decimal or "."))

    def format(self, values: pd.Series) -> pd.Series:
        notation = self.notation or NumberFormat()
        codes, distinct = pd.factorize(values.astype(float))
        texts = pd.array([*map(notation.format, distinct.tolist()), None], dtype="str")
        return pd.Series(texts[codes], values.index)

    def to_arrow(self, values: pd.Series, kind: pa.DataType) -> pa.Array:
        if pa.types.is_duration(kind):
            return pa.array(pd.to_timedelta(values, "s").dt.round("ms"))
        if pa.types.is_decimal(kind):
            return pa.array([Decimal(f"{float(value):.{kind.scale}f}") for value in values])
        return super().to_arrow(values, kind)

    def learn(self, parsed: Parsed, anchor: Parsed | None, atoms: bool) -> list[Variable]:
        if self.kind in MEASURED:
            return [fit_number(self.name, parsed.values, self.kind == "count", atoms)]
        is_missing = np.isnan(parsed.values)
        value = 0.0 if is_missing.all() else float(np.median(parsed.values[~is_missing]))
        return [Constant(self.name, value=value, has_missing=bool(is_missing.any()))]

    def typed_values(self, variable: Number | Constant, values: Array) -> Any:
        if self.kind != "count":
            return values
        whole = pd.Series(np.rint(values).clip(-9e18, 9e18))
        return whole.astype("Int64" if whole.hasnans else "int64").array
