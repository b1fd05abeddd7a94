"""Each cell's distribution given the other cells of its row, in the schema's values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density import error_model
from ddde.density.conditionals import Conditionals
from ddde.density.row_blocks import gpu_block, in_blocks, side_by_side
from ddde.io.arrow import from_frame
from ddde.model.distributions import Allowed, LevelDistribution
from ddde.model.number_distribution import NumberDistribution
from ddde.schema import cells
from ddde.schema.cells import Parsed
from ddde.schema.columns import Column
from ddde.schema.schema import Schema
from ddde.schema.variables import Category, Constant, Number

BLOCK_CELLS = 12_000
SAMPLED_ROWS = 4096
CellDistribution = NumberDistribution | LevelDistribution


def parse_values(column: Column, given: Array) -> Parsed:
    """Parse a program's own values, such as the y of ``log_prob(y)``."""
    table: Any = from_frame(pd.DataFrame({"y": given}).infer_objects())
    return column.parse(cells.series(table["y"], pd.RangeIndex(len(given))))


@dataclass
class ConditionalModel:
    """The conditionals with their schema. Missing, unreadable and unseen values count as unknown.

    Rows are the schema's values, (n, variables), and a variable is named by its index among them.

    Attributes:
        padded: Whether every block has one size, so that a row's odds do not depend on the rows that
            are scored with it, even in their last digits.
    """

    schema: Schema
    network: Conditionals
    padded: bool = True

    @cached_property
    def variables(self) -> Array:
        """The variable of each of the network's cells. One that never varied has no cell."""
        return np.flatnonzero([span.stop > span.start for span in self.schema.spans])

    @cached_property
    def cell_of(self) -> dict[int, int]:
        return {int(variable): cell for cell, variable in enumerate(self.variables)}

    @cached_property
    def _scaling(self) -> Tensor:
        """What :func:`ddde.density.error_model.hypotheses` needs to know of the numbers' units."""
        numbers = [v for v in self.schema.variables if isinstance(v, Number)]
        each = [
            (v.centre / v.scale, (v.grid or v.whole) / v.scale, v.part == "value") for v in numbers
        ]
        return torch.tensor(each, dtype=torch.float64).reshape(-1, 3).T[..., None]

    def _block_size(self, rows: int) -> int:
        size = min(max(BLOCK_CELLS // self.network.cells, 8), 1000)
        return size if self.network.device.type == "cpu" else gpu_block(size, rows)

    def _on_hypotheses(
        self,
        x: Tensor,
        hidden: Tensor | None,
        screen: float,
        use: Callable[[error_model.Hypotheses], Tensor],
    ) -> Tensor:
        """Apply ``use``, whose result is (..., n, cells). A variable that trends is hidden, and never wrong."""
        network = self.network
        trending = torch.as_tensor(~self.schema.stationary[self.variables], device=network.device)
        scaling = self._scaling.to(network.device)
        size = self._block_size(len(x))
        if len(x) == 1 or not self.padded:
            size = min(size, max(len(x), 1))

        def on_block(start: int) -> Tensor:
            # Padding repeats the last row.
            rows = torch.arange(start, start + size).clamp_max(len(x) - 1)
            block = x[rows].to(network.device)
            known = network.known(block) & ~trending
            if hidden is not None:
                known &= ~hidden[rows].to(network.device)
            outputs = network(block, known)
            found = error_model.hypotheses(network, outputs, block, scaling, trending, screen)
            return use(found).cpu()

        blocks = side_by_side(on_block, range(0, len(x), size), network.device)
        return torch.cat(blocks, -2)[..., : len(x), :]

    def log_likelihoods(self, x: Tensor, hidden: Tensor, screen: float) -> Tensor:
        """Return log q of each cell of standardised rows under each hypothesis, (hypotheses, n, cells).

        ``screen`` is as for :func:`ddde.density.error_model.hypotheses`.
        """
        return self._on_hypotheses(x, hidden, screen, error_model.Hypotheses.dense)

    def cell_log_odds(self, x: Tensor) -> Tensor:
        """Return the log-odds that each cell of standardised rows is wrong, at the prior rates, (n, cells)."""
        return self._on_hypotheses(x, None, error_model.SUSPECT, error_model.Hypotheses.log_odds)

    def log_odds(self, values: Array) -> Array:
        """Return the same for each variable, counting the kinds of value that training never showed."""
        rows = self.schema.encode(values)
        found = error_model.novel_log_odds(rows.novelty)
        if len(values):
            own = self.cell_log_odds(torch.as_tensor(rows.x)).numpy()
            found[:, self.variables] = np.maximum(found[:, self.variables], own)
        return found

    def level_counts(self, index: int) -> Array:
        """Return the number of training rows with each level of a category."""
        if index not in self.cell_of:
            return np.array([int(self.network.counts.max()) if len(self.network.counts) else 100])
        return self.network.counts[self.network.levels_of(self.cell_of[index])].cpu().long().numpy()

    def distribution(self, values: Array, index: int) -> CellDistribution:
        """Return one variable's distribution in each row, given that it is not missing."""
        return self.distribution_given(self._standardised(values), index)

    def distributions(self, values: Array) -> Callable[[int], CellDistribution]:
        """Return the function from a variable's index to its :meth:`distribution`. One pass serves them all."""
        return self.distributions_given(self._standardised(values))

    def distribution_given(self, x: Tensor, index: int) -> CellDistribution:
        """Return :meth:`distribution` for standardised rows."""
        parameters = x.T[:0]
        if index in self.cell_of:
            parameters = self._in_blocks(partial(self.network.of_cell, cell=self.cell_of[index]), x)
        return self._described(index, parameters)

    def distributions_given(self, x: Tensor) -> Callable[[int], CellDistribution]:
        """Return :meth:`distributions` for standardised rows."""
        return partial(self._picked, self._in_blocks(self.network.of_all_cells, x))

    def _picked(self, all_cells: Tensor, index: int) -> CellDistribution:
        cell = self.cell_of.get(index)
        parameters = all_cells[:0] if cell is None else self.network.part_of(all_cells, cell)
        return self._described(index, parameters)

    def _standardised(self, values: Array) -> Tensor:
        return torch.as_tensor(self.schema.encode(values).x)

    def _in_blocks(self, describe: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        """Return ``describe(x, known)`` on the CPU, (parameters, n)."""
        network = self.network

        def on_block(block: Tensor) -> Tensor:
            return describe(block, network.known(block)).T

        rows = x.clamp(-1e30, 1e30) if len(x) else x.new_zeros(1, x.shape[1])
        size = 2 * self._block_size(len(x))
        return in_blocks(on_block, rows, network.device, size, padded=False)[: len(x)].T

    def _described(self, index: int, parameters: Tensor) -> CellDistribution:
        """Turn a cell's parameters (parameters, n) into its distribution. A variable without a cell has none."""
        network = self.network
        variable = self.schema.variables[index]
        cell = self.cell_of.get(index)
        chances = np.ones((1, parameters.shape[1]))
        if cell is not None:
            chances = network.chances(cell, parameters).numpy()
        is_missing = np.arange(len(chances)) == (*variable.missing_levels, -1)[0]
        missing = chances[is_missing].sum(0)
        kept = np.flatnonzero(~is_missing)
        chances = chances[kept] / chances[kept].sum(0)

        if isinstance(variable, Number):
            assert cell is not None
            half = variable.step / 2
            low = -math.inf if variable.floor is None else variable.standard(variable.floor - half)
            high = math.inf if variable.cap is None else variable.standard(variable.cap + half)
            head = replace(network.number(cell, parameters), bounds=(float(low), float(high)))
            return NumberDistribution(variable, head, chances, missing)
        find = partial(self._values_of, index)
        if isinstance(variable, Constant):
            value = np.array([variable.value])
            return LevelDistribution(
                variable.column, chances, missing, value, [variable.value], value, find
            )
        assert isinstance(variable, Category)
        keys = pd.Series(variable.levels).iloc[kept].replace({"true": "1", "false": "0"})
        amounts = pd.to_numeric(keys, errors="coerce").to_numpy(float)
        labels = [variable.labels[level] for level in kept]
        ordered = amounts if np.isfinite(amounts).all() else None
        return LevelDistribution(
            variable.column, chances, missing, kept.astype(float), labels, ordered, find
        )

    def _values_of(self, index: int, given: Array) -> Array:
        variable = self.schema.variables[index]
        if variable.part != "value" and isinstance(variable, Category):
            level = pd.Index(variable.levels).get_indexer(given.astype(str))
            if (level >= 0).all():
                return np.asarray(level, float)
        column = self.schema.by_name[variable.column]
        return column.values(variable, parse_values(column, given), None)

    def sample(
        self,
        values: Array,
        wanted: Array,
        order: Sequence[int],
        rng: np.random.Generator,
        allowed: Mapping[int, Allowed],
    ) -> tuple[Array, Array]:
        """Draw the ``wanted`` cells in place, one variable after another, each given the draws before it.

        Args:
            allowed: What each variable may be; by default anything, or missing.

        Returns:
            The log-density of each row's draws, were they not restricted, (n,); and the chance of what
            was allowed, given the draws before it, (n, variables).
        """
        log_density = np.zeros(len(values))
        chances = np.ones(values.shape)
        for start in range(0, len(values), SAMPLED_ROWS):
            block = slice(start, start + SAMPLED_ROWS)
            x = self._standardised(np.where(wanted[block], np.nan, values[block]))
            for index in order:
                if not len(rows := np.flatnonzero(wanted[block, index])):
                    continue
                variable = self.schema.variables[index]
                if not variable.has_values:
                    values[start + rows, index] = np.nan
                    continue
                draw = self.distribution_given(x[rows], index).draw(
                    rng, allowed.get(index, Allowed())
                )
                values[start + rows, index] = draw.values
                log_density[start + rows] += draw.log_prob
                chances[start + rows, index] = draw.chance
                if coordinates := variable.encode(draw.values).coordinates:
                    x[rows, self.schema.spans[index]] = torch.as_tensor(
                        np.column_stack(coordinates)
                    ).to(x)
        return log_density, chances
