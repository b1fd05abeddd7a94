"""``ddde benchmark conditionals``: the gap to a known Gaussian mixture's conditionals."""

from typing import Any

import numpy as np

from ddde.api.estimators import DDDE
from ddde.arrays import Array
from ddde.benchmarks.bench import Bench, with_error
from ddde.training.data import toys

COLUMNS = 8
ROWS = 20_000
TEST_ROWS = 4000
GIVEN = {"none": 0, "half": 4, "all": 7}


def _log_marginal(truth: toys.Blobs, rows: Array, columns: Array) -> Any:
    if not len(columns):
        return 0.0
    part = toys.Blobs(truth.centres[:, columns], truth.covariance[np.ix_(columns, columns)])
    return part.score_samples(rows[:, columns])


def _measure(seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    truth = toys.random_mixture(COLUMNS, rng)
    model = DDDE(random_state=seed).fit(truth.sample(ROWS, rng))
    test = truth.sample(TEST_ROWS, rng)
    gaps: dict[str, list[float]] = {name: [] for name in GIVEN}
    for column in range(COLUMNS):
        others = rng.permutation(np.delete(np.arange(COLUMNS), column))
        for name, count in GIVEN.items():
            given = others[:count]
            joint = _log_marginal(truth, test, np.append(given, column))
            exact = joint - _log_marginal(truth, test, given)
            shown = np.where(np.isin(np.arange(COLUMNS), given), test, np.nan)
            answer: Any = model.conditional(shown, column)
            gaps[name].append(np.mean(exact - answer.log_prob(test[:, column])))
    return {name: [np.mean(each), np.max(each)] for name, each in gaps.items()}


def run(bench: Bench) -> None:
    results = [bench.cell(_measure, seed=seed) for seed in bench.seeds(3)]
    cells = [
        {"given": name, "mean": each[name][0], "worst": each[name][1]}
        for each in results
        for name in GIVEN
    ]
    table = with_error(cells, "given", "mean", 3).to_frame("mean over columns")
    table["worst column"] = with_error(cells, "given", "worst", 3)
    bench.show("Nats below the truth", table)
