"""``ddde benchmark imputation``: a fifth of five real tables' cells, filled by DDDE and by forests."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from miceforest import ImputationKernel
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from ddde.api.imputer import Imputer
from ddde.arrays import Array
from ddde.benchmarks import data_sets
from ddde.benchmarks.bench import Bench, by_method, timed, with_mean_of_sets

SHARE = 0.2
QUICK_ROWS = 3000
ROUNDS = 4
TREES = 50
PATTERNS = ("at random", "by another column")
# Category codes start here, far above any standardised number, so that a forest can tell them.
CODES = 10_000


def _taxis(root: Path) -> pd.DataFrame:
    """Read the rides with a duration, since the peers take no times, and without the 200-level zones."""
    rides = data_sets.table(root, "taxis")
    pickup, dropoff = (pd.to_datetime(rides.pop(name)) for name in ("pickup", "dropoff"))
    seconds = (dropoff - pickup).dt.total_seconds()
    return rides.drop(columns=["pickup_zone", "dropoff_zone"]).assign(seconds=seconds)


SETS: dict[str, Callable[[Path], pd.DataFrame]] = {
    "adult": data_sets.adult,
    "california": lambda root: data_sets.table(root, "california_housing"),
    "parkinsons": lambda root: data_sets.table(root, "parkinsons").iloc[:, -16:],
    "taxis": _taxis,
    "wine": lambda root: data_sets.table(root, "winequality-white"),
}


def blanks(table: pd.DataFrame, pattern: str, rng: np.random.Generator) -> Array:
    """Choose cells to remove: at random, or more often where one complete numeric column is high."""
    if pattern == PATTERNS[0]:
        return np.asarray(rng.random(table.shape) < SHARE)
    cause = rng.choice(table.select_dtypes("number").columns)
    chance = 2 * SHARE * table[cause].rank(pct=True).to_numpy()[:, None]
    return np.asarray((rng.random(table.shape) < chance) & (table.columns != cause))


class _Forest(BaseEstimator):  # type: ignore[misc]
    """A classifier for a category's codes and a regressor for numbers, as in MissForest."""

    def __init__(self, random_state: int) -> None:
        self.random_state = random_state

    def fit(self, X: Array, y: Array) -> Self:
        kind = ExtraTreesClassifier if y.min() >= CODES else ExtraTreesRegressor
        self.forest_ = kind(
            TREES, max_features=0.5, min_samples_leaf=2, random_state=self.random_state
        ).fit(X, y)
        return self

    def predict(self, X: Array) -> Any:
        return self.forest_.predict(X)


def _forests(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    numbers = table.select_dtypes("number")
    levels = table.select_dtypes("category")
    codes = {
        name: (cells.cat.codes.astype(float) + CODES).where(cells.notna())
        for name, cells in levels.items()
    }
    imputer = IterativeImputer(
        _Forest(seed), max_iter=ROUNDS, initial_strategy="median", random_state=seed
    )
    filled = imputer.set_output(transform="pandas").fit_transform(
        ((numbers - numbers.mean()) / numbers.std()).assign(**codes)
    )
    labels = {
        name: cells.cat.categories[filled[name].astype(int) - CODES]
        for name, cells in levels.items()
    }
    return (filled[numbers.columns] * numbers.std() + numbers.mean()).assign(**labels)


def _miceforest(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Impute with miceforest, without the mean matching whose draws would raise its error."""
    kernel = ImputationKernel(table, mean_match_candidates=0, random_state=seed)
    kernel.mice(ROUNDS)
    return kernel.complete_data()


METHODS: dict[str, Callable[[pd.DataFrame, int], pd.DataFrame]] = {
    "DDDE": lambda table, seed: Imputer(seed).fit_transform(table),
    "miceforest": _miceforest,
    "IterativeImputer": _forests,
}


def error(truth: pd.DataFrame, filled: pd.DataFrame, blank: Array) -> float:
    """The mean over columns of the RMSE in standard deviations, or of the share of wrong levels."""
    each = [
        (filled[name].astype(object) != cells.astype(object))[rows].mean()
        if cells.dtype == "category"
        else np.sqrt(((filled[name] - cells)[rows] ** 2).mean()) / cells.std()
        for (name, cells), rows in zip(truth.items(), blank.T, strict=True)
        if rows.any()
    ]
    return float(np.mean(each))


def run(bench: Bench) -> None:
    def measure(set: str, pattern: str, method: str, seed: int) -> dict[str, Any]:
        rng = np.random.default_rng(seed)
        table = SETS[set](bench.data_root).dropna()
        table = table.sample(
            QUICK_ROWS if bench.quick else len(table), random_state=rng, ignore_index=True
        )
        table = table.astype(
            {n: "category" if c.dtype == "str" else float for n, c in table.items()}
        )
        # LightGBM refuses some characters in names.
        table.columns = table.columns.str.replace(r"\W", "_", regex=True)
        blank = blanks(table, pattern, rng)
        holed = table.mask(blank).apply(
            lambda c: c.cat.remove_unused_categories() if c.dtype == "category" else c
        )
        with warnings.catch_warnings(action="ignore"):
            filled, seconds = timed(METHODS[method], holed, seed)
        return {"error": error(table, filled, blank), "seconds": seconds}

    names = bench.sets(list(SETS))
    seeds = bench.seeds(2 if bench.quick else 5)
    cells = pd.concat(
        bench.grid(measure, set=names, pattern=[pattern], method=METHODS, seed=seeds)
        for pattern in PATTERNS
    )
    rows = with_mean_of_sets(cells)
    rows["case"] = rows["set"] + ", " + rows["pattern"]
    table = by_method(rows, "case", "error", 3)
    table.loc["seconds"] = cells.groupby("method")["seconds"].mean().map("{:.0f}".format)
    bench.show("Error of filled cells", table)
