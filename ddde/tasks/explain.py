"""Which column is most to blame for a row, and what was expected there.

Each suspect cell is replaced by candidate values while the rest of the row stays. The column to
blame is the one whose best candidate raises the joint density most, and that candidate is the
expected value: the mode of the cell given the row's other values.
"""

import math

import numpy as np
import torch

from ddde.arrays import Array
from ddde.density.blocks import in_blocks
from ddde.model.fitted import FittedModel
from ddde.model.scorer import Scorer
from ddde.schema.cells import UNREADABLE
from ddde.schema.timestamps import handy_unit
from ddde.schema.variables import UNSEEN, Category, Constant, Number, Variable

SUSPECTS = 4
GRID, ZOOM, ZOOMS = 24, 6, 2
CANDIDATE_CELLS = 2_000_000


def explain(model: FittedModel, values: Array) -> tuple[list[str], list[str]]:
    """For each row, a column's name and a phrase for what was expected in it."""
    columns, phrases = [], []
    for chunk in np.array_split(values, 1 + values.size * GRID // CANDIDATE_CELLS):
        blamed, expected, novel = _blame(model, chunk)
        for row, index, value, is_novel in zip(chunk, blamed, expected, novel, strict=True):
            variable = model.schema.variables[index]
            # A distance stands in for an unreadable anchor that has no variable of its own.
            of_anchor = row[index] == -UNREADABLE
            columns.append(str(model.schema.anchor) if of_anchor else variable.column)
            phrase = "a date" if of_anchor else _phrase(variable, value, model.schema.anchor)
            phrases.append(f"{phrase} ({_novelty(variable, row[index])})" if is_novel else phrase)
    return columns, phrases


def _blame(model: FittedModel, values: Array) -> tuple[Array, Array, Array]:
    rows = model.schema.encode(values)
    density = model.density
    by_column = in_blocks(
        lambda x: density.column_log_probs(x).permute(2, 0, 1),
        torch.as_tensor(rows.x),
        density.device,
    )
    surprise = -by_column.numpy() - (
        model.scorer.typical[..., 0].numpy() if isinstance(model.scorer, Scorer) else 0
    )
    suspicion = np.column_stack(
        [surprise[..., span].max((1, 2), initial=-np.inf) for span in model.schema.spans]
    )
    suspicion = np.where(rows.novelty > 0, np.inf, suspicion)
    # An unreadable cell is the only suspect of its row.
    unreadable = np.flatnonzero(np.isinf(values).any(1))
    suspects = np.argsort(-suspicion, axis=1, kind="stable")[:, :SUSPECTS]
    suspects[unreadable] = (np.isinf(values) * 1 + np.isposinf(values))[unreadable].argmax(1)[
        :, None
    ]
    current = model.log_density_up_to_constant(values, small=True).clip(-1e300)
    gain, best = np.full(values.shape, -np.inf), np.zeros(values.shape)
    for index in np.unique(suspects):
        chosen = (suspects == index).any(1)
        variable = model.schema.variables[index]
        best[chosen, index], repaired = _repair(model, values[chosen], index)
        gain[chosen, index] = (
            repaired - current[chosen] - _log_width(variable, values[chosen, index])
        )
    # A cell of a kind that training never showed is to blame even if nothing could stand there.
    novel = rows.novelty > 10
    # A blank anchor makes every distance from it blank too.
    variables = model.schema.variables
    anchored = np.isnan(values) & [variable.column == model.schema.anchor for variable in variables]
    novel &= ~np.outer(
        (novel & anchored).any(1), [variable.part == "since" for variable in variables]
    )
    gain = np.where(novel.any(1, keepdims=True), np.where(novel, gain.clip(-1e9), -np.inf), gain)
    blamed = np.where(np.isfinite(gain).any(1), gain.argmax(1), suspects[:, 0])
    blamed[unreadable] = suspects[unreadable, 0]
    each = np.arange(len(values))
    return blamed, best[each, blamed], rows.novelty[each, blamed] > 0


def _log_width(variable: Variable, values: Array) -> Array | float:
    """Turns an ordinary number's density into a mass, comparable with that of a special value."""
    if not isinstance(variable, Number):
        return 0.0
    special = ~np.isfinite(values) | np.isin(
        values, [atom for atom in variable.atoms if atom is not None]
    )
    return np.where(special, 0.0, math.log(max(variable.step, 0.1 * variable.scale)))


def _repair(model: FittedModel, values: Array, index: int) -> tuple[Array, Array]:
    """The best value of one variable in each row, and the row's log-probability with it."""
    variable = model.schema.variables[index]
    best, best_score = np.zeros(len(values)), np.full(len(values), -np.inf)

    def consider(candidates: Array) -> None:
        candidates = np.broadcast_to(candidates, (len(values), candidates.shape[-1]))
        for group in np.array_split(candidates, 1 + candidates.shape[1] // 32, axis=1):
            trial = np.repeat(values, group.shape[1], axis=0)
            trial[:, index] = group.ravel()
            scores = (
                model.log_density_up_to_constant(trial, small=True)
                + _log_width(variable, trial[:, index])
            ).reshape(group.shape)
            better = scores.max(1) > best_score
            best[better] = group[better, scores.argmax(1)[better]]
            best_score[better] = scores.max(1)[better]

    if isinstance(variable, Category):
        consider(np.arange(len(variable.levels), dtype=float))
    elif isinstance(variable, Constant):
        consider(np.array([variable.value]))
    elif isinstance(variable, Number):
        # The grid is even in asinh, so that it is fine near the centre and still reaches the tails.
        def at(position: Array) -> Array:
            candidates = variable.centre + variable.scale * np.sinh(position)
            return np.rint(candidates) if variable.whole else candidates

        low, high = np.arcsinh(variable.standard(np.array([variable.low, variable.high])))
        consider(at(np.linspace(low, high, GRID)))
        reach = (high - low) / GRID
        for _ in range(ZOOMS):
            around = np.arcsinh(variable.standard(best))[:, None]
            consider(at(around + reach * np.linspace(-0.75, 0.75, ZOOM)))
            reach /= 4
        if variable.atoms:
            consider(np.array(variable.atoms, dtype=float))
    return best, best_score


def _phrase(variable: Variable, value: float, anchor: str | None) -> str:
    if isinstance(variable, Category):
        label = variable.labels[int(value)]
        return "blank" if label is None else str(label)
    if math.isnan(value):
        return "blank"
    if variable.part == "since":
        size, unit = handy_unit(value)
        side = "after" if value >= 0 else "before"
        return f"about {abs(value) / size:.0f} {unit} {side} {anchor}"
    if isinstance(variable, Number) and value not in variable.atoms:
        digits = 0 if variable.whole else 2 - math.floor(math.log10(variable.scale))
        return f"about {round(value, digits) + 0.0:.12g}"
    return f"{value:.12g}"


def _novelty(variable: Variable, value: float) -> str:
    if math.isnan(value):
        return "never blank before"
    if math.isinf(value):
        return "this cell cannot be read"
    if isinstance(variable, Number):
        negative = variable.negative_below is not None and value < variable.negative_below
        return "never negative before" if negative else "always a whole number before"
    many_levels = isinstance(variable, Category) and value == UNSEEN and len(variable.levels) > 1
    return "unseen category found" if many_levels else "this constant has changed"
