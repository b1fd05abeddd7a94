"""Seeded random numbers that are made on the device that needs them, so that a step waits for no copy."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the CPU's default generator, and put its state back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def seed_device(seed: int, device: torch.device) -> None:
    """Seed the default generators of the CPU and of this device, and leave other GPUs alone."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class Draws:
    """A stream of random numbers, to be used up before another is started.

    A GPU's come from its default generator, which every training step seeds afresh in any case.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self.seed = seed
        self.device = device
        self.generator = None
        if device.type == "cuda":
            seed_device(seed, device)
        else:
            self.generator = torch.Generator().manual_seed(seed)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator, device=self.device)

    def evenly(self, rows: int, count: int) -> Tensor:
        """Draw ``count`` row numbers, none of which comes again before all have come."""
        sizes = [min(count - start, rows) for start in range(0, count, rows)]
        if self.generator is None:
            return torch.cat([self.permutation(rows)[:size] for size in sizes])
        # This takes no time for the rows that are not chosen.
        rng = np.random.default_rng(self.seed)
        return torch.as_tensor(np.concatenate([rng.choice(rows, n, replace=False) for n in sizes]))
