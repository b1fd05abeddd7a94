"""Columns of categories and of truth values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema import cells
from ddde.schema.cells import UNREADABLE, Parsed
from ddde.schema.columns.base import Column
from ddde.schema.notation import number_parsing
from ddde.schema.variable_fitting import fit_category
from ddde.schema.variables import Category, Variable


def _as_truth(keys: Any) -> list[str]:
    return [cells.BOOLEANS.get(key, key) for key in keys]


@dataclass
class CategoricalColumn(Column):
    """Levels, or one constant text.

    Attributes:
        padded: Whether the training data was padded with NULs, which otherwise are damage.
        literal: The usual markers of a missing value that are levels here, as NA is among regions.
    """

    padded: bool = False
    literal: list[str] = field(default_factory=list)

    def keys(self, column: pd.Series) -> pd.Series:
        return cells.keys(column, self.missing_markers, self.literal)

    def _keys(self, distinct: pd.Series) -> pd.Series:
        keys = self.keys(distinct)
        return keys if self.padded else keys.mask(keys.str.contains(r"\x00"))

    def parse(self, column: pd.Series) -> Parsed:
        codes = pd.factorize(column.astype("str"), use_na_sentinel=False)[0]
        distinct = column.iloc[np.unique(codes, return_index=True)[1]]
        keys = self._keys(distinct)
        values = np.select([keys.isna(), keys == ""], [UNREADABLE, np.nan], np.arange(len(keys)))
        return Parsed(
            values[codes], None, keys.fillna("").tolist(), [*map(cells.label_of, distinct)]
        )

    def learn(self, parsed: Parsed, anchor: Parsed | None, atoms: bool) -> list[Variable]:
        filled = pd.Series(parsed.keys).take(parsed.values[np.isfinite(parsed.values)].astype(int))
        # A column that was declared boolean is one, however its spellings pair up.
        declared = self.kind == "boolean" and filled.isin(cells.BOOLEANS).all()
        keys = _as_truth(parsed.keys) if declared or cells.are_truth_values(filled) else parsed.keys
        return [fit_category(self.name, parsed._replace(keys=keys))]

    def values(self, variable: Any, parsed: Parsed, anchor: Parsed | None) -> Array:
        truth = set(variable.levels) <= {"true", "false", ""}
        keys = _as_truth(parsed.keys) if truth else parsed.keys
        level = pd.Index(variable.levels, dtype="str").get_indexer(pd.Index(keys, dtype="str"))
        values = parsed.values.copy()
        known = np.isfinite(parsed.values)
        values[known] = level[values[known].astype(int)]
        return values

    def typed_values(self, variable: Category, values: Array) -> Any:
        levels = np.nan_to_num(values, nan=variable.missing_level).astype(int)
        return pd.Series(variable.labels).iloc[levels].array


@dataclass
class BooleanColumn(CategoricalColumn):
    """Yes and no, in any of their spellings. Another number is an unseen level; a word is an error."""

    def _keys(self, distinct: pd.Series) -> pd.Series:
        keys = cells.keys(distinct, self.missing_markers)
        return keys.where(keys.isin(["", *cells.BOOLEANS]) | number_parsing.are_numbers(keys))
