"""The cell to blame in a model without conditionals, as those of formats 1 to 3 are.

Each suspect cell is replaced by candidate values while the rest of the row stays. The column to
blame is the one whose best candidate raises the joint density most, and that candidate is the
expected value: the mode of the cell given the row's other values.
"""

import math

import numpy as np
import torch

from ddde.arrays import Array
from ddde.density.blocks import in_blocks
from ddde.model.chain_scorer import ChainScorer
from ddde.model.fitted import FittedModel
from ddde.schema.variables import Category, Constant, Number, Variable

SUSPECTS = 4
GRID, ZOOM, ZOOMS = 24, 6, 2


def blame(model: FittedModel, values: Array, forced: Array) -> tuple[Array, Array]:
    """Each row's variable, which is a ``forced`` one if it has any, and that variable's likeliest value."""
    rows = model.schema.encode(values)
    density = model.density
    by_column = in_blocks(
        lambda x: density.column_log_probs(x).permute(2, 0, 1),
        torch.as_tensor(rows.x),
        density.device,
    )
    surprise = -by_column.numpy() - (
        model.scorer.typical[..., 0].cpu().numpy() if isinstance(model.scorer, ChainScorer) else 0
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
    gain = np.where(forced.any(1, keepdims=True), np.where(forced, gain.clip(-1e9), -np.inf), gain)
    blamed = np.where(np.isfinite(gain).any(1), gain.argmax(1), suspects[:, 0])
    blamed[unreadable] = suspects[unreadable, 0]
    return blamed, best[np.arange(len(values)), blamed]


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
