"""Training batches derived from the step alone, so that a resumed run sees what an unbroken one would."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from ddde.training.data.randomness import Draws, derived_seed

# Building this many batches at once costs little more than building one.
BUILT_TOGETHER = 16
EVALUATED_ROWS = 2048


class Paired(NamedTuple):
    """Standardised rows (N_D, d), and uniforms (N_U, d + 1) from which a reference draws its own."""

    rows: Tensor
    uniform: Tensor


class HeldOut(NamedTuple):
    """Standardised rows (n, d), and what takes their log-density back to the user's units (n,)."""

    rows: Tensor
    log_correction: Tensor


class StepBatches:
    """An epoch of ``steps`` batches, each of which follows from its number in the run.

    Args:
        build: Makes ``BUILT_TOGETHER`` consecutive batches from the number of the first.
    """

    def __init__(self, build: Callable[[int], Sequence[Any]], trainer: Trainer, steps: int) -> None:
        self.build = build
        self.trainer = trainer
        self.steps = steps
        self._built: dict[int, Any] = {}

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Any]:
        parts = self.trainer.accumulate_grad_batches
        while True:
            step = self.trainer.global_step
            for part in range(parts):
                yield self.batch(step * parts + part)
                if self.trainer.global_step != step:
                    break

    def batch(self, number: int) -> Any:
        if number not in self._built:
            first = number - number % BUILT_TOGETHER
            self._built = dict(enumerate(self.build(first), first))
        return self._built[number]

    # The step is the only state. These two tell Lightning that resuming mid-epoch is safe.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class ShuffledRows:
    """The row numbers of each batch. Ranks take disjoint slices of one shuffled order."""

    def __init__(self, trainer: Trainer, rows: int, batch_size: int, seed: int) -> None:
        self.trainer = trainer
        self.rows = rows
        self.batch_size = batch_size
        self.seed = seed
        self._sweep = -1
        self._order = torch.empty(0)

    def _of_batch(self, number: int) -> Tensor:
        place = number * self.trainer.world_size + self.trainer.global_rank
        sweep, position = divmod(place, max(self.rows // self.batch_size, 1))
        if sweep != self._sweep:
            draws = Draws(derived_seed(self.seed, 0, sweep), self.trainer.strategy.root_device)
            self._sweep = sweep
            self._order = draws.permutation(self.rows)
        start = position * self.batch_size
        return self._order[start : start + self.batch_size]

    def following(self, first: int) -> Tensor:
        """Return those of the batches from ``first`` on, (BUILT_TOGETHER, batch_size), on the device."""
        return torch.stack([self._of_batch(first + ahead) for ahead in range(BUILT_TOGETHER)])


class Blocks:
    """All rows in order, whole on every rank: no padding, so metrics are exact for any row count."""

    def __init__(self, whole: tuple[Tensor, ...]) -> None:
        parts = zip(*(tensor.split(EVALUATED_ROWS) for tensor in whole), strict=True)
        self.blocks = [HeldOut(*each) if isinstance(whole, HeldOut) else each for each in parts]

    def __len__(self) -> int:
        return len(self.blocks)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        return iter(self.blocks)
