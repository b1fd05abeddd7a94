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
from ddde.training.data.randomness import derived_seed

# The most cells that are held in memory, of rows that come a few at a time.
BUFFER_CELLS = 20_000_000
STREAMED_ROWS = 512
EVEN = 0.7


@dataclass
class Stream:
    """``rows_of`` gives a chunk's standardised rows, without those that are held out or cannot be read."""

    dataset: Dataset
    rows_of: Callable[[Chunk], Tensor]
    seed: int
    size: int
    rank: int
    world: int

    def __post_init__(self) -> None:
        self._held: tuple[tuple[int, int], Tensor] = ((-1, -1), torch.empty(0))

    @cached_property
    def _shares(self) -> list[list[Piece]]:
        """Each rank's row groups, in random order; or one list for all, if they cannot be shared out evenly."""
        pieces = self.dataset.pieces
        rows = np.zeros(self.world)
        order = np.random.default_rng([self.seed, 4]).permutation(len(pieces))
        shuffled = [pieces[index] for index in order]
        shares: list[list[Piece]] = [[] for _ in rows]
        for piece in shuffled:
            shares[rank := int(rows.argmin())].append(piece)
            rows[rank] += piece.rows
        return shares if rows.min() >= EVEN * rows.max() else [shuffled]

    @property
    def _shared_out(self) -> bool:
        return len(self._shares) == self.world

    def _buffers(self, rank: int) -> list[list[Piece]]:
        buffers: list[list[Piece]] = [[]]
        most = BUFFER_CELLS // max(len(self.dataset.schema), 10)
        for piece in self._shares[rank * self._shared_out]:
            if buffers[-1] and sum(each.rows for each in buffers[-1]) + piece.rows > most:
                buffers.append([])
            buffers[-1].append(piece)
        return buffers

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
            generator = torch.Generator().manual_seed(derived_seed(self.seed, 5, sweep, number))
            x = x[torch.randperm(len(x), generator=generator)]
            self._held = (sweep, number), x if self._shared_out else x[self.rank :: self.world]
        x = self._held[1]
        first = (place - (ends[number - 1] if number else 0)) * self.size
        return x[first : first + self.size]
