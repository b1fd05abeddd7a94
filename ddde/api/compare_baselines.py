"""DDDE beside the classical estimators, on the same rows of one table."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ddde import baselines
from ddde.api.estimators import DDDE
from ddde.arrays import Array
from ddde.baselines.base import column_units
from ddde.baselines.histogram import MAX_COLUMNS
from ddde.errors import InputError
from ddde.io.tables import Chunk
from ddde.schema.columns import MEASURED
from ddde.schema.inference import Hints, ParsedTable
from ddde.structure import splits

MAX_ROWS = 50_000


class Comparison(NamedTuple):
    """The table of results, best first; the fitted estimators; and the rows that they were given."""

    table: pd.DataFrame
    estimators: dict[str, Any]
    rows: pd.DataFrame


def numeric_rows(chunk: Chunk, hints: Hints) -> pd.DataFrame:
    """The complete rows of the columns that hold measurements."""
    parsed_table = ParsedTable.infer(chunk, replace(hints, numeric_times=False))
    names = [column.name for column in parsed_table.columns if column.kind in MEASURED]
    if not names:
        raise InputError("There are no numeric columns to compare on.")
    rows = pd.DataFrame({name: parsed_table.parsed_columns[name].values for name in names})
    return rows[np.isfinite(rows).all(axis=1)]


def _candidates(rows: Array, seed: int) -> dict[str, Any]:
    candidates = {
        "DDDE": DDDE(random_state=seed),
        "DDDE, no critic": DDDE(random_state=seed, critic=False),
        "Gaussian": baselines.Gaussian(),
        "Gaussian mixture": baselines.GaussianMixture(seed),
        "KDE": baselines.KDE(),
    }
    if rows.shape[1] <= MAX_COLUMNS:
        candidates["Histogram"] = baselines.Histogram()
    if (rows >= 0).all() and rows.any(0).all():
        candidates["Exponential"] = baselines.Exponential()
    return candidates


def compare(numeric: pd.DataFrame, seed: int = 0) -> Comparison:
    """Fit on four fifths of the rows and score the rest.

    Held-out values are spread over their resolution first, so that a spike on a rounded value
    earns nothing.
    """
    rng = np.random.default_rng(seed)
    numeric = numeric.iloc[np.sort(rng.permutation(len(numeric))[:MAX_ROWS])]
    rows = numeric.to_numpy()
    train, test = (
        rows[part] for part in splits.Splitter(len(rows), rng).holdout(max(len(rows) // 5, 2))
    )
    test = test + column_units(train)[2] * rng.uniform(-0.5, 0.5, test.shape)
    estimators = _candidates(np.concatenate([train, test]), seed)
    results = {}
    own = None
    for name, estimator in estimators.items():
        start = time.perf_counter()
        estimator.fit(train)
        fitted = time.perf_counter()
        scores = estimator.score_samples(test)
        own = scores if own is None else own
        results[name] = {
            "log-likelihood": scores.mean(),
            "±": scores.std() / np.sqrt(len(test)),
            "against DDDE": (scores - own).mean(),
            "± (paired)": (scores - own).std() / np.sqrt(len(test)),
            "fit s": fitted - start,
            "score s": time.perf_counter() - fitted,
        }
    return Comparison(
        pd.DataFrame(results).T.sort_values("log-likelihood", ascending=False), estimators, numeric
    )
