"""A value that lowers its row's joint density, for a model that has no conditionals.

The cells with the most surprise are each replaced by candidate values, while the rest of the row
stays. The gain in log-density is the evidence, and the best candidate is the expected value.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch

from ddde import priors
from ddde.arrays import Array
from ddde.density.error_model import novel_log_odds
from ddde.density.row_blocks import in_blocks
from ddde.model.density_score import DensityScore
from ddde.model.fitted import FittedModel
from ddde.schema.variables import Category, Constant, Number, Variable
from ddde.tasks.errors.attribution import SUSPECTS
from ddde.tasks.errors.cell_table import plain_value
from ddde.tasks.errors.detector import ErrorDetector, Suspect
from ddde.tasks.errors.detectors.conditional import rough
from ddde.tasks.errors.finding import Proposal
from ddde.tasks.errors.messages import span

GRID = 24
ZOOM = 6
ZOOMS = 2


def _log_width(variable: Variable, values: Array) -> Array | float:
    """Turns an ordinary number's density into a mass, comparable with that of a special value."""
    if not isinstance(variable, Number):
        return 0.0
    special = ~np.isfinite(values) | np.isin(values, np.array(variable.atoms, float))
    return np.where(special, 0.0, math.log(max(variable.step, 0.1 * variable.scale)))


def _repair(model: FittedModel, values: Array, index: int) -> tuple[Array, Array]:
    """The best value of one variable in each row, and the row's log-probability with it."""
    variable = model.schema.variables[index]
    best = np.zeros(len(values))
    best_score = np.full(len(values), -np.inf)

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


def _most_surprising(model: FittedModel, values: Array) -> Array:
    """Return a few variables of each row, (n, SUSPECTS)."""
    rows = model.schema.encode(values)
    density = model.density
    x = torch.as_tensor(rows.x)
    surprise = -in_blocks(
        lambda x: density.column_log_probs(x).permute(2, 0, 1), x, density.device
    ).numpy()
    if isinstance(model.scorer, DensityScore):
        surprise -= model.scorer.typical[..., 0].cpu().numpy()
    by_variable = [surprise[..., own].max((1, 2), initial=-np.inf) for own in model.schema.spans]
    suspicion = np.where(rows.novelty > 0, np.inf, np.column_stack(by_variable))
    return np.argsort(-suspicion, axis=1, kind="stable")[:, :SUSPECTS]


class JointDensityDetector(ErrorDetector):
    uses_other_rows = False

    def _proposal(self, variable: Variable, best: float) -> Proposal:
        column = self.inspection.schema.by_name[variable.column]
        value, brief = None, None
        if isinstance(variable, Category):
            label = variable.labels[int(best)]
            if variable.part == "value" and label is not None:
                value = label
            else:
                brief = label or "blank"
        elif np.isnan(best):
            brief = "blank"
        elif variable.part == "since":
            brief = f"about {span(best, self.inspection.schema.anchor)}"
        else:
            best = float(rough(variable, np.array(best))) if isinstance(variable, Number) else best
            value = plain_value(column, best)
        return Proposal("unexpected value", f"expected {brief or value}", value, brief=brief)

    def find(self) -> Iterator[Suspect]:
        model = self.inspection.model
        if not isinstance(model, FittedModel) or model.conditionals:
            return
        values = self.inspection.values
        suspects = _most_surprising(model, values)
        current = model.log_density_up_to_constant(values, small=True).clip(-1e300)
        novel = novel_log_odds(model.schema.encode(values).novelty)
        found = []
        for index in np.unique(suspects).tolist():
            variable = model.schema.variables[index]
            rows = np.flatnonzero((suspects == index).any(1))
            best, log_probs = _repair(model, values[rows], index)
            gains = (log_probs - current[rows] - _log_width(variable, values[rows, index])).clip(0)
            # The gain is at the mode, and so overstates the evidence.
            factors = 1 + np.nan_to_num(gains, posinf=1e9).clip(max=1e2) ** 2
            odds = priors.ARBITRARY * factors + np.exp(novel[rows, index])
            column = self.table.place[variable.column]
            for row, own, value in zip(rows.tolist(), odds.tolist(), best.tolist(), strict=True):
                found.append(Suspect(row, column, own, self._proposal(variable, value)))
        yield from sorted(found, key=lambda each: each.odds)
