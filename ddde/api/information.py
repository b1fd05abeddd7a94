"""Entropy, KL divergence and mutual information from samples, in nats, each row scored held out."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from ddde.api.fitting import fit_quietly
from ddde.api.inputs import plain_array, seed_from, whole_chunk
from ddde.arrays import Array
from ddde.density.bound import log_mean
from ddde.density.dependence import DependenceCritic
from ddde.density.ratio import LogRatio
from ddde.density.row_blocks import in_blocks
from ddde.density.sizing import EPOCHS
from ddde.errors import InputError, counted
from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.model.fitted import standardised
from ddde.preparation.prepared import PreparedTable
from ddde.schema.columns import UNMODELLED, DatetimeColumn
from ddde.schema.inference import Hints, ParsedTable
from ddde.schema.schema import Schema
from ddde.schema.variables import Category, Number, Variable
from ddde.structure.neighbours import normal_scores
from ddde.structure.splits import Splitter
from ddde.training.data.randomness import seeded
from ddde.training.dependence import fit_dependence
from ddde.training.methods import Start
from ddde.training.module import DDDEModule
from ddde.training.paired import PreparedDataModule
from ddde.training.parallel_fits import in_processes
from ddde.training.trainer import train_quietly

FOLDS = 3
MIN_ROWS = 30
# Mutual information is read from at most this many rows, whose sampling error is below 0.005 nats.
MOST_PAIRS = 100_000
REFERENCE_ROWS = 10_000
SCORED_TOGETHER = 1024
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
        if self.lower_bound_only:
            text += ", only a lower bound: too few rows to resolve more"
        return text


# What columns that never vary give.
NOTHING = Estimate(0.0, 0.0)


def _cells(X: Any) -> tuple[pa.Table, dict[str, str]]:
    """The argument's columns, and those of their kinds that an array's dtype settles."""
    table = from_frame(X.to_frame() if hasattr(X, "to_frame") else X)
    if table is not None:
        return table, {}
    rows = np.asarray(plain_array(X))
    frame = pd.DataFrame(rows.reshape(len(rows), -1) if rows.ndim else [rows]).infer_objects()
    kinds = {"f": "continuous", "i": "count", "u": "count"}
    return from_frame(frame), {
        str(n): kinds[c.dtype.kind] for n, c in frame.items() if c.dtype.kind in kinds
    }


def _parsed(parts: Mapping[str, tuple[pa.Table, dict[str, str]]]) -> ParsedTable:
    """Parse the arguments side by side, with each column named "ARGUMENT: NAME"."""
    columns = {}
    kinds = {}
    for argument, (table, stated) in parts.items():
        if len(table) < MIN_ROWS:
            raise InputError(
                f"{argument} has {counted(len(table), 'row')}; at least {MIN_ROWS} are needed."
            )
        whole = whole_chunk(Table.of(table))
        hints = Hints(stated, numeric_times=False, anonymous=False)
        found = ParsedTable.infer(whole, hints).columns
        # An id among other columns is passed over, but alone it must be what was meant.
        only_ids = all(column.kind in UNMODELLED for column in found)
        for column, cells in zip(found, whole.cells.columns, strict=True):
            name = f"{argument}: {column.name}"
            columns[name] = cells
            kinds[name] = "category" if only_ids else column.kind
    if len(lengths := {len(table) for table, _ in parts.values()}) > 1:
        raise InputError(
            f"{' and '.join(parts)} must have as many rows, not {' and '.join(map(str, lengths))}."
        )
    parsed_table = ParsedTable.infer(whole_chunk(Table.of(pa.table(columns))), Hints(kinds))
    if len(parsed_table.readable) < len(parsed_table.rows):
        raise InputError(parsed_table.notes[-1].removesuffix(" Those rows are not fitted."))
    return parsed_table


def _read(parsed_table: ParsedTable, atoms: bool) -> tuple[Schema, Array]:
    schema = parsed_table.any_schema(parsed_table.readable, atoms)
    return schema, schema.values(parsed_table.parsed_columns)


def _mean(terms: Array) -> Estimate:
    return Estimate(float(terms.mean()), float(terms.std() / math.sqrt(len(terms))))


def _near_ceiling(value: float, rows: int) -> bool:
    return value > max(math.log(rows) - SATURATION_MARGIN, math.log(rows) / 2)


def entropy(X: Any, random_state: Any = None) -> Estimate:
    """-E[log p(x)] under held-out DDDE fits. A model's error can only raise it."""
    part = _cells(X)
    seed = seed_from(random_state)
    schema, values = _read(_parsed({"X": part}), atoms=not part[1])
    if not schema.features:
        return NOTHING
    fold = Splitter.of(values, np.random.default_rng(seed)).folds(FOLDS)
    surprise = []
    for k in range(FOLDS):
        model = fit_quietly(DDDEModule(), PreparedTable.of_values(schema, values[fold != k], seed))
        surprise.append(-model.log_density(values[fold == k]))
    return _mean(np.concatenate(surprise))


def _critics(schema: Schema, p: list[Array], q: list[Array], seed: int) -> list[LogRatio]:
    """The critic before and after training on the first of each pair of row sets.

    Training stops on the second.
    """
    prepared = PreparedTable.of(schema, p[0], p[1], p[1][:0], seed)
    data = PreparedDataModule(prepared, batch_size=512, uniform_size=1024, steps_per_epoch=40)
    q_train, q_stop = (standardised(schema, rows) for rows in q)
    with seeded(seed):
        untrained = LogRatio(prepared.layout, prepared.train, q_train, prepared.validation, q_stop)
    module = DDDEModule("mixture")
    module.adopt(Start(copy.deepcopy(untrained)))
    train_quietly(module, data, EPOCHS)
    trained = module.cpu().network.best
    assert isinstance(trained, LogRatio)
    # The held-out bound is noisy, and the best of ten checks flatters it: ask for a clear gain.
    before, after = (
        _held_out(critic, prepared.validation, q_stop) for critic in (untrained, trained)
    )
    on_p, on_q = (new - old for new, old in zip(after, before, strict=True))
    return [untrained, trained if on_p.mean() > 2 * _stderr(on_p, on_q) else untrained]


def _held_out(critic: LogRatio, p: torch.Tensor, q: torch.Tensor) -> tuple[Array, Array]:
    """log(f / E_Q[f]) on rows of P, and f / E_Q[f] on rows of Q."""
    on_p, on_q = (in_blocks(critic.log_f, rows, critic.device) for rows in (p, q))
    return (on_p - log_mean(on_q)).numpy(), (on_q - log_mean(on_q)).exp().numpy()


def _stderr(on_p: Array, on_q: Array) -> float:
    return math.sqrt(on_p.var() / len(on_p) + on_q.var() / len(on_q))


def _split(rows: Array, fold: int, seed: int) -> list[Array]:
    """Return the positions of one fold's training, validation and scored rows."""
    rng = np.random.default_rng(seed)
    scored = Splitter.of(rows, rng).folds(FOLDS) == fold
    rest = np.flatnonzero(~scored)
    train, validation = Splitter.of(rows[rest], rng).holdout(len(rest) // 5)
    return [rest[train], rest[validation], np.flatnonzero(scored)]


def _bound(pairs: Iterable[tuple[Array, Array]]) -> Array:
    return np.concatenate([on_p for on_p, _ in pairs])


def kl_divergence(P: Any, Q: Any, random_state: Any = None) -> Estimate:
    """KL(P || Q) from rows of each, by the Donsker-Varadhan bound. Frames' columns match by name."""
    first, kinds = _cells(P)
    second, other_kinds = _cells(Q)
    seed = seed_from(random_state)
    if first.num_columns != second.num_columns:
        raise InputError(f"P has {first.num_columns} columns and Q has {second.num_columns}.")
    if set(first.column_names) == set(second.column_names):
        second = second.select(first.column_names)
    elif first.num_columns > 1 and not (kinds or other_kinds):
        raise InputError("P and Q must have the same columns.")
    if min(len(first), len(second)) < MIN_ROWS:
        raise InputError(f"P and Q need at least {MIN_ROWS} rows each.")
    both = pd.concat(
        [each.to_pandas().set_axis(first.column_names, axis=1) for each in (first, second)]
    )
    schema, values = _read(
        _parsed({"P and Q": (from_frame(both), dict.fromkeys(kinds, "continuous"))}), False
    )
    if not schema.features:
        return NOTHING
    # No jitter: it would blur P's rows but not Q's, which a critic could then tell apart.
    exact = [
        replace(v, step=0.0, exact_mass=False) if isinstance(v, Number) else v
        for v in schema.variables
    ]
    schema = replace(schema, variables=exact)
    p, q = np.split(values, [len(first)])
    results = []
    for fold in range(FOLDS):
        p_parts = [p[part] for part in _split(p, fold, seed)]
        q_parts = [q[part] for part in _split(q, fold, seed)]
        scored = [torch.as_tensor(schema.encode(parts[2]).x) for parts in (p_parts, q_parts)]
        critics = _critics(schema, p_parts[:2], q_parts[:2], seed + fold)
        results.append([_held_out(critic, *scored) for critic in critics])
    # A few stopping rows can pass a critic that has memorised Q. The other folds' rows show that.
    chosen = []
    for fold, own in enumerate(results):
        start, trained = zip(*results[:fold], *results[fold + 1 :], strict=True)
        chosen.append(own[int(_bound(trained).mean() > _bound(start).mean())])
    on_p, on_q = map(np.concatenate, zip(*chosen, strict=True))
    value = max(float(on_p.mean()), 0.0)
    return Estimate(min(value, math.log(len(q))), _stderr(on_p, on_q), _near_ceiling(value, len(q)))


def _copula_features(variables: Sequence[Variable], values: Array, argument: str) -> Tensor:
    """Return one argument's numbers as normal scores, and its levels and gaps as centred indicators.

    A rising map of a column leaves its ranks, and so the estimate, as they are.
    """
    features = [np.zeros((len(values), 0))]
    for variable, column in zip(variables, values.T, strict=True):
        if not variable.column.startswith(f"{argument}: "):
            continue
        if isinstance(variable, Category):
            features.append(pd.get_dummies(column, dummy_na=True).to_numpy(np.float32))
            continue
        missing = np.isnan(column)
        scores = normal_scores(column, np.sort(column[~missing]))
        features.append(np.column_stack([np.where(missing, 0.0, scores), missing]))
    joined = np.concatenate(features, axis=1, dtype=np.float32)
    joined = joined[:, np.ptp(joined, axis=0) > 0]
    return torch.as_tensor(joined - joined.mean(0))


@torch.no_grad()
def _scored(critic: DependenceCritic, x: Tensor, y: Tensor, rows: Array, others: Array) -> Array:
    """Return the rows' log-ratios, with their own block and the ``others`` as the reference."""
    terms = []
    for start in range(0, len(rows), SCORED_TOGETHER):
        block = rows[start : start + SCORED_TOGETHER]
        reference = np.concatenate([block, others[:REFERENCE_ROWS]])
        terms.append(critic.guarded_log_ratios(x[block], y[reference]))
    return torch.cat(terms).double().numpy()


def _pointwise_information(x: Tensor, y: Tensor, values: Array, seed: int) -> Array:
    """Return log p(y | x) / p(y) for each row, (n,), from a critic that has not seen it."""
    terms = np.zeros(len(x))
    if not (x.shape[1] and y.shape[1]):
        return terms
    folds = [_split(values, fold, seed) for fold in range(FOLDS)]
    fits: list[Callable[[], DependenceCritic]] = [
        partial(fit_dependence, (x[train], y[train]), (x[validation], y[validation]), seed)
        for train, validation, _ in folds
    ]
    for critic, (train, validation, scored) in zip(in_processes(fits), folds, strict=True):
        terms[scored] = _scored(critic, x, y, scored, np.concatenate([validation, train]))
    return terms


def mutual_information(X: Any, Y: Any, random_state: Any = None, *, given: Any = None) -> Estimate:
    """Return I(X; Y) = E[log p(y | x) / p(y)] under held-out critics, which is a lower bound.

    With ``given``, it is the difference I(X, given; Y) - I(given; Y) of two such bounds.
    """
    arguments = {"X": X, "Y": Y} | ({} if given is None else {"given": given})
    parsed_table = _parsed({name: _cells(each) for name, each in arguments.items()})
    schema, values = _read(parsed_table, atoms=False)
    # A schema keeps only the parts of a time that recur, but its trend informs too.
    times = [column.name for column in schema.columns if isinstance(column, DatetimeColumn)]
    variables = [*schema.variables, *map(Number, times)]
    values = np.column_stack([values, *(parsed_table.parsed_columns[n].values for n in times)])
    if not variables:
        return NOTHING
    seed = seed_from(random_state)
    values = np.random.default_rng(seed).permutation(values)[:MOST_PAIRS]
    x, y, z = (_copula_features(variables, values, name) for name in ("X", "Y", "given"))
    with_x = _pointwise_information(torch.cat([x, z], 1), y, values, seed)
    found = _mean(with_x - _pointwise_information(z, y, values, seed))
    is_saturated = _near_ceiling(float(with_x.mean()), min(len(values), REFERENCE_ROWS))
    return Estimate(max(found.value, 0.0), found.stderr, is_saturated)
