"""``ddde benchmark calibration``: fitting the model behind the probabilities of ``check``.

The examples are the suspect cells of the tuning halves of ``published`` and ``wild``, with few planted
errors and with many, and those of the files with real errors. An untouched cell is taken to be right.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from ddde.api.checking import check_table
from ddde.arrays import Array
from ddde.benchmarks import broad, cleaning, corruption, wild
from ddde.benchmarks.bench import Bench
from ddde.io.tables import open_table
from ddde.schema.inference import Hints
from ddde.tasks.errors import calibration

REAL = (*cleaning.FILES, "rides-6000")
FOLDS = 5
# The published figures use lower seeds.
SEED = 100
# A table with more suspects than this counts by the root of their number.
MANY_SUSPECTS = 100
FEW_ERRORS = 3
LABELS = ["set", "wrong", "weight"]

Case = Callable[[], tuple[pd.DataFrame, Array]]


def _planted(
    path: Path, plant: Callable[..., tuple[pd.DataFrame, Array]]
) -> tuple[pd.DataFrame, Array]:
    return plant(wild.read_text(path), np.random.default_rng(SEED))


def _real(root: Path, name: str) -> tuple[pd.DataFrame, Array]:
    dirty, _, wrong = cleaning.dirty_set(root, name, SEED)
    return dirty, wrong


def _cases(root: Path) -> Iterator[tuple[str, str, Case]]:
    for name in REAL:
        yield name, "real", partial(_real, root, name)
    for folder in ("published", "wild"):
        tuning = list(broad.collection(root, folder, ".csv").items())[::2]
        for place, (name, path) in enumerate(tuning):
            yield name, "few", partial(_planted, path, partial(corruption.plant, count=FEW_ERRORS))
            yield name, "planted", partial(_planted, path, corruption.plant)
            if place % 3 == 0:
                yield name, "other kinds", partial(_planted, path, corruption.plant_other_kinds)


def _examples(case: Case) -> dict[str, Any]:
    """Check one table, and return the evidence on each suspect cell with whether it is wrong."""
    table, wrong = case()
    with TemporaryDirectory() as scratch:
        table.to_csv(path := Path(scratch, "table.csv"), index=False)
        evidence = check_table(open_table(path), None, Hints(), 0).evidence
    is_wrong = [bool(wrong[cell]) for cell in evidence.index]
    return {"examples": evidence.round(4).assign(wrong=is_wrong).to_dict("list")}


def _fitted(examples: pd.DataFrame) -> dict[str, float]:
    evidence = examples.drop(columns=LABELS)
    model = LogisticRegression(C=100, solver="newton-cholesky")
    model.fit(evidence, examples["wrong"], examples["weight"])
    names = [calibration.INTERCEPT, *evidence.columns]
    return dict(zip(names, np.append(model.intercept_, model.coef_).round(3).tolist(), strict=True))


def _held_out_loss(examples: pd.DataFrame) -> float:
    """Return the log loss of the planted files' examples, each under a model that saw nothing of its file.

    Each file of real errors is the only one of its kind, so those are always fitted.
    """
    is_tested = ~examples["set"].isin(REAL)
    fold = np.where(is_tested, pd.factorize(examples["set"])[0] % FOLDS, -1)
    chances = np.zeros(len(examples))
    for own in (fold == number for number in np.unique(fold[is_tested])):
        evidence = examples[own].drop(columns=LABELS)
        chances[own] = calibration.probabilities(evidence, _fitted(examples[~own]))
    tested = examples[is_tested]
    return float(log_loss(tested["wrong"], chances[is_tested], sample_weight=tested["weight"]))


def run(bench: Bench) -> None:
    cases = {(name, errors): case for name, errors, case in _cases(bench.data_root)}
    chosen = bench.sets(list(dict.fromkeys(name for name, _ in cases)))
    parts = []
    for name, errors in (key for key in cases if key[0] in chosen):
        cell = bench.attempt(
            lambda set, errors: _examples(cases[set, errors]), set=name, errors=errors
        )
        if len(own := pd.DataFrame(cell.get("examples"))):
            parts.append(own.assign(set=name, weight=min((MANY_SUSPECTS / len(own)) ** 0.5, 1.0)))
    examples = pd.concat(parts, ignore_index=True)
    coefficients = _fitted(examples)
    (bench.folder / "calibration.json").write_text(json.dumps(coefficients, indent=2) + "\n")

    loss = _held_out_loss(examples)
    names = examples.columns.drop(LABELS)
    rises = {name: _held_out_loss(examples.drop(columns=name)) - loss for name in names}
    table = pd.DataFrame({"coefficient": coefficients, "rise in log loss without it": rises})
    bench.show(f"Evidence, with a held-out log loss of {loss:.3f}", table, 3)
