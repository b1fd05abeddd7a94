"""One column as a rule sees it, whether it comes from a file's cells or from a model's values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.constraints.records import UNKNOWN, Records
from ddde.schema import cells
from ddde.schema.cells import Parsed
from ddde.schema.columns import Column, DatetimeColumn, NumericColumn
from ddde.schema.time_features import DAY
from ddde.schema.variables import Category

TRUTH = {"true": "1", "false": "0"}


@dataclass
class Operand:
    """A missing value is NaN, and one that is unreadable or unknown is ``UNKNOWN``.

    Attributes:
        parsed: Numbers, seconds, or indices into its keys.
        written: The cells themselves, if they come from a file.
    """

    column: Column
    parsed: Parsed
    written: pd.Series | None = None

    @classmethod
    def of_field(cls, records: Records, name: str) -> Self:
        column = records.schema.by_name[name]
        values = records[name]
        if not isinstance(variable := records.variable(name), Category):
            return cls(column, Parsed(values))
        values = np.where(values < 0, UNKNOWN, values)
        return cls(column, Parsed(values, None, variable.levels, variable.labels))

    @property
    def is_time(self) -> bool:
        return isinstance(self.column, DatetimeColumn)

    @property
    def is_text(self) -> bool:
        return not isinstance(self.column, NumericColumn | DatetimeColumn)

    @property
    def is_words(self) -> bool:
        """Whether it is text with several values, none of which is a number."""
        return self.is_text and len(self.parsed.keys) > 1 and not np.isfinite(self.numbers).any()

    @property
    def missing(self) -> Array:
        return np.asarray(np.isnan(self.parsed.values))

    def _by_key(self, values: Array) -> Array:
        """Give each row the value of its key, and leave missing and unknown cells as they are."""
        found = self.parsed.values.copy()
        known = np.isfinite(found)
        found[known] = values[found[known].astype(int)]
        return found

    @cached_property
    def _keys(self) -> pd.Series:
        return pd.Series(self.parsed.keys, dtype="str")

    def _canonical(self, keys: pd.Series) -> pd.Series:
        is_truth = self.column.kind == "boolean" or {*self._keys} - {""} == {*TRUTH}
        return keys.replace(cells.BOOLEANS) if is_truth else keys

    @cached_property
    def numbers(self) -> Array:
        """Each cell as a number, (n,). A time counts in days, as in SQL, and truth values are 1 and 0."""
        if self.written is not None and self.written.dtype == np.float32:
            # The 0.3 that was stored is 0.30000001 as a double.
            return self.parsed.values.astype(np.float32).astype(str).astype(float)
        if not self.is_text:
            return np.asarray(self.parsed.values / (DAY if self.is_time else 1))
        keys = self._keys.replace(cells.BOOLEANS).replace(TRUTH)
        return self._by_key(pd.to_numeric(keys, errors="coerce").fillna(UNKNOWN).to_numpy(float))

    def _hashed(self, texts: pd.Series) -> Array:
        hashes = pd.util.hash_array(texts.to_numpy(object), categorize=False)
        return np.asarray((hashes >> np.uint64(12)).astype(float))

    @cached_property
    def identity(self) -> Array:
        """A float for each cell, equal for cells that differ only in spelling, (n,)."""
        if not self.is_text:
            return self.numbers
        return self._by_key(self._hashed(self._canonical(self._keys)))

    @cached_property
    def exact_identity(self) -> Array:
        """The same, but with letter case and leading zeros telling texts apart, as they do ids."""
        return (
            self._by_key(self._hashed(pd.Series(self.parsed.labels).astype("str")))
            if self.is_text
            else self.numbers
        )

    @property
    def offsets(self) -> Array:
        """The days by which each time's clock is ahead of UTC; NaN if that is not known."""
        offsets = self.parsed.offsets
        return np.full(len(self.parsed.values), np.nan) if offsets is None else offsets / DAY

    def identity_of(self, text: str) -> float:
        """Return what :attr:`identity` is for this text, in a column of text."""
        key = cells.keys(pd.Series([text]), [], literal=[text.strip().lower()])
        return float(self._hashed(self._canonical(key))[0])

    @cached_property
    def text(self) -> pd.Series:
        """Each cell as it is written, without the spaces around it."""
        values = self.parsed.values
        if self.written is not None:
            text = self.written.astype("str").str.strip().reset_index(drop=True)
        elif self.is_text:
            labels = pd.Series(self.parsed.labels, np.arange(len(self._keys), dtype=float), object)
            text = labels.astype("str").reindex(values).reset_index(drop=True)
        else:
            known = pd.Series(np.where(np.isinf(values), np.nan, values))
            text = self.column.format(pd.to_datetime(known, unit="s") if self.is_time else known)
        return text.mask(self.missing)
