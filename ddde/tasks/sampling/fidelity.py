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

from ddde.arrays import Array
from ddde.constraints.records import Records
from ddde.errors import InputError
from ddde.model.fitted import FittedModel
from ddde.schema.reader import Reader
from ddde.schema.variables import Category
from ddde.tasks.sampling.sampler import Sampler

MIN_ROWS = 30
MAX_ROWS = 20_000
MEASURED_ROWS = 3000
MAX_LEVELS = 100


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


def nearest(
    drawn: Array, trained: Array, held_out: Array, categories: Sequence[bool]
) -> tuple[Array, Array]:
    """Each drawn row's distance to the nearest of either set, which must be of one size.

    It is the sum, over the columns, of the difference in rank, or of 1 for different levels.
    """
    rows = np.concatenate([drawn, trained, held_out])
    parts = [
        np.eye(MAX_LEVELS + 1, dtype=np.float32)[:, : _levels(c).max() + 1][_levels(c)] / 2
        if levelled
        else pd.Series(c).rank(pct=True).fillna(-0.5).to_numpy(np.float32)
        for c, levelled in zip(rows.T, categories, strict=True)
    ]
    own, *others = np.split(np.column_stack(parts), [len(drawn), len(drawn) + len(trained)])
    first, second = (
        pairwise_distances_argmin_min(own, each, metric="manhattan")[1] for each in others
    )
    return first, second


def nearer_share(to_trained: Array, to_held_out: Array) -> float:
    """Ties count half."""
    return float((1 + np.sign((to_held_out - to_trained).round(5))).mean() / 2)


@dataclass
class Fidelity:
    """The variables' values in real and drawn rows. ``roles`` are the real rows', if the model was fitted on them."""

    model: FittedModel
    real: Array
    drawn: Array
    roles: Array | None

    @classmethod
    def of(cls, sampler: Sampler, reader: Reader) -> Self:
        model = sampler.model
        rng = np.random.default_rng(0)
        real = reader.sampled_values()
        usable = rng.permutation(np.flatnonzero(~np.isinf(real).any(1)))[:MAX_ROWS]
        if len(usable) < MIN_ROWS:
            raise InputError(
                f"A report needs at least {MIN_ROWS} real rows; there are {len(usable)}."
            )
        roles = (
            model.roles[reader.sample.rows[usable]]
            if model.was_fitted_on(reader) and model.roles is not None
            else None
        )
        return cls(model, real[usable], sampler.values(max(len(usable), MEASURED_ROWS), rng), roles)

    @cached_property
    def categories(self) -> list[bool]:
        return [isinstance(variable, Category) for variable in self.model.schema.variables]

    @cached_property
    def auroc(self) -> float:
        return told_apart(self.real, self.drawn[: len(self.real)], self.categories)

    @cached_property
    def distances(self) -> tuple[Array, Array] | None:
        if self.roles is None:
            return None
        trained, held_out = (self.real[self.roles == role] for role in (1, 2))
        size = min(len(trained), len(held_out), MEASURED_ROWS)
        return (
            nearest(self.drawn[:MEASURED_ROWS], trained[:size], held_out[:size], self.categories)
            if size
            else None
        )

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
        assert self.roles is not None
        # The held-out rows are a sample too, and a small one is nearer or further by chance.
        error = 2 * np.sqrt(
            0.25 / len(self.distances[0]) + 0.125 / min((self.roles == 2).sum(), MEASURED_ROWS)
        )
        later = (
            ""
            if (s := self.model.schema.structure) is None or s.split == "random"
            else " Held-out rows are later ones or other entities', which raises it."
        )
        return [
            *lines,
            f"{nearer_share(*self.distances):.0%} of drawn rows are nearer to a training row than to a held-out one, "
            f"where 50% ± {error:.0%} shows no copying.{later}",
        ]
