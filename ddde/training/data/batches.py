"""Training batches derived from the step alone, so that a resumed run sees what an unbroken one would."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from ddde.training.data.randomness import Draws, derived_seed

# Between steps the network's weights fill the processor's cache, and push out the code that builds a
# batch. Building several at once fetches it less often.
BUILT_TOGETHER = 8


class StepBatches:
    """An epoch of ``steps`` batches. Ranks take disjoint slices of one shuffled order of the rows.

    Indices and random numbers are made on the Trainer's device.

    Args:
        build: Makes a batch from row indices, random numbers private to this rank and step, and its number.
    """

    def __init__(
        self,
        build: Callable[[Tensor, Draws, int], Any],
        trainer: Trainer,
        rows: int,
        batch_size: int,
        steps: int,
        seed: int,
    ) -> None:
        self.build = build
        self.trainer = trainer
        self.seed = seed
        self.rows = rows
        self.batch_size = batch_size
        self.steps = steps
        self._order: tuple[int, Tensor] = (-1, torch.empty(0))
        self.device = trainer.strategy.root_device
        self._built: dict[int, Any] = {}

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Any]:
        while True:
            step = self.trainer.global_step
            for part in range(self.trainer.accumulate_grad_batches):
                yield self.batch(step * self.trainer.accumulate_grad_batches + part)
                if self.trainer.global_step != step:
                    break

    def batch(self, number: int) -> Any:
        if number not in self._built:
            self._built = {n: self._draw(n) for n in range(number, number + BUILT_TOGETHER)}
        return self._built.pop(number)

    def _draw(self, number: int) -> Any:
        rank = self.trainer.global_rank
        world = self.trainer.world_size
        sweep, position = divmod(number * world + rank, max(self.rows // self.batch_size, 1))
        if self._order[0] != sweep:
            order = Draws(derived_seed(self.seed, 0, sweep), self.device).permutation(self.rows)
            self._order = (sweep, order)
        draws = Draws(derived_seed(self.seed, 1, number, rank), self.device)
        start = position * self.batch_size
        return self.build(self._order[1][start : start + self.batch_size], draws, number)

    # The step is the only state. These two tell Lightning that resuming mid-epoch is safe.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class Blocks:
    """All rows in order, whole on every rank: no padding, so metrics are exact for any row count."""

    def __init__(self, *tensors: Tensor, size: int = 2048) -> None:
        self.blocks = list(zip(*(tensor.split(size) for tensor in tensors), strict=True))

    def __len__(self) -> int:
        return len(self.blocks)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        return iter(self.blocks)
