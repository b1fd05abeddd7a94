"""Training the critic from which :func:`ddde.mutual_information` is read."""

from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from ddde.density.dependence import DependenceCritic, Pairs
from ddde.training import schedules
from ddde.training.averaging import Averaging, KeepBest
from ddde.training.base_module import BaseModule
from ddde.training.captured_step import Loss
from ddde.training.data.batches import EVALUATED_ROWS, ShuffledRows, StepBatches
from ddde.training.data.randomness import seeded
from ddde.training.trainer import train_quietly

EPOCHS = 20
STEPS_PER_EPOCH = 40
BATCH_SIZE = 256
PATIENCE = 8
# In nats over all rows: what a column must add to be kept.
COLUMN_PRICE = 3.0


class Sides(NamedTuple):
    """Rows of x and their rows of y, which are also each other's reference."""

    x: Tensor
    y: Tensor


class PairsDataModule(LightningDataModule):
    """Batches of both sides of shuffled rows."""

    def __init__(self, train: Pairs, held_out: Pairs, seed: int) -> None:
        super().__init__()
        self.train = train
        self.held_out = (held_out[0][:EVALUATED_ROWS], held_out[1][:EVALUATED_ROWS])
        self.seed = seed

    def train_dataloader(self) -> StepBatches:
        trainer = self.trainer
        assert trainer is not None
        x, y = (side.to(trainer.strategy.root_device) for side in self.train)
        shuffled = ShuffledRows(trainer, len(x), min(BATCH_SIZE, len(x)), self.seed)

        def build(first: int) -> list[Sides]:
            return [Sides(x[rows], y[rows]) for rows in shuffled.following(first)]

        return StepBatches(build, trainer, STEPS_PER_EPOCH)

    def val_dataloader(self) -> DataLoader[Pairs]:
        whole: Any = [self.held_out]
        return DataLoader(whole, batch_size=None)


class DependenceModule(BaseModule):
    """Maximises the bound. The Gaussian start is kept unless training does better on held-out rows."""

    monitored = "val/negative_bound"
    clip = 5.0
    held_out_likelihood: Tensor

    def __init__(self, data: PairsDataModule) -> None:
        super().__init__()
        self.rows = len(data.train[0])
        with seeded(data.seed), torch.no_grad():
            critic = DependenceCritic(data.train, data.held_out)
            self.network.adopt(critic)
            start = critic.guarded_log_ratios(*data.held_out)
            # A few rows would pass a critic by chance, so it pays the price of one more column.
            self.network.best_likelihood.copy_(start.mean() + COLUMN_PRICE / len(start))

    def loss(self, batch: Pairs) -> Loss:
        critic = self.network.trained
        bound = critic.log_ratios(*batch).mean()
        return Loss(COLUMN_PRICE / self.rows * critic.complexity() - bound, {"bound": bound})

    def training_step(self, batch: Pairs, batch_idx: int) -> Tensor:
        return self.run_step(self.loss, batch)

    def validation_step(self, batch: Pairs, batch_idx: int) -> None:
        self.held_out_likelihood = self.network.averaged.guarded_log_ratios(*batch).mean()
        self.log(self.monitored, -self.held_out_likelihood, batch_size=1)

    def on_divergence(self) -> None:
        """Where one side fixes the other, the critic sharpens without end. The best one so far stands."""
        self.trainer.should_stop = True

    def configure_optimizers(self) -> Any:
        optimiser = torch.optim.AdamW(self.trainable(), 0.01, weight_decay=0.1, fused=True)
        return self.optimisation(optimiser, schedules.trapezoid(self.trainer))

    def configure_callbacks(self) -> list[Callback]:
        return [Averaging(), KeepBest(PATIENCE)]


def fit_dependence(train: Pairs, held_out: Pairs, seed: int) -> DependenceCritic:
    """Return the critic that did best on the held-out rows, on the CPU."""
    data = PairsDataModule(train, held_out, seed)
    module = DependenceModule(data)
    train_quietly(module, data, EPOCHS)
    critic: DependenceCritic = module.cpu().network.chosen
    return critic
