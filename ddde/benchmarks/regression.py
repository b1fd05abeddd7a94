"""``ddde benchmark regression``: one column given the others on five UCI sets, beside NGBoost."""

from typing import Any

import numpy as np
import pandas as pd
from ngboost import NGBRegressor

from ddde.api.estimators import DDDE
from ddde.arrays import Array
from ddde.benchmarks.bench import Bench, by_method, with_mean_of_sets

SETS = ("concrete", "energy", "kin8nm", "power-plant", "yacht")
LEVELS = np.array([0.05, 0.95])


def _ddde(x: Array, y: Array, new: Array, truth: Array, seed: int) -> tuple[Array, Array, Array]:
    model = DDDE(random_state=seed).fit(np.column_stack([x, y]))
    answer: Any = model.conditional(new, x.shape[1])
    return answer.log_prob(truth), answer.mean(), answer.quantile(LEVELS)


def _ngboost(x: Array, y: Array, new: Array, truth: Array, seed: int) -> tuple[Array, Array, Array]:
    """It stops on a tenth of the training rows, as DDDE does."""
    held_out, fitted = np.split(np.random.default_rng(seed).permutation(len(x)), [len(x) // 10])
    model = NGBRegressor(n_estimators=2000, learning_rate=0.02, verbose=False, random_state=seed)
    model.fit(x[fitted], y[fitted], x[held_out], y[held_out], early_stopping_rounds=50)
    answer = model.pred_dist(new, max_iter=model.best_val_loss_itr + 1).dist
    return answer.logpdf(truth), answer.mean(), answer.ppf(LEVELS[:, None])


METHODS = {"DDDE": _ddde, "NGBoost": _ngboost}


def run(bench: Bench) -> None:
    def measure(set: str, method: str, split: int) -> dict[str, Any]:
        with np.load(bench.data_root / "regression" / f"{set}.npz") as file:
            x = file["X"].astype(float)
            y = file["y"].astype(float).ravel()
            test = file["test"][split]
        train = np.setdiff1d(np.arange(len(x)), test)
        log_prob, mean, (low, high) = METHODS[method](x[train], y[train], x[test], y[test], split)
        return {
            "NLL": -log_prob.mean(),
            "RMSE": np.sqrt(np.mean((mean - y[test]) ** 2)),
            "covered, %": 100 * np.mean((low <= y[test]) & (y[test] <= high)),
        }

    splits = bench.seeds(5 if bench.quick else 20)
    cells = bench.grid(measure, set=bench.sets(SETS), method=bench.methods(METHODS), split=splits)
    tables = [
        by_method(with_mean_of_sets(cells), "set", value, digits).add_suffix(f", {value}")
        for value, digits in (("NLL", 2), ("RMSE", 2), ("covered, %", 1))
    ]
    bench.show("Test NLL, RMSE and 90% intervals", pd.concat(tables, axis=1))
