"""Drawing a row's unknown cells from the conditionals, one after another, each given those before it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density.column_head import ColumnHead, Histogram
from ddde.model.asking import Asking
from ddde.schema.variables import Number

BLOCK, BISECTIONS = 2048, 12


@dataclass(frozen=True)
class Allowed:
    """What a variable may be: within ``low`` and ``high`` and, for a category, one of ``levels``."""

    low: float = -np.inf
    high: float = np.inf
    levels: tuple[int, ...] = ()

    def has(self, values: Array) -> Array:
        if self.levels:
            return np.isin(values, self.levels)
        return np.asarray((values >= self.low) & (values <= self.high))


def _pick(chances: Tensor, generator: torch.Generator) -> Tensor:
    """One of each column's rows."""
    total = chances.cumsum(0)
    return (total[:-1] < torch.rand(chances.shape[1], generator=generator) * total[-1]).sum(0)


def _within(head: ColumnHead, ends: Tensor, generator: torch.Generator) -> Tensor:
    """Draws between the two ``ends``, (2, n), by bisection in asinh of the value."""
    if head.centre.shape[-1] == 1:
        # All rows have one distribution, so one table of it serves them.
        low, high = ends[:, 0].asinh().tolist()
        points = torch.linspace(low, high, 2**BISECTIONS).sinh()
        table = head.cdf(points[:, None])[0, :, 0].double().cummax(0).values
        wanted = table[0].lerp(table[-1], torch.rand(ends.shape[1], generator=generator).double())
        return torch.as_tensor(np.interp(wanted, table, points)).float()
    below, upto = head.cdf(ends)[0]
    wanted = below.lerp(upto, torch.rand(len(below), generator=generator))
    low, high = ends.asinh()
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        short = head.cdf(middle.sinh()[None])[0, 0] < wanted
        low, high = middle.where(short, low), high.where(short, middle)
    return torch.sinh(low.lerp(high, torch.rand(len(low), generator=generator)))


class Step(NamedTuple):
    """One variable's draws, their log-density in standardised units, and the chance of what was allowed."""

    values: Array
    log_density: Tensor
    chance: Tensor


@dataclass
class Steering:
    asking: Asking
    generator: torch.Generator

    def _number(self, index: int, parameters: Tensor, allowed: Allowed | None) -> Step:
        variable, network = self.asking.schema.variables[index], self.asking.network
        assert isinstance(variable, Number)
        count, place = parameters.shape[1], network.places[self.asking.cell_of[index]]
        gates, outputs, centre, spread = parameters[None].split(
            [len(parameters) - network.per_column - 2, network.per_column, 1, 1], 1
        )
        histogram = Histogram(network.edges[place, None].cpu())
        head = ColumnHead(
            outputs[:, :, None].clone(), centre, spread, histogram, network.components
        )
        shares = gates[0].exp() if variable.atoms else torch.ones(1, count)
        chances = shares.clone()
        if allowed is None:
            x = head.sample(self.generator)
        else:
            half = (variable.grid or variable.whole) / 2
            ends = variable.standard(np.array([allowed.low - half, allowed.high + half])).clip(
                -1e3, 1e3
            )
            both = torch.tensor(ends, dtype=torch.float32)[:, None].expand(2, count).contiguous()
            chances[0] *= head.cdf(both)[0].diff(dim=0)[0].clamp_min(0)
            chances[1:] *= torch.as_tensor(allowed.has(np.array(variable.atoms, float)))[:, None]
            alike = bool((parameters == parameters[:, :1]).all())
            x = _within(head.rows(torch.tensor([0])) if alike else head, both, self.generator)
        state, step = _pick(chances, self.generator), variable.step / variable.scale
        if variable.exact_mass:
            around = (x / step).round() * step + torch.tensor([[-step / 2], [step / 2]])
            density = head.cdf(around)[0].diff(dim=0)[0] / step
        else:
            density = head.density(x[None])[0, 0]
        density = shares.gather(0, state[None])[0] * density.where(state == 0, 1.0)
        values = variable.decode(torch.stack([state, x][not variable.atoms :], 1).double().numpy())
        return Step(values, density.clamp_min(1e-12).log(), chances.sum(0))

    def _step(self, index: int, x: Tensor, known: Tensor, allowed: Allowed | None) -> Step:
        network, variable = self.asking.network, self.asking.schema.variables[index]
        cell = self.asking.cell_of[index]
        alike = bool((known == known[0]).all() and (x.nan_to_num() == x[0].nan_to_num()).all())
        some, seen = (part[: 1 if alike else None].to(network.device) for part in (x, known))
        parameters = network.of_cell(some, seen, cell).cpu().expand(-1, len(x))
        if isinstance(variable, Number):
            return self._number(index, parameters, allowed)
        chances = parameters.exp()
        if allowed is not None:
            chances *= torch.as_tensor(allowed.has(np.arange(len(chances))))[:, None]
        level = _pick(chances, self.generator)
        values = variable.decode(level[:, None].double().numpy())
        return Step(values, parameters.gather(0, level[None])[0], chances.sum(0))

    @torch.inference_mode()
    def complete(
        self, values: Array, open_: Array, allowed: Mapping[int, Allowed]
    ) -> tuple[Array, Array]:
        """Draw the ``open_`` cells in place: first those that are restricted to what is ``allowed``.

        Returns:
            The log-density of each row's draws, were they not restricted, (n,); and the chance of each
            restriction, given those before it, (n, allowed).
        """
        asking, log_density, chances = (
            self.asking,
            np.zeros(len(values)),
            np.ones((len(values), len(allowed))),
        )
        schema, network = asking.schema, asking.network
        # What others are computed from comes first, so that it suits the cells that were given.
        computed = {rule.target for rule in schema.rules.relations}
        rest = sorted(
            (i for i in range(values.shape[1]) if i not in allowed), key=computed.__contains__
        )
        for start in range(0, len(values), BLOCK):
            block, due = values[start : start + BLOCK], open_[start : start + BLOCK]
            x = (
                torch.as_tensor(schema.encode(np.where(due, np.nan, block)).x)
                .clamp(-1e6, 1e6)
                .float()
            )
            known = network.known(x.to(network.device)).cpu()
            for index in (*allowed, *rest):
                variable, cell, rows = (
                    schema.variables[index],
                    asking.cell_of.get(index),
                    np.flatnonzero(due[:, index]),
                )
                if cell is None or not len(rows):
                    block[rows, index] = (
                        variable.decode(np.zeros((len(rows), 0))) if len(rows) else []
                    )
                    continue
                step = self._step(index, x[rows], known[rows], allowed.get(index))
                block[rows, index], coordinates = (
                    step.values,
                    variable.encode(step.values).coordinates,
                )
                x[rows, schema.spans[index]] = torch.as_tensor(np.column_stack(coordinates)).float()
                known[rows, cell] = torch.as_tensor(~np.isnan(step.values))
                log_density[start + rows] += step.log_density.numpy()
                if index in allowed:
                    chances[start + rows, [*allowed].index(index)] = step.chance.numpy()
        return log_density, chances
