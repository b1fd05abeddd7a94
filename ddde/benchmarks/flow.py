"""zuko's neural spline flow, trained as the density benchmark's peer."""

import copy
from typing import Self

import torch
import zuko

from ddde.arrays import Array

# Transforms, hidden width, bins and the highest rate.
Shape = tuple[int, int, int, float]
SHAPES: tuple[Shape, ...] = ((4, 128, 8, 3e-3), (2, 64, 16, 1e-2), (4, 128, 16, 1e-2))
BATCH = 256
STEPS = 2500
CHECK_EVERY = 100
# Usually its fastest for scoring on two cores, of the powers of two from 1,024 to 16,384.
BLOCK = 8192


class SplineFlow:
    """AdamW with a one-cycle rate, and the best validation weights."""

    def __init__(self, seed: int, steps: int | None = None, shape: Shape = SHAPES[0]) -> None:
        self.seed = seed
        self.steps = steps or STEPS
        self.shape = shape

    def fit(self, rows: Array) -> Self:
        torch.manual_seed(self.seed)
        data = torch.as_tensor(rows, dtype=torch.float32)
        validation = data[: len(data) // 10]
        train = data[len(data) // 10 :]
        transforms, width, bins, rate = self.shape
        self.flow = zuko.flows.NSF(
            data.shape[1], bins=bins, transforms=transforms, hidden_features=(width, width)
        )
        optimiser = torch.optim.AdamW(self.flow.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=self.steps)
        best = -torch.inf
        weights = self.flow.state_dict()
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
                    best = held_out
                    weights = copy.deepcopy(self.flow.state_dict())
        self.flow.load_state_dict(weights)
        self.held_out = best
        return self

    @torch.no_grad()
    def score_samples(self, rows: Array) -> Array:
        blocks = torch.as_tensor(rows, dtype=torch.float32).split(BLOCK)
        return torch.cat([self.flow().log_prob(block) for block in blocks]).numpy()

    @torch.no_grad()
    def sample(self, count: int) -> Array:
        sizes = [min(BLOCK, count - start) for start in range(0, count, BLOCK)]
        return torch.cat([self.flow().sample((size,)) for size in sizes]).numpy()


class TunedFlow:
    """Fitting gives the flow, of the ``SHAPES``, that does best on its validation rows."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def fit(self, rows: Array) -> SplineFlow:
        flows = (SplineFlow(self.seed, shape=shape).fit(rows) for shape in SHAPES)
        return max(flows, key=lambda flow: flow.held_out)
