"""The time of a ``paper/gmm`` training step, in DDDE and in two loops that do nothing else."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import wandb
from lightning.pytorch import LightningDataModule, LightningModule
from torch import Tensor

from ddde.benchmarks.bench import median_seconds, recipe
from ddde.density import bound
from ddde.density.critics import perceptron
from ddde.density.row_blocks import fast_arithmetic
from ddde.training import tracking
from ddde.training.module import DDDEModule
from ddde.training.paired import ToyDataModule
from ddde.training.trainer import train_quietly

EPOCHS = 10
EPOCH_STEPS = 64
REPEATS = 9


class _Bare(LightningModule):
    """The recipe's critic, loss and optimiser."""

    def __init__(self) -> None:
        super().__init__()
        self.critic = perceptron([2, 512, 512, 1])
        self.log_a = torch.full((1,), -torch.inf)

    def configure_optimizers(self) -> torch.optim.Adam:
        return torch.optim.Adam(self.parameters(), fused=True)

    def training_step(self, batch: Tensor) -> Tensor:
        log_f = bound.log_elu_plus_one(self.critic(batch), 1e-20)
        log_mean_f = bound.log_mean(log_f[32:])
        self.log_a.copy_(bound.moving_average(self.log_a, log_mean_f.detach(), 0.9999))
        return -bound.linearised_bound(log_f[:32], log_mean_f, self.log_a)


class _Batches(LightningDataModule):
    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.rows = rows

    def train_dataloader(self) -> Iterator[Tensor]:
        for _ in range(EPOCHS * EPOCH_STEPS):
            yield torch.cat([self.rows[torch.randint(len(self.rows), (32,))], torch.rand(64, 2)])


def _loop(module: _Bare, batches: _Batches) -> None:
    optimiser = module.configure_optimizers()
    for batch in batches.train_dataloader():
        optimiser.zero_grad()
        module.training_step(batch).backward()
        optimiser.step()


def seconds() -> tuple[float, float, float]:
    """Medians for DDDE with W&B logging, for the bare loop under Lightning, and for the bare loop."""
    settings, arguments, _ = recipe("paper/gmm")
    data = ToyDataModule(**arguments)
    batches = _Batches(data.prepared.train)
    with TemporaryDirectory() as scratch, fast_arithmetic():
        logger = tracking.logger_for(tracking.Tracking(group="speed"), Path(scratch), resume=False)
        options: dict[str, Any] = {"logger": logger, "limit_val_batches": 0, "accelerator": "cpu"}
        jobs = (
            lambda: train_quietly(DDDEModule(**settings), data, EPOCHS, **options),
            lambda: train_quietly(_Bare(), batches, 1, accelerator="cpu"),
            lambda: _loop(_Bare(), batches),
        )
        times = median_seconds(jobs, REPEATS)
        wandb.teardown()
    ours, lightning, bare = (each / (EPOCHS * EPOCH_STEPS) for each in times)
    return ours, lightning, bare
