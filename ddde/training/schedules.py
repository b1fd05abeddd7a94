"""Learning-rate schedules."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from lightning.pytorch import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

WARM_UP_STEPS = 8
FALLING_SHARE = 0.7


class _Float32Rates(LambdaLR):
    """A captured step holds its rate in float32, so an eager one rounds its rate in the same way."""

    def get_lr(self) -> list[Any]:
        return [float(np.float32(rate)) for rate in super().get_lr()]


class Schedule(NamedTuple):
    """The factor on the peak learning rate, by the number of steps or of epochs so far."""

    factor: Callable[[int], float]
    interval: Literal["step", "epoch"]

    def config(self, optimiser: Optimizer) -> dict[str, Any]:
        """Return Lightning's description of the scheduler."""
        return {"scheduler": _Float32Rates(optimiser, self.factor), "interval": self.interval}


def trapezoid(trainer: Trainer) -> Schedule:
    """A short warm-up, a plateau, and a linear fall over the last 70% of the steps."""
    # A Trainer that fits again goes on counting, but makes a new scheduler.
    first = trainer.global_step
    total = trainer.estimated_stepping_batches

    def factor(step: int) -> float:
        left = max(1 - (first + step) / max(total, 1), 0.0) if total > 0 else 1.0
        return min((step + 1) / WARM_UP_STEPS, 1.0, left / FALLING_SHARE + 0.01)

    return Schedule(factor, "step")


def staircase(trainer: Trainer, decay: float, epochs: int) -> Schedule:
    """The rate is multiplied by ``decay`` after every ``epochs``."""
    first = trainer.current_epoch
    return Schedule(lambda epoch: decay ** ((first + epoch) // epochs), "epoch")
