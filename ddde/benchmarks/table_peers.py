"""Plain, strong peers for tables: missForest for missing values, and sequential CART for drawn rows."""

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_integer_dtype
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from ddde.arrays import Array

ROUNDS = 3
TREES = 40
LEAF_ROWS = 5
# To a tree, a missing value is one that lies below all others.
MISSING = -1e9


def is_numeric(column: pd.Series) -> bool:
    return bool(is_float_dtype(column) or is_integer_dtype(column))


def ordinal_codes(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers as they are, and each category's place in sorted order. A missing value stays NaN."""
    columns = {}
    for name, column in table.items():
        codes = column if is_numeric(column) else column.astype("category").cat.codes
        columns[name] = codes.astype(float).where(column.notna())
    return pd.DataFrame(columns)


def miss_forest(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Stekhoven and Bühlmann's method, with extra trees: each column is refilled from the rest in turn."""
    codes = ordinal_codes(table)
    codes = codes.fillna(codes.median())
    incomplete = table.columns[table.isna().any()]
    for _ in range(ROUNDS):
        for name in incomplete:
            missing = table[name].isna()
            others = codes.drop(columns=name)
            kind = ExtraTreesRegressor if is_numeric(table[name]) else ExtraTreesClassifier
            forest = kind(TREES, min_samples_leaf=2, max_features=0.6, random_state=seed)
            forest.fit(others[~missing], codes.loc[~missing, name])
            codes.loc[missing, name] = forest.predict(others[missing])
    for name, column in table.items():
        if not is_numeric(column):
            codes[name] = column.astype("category").cat.categories[codes[name].astype(int)]
    return codes


def _donors(real_leaves: Array, drawn_leaves: Array, rng: np.random.Generator) -> Array:
    """Choose, for each drawn row, a random real row of the same leaf."""
    order = np.argsort(real_leaves, kind="stable")
    first = np.searchsorted(real_leaves[order], drawn_leaves, side="left")
    last = np.searchsorted(real_leaves[order], drawn_leaves, side="right")
    return order[rng.integers(first, last)]


def sequential_cart(table: pd.DataFrame, rows: int, seed: int) -> pd.DataFrame:
    """The method of synthpop (Nowok et al.): each cell is copied from a real row in the same leaf.

    A column's tree is grown on the columns before it.
    """
    rng = np.random.default_rng(seed)
    real = ordinal_codes(table).fillna(MISSING).to_numpy()
    drawn = np.empty((rows, real.shape[1]))
    columns = {}
    for place, (name, column) in enumerate(table.items()):
        if place == 0:
            donors = rng.integers(len(table), size=rows)
        else:
            numeric = is_numeric(column)
            kind = DecisionTreeRegressor if numeric else DecisionTreeClassifier
            target = pd.Series(real[:, place]).rank() if numeric else real[:, place]
            tree = kind(min_samples_leaf=LEAF_ROWS, random_state=seed).fit(real[:, :place], target)
            donors = _donors(tree.apply(real[:, :place]), tree.apply(drawn[:, :place]), rng)
        drawn[:, place] = real[donors, place]
        columns[name] = column.iloc[donors].reset_index(drop=True)
    return pd.DataFrame(columns)
