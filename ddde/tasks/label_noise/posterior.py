"""Weights that find wrong labels: p(x, y) / p(x) from out-of-fold class densities.

Raw class densities are overconfident, and on clean data would zero the weight of every hard
example. So the ratio is tempered, pi = softmax(log p(x | c) / T + log prior), and a label is
taken to be wrong with some probability e. T and e are fitted to the given labels, and a row's
weight is the chance that its label y is right:

    (1 - e) pi_y / ((1 - e) pi_y + e (1 - pi_y) / (classes - 1))

Where a share t of class c goes to y alone, (1 - e) t pi_c joins the denominator.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import optimize, special
from torch import Tensor

from ddde.arrays import Array
from ddde.density import em
from ddde.density.features import Feature, Layout
from ddde.density.row_blocks import fast_arithmetic, in_blocks
from ddde.model.fitted import layout_of, standardised
from ddde.schema.schema import Schema
from ddde.structure.splits import Splitter
from ddde.tasks.label_noise import asymmetric

FOLDS = 5
COMPONENTS = 40
# A smaller class has no density worth judging by, so its labels are taken as given.
MIN_CLASS = 10


class LabelCheck(NamedTuple):
    """For each row, the log-chance that its label is right, and the likeliest class."""

    log_right: Array
    likeliest: Array


def _reduced(schema: Schema, values: Array) -> tuple[Layout, Tensor]:
    """The categories, and the numbers or, where there are many, their principal components."""
    layout = layout_of(schema)
    x = standardised(schema, values)
    numbers = layout.numbers(x).clamp(-30, 30)
    if numbers.shape[1] > COMPONENTS:
        # By range, not deviation: a pixel that is nearly always black would otherwise dominate.
        numbers = (numbers - numbers.mean(0)) / (numbers.amax(0) - numbers.amin(0)).clamp_min(1e-6)
        numbers = numbers @ torch.linalg.eigh(numbers.T @ numbers).eigenvectors[:, -COMPONENTS:]
        numbers /= numbers.square().mean().sqrt().clamp_min(1e-12)
    features = [Feature()] * numbers.shape[1] + [
        feature for feature in layout.features if feature.levels
    ]
    return Layout(features), torch.cat([numbers, x[:, layout.categorical]], 1)


def _class_densities(
    layout: Layout, x: Tensor, labels: Array, fits: Array, usable: Array, fold: Array, seed: int
) -> Array:
    """log p(x | c) for every row and class, from the usable rows of the other folds."""
    result = np.empty((len(x), labels.max() + 1))
    for held in np.unique(fold):
        for label in range(result.shape[1]):
            others = fits & (labels == label) & (fold != held)
            rows = x[others & usable] if (others & usable).sum() >= 5 else x[others]
            components = int(np.clip(len(rows) // (8 * len(layout) + 20), 1, 8))
            ridge = 0.02 + len(layout.numeric) / len(rows) / 2
            mixture = em.Clusters(layout, rows, components, seed, ridge, rounds=6).mixture(ridge)
            result[fold == held, label] = in_blocks(
                mixture.log_prob, x[fold == held], x.device
            ).numpy()
    return result


def _posterior(log_density: Array, labels: Array, fits: Array, one_way: Array) -> LabelCheck:
    classes = log_density.shape[1]
    each = np.arange(len(labels))
    # P(label | class) before the even noise, and the classes' shares before any label was changed.
    moved = one_way + np.diag(1 - one_way.sum(1))
    given = np.bincount(labels[fits]) / fits.sum()
    log_prior = np.log(np.linalg.solve(moved.T, given).clip(given.min() / 10))
    # asinh keeps the enormous ratios of a far-out row from counting as certainty.
    evidence = np.arcsinh((log_density - log_density.max(1, keepdims=True)) / 10) * 10

    def log_chances(parameters: Array) -> tuple[Array, Array, Array]:
        log_pi = special.log_softmax(evidence * np.exp(parameters[0]) + log_prior, axis=1)
        noise = special.expit(parameters[1])
        right = np.log1p(-noise) + np.log(moved[labels, labels]) + log_pi[each, labels]
        wrong = noise * -np.expm1(log_pi[each, labels]) / (classes - 1)
        if one_way.any():
            wrong += (1 - noise) * (np.exp(log_pi) * one_way.T[labels]).sum(1)
        return right, np.logaddexp(right, np.log(wrong + 1e-300)), log_pi

    best = optimize.minimize(
        lambda p: -log_chances(p)[1][fits].mean(), [-0.5, -2.0], bounds=[(-5, 1.5), (-9, 1)]
    )
    right, either, log_pi = log_chances(best.x)
    return LabelCheck(right - either, log_pi.argmax(1))


def check_labels(
    schema: Schema,
    values: Array,
    labels: Array,
    fits: Array,
    seed: int,
    entities: Array | None = None,
) -> LabelCheck:
    """Judge every row's label by densities of the rows ``fits`` in other folds."""
    result = LabelCheck(np.zeros(len(labels)), labels.copy())
    large = np.flatnonzero(np.bincount(labels[fits]) >= MIN_CLASS)
    if len(large) < 2:
        return result
    checked = np.isin(labels, large)
    index = np.searchsorted(large, labels[checked])
    fits = fits[checked]
    keys = None if entities is None else entities[checked]
    splitter = Splitter.of(values[checked], np.random.default_rng(seed), keys)
    fold = splitter.folds(FOLDS, 2 * index + fits)
    with fast_arithmetic():
        layout, x = _reduced(schema, values[checked])
        densities = partial(_class_densities, layout, x, index, fits, fold=fold, seed=seed)
        log_density = densities(fits)
        one_way, doubted = asymmetric.find(log_density, index, fits)
        if one_way.any():
            # The wrong label's density has learned the other class too.
            log_density = densities(~doubted)
        # The last densities are fitted without the labels that those before them doubted.
        trusted = _posterior(log_density, index, fits, one_way).log_right > np.log(0.5)
        check = _posterior(densities(trusted & ~doubted), index, fits, one_way)
    result.log_right[checked] = check.log_right
    result.likeliest[checked] = large[check.likeliest]
    return result


def normalised(log_weights: Array, groups: Array | None = None) -> Array:
    """Weights with mean 1 overall and, given groups, within each, so that no class loses its share."""
    series = pd.Series(log_weights)
    by = np.zeros(len(series)) if groups is None else groups
    relative = pd.Series(np.exp(series - series.groupby(by).transform("max")))
    return np.array(relative / relative.groupby(by).transform("mean"))
