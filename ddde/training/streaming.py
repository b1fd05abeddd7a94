"""Every row of a Parquet table that does not fit in memory, a buffer of row groups at a time.

A step's rows follow from its number, the rank and the seed, so a stream resumes exactly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.io.parquet import Dataset, Piece
from ddde.io.tables import Chunk, Table
from ddde.training.batches import derived_seed

BUFFER_CELLS = 20_000_000


@dataclass
class Stream:
    """``rows_of`` gives a chunk's standardised rows, without those that are held out or cannot be read."""

    dataset: Dataset
    rows_of: Callable[[Chunk], Tensor]
    seed: int
    size: int = 512
    rank: int = 0
    world: int = 1

    def __post_init__(self) -> None:
        self._held: tuple[tuple[int, int], Tensor] = ((-1, -1), torch.empty(0))

    def _buffers(self, rank: int) -> list[list[Piece]]:
        """A rank's row groups, from all over the table. With fewer groups than ranks, each reads them all."""
        pieces = self.dataset.pieces
        order = np.random.default_rng([self.seed, 4]).permutation(len(pieces))
        buffers: list[list[Piece]] = [[]]
        most = BUFFER_CELLS // max(len(self.dataset.schema), 10)
        for piece in (
            pieces[i] for i in (order[rank :: self.world] if self._shared_out else order)
        ):
            if buffers[-1] and sum(each.rows for each in buffers[-1]) + piece.rows > most:
                buffers.append([])
            buffers[-1].append(piece)
        return buffers

    @property
    def _shared_out(self) -> bool:
        return len(self.dataset.pieces) >= self.world

    def _ends(self, buffers: list[list[Piece]]) -> Array:
        """The step at which each buffer is used up."""
        taken = self.size * (1 if self._shared_out else self.world)
        return np.cumsum([math.ceil(sum(piece.rows for piece in each) / taken) for each in buffers])

    @cached_property
    def _own(self) -> tuple[list[list[Piece]], Array]:
        buffers = self._buffers(self.rank)
        return buffers, self._ends(buffers)

    @property
    def steps(self) -> int:
        """After which every rank has been through its rows."""
        return max(int(self._ends(self._buffers(rank))[-1]) for rank in range(self.world))

    def _read(self, piece: Piece) -> list[Tensor]:
        tidy = Table(
            lambda: (next(iter(Table.of(each).batches())) for each in self.dataset.batches(piece))
        )
        return [self.rows_of(Chunk(cells, piece.start + rows)) for cells, rows in tidy.chunks()]

    def rows(self, step: int) -> Tensor:
        buffers, ends = self._own
        sweep, place = divmod(step, int(ends[-1]))
        number = int(np.searchsorted(ends, place, "right"))
        if self._held[0] != (sweep, number):
            self._held = (sweep, number), torch.empty(0)
            x = torch.cat([part for piece in buffers[number] for part in self._read(piece)])
            x = x[
                torch.randperm(
                    len(x),
                    generator=torch.Generator().manual_seed(
                        derived_seed(self.seed, 5, sweep, number)
                    ),
                )
            ]
            self._held = (sweep, number), x if self._shared_out else x[self.rank :: self.world]
        x, first = self._held[1], (place - (ends[number - 1] if number else 0)) * self.size
        return x[(first + torch.arange(self.size)) % len(x)] if len(x) else x
