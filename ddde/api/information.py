"""Entropy, KL divergence and mutual information from samples, in nats, each row scored held out."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from ddde.api.estimators import DDDE
from ddde.api.inputs import as_pandas, checked_array, plain_array, seed_from
from ddde.arrays import Array
from ddde.density.blocks import in_blocks
from ddde.density.bound import log_mean
from ddde.density.ratio import LogRatio
from ddde.errors import InputError
from ddde.model.fitted import standardised
from ddde.schema.schema import Schema
from ddde.schema.variable_fits import fit_number
from ddde.schema.variables import Variable
from ddde.training.module import DDDEModule
from ddde.training.paired import SIZED_EPOCHS, PairedDataModule
from ddde.training.quiet import train_quietly

FOLDS = 3
MIN_ROWS = 30
SHUFFLES = 8
# N reference rows can show about log N nats; this close to it, the bound has stopped following.
SATURATION_MARGIN = 3.0


@dataclass(frozen=True)
class Estimate:
    """``stderr`` is sampling error. ``lower_bound_only`` means the truth may be far higher."""

    value: float
    stderr: float
    lower_bound_only: bool = False

    def __str__(self) -> str:
        text = f"{self.value:.3f} ± {self.stderr:.3f} nats"
        return (
            f"{text}, only a lower bound: too few rows to resolve more"
            if self.lower_bound_only
            else text
        )


def _rows(X: Any) -> Array:
    X = plain_array(as_pandas(X))
    rows = np.reshape(X, (-1, 1)) if np.ndim(X) == 1 else X
    return checked_array(rows, dtype=float, ensure_min_samples=MIN_ROWS)


def entropy(X: Any, random_state: Any = None) -> Estimate:
    """-E[log p(x)] under held-out DDDE fits. A model's error can only raise it."""
    X = as_pandas(X)
    rows = X if isinstance(X, pd.DataFrame) else _rows(X)
    seed = seed_from(random_state)
    fold = np.random.default_rng(seed).permutation(len(rows)) % FOLDS
    surprise = -np.concatenate(
        [
            DDDE(random_state=seed).fit(rows[fold != k]).score_samples(rows[fold == k])
            for k in range(FOLDS)
        ]
    )
    return Estimate(float(surprise.mean()), float(surprise.std() / math.sqrt(len(surprise))))


class _Given(PairedDataModule):
    def load(self) -> None:
        pass


def _critics(schema: Schema, p: list[Array], q: list[Array], seed: int) -> list[LogRatio]:
    """The critic before and after training on the first of each pair of row sets.

    Training stops on the second.
    """
    data = _Given(batch_size=512, uniform_size=1024, steps_per_epoch=40, seed=seed)
    data.keep(schema, p[0], p[1], p[1])
    q_train, q_stop = (standardised(schema, rows) for rows in q)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        untrained = LogRatio(data.layout, data.train, q_train, data.validation, q_stop)
    module = DDDEModule("mixture")
    module.adopt({"trained": copy.deepcopy(untrained)})
    train_quietly(module, data, SIZED_EPOCHS)
    trained = module.cpu().part("best")
    assert isinstance(trained, LogRatio)
    # The held-out bound is noisy, and the best of ten checks flatters it: ask for a clear gain.
    before, after = (_held_out(critic, data.validation, q_stop) for critic in (untrained, trained))
    on_p, on_q = (new - old for new, old in zip(after, before, strict=True))
    return [untrained, trained if on_p.mean() > 2 * _stderr(on_p, on_q) else untrained]


def _held_out(critic: LogRatio, p: torch.Tensor, q: torch.Tensor) -> tuple[Array, Array]:
    """log(f / E_Q[f]) on rows of P, and f / E_Q[f] on rows of Q."""
    on_p, on_q = (in_blocks(critic.log_f, rows, critic.device) for rows in (p, q))
    return (on_p - log_mean(on_q)).numpy(), (on_q - log_mean(on_q)).exp().numpy()


def _stderr(on_p: Array, on_q: Array) -> float:
    return math.sqrt(on_p.var() / len(on_p) + on_q.var() / len(on_q))


def _parts(rows: Array, fold: int, rng_seed: int) -> list[Array]:
    """One fold's training, stopping and scored rows."""
    shuffled = np.random.default_rng(rng_seed).permutation(rows)
    scored = np.arange(len(rows)) % FOLDS == fold
    rest = shuffled[~scored]
    return [rest[len(rest) // 5 :], rest[: len(rest) // 5], shuffled[scored]]


def _bound(
    p: Array,
    reference: Callable[[int, list[Array]], list[Array]],
    pooled: Array,
    count: int,
    seed: int,
) -> Estimate:
    """The cross-fitted Donsker-Varadhan bound; ``count`` is the number of independent rows of Q."""
    # No jitter: it would blur P's rows but not Q's, which a critic could then tell apart.
    variables: list[Variable] = [
        replace(fit_number(str(i), c, False, False), step=0.0) for i, c in enumerate(pooled.T)
    ]
    schema = Schema.of_numbers(variables)
    results = []
    for fold in range(FOLDS):
        p_parts = _parts(p, fold, seed)
        q_parts = reference(fold, p_parts)
        scored = [torch.as_tensor(schema.encode(parts[2]).x) for parts in (p_parts, q_parts)]
        critics = _critics(schema, p_parts[:2], q_parts[:2], seed + fold)
        results.append([_held_out(critic, *scored) for critic in critics])
    # Both are lower bounds. A few stopping rows can pass a critic that has memorised Q, whose
    # bound then collapses on the scored rows.
    bounds = [
        list(map(np.concatenate, zip(*folds, strict=True))) for folds in zip(*results, strict=True)
    ]
    on_p, on_q = max(bounds, key=lambda bound: bound[0].mean())
    value, ceiling = max(float(on_p.mean()), 0.0), math.log(count)
    saturated = value > max(ceiling - SATURATION_MARGIN, ceiling / 2)
    return Estimate(min(value, ceiling), _stderr(on_p, on_q), saturated)


def kl_divergence(P: Any, Q: Any, random_state: Any = None) -> Estimate:
    """KL(P || Q) from rows of each, (n, d) and (m, d). Frames' columns match by name."""
    P, Q = as_pandas(P), as_pandas(Q)
    if isinstance(P, pd.DataFrame) and isinstance(Q, pd.DataFrame):
        if set(P.columns) != set(Q.columns):
            raise InputError("P and Q must have the same columns.")
        Q = Q[P.columns]
    p, q, seed = _rows(P), _rows(Q), seed_from(random_state)
    if p.shape[1] != q.shape[1]:
        raise InputError(f"P has {p.shape[1]} columns and Q has {q.shape[1]}.")
    return _bound(p, lambda fold, _: _parts(q, fold, seed), np.concatenate([p, q]), len(q), seed)


def mutual_information(X: Any, Y: Any, random_state: Any = None) -> Estimate:
    """I(X; Y), the KL divergence of the paired rows from the same rows with Y shuffled."""
    x, y, seed = _rows(X), _rows(Y), seed_from(random_state)
    if len(x) != len(y):
        raise InputError(f"X has {len(x)} rows and Y has {len(y)}.")
    width, joint = x.shape[1], np.column_stack([x, y])

    def unpaired(_: int, parts: list[Array]) -> list[Array]:
        # The rows are in random order, so shifting Y against X pairs each with strangers only.
        return [
            np.concatenate(
                [
                    np.column_stack([rows[:, :width], np.roll(rows[:, width:], shift, 0)])
                    for shift in range(1, min(SHUFFLES + 1, len(rows)))
                ]
            )
            for rows in parts
        ]

    return _bound(joint, unpaired, joint, len(x), seed)
