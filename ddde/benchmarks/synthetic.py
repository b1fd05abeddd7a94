"""``ddde benchmark synthetic``: drawn rows of Adult, beside sequential CART, two published samples and real rows."""

import re
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from ddde.api.estimators import DDDE
from ddde.arrays import Array
from ddde.benchmarks import data_sets
from ddde.benchmarks.bench import Bench
from ddde.benchmarks.table_peers import sequential_cart
from ddde.tasks.sampling import fidelity

PUBLISHED = {"TabSyn": "tabsyn-sample", "TabularARGN": "tabargn-sample", "real rows": "train"}
CART = "sequential CART"
SETS = {"adult": None, "adult-500": 500}
MEASURED_ROWS = 5000


def _read(bench: Bench, name: str) -> pd.DataFrame:
    rows = data_sets.adult(bench.data_root, name)
    return rows.rename(columns=lambda column: re.sub("[-_]", ".", column))


def _coded(*tables: pd.DataFrame) -> tuple[list[Array], list[bool]]:
    """The tables as numbers, and which columns are categories."""
    rows = pd.concat(tables, ignore_index=True)
    categories = [not pd.api.types.is_numeric_dtype(kind) for kind in tables[0].dtypes]
    columns = [
        pd.factorize(c)[0] if text else c.astype(float)
        for (_, c), text in zip(rows.items(), categories, strict=True)
    ]
    return np.split(np.column_stack(columns), np.cumsum([*map(len, tables[:-1])])), categories


def _distinct(train: Any, test: Any) -> tuple[Any, Any]:
    """Each row once, and no test row that is also a training row: a quarter of the published ones are."""
    again = pd.concat([pd.DataFrame(train), pd.DataFrame(test)]).duplicated().to_numpy()
    return train[~again[: len(train)]], test[~again[len(train) :]]


def _judged(drawn: pd.DataFrame, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, Any]:
    (drawn_x, train_x, test_x), categories = _coded(drawn[list(train)], train, test)
    trees = HistGradientBoostingClassifier(categorical_features=categories[:-1], random_state=0)
    chances = trees.fit(drawn_x[:, :-1], drawn["income"] == ">50K").decision_function(
        test_x[:, :-1]
    )
    train_x, unseen = _distinct(train_x, test_x)
    size = min(len(train_x), len(unseen))
    distances = fidelity.nearest(drawn_x[:MEASURED_ROWS], train_x[:size], unseen[:size], categories)
    return {
        "real against drawn, AUROC": fidelity.told_apart(test_x, drawn_x, categories),
        "income, AUROC": roc_auc_score(test["income"] == ">50K", chances),
        "education pairs": len(drawn.groupby(["education", "education.num"])),
        "nearer to training, %": 100 * fidelity.nearer_share(*distances),
    }


def run(bench: Bench) -> None:
    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        train = _read(bench, "train")
        test = _read(bench, "test")
        train, test = (rows.sample(frac=1, random_state=seed) for rows in (train, test))
        if method == CART:
            return _judged(sequential_cart(train, len(test), seed), train, test)
        if method != "DDDE":
            return _judged(_read(bench, PUBLISHED[method]), train, test)
        train = train[: SETS[set]]
        model = DDDE(random_state=seed).fit(train)
        scores = [model.score_samples(rows) for rows in _distinct(train, test)]
        attack = roc_auc_score(np.repeat([1, 0], [*map(len, scores)]), np.concatenate(scores))
        return _judged(model.sample(len(test)), train, test) | {"membership, AUROC": attack}

    for name in bench.sets(list(SETS)):
        cells = [bench.grid(measure, set=[name], method=["DDDE"], seed=bench.seeds(3))]
        if SETS[name] is None:
            cells.append(bench.grid(measure, set=[name], method=[CART, *PUBLISHED], seed=[0]))
        table = pd.concat(cells).groupby("method", sort=False).mean()
        bench.show(f"Drawn rows of {name}", table, 3)
