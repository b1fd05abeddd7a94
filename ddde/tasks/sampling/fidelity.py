"""How like the real rows the drawn ones are, and whether they are too like those that were trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import NearestNeighbors

from ddde.arrays import Array
from ddde.constraints.records import Records
from ddde.errors import InputError
from ddde.model.fitted import FittedModel
from ddde.schema.reader import Reader
from ddde.schema.variables import Category

MIN_ROWS = 30
MAX_ROWS = 20_000
MEASURED_ROWS = 3000
MAX_LEVELS = 100
# A drawn row is close if it is as near to a training row as this share of those are to another.
CLOSE = 0.01


def _levels(column: Array) -> Array:
    """The commonest levels' ranks; the rest, and missing values, share one each."""
    filled = pd.Series(column).fillna(-1)
    ranks = pd.Series(range(MAX_LEVELS))[: filled.nunique()].set_axis(
        filled.value_counts().index[:MAX_LEVELS]
    )
    return np.asarray(filled.map(ranks).fillna(MAX_LEVELS), int)


def told_apart(real: Array, drawn: Array, categories: Sequence[bool]) -> float:
    """The cross-validated AUROC of boosted trees; 0.5 if they cannot tell."""
    rows = np.concatenate([real, drawn])
    is_drawn = np.arange(len(real) + len(drawn)) >= len(real)
    rows = np.column_stack(
        [
            _levels(c) if levelled else np.nan_to_num(c, nan=-1e300)
            for c, levelled in zip(rows.T, categories, strict=True)
        ]
    )
    trees = HistGradientBoostingClassifier(categorical_features=list(categories), random_state=0)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return float(
        roc_auc_score(
            is_drawn, cross_val_predict(trees, rows, is_drawn, cv=folds, method="decision_function")
        )
    )


def _embedded(rows: Array, categories: Sequence[bool]) -> Array:
    """Place rows so that the Manhattan distance sums each number's difference in rank, and 1 for each other level."""
    parts = [
        np.eye(MAX_LEVELS + 1, dtype=np.float32)[:, : _levels(c).max() + 1][_levels(c)] / 2
        if levelled
        else pd.Series(c).rank(pct=True).fillna(-0.5).to_numpy(np.float32)
        for c, levelled in zip(rows.T, categories, strict=True)
    ]
    return np.column_stack(parts)


def nearest(
    drawn: Array, trained: Array, held_out: Array, categories: Sequence[bool]
) -> tuple[Array, Array]:
    """Return each drawn row's distance to the nearest of either set, which must be of one size."""
    rows = _embedded(np.concatenate([drawn, trained, held_out]), categories)
    own, *others = np.split(rows, [len(drawn), len(drawn) + len(trained)])
    first, second = (
        pairwise_distances_argmin_min(own, each, metric="manhattan")[1] for each in others
    )
    return first, second


def closeness(drawn: Array, trained: Array, categories: Sequence[bool]) -> tuple[Array, Array]:
    """Return the distance to the nearest training row: from drawn rows, and from the other training rows.

    The second is what a new real row would show. Unlike held-out rows, which may be later ones or other
    people's, it is a fair baseline for any split.
    """
    own, real = np.split(_embedded(np.concatenate([drawn, trained]), categories), [len(drawn)])
    index = NearestNeighbors(metric="manhattan", algorithm="brute").fit(real)
    return index.kneighbors(own, 1)[0][:, 0], index.kneighbors(real[:MEASURED_ROWS], 2)[0][:, 1]


def nearer_share(to_trained: Array, to_held_out: Array) -> float:
    """Ties count half."""
    return float((1 + np.sign((to_held_out - to_trained).round(5))).mean() / 2)


def check_enough(real: Reader, drawn: int) -> None:
    """Refuse a report, before anything is drawn, if either side has too few rows."""
    usable = int((~np.isinf(real.sampled_values()).any(1)).sum())
    if min(usable, drawn) < MIN_ROWS:
        raise InputError(
            f"A report needs at least {MIN_ROWS} real rows and as many drawn ones; there are {usable} and {drawn}."
        )


@dataclass
class Fidelity:
    """The variables' values in real and drawn rows. ``roles`` are the real rows', if the model was fitted on them."""

    model: FittedModel
    real: Array
    drawn: Array
    roles: Array | None

    @classmethod
    def of(cls, model: FittedModel, reader: Reader, written: Reader) -> Self:
        """Set the rows that were ``written`` beside those of a real file."""
        rng = np.random.default_rng(0)
        real = reader.sampled_values()
        usable = rng.permutation(np.flatnonzero(~np.isinf(real).any(1)))[:MAX_ROWS]
        roles = (
            model.roles[reader.sample.rows[usable]]
            if model.was_fitted_on(reader) and model.roles is not None
            else None
        )
        return cls(model, real[usable], rng.permutation(written.sampled_values())[:MAX_ROWS], roles)

    @cached_property
    def categories(self) -> list[bool]:
        return [isinstance(variable, Category) for variable in self.model.schema.variables]

    @cached_property
    def auroc(self) -> float:
        return told_apart(
            self.real[: len(self.drawn)], self.drawn[: len(self.real)], self.categories
        )

    @cached_property
    def distances(self) -> tuple[Array, Array] | None:
        if self.roles is None or np.sum(self.roles == 1) < 2:
            return None
        return closeness(self.drawn[:MEASURED_ROWS], self.real[self.roles == 1], self.categories)

    def rules(self) -> list[tuple[str, float, float]]:
        """List each constraint within a row, with the shares of real and of drawn rows that keep it."""
        both = [Records.of(self.model.schema, values) for values in (self.real, self.drawn)]
        found = []
        for each in self.model.constraints:
            if each.is_row_wise(both[0]):
                real, drawn = (
                    1 - each.violations(r).sum() / max(each.applies(r).sum(), 1) for r in both
                )
                found.append((each.describe(both[0]), real, drawn))
        return found

    def summary(self) -> list[str]:
        lines = [
            f"Boosted trees tell drawn from real rows with AUROC {self.auroc:.2f}, where 0.5 is not at all."
        ]
        if self.distances is None:
            return [
                *lines,
                "These are not the rows that the model was fitted on, so closeness to those is not measured.",
            ]
        limit = np.quantile(self.distances[1], CLOSE, method="lower") + 1e-6
        drawn, real = (np.mean(each <= limit) for each in self.distances)
        error = np.sqrt(real * (1 - real) * sum(1 / len(each) for each in self.distances))
        # Rare values are never drawn, which alone brings drawn rows somewhat closer: hence twice the odds.
        copies = drawn > 2 * real / (1 + real) + 3 * error
        verdict = "The drawn rows copy real ones" if copies else "There is no sign of copying"
        return [
            *lines,
            f"{verdict}: {drawn:.1%} of drawn rows lie very close to a training row, "
            f"and {real:.1%} of the training rows lie as close to another.",
        ]
