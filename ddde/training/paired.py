"""DataModules that pair each batch of data with a batch of uniforms."""

import math
from typing import Any

import numpy as np
import torch

from ddde.arrays import Array
from ddde.density import sizing
from ddde.errors import check_positive
from ddde.preparation.learned import Learned
from ddde.preparation.prepared import PreparedTable
from ddde.schema.schema import Schema
from ddde.training.data import toys
from ddde.training.data.base import RowsDataModule
from ddde.training.data.batches import (
    BUILT_TOGETHER,
    Blocks,
    HeldOut,
    Paired,
    ShuffledRows,
    StepBatches,
)
from ddde.training.data.randomness import Draws, derived_seed
from ddde.training.data.streaming import STREAMED_ROWS, Stream

TOY_VALIDATION_ROWS = 2048
TOY_TEST_ROWS = 10_000


class PairedDataModule(RowsDataModule[PreparedTable]):
    """A training batch is (rows (N_D, d), uniforms (N_U, d + 1)). A subclass defines ``load``.

    Args:
        batch_size: N_D on each device. Without it, the batch and the epoch are sized to the data.
        uniform_size: N_U on each device; twice the batch by default.
        steps_per_epoch: One pass over the rows by default, when ``batch_size`` is given.
        seed: Decides the splits, the batches and the initial weights; the run's by default.

    Attributes:
        effort: The factor on the steps of an epoch that is sized to the data.
        for_chain: Set by the module. A chain takes fewer steps than a joint critic.
        needs_uniforms: Set by the module. Only a joint critic is shown the reference's draws.
    """

    effort = 1.0
    for_chain = False
    needs_uniforms = True

    def __init__(
        self,
        batch_size: int | None = None,
        uniform_size: int | None = None,
        steps_per_epoch: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        check_positive(
            batch_size=batch_size, uniform_size=uniform_size, steps_per_epoch=steps_per_epoch
        )
        self.batch_size = batch_size
        self.uniform_size = uniform_size
        self.steps_per_epoch = steps_per_epoch

    @property
    def speed_up(self) -> float:
        """How many times fewer steps a default fit takes, for the larger batch that its ranks make."""
        if self.batch_size or self.steps_per_epoch or self.trainer is None:
            return 1.0
        return sizing.speed_up(len(self.prepared.train), self.trainer.world_size)

    def _steps(self, batch_size: int, stream: Stream | None) -> int:
        """Return the steps of an epoch. Over the whole fit, a stream gives every row."""
        assert self.trainer is not None
        rows, width = self.prepared.train.shape
        if self.steps_per_epoch:
            return self.steps_per_epoch
        if self.batch_size:
            steps = rows // (batch_size * self.trainer.world_size)
        else:
            total = round(self.effort * sizing.density_steps(rows, width, self.for_chain))
            steps = int(total / self.speed_up) // sizing.EPOCHS
        if stream:
            steps = max(steps, math.ceil(stream.steps / max(self.trainer.max_epochs or 1, 1)))
        return max(steps, 1)

    def train_dataloader(self) -> StepBatches:
        trainer = self.trainer
        assert trainer is not None
        prepared = self.prepared
        rows, width = prepared.train.shape
        usual = STREAMED_ROWS if prepared.streamed else sizing.schedule(rows, width).batch_size
        batch_size = min(self.batch_size or usual, rows)
        uniform_size = (self.uniform_size or 2 * batch_size) if self.needs_uniforms else 0
        stream = None
        if prepared.streamed:
            place = trainer.global_rank, trainer.world_size
            stream = Stream(*prepared.streamed, self.seed, batch_size, *place)

        device = trainer.strategy.root_device
        train = prepared.train.to(device)
        layout = prepared.layout.to(device)
        is_rounded = any(feature.step for feature in layout.features)
        shuffled = ShuffledRows(trainer, rows, batch_size, self.seed)

        def build(first: int) -> list[Paired]:
            parts = [*train[shuffled.following(first)]]
            if stream:
                streamed = (stream.rows(first + ahead) for ahead in range(BUILT_TOGETHER))
                pairs = zip(parts, streamed, strict=True)
                parts = [
                    torch.cat([own, more.to(device, non_blocking=True)]) for own, more in pairs
                ]
            draws = Draws(derived_seed(self.seed, 1, first, trainer.global_rank), device)
            if is_rounded:
                x = torch.cat(parts)
                parts = [*layout.jitter(x, draws.uniform(*x.shape)).split([*map(len, parts)])]
            return [*map(Paired, parts, draws.uniform(BUILT_TOGETHER, uniform_size, width + 1))]

        return StepBatches(build, trainer, self._steps(batch_size, stream))

    def _held_out(self, values: Array) -> Blocks:
        rows = self.prepared.schema.encode(values)
        return Blocks(HeldOut(torch.as_tensor(rows.x), torch.as_tensor(rows.log_correction)))

    def val_dataloader(self) -> Blocks:
        return self._held_out(self.prepared.validation_values)

    def test_dataloader(self) -> Blocks:
        return self._held_out(self.prepared.test_values)

    def predict_dataloader(self) -> Blocks:
        return self.test_dataloader()


class PreparedDataModule(PairedDataModule):
    """Rows that are already prepared."""

    def __init__(self, prepared: PreparedTable, **batches: Any) -> None:
        super().__init__(seed=prepared.seed, **batches)
        self._prepared = prepared

    def load(self, learned: Learned | None) -> PreparedTable:
        return self.prepared


class ToyDataModule(PairedDataModule):
    """One of the paper's distributions on the unit square.

    Args:
        name: The distribution.
        rows: Training rows. Validation and test rows are further draws.
    """

    private = False

    def __init__(self, name: toys.ToyName = "gmm", rows: int = 2048, **batches: Any) -> None:
        super().__init__(**batches)
        check_positive(rows=rows)
        self.truth = toys.toy(name)
        self.rows = rows

    def load(self, learned: Learned | None) -> PreparedTable:
        rng = np.random.default_rng(self.seed)
        train = self.truth.sample_in_cube(self.rows, rng)
        validation = self.truth.sample_in_cube(TOY_VALIDATION_ROWS, rng)
        test = self.truth.sample_in_cube(TOY_TEST_ROWS, rng)
        schema = learned.schema if learned and learned.schema else Schema.plain(2)
        return PreparedTable.of(schema, train, validation, test, self.seed, unit_cube=True)
