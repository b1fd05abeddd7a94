"""DataModules that pair each batch of data with a batch of uniforms."""

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density import sizing
from ddde.errors import check_positive
from ddde.model.fitted import layout_of, standardised
from ddde.schema.schema import Schema
from ddde.structure.profile import Profile
from ddde.structure.row_index import RowIndex
from ddde.structure.splits import Splitter
from ddde.training.data import toys
from ddde.training.data.base import RowsDataModule
from ddde.training.data.batches import Blocks, StepBatches
from ddde.training.data.contamination import likely_normal
from ddde.training.data.options import FitOptions
from ddde.training.data.randomness import Draws
from ddde.training.data.streaming import Stream

SIZED_EPOCHS = 10
# This many training rows are also kept in the user's units.
KEPT_ROWS = 10_000


class IndexedRows(NamedTuple):
    """The training data's values and row index, and the positions among them of the test rows."""

    values: Array
    row_index: RowIndex
    held_out: Array


class PairedDataModule(RowsDataModule):
    """A training batch is (rows (N_D, d), uniforms (N_U, d + 1)).

    A subclass's ``load`` calls :meth:`keep`. Held-out rows are standardised, and come with the
    log-density that takes them back to the user's units.

    Args:
        batch_size: N_D on each device. Without it, the batch and the epoch are sized to the data.
        uniform_size: N_U on each device; twice the batch by default.
        steps_per_epoch: One pass over the rows by default, when ``batch_size`` is given.
        seed: Decides the splits, the batches and the initial weights; the run's by default.

    Attributes:
        options: What the fit is for. A subclass sets them from its own arguments.
        monitored: Held-out values and their anomaly labels, used only to log AUROC.
        examples: Some training rows' values and individuals, to set against drawn rows.
        past: Every row with its place, if the rows depend on each other.
        profile: The columns' distributions, for a detector of a table.
        roles, first_rows: What each row of the table was used for, and a mark by which to know it.
        stream: The source of half of each batch, if the table is streamed.
    """

    options = FitOptions()
    image_shape: tuple[int, ...] | None = None
    monitored: tuple[Array, Array] | None = None
    examples: tuple[Array, Array] | None = None
    past: IndexedRows | None = None
    profile: Profile | None = None
    stream: Stream | None = None
    roles: Array | None = None
    first_rows: str | None = None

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
        self._streamed_steps = 0
        self._needs_uniforms = True
        self._sized_steps: tuple[int, int] | None = None

    def size_for(self, density_steps: int, conditionals: bool, uniforms: bool) -> None:
        """Size the epochs and the batches for a module's networks."""
        steps = self.options.conditionals_effort * sizing.conditionals_steps(*self.train.shape)
        conditionals &= not (self.options.calibrated and sizing.is_wide(self.layout))
        self._sized_steps = round(self.options.effort * density_steps), round(steps) * conditionals
        self._needs_uniforms = uniforms

    def split(
        self,
        schema: Schema,
        values: Array,
        test: Array,
        rng: np.random.Generator,
        entities: Array | None = None,
        owners: Array | None = None,
    ) -> tuple[Array, Array]:
        """Drop the stated share of anomalies from ``values``, and hold some of the rest out to stop on.

        Args:
            entities: Keys of the rows that must stay together.
            owners: Keys of the rows' individuals, for a model that will draw such rows.

        Returns:
            The positions of the training rows, and of those to stop on.
        """
        kept = np.arange(len(values))
        if self.options.contamination:
            x = schema.encode(values).x
            kept = likely_normal(layout_of(schema), x, self.options.contamination, self.seed)
            values = values[kept]
            entities = entities if entities is None else entities[kept]
        train, validation = Splitter.of(values, rng, entities).validation()
        self.keep(schema, values[train], values[validation], test)
        if owners is not None:
            some = train[:: 1 + len(train) // KEPT_ROWS]
            self.examples = values[some], owners[kept[some]]
        return kept[train], kept[validation]

    def keep(self, schema: Schema, train: Array, validation: Array, test: Array) -> None:
        """Take each split as the schema's values (n, variables)."""
        self.schema = schema = self.learned(lambda: schema)
        self.layout = layout_of(schema)
        self.remember(train, validation, test)
        self.train = standardised(schema, train)
        self.validation_values = validation
        self.test_values = test
        self.validation = self._held_out(validation)[0]

    def _held_out(self, values: Array) -> tuple[Tensor, Tensor]:
        rows = self.schema.encode(values)
        return torch.as_tensor(rows.x), torch.as_tensor(rows.log_correction)

    @property
    def speed_up(self) -> float:
        """How many times fewer steps a default fit takes, for the larger batch that its ranks make."""
        if self.batch_size or self.steps_per_epoch or self.trainer is None:
            return 1.0
        return sizing.speed_up(len(self.train), self.trainer.world_size)

    @property
    def paces(self) -> tuple[int, int]:
        """The steps an epoch that the density and the conditionals are sized for; equal if the user sized it."""
        if self.batch_size or self.steps_per_epoch:
            return 1, 1
        steps = self._sized_steps or (sizing.schedule(*self.train.shape).steps, 0)
        first, second = (int(count / self.speed_up) // SIZED_EPOCHS for count in steps)
        return max(first, self._streamed_steps), second

    def train_dataloader(self) -> StepBatches:
        assert self.trainer is not None
        rows, width = self.train.shape
        batch_size = min(self.batch_size or sizing.schedule(rows, width).batch_size, rows)
        if self.stream:
            batch_size = min(self.batch_size or self.stream.size, rows)
            self.stream = replace(
                self.stream,
                size=batch_size,
                rank=self.trainer.global_rank,
                world=self.trainer.world_size,
            )
            self._streamed_steps = math.ceil(
                self.stream.steps / max(self.trainer.max_epochs or 1, 1)
            )
        one_pass = max(1, rows // (batch_size * self.trainer.world_size))
        steps = self.steps_per_epoch or max(
            one_pass if self.batch_size else max(self.paces), self._streamed_steps
        )
        uniforms = (self.uniform_size or 2 * batch_size) * self._needs_uniforms
        rounded = bool(self.layout.step.any())

        device = self.trainer.strategy.root_device
        train = self.train.to(device)
        layout = copy.deepcopy(self.layout).to(device)

        def build(index: Tensor, draws: Draws, number: int) -> tuple[Tensor, Tensor]:
            x = train[index]
            if self.stream:
                x = torch.cat([x, self.stream.rows(number).to(device, non_blocking=True)])
            if rounded:
                x = layout.jitter(x, draws.uniform(*x.shape))
            return x, draws.uniform(uniforms, width + 1)

        return StepBatches(build, self.trainer, rows, batch_size, steps, self.seed)

    def val_dataloader(self) -> Blocks:
        return Blocks(*self._held_out(self.validation_values))

    def test_dataloader(self) -> Blocks:
        return Blocks(*self._held_out(self.test_values))

    def predict_dataloader(self) -> Blocks:
        return self.test_dataloader()


class ValuesDataModule(PairedDataModule):
    """Rows that are already a schema's values. Without ``validation``, some are held out to stop on."""

    def __init__(
        self,
        schema: Schema,
        values: Array,
        validation: Array | None = None,
        options: FitOptions = PairedDataModule.options,
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.options = options
        self._given = schema, values, validation

    def load(self) -> None:
        schema, values, validation = self._given
        if validation is None:
            self.split(schema, values, values[:0], np.random.default_rng(self.seed))
        else:
            self.keep(schema, values, validation, values[:0])


class ToyDataModule(PairedDataModule):
    """One of the paper's distributions on the unit square.

    Args:
        name: The distribution.
        rows: Training rows. Validation and test rows are further draws.
    """

    private = False
    options = FitOptions(unit_cube=True)

    def __init__(self, name: toys.ToyName = "gmm", rows: int = 2048, **batches: Any) -> None:
        super().__init__(**batches)
        check_positive(rows=rows)
        self.truth = toys.toy(name)
        self.rows = rows

    def load(self) -> None:
        rng = np.random.default_rng(self.seed)
        splits = (self.truth.sample_in_cube(count, rng) for count in (self.rows, 2048, 10_000))
        self.keep(Schema.plain(2), *splits)
