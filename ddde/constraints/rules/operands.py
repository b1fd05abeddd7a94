"""One column as a rule sees it, whether it comes from a file's cells or from a model's values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.constraints.records import UNKNOWN, Records
from ddde.schema import cells
from ddde.schema.cells import Parsed
from ddde.schema.columns import Column, DatetimeColumn, NumericColumn
from ddde.schema.notation import units
from ddde.schema.time_features import DAY
from ddde.schema.variables import Category

View = Literal["number", "time", "instant", "key", "text", "missing"]
TRUTH = {"true": "1", "false": "0"}
# A float holds no larger whole number exactly.
EXACT = 2.0**53


def is_percentages(column: Column) -> bool:
    """Say whether a column is known to write its numbers with a % sign, so that it holds 50% as 0.5."""
    notation = column.notation if isinstance(column, NumericColumn) else None
    return notation is not None and "%" in notation.positive[1]


@dataclass
class Operand:
    """A missing value is NaN, and one that is unreadable or unknown is ``UNKNOWN``.

    Attributes:
        parsed: Numbers, seconds, or indices into its keys.
        written: The cells themselves, if they come from a file.
        stored_as: The name of their type.
    """

    column: Column
    parsed: Parsed
    written: pd.Series | None = None
    stored_as: str = ""

    @classmethod
    def of_cells(cls, column: Column, written: pd.Series) -> Self:
        return cls(column, column.parse(written), written, str(written.dtype))

    @classmethod
    def of_field(cls, records: Records, name: str) -> Self:
        if name in records.operands:
            return records.operands[name]  # type: ignore[no-any-return]
        column = records.schema.by_name[name]
        values = records[name]
        if isinstance(variable := records.variable(name), Category):
            values = np.where(values < 0, UNKNOWN, values)
            return cls(column, Parsed(values, None, variable.levels, variable.labels))
        if getattr(column, "day", None):
            # A model holds a time of day joined to its date, and a rule speaks of the cell.
            values = np.where(np.isfinite(values), np.nan_to_num(values) % DAY, values)
        source = records.schema.source_formats.get(name)
        return cls(column, Parsed(values), None, source.held if source else "")

    @property
    def is_time(self) -> bool:
        return isinstance(self.column, DatetimeColumn)

    @property
    def is_duration(self) -> bool:
        is_typed = self.stored_as.startswith(("duration", "timedelta"))
        return is_typed or getattr(self.column, "unit", None) == units.SECONDS

    @property
    def is_text(self) -> bool:
        return not isinstance(self.column, NumericColumn | DatetimeColumn)

    @property
    def is_words(self) -> bool:
        """Whether it is text with several values, none of which is a number."""
        return self.is_text and len(self.parsed.keys) > 1 and not np.isfinite(self.numbers).any()

    @cached_property
    def shows_percentages(self) -> bool:
        """Whether it is written as percentages, in its cells or in the table that a model was fitted on."""
        if not isinstance(self.column, NumericColumn) or self.written is None:
            return False
        signed = self.written[~self.missing].astype("str").str.contains("%")
        return is_percentages(self.column) or 2 * int(signed.sum()) > len(signed)

    @property
    def missing(self) -> Array:
        return np.asarray(np.isnan(self.parsed.values))

    @cached_property
    def offsets(self) -> Array | None:
        """The seconds by which each time is ahead of UTC, or None if no cell says."""
        offsets = self.parsed.offsets
        if offsets is None or not len(known := offsets[np.isfinite(offsets)]):
            return None
        return np.asarray(np.nan_to_num(offsets, nan=known[0]))

    def _by_key(self, values: Array) -> Array:
        """Give each row the value of its key, and leave missing and unknown cells as they are."""
        found = self.parsed.values.copy()
        known = np.isfinite(found)
        found[known] = values[found[known].astype(int)]
        return found

    def _texts_by_key(self, texts: pd.Series) -> pa.Array:
        known = np.isfinite(self.parsed.values)
        places = pa.array(np.where(known, self.parsed.values, 0).astype(int), mask=~known)
        return pa.array(texts, pa.large_string(), from_pandas=True).take(places)

    @cached_property
    def _keys(self) -> pd.Series:
        return pd.Series(self.parsed.keys, dtype="str")

    @cached_property
    def _is_truth(self) -> bool:
        return self.column.kind == "boolean" or {*self._keys} - {""} == {*TRUTH}

    def _canonical(self, keys: pd.Series) -> pd.Series:
        return keys.replace(cells.BOOLEANS) if self._is_truth else keys

    def keys_of(self, texts: list[str]) -> list[str]:
        """Return the keys that these texts would have as cells of this column."""
        literal = [text.strip().lower() for text in texts]
        return list(self._canonical(cells.keys(pd.Series(texts, dtype="str"), [], literal)))

    @cached_property
    def numbers(self) -> Array:
        """Each cell as a number, (n,). A time counts in seconds, and truth values are 1 and 0."""
        if self.is_text:
            keys = self._keys.replace(cells.BOOLEANS).replace(TRUTH)
            return self._by_key(
                pd.to_numeric(keys, errors="coerce").fillna(UNKNOWN).to_numpy(float)
            )
        if self.stored_as == "float32":
            # The 0.3 that was stored is 0.30000001 as a double.
            return self.parsed.values.astype(np.float32).astype(str).astype(float)
        return self.parsed.values

    def identity(self, exact: bool) -> Array:
        """Return a float for each cell, (n,), equal for cells that differ only in spelling.

        Args:
            exact: Whether letter case and leading zeros tell texts apart, as they do ids.
        """
        if not self.is_text:
            return self.numbers.copy()
        texts = (
            pd.Series(self.parsed.labels, dtype=object).astype("str")
            if exact
            else self._canonical(self._keys)
        )
        hashes = pd.util.hash_array(texts.to_numpy(object), categorize=False)
        return self._by_key((hashes >> np.uint64(11)).astype(float))

    def _text(self) -> pa.Array:
        """Return each cell as it is written, without the spaces around it."""
        values = self.parsed.values
        if self.written is not None:
            text = self.written.astype("str").str.strip()
        elif self.is_text:
            return self._texts_by_key(pd.Series(self.parsed.labels, dtype=object).astype("str"))
        else:
            known = pd.Series(np.where(np.isinf(values), np.nan, values))
            text = self.column.format(pd.to_datetime(known, unit="s") if self.is_time else known)
        return pa.array(text.mask(self.missing), pa.large_string(), from_pandas=True)

    def as_arrow(self, view: View) -> pa.Array:
        """Return one view of the cells, with a null for each that is missing or cannot be read so."""
        if view == "missing":
            return pa.array(self.missing)
        if view == "text":
            return self._text()
        if view == "key":
            return self._texts_by_key(self._canonical(self._keys))
        unknown = ~np.isfinite(self.numbers)
        if view == "number":
            return pa.array(self.numbers, mask=unknown)
        seconds = self.numbers - (
            self.offsets if view == "instant" and self.offsets is not None else 0
        )
        microseconds = np.rint(1e6 * np.where(unknown, 0, seconds).clip(-1e12, 1e12))
        return pa.array(microseconds.astype(np.int64), pa.timestamp("us"), mask=unknown)
