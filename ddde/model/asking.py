"""Putting questions to a model's conditionals: from the schema's values to distributions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density import slips
from ddde.density.blocks import side_by_side
from ddde.density.conditionals import Conditionals, Outputs
from ddde.io.arrow import from_frame
from ddde.model.distributions import LevelDistribution
from ddde.model.number_distribution import NumberDistribution
from ddde.schema import cells
from ddde.schema.cells import Reading
from ddde.schema.columns import Column
from ddde.schema.schema import Schema
from ddde.schema.variables import Category, Constant, Number

BLOCK_CELLS, GPU_BLOCKS = 12_000, 32
Answer = NumberDistribution | LevelDistribution


def reading_of(column: Column, given: Array) -> Reading:
    """Of a program's own values, such as the y of ``log_prob(y)``."""
    table: Any = from_frame(pd.DataFrame({"y": given}).infer_objects())
    return column.read(cells.series(table["y"], pd.RangeIndex(len(given))))


@dataclass
class Asking:
    """A variable's index is the schema's. Blank, unreadable and unseen values count as unknown.

    Attributes:
        screened: Whether :meth:`log_odds` are :func:`ddde.density.slips.screened_log_odds`.
        padded: Whether every block has one size, so that a row's result does not depend on the
            rows that are asked about with it, even in its last digits.
    """

    schema: Schema
    network: Conditionals
    screened: bool = False
    padded: bool = True

    @cached_property
    def variables(self) -> Array:
        """The variable of each of the network's cells. One that never varied has no cell."""
        return np.flatnonzero([span.stop > span.start for span in self.schema.spans])

    @cached_property
    def cell_of(self) -> dict[int, int]:
        return {int(variable): cell for cell, variable in enumerate(self.variables)}

    @cached_property
    def scaling(self) -> Tensor:
        """What :func:`ddde.density.slips.explanations` needs to know of the numbers' units."""
        numbers = [v for v in self.schema.variables if isinstance(v, Number)]
        each = [
            (v.centre / v.scale, (v.grid or v.whole) / v.scale, v.part == "value") for v in numbers
        ]
        return torch.tensor(each, dtype=torch.float64).reshape(-1, 3).T[..., None]

    def explained(
        self,
        x: Tensor,
        hidden: Tensor | None = None,
        then: Callable[[Tensor], Tensor] = lambda each: each,
    ) -> Tensor:
        """log q of each account of each cell of standardised rows, (accounts, n, cells), or ``then`` of it."""

        moving = torch.as_tensor(~self.schema.judged[self.variables])

        def on_block(outputs: Outputs, block: Tensor, _: Tensor) -> Tensor:
            scaling = self.scaling.to(block.device)
            found = slips.explanations(self.network, outputs, block, scaling).cpu()
            found[: slips.RIGHT, :, moving], found[slips.RIGHT :, :, moving] = 0, slips.NEVER
            return then(found)

        if moving.any():
            hidden = moving.expand(len(x), -1) if hidden is None else hidden | moving
        return torch.cat(self.passes(x, on_block, hidden), -2)[..., : len(x), :]

    def cell_log_odds(self, x: Tensor) -> Tensor:
        """That each cell is wrong, at the prior rates, (n, cells)."""
        if not self.screened:
            return self.explained(x, then=partial(slips.log_odds, rates=slips.RATES[:, None, None]))
        moving = torch.as_tensor(~self.schema.judged[self.variables])

        def on_block(outputs: Outputs, block: Tensor, _: Tensor) -> Tensor:
            return slips.screened_log_odds(
                self.network, outputs, block, self.scaling.to(block.device)
            ).cpu()

        found = torch.cat(
            self.passes(x, on_block, moving.expand(len(x), -1) if moving.any() else None)
        )
        return found[: len(x)].masked_fill(moving, slips.NEVER)

    def log_odds(self, values: Array, hidden: Array | None = None) -> Array:
        """The same for each variable, with what training never showed; a ``hidden`` one has none."""
        rows = self.schema.encode(values)
        found = slips.novel_log_odds(rows.novelty)
        if len(values):
            own = self.cell_log_odds(torch.as_tensor(rows.x)).numpy()
            found[:, self.variables] = np.maximum(found[:, self.variables], own)
        return found if hidden is None else np.where(hidden, -np.inf, found)

    def passes(
        self, x: Tensor, use: Callable[[Outputs, Tensor, Tensor], Any], hidden: Tensor | None = None
    ) -> list[Any]:
        """``use(outputs, rows, positions)`` on blocks. If they are padded, the last repeats its last row."""
        network = self.network
        size = min(max(BLOCK_CELLS // network.cells, 8), 1000) * (
            1 if network.device.type == "cpu" else GPU_BLOCKS
        )
        if len(x) == 1 or not self.padded:
            size = min(size, max(len(x), 1))

        def on_block(start: int) -> Any:
            rows = torch.arange(start, start + size).clamp_max(len(x) - 1)
            block = x[rows].to(network.device)
            known = network.known(block)
            known = known if hidden is None else known & ~hidden[rows].to(known.device)
            return use(network(block, known), block, rows)

        return side_by_side(on_block, range(0, len(x), size), network.device)

    def distributions(
        self, values: Array, wanted: Array, asked: Sequence[int] = ()
    ) -> Iterator[tuple[int, Answer]]:
        """Each variable with a ``wanted`` cell, (n, variables), and its conditional on those rows.

        Args:
            asked: The variables to answer for, if some may be wanted in no row.
        """
        asked = asked or np.flatnonzero(wanted.any(0)).tolist()
        some = wanted.any(1) | (np.arange(len(wanted)) == 0)
        values, wanted = values[some], wanted[some]
        modelled = [index for index in asked if index in self.cell_of]

        def pick(outputs: Outputs, _: Tensor, positions: Tensor) -> list[Tensor]:
            rows = slice(int(positions[0]), int(positions[-1]) + 1)
            return [
                self.network.parameters_of(
                    outputs, self.cell_of[index], np.flatnonzero(wanted[rows, index])
                )
                for index in modelled
            ]

        blocks = (
            self.passes(torch.as_tensor(self.schema.encode(values).x), pick) if modelled else []
        )
        found = dict(zip(modelled, zip(*blocks, strict=True), strict=True))
        for index in asked:
            parts = found.get(index, [torch.zeros(1, int(wanted[:, index].sum()))])
            yield index, self._distribution(index, torch.cat(parts, 1).cpu())

    def distribution(self, values: Array, index: int) -> Answer:
        wanted = np.broadcast_to(np.arange(values.shape[1]) == index, values.shape)
        return next(self.distributions(values, wanted))[1]

    def _distribution(self, index: int, parameters: Tensor) -> Answer:
        variable, cell = self.schema.variables[index], self.cell_of.get(index)
        chances = np.ones((1, parameters.shape[1]))
        if cell is not None:
            chances = self.network.chances(cell, parameters).numpy()
        blank = (*variable.blank_levels, -1)[0]
        kept = np.flatnonzero(np.arange(len(chances)) != blank)
        chances = chances[kept] / chances[kept].sum(0)
        if isinstance(variable, Number):
            assert cell is not None
            half = variable.step / 2
            low = -math.inf if variable.floor is None else variable.standard(variable.floor - half)
            high = math.inf if variable.cap is None else variable.standard(variable.cap + half)
            number = replace(
                self.network.number(cell, parameters), bounds=(float(low), float(high))
            )
            return NumberDistribution(variable, number, chances)
        find = partial(self._values_of, index)
        if isinstance(variable, Constant):
            value = np.array([variable.value])
            return LevelDistribution(variable.column, chances, value, [variable.value], value, find)
        assert isinstance(variable, Category)
        keys = pd.Series(variable.levels).iloc[kept].replace({"true": "1", "false": "0"})
        amounts = pd.to_numeric(keys, errors="coerce").to_numpy(float)
        labels = [variable.labels[level] for level in kept]
        ordered = amounts if np.isfinite(amounts).all() else None
        return LevelDistribution(
            variable.column, chances, kept.astype(float), labels, ordered, find
        )

    def _values_of(self, index: int, given: Array) -> Array:
        variable = self.schema.variables[index]
        if variable.part != "value" and isinstance(variable, Category):
            level = pd.Index(variable.levels).get_indexer(given.astype(str))
            if (level >= 0).all():
                return np.asarray(level, float)
        column = self.schema.by_name[variable.column]
        return column.values(variable, reading_of(column, given), None)
