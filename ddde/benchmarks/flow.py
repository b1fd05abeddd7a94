"""zuko's neural spline flow, trained as the density benchmark's peer."""

import copy
from typing import Self

import torch
import zuko

from ddde.arrays import Array

BATCH = 256
CHECK_EVERY = 100
# Usually its fastest for scoring on two cores, of the powers of two from 1,024 to 16,384.
BLOCK = 8192


class SplineFlow:
    """Four transforms of 128 x 128, AdamW with a one-cycle rate, best validation weights."""

    def __init__(self, seed: int, steps: int = 2500) -> None:
        self.seed, self.steps = seed, steps

    def fit(self, rows: Array) -> Self:
        torch.manual_seed(self.seed)
        data = torch.as_tensor(rows, dtype=torch.float32)
        validation, train = data[: len(data) // 10], data[len(data) // 10 :]
        self.flow = zuko.flows.NSF(data.shape[1], transforms=4, hidden_features=(128, 128))
        optimiser = torch.optim.AdamW(self.flow.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=self.steps)
        best, weights = -torch.inf, self.flow.state_dict()
        for step in range(1, self.steps + 1):
            batch = train[torch.randint(len(train), (BATCH,))]
            optimiser.zero_grad()
            (-self.flow().log_prob(batch).mean()).backward()
            torch.nn.utils.clip_grad_norm_(self.flow.parameters(), 5.0)
            optimiser.step()
            schedule.step()
            if step % CHECK_EVERY == 0:
                held_out = float(self.score_samples(validation.numpy()).mean())
                if held_out > best:
                    best, weights = held_out, copy.deepcopy(self.flow.state_dict())
        self.flow.load_state_dict(weights)
        return self

    @torch.no_grad()
    def score_samples(self, rows: Array) -> Array:
        blocks = torch.as_tensor(rows, dtype=torch.float32).split(BLOCK)
        return torch.cat([self.flow().log_prob(block) for block in blocks]).numpy()

    @torch.no_grad()
    def sample(self, count: int) -> Array:
        sizes = [min(BLOCK, count - start) for start in range(0, count, BLOCK)]
        return torch.cat([self.flow().sample((size,)) for size in sizes]).numpy()
