"""DataModules that pair each batch of data with a batch of uniforms."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density import sizing
from ddde.errors import InputError, check_positive
from ddde.history.places import Places
from ddde.history.profile import Profile
from ddde.model.fitted import layout_of, standardised
from ddde.schema.schema import Schema
from ddde.training import splits, toys
from ddde.training.batches import Blocks, StepBatches
from ddde.training.contamination import likely_normal
from ddde.training.rows import RowsDataModule
from ddde.training.streaming import Stream

SIZED_EPOCHS = 10


class Past(NamedTuple):
    """A history's values and places, and the positions among them of the test rows."""

    values: Array
    places: Places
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
        unit_cube: Whether the rows live in the unit cube, which is then the paper's box.
        is_table: Whether the rows are a table's, whose fit also gives conditionals.
        calibrates: Whether the test rows calibrate an anomaly detector.
        is_saved: False for a fit that serves only these very rows, and so may use all that they hold.
        monitored: Held-out values and their anomaly labels, used only to log AUROC.
        past: Every row with its place, if the rows depend on each other.
        profile: The columns' distributions, for a detector of a table.
        roles, first_rows: What each row of the table was used for, and a mark by which to know it.
        stream: The source of half of each batch, if the table is streamed.
        sized_steps: The steps that the module's density and its conditionals need for these rows.
        effort: The factor on the steps that the rows are sized for.
    """

    unit_cube = False
    of_images = False
    is_table = False
    calibrates = False
    is_saved = True
    image_shape: tuple[int, ...] | None = None
    monitored: tuple[Array, Array] | None = None
    contamination = 0.0
    past: Past | None = None
    profile: Profile | None = None
    effort = 1.0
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
        self.batch_size, self.uniform_size = batch_size, uniform_size
        self.steps_per_epoch = steps_per_epoch
        self._streamed_steps = 0
        self.needs_uniforms = True
        self.sized_steps: tuple[int, int] | None = None

    def split(
        self,
        schema: Schema,
        values: Array,
        test: Array,
        rng: np.random.Generator,
        entities: Array | None = None,
    ) -> tuple[Array, Array]:
        """Drop the stated share of anomalies from ``values``, and hold some of the rest out to stop on.

        Returns:
            The positions of the training rows, and of those to stop on.
        """
        if not 0 <= self.contamination <= 0.3:
            raise InputError(
                f"contamination is a share up to 0.3, such as 0.03; got {self.contamination:g}."
            )
        kept = np.arange(len(values))
        if self.contamination:
            x = schema.encode(values).x
            kept = likely_normal(layout_of(schema), x, self.contamination, self.seed)
            values, entities = values[kept], entities if entities is None else entities[kept]
        train, validation = splits.stopping_rows(values, rng, entities)
        self.keep(schema, values[train], values[validation], test)
        return kept[train], kept[validation]

    def keep(self, schema: Schema, train: Array, validation: Array, test: Array) -> None:
        """Take each split as the schema's values (n, variables)."""
        self.schema = schema = self.learned(lambda: schema)
        self.layout = layout_of(schema)
        self.remember(train, validation, test)
        self.train = standardised(schema, train)
        self.validation_values, self.test_values = validation, test
        self.validation = self._held_out(validation)[0]

    def _held_out(self, values: Array) -> tuple[Tensor, Tensor]:
        rows = self.schema.encode(values)
        return torch.as_tensor(rows.x), torch.as_tensor(rows.log_correction)

    @property
    def paces(self) -> tuple[int, int]:
        """The steps an epoch that the density and the conditionals are sized for; equal if the user sized it."""
        if self.batch_size or self.steps_per_epoch:
            return 1, 1
        steps = self.sized_steps or (sizing.schedule(*self.train.shape).steps, 0)
        first, second = (math.ceil(self.effort * (n // SIZED_EPOCHS)) for n in steps)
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
        uniforms = (self.uniform_size or 2 * batch_size) * self.needs_uniforms
        rounded = bool(self.layout.step.any())

        def build(index: Tensor, generator: torch.Generator, number: int) -> tuple[Tensor, Tensor]:
            x = (
                torch.cat([self.train[index], self.stream.rows(number)])
                if self.stream
                else self.train[index]
            )
            if rounded:
                x = self.layout.jitter(x, torch.rand(x.shape, generator=generator))
            return x, torch.rand(uniforms, width + 1, generator=generator)

        return StepBatches(build, self.trainer, rows, batch_size, steps, self.seed)

    def val_dataloader(self) -> Blocks:
        return Blocks(*self._held_out(self.validation_values))

    def test_dataloader(self) -> Blocks:
        return Blocks(*self._held_out(self.test_values))

    def predict_dataloader(self) -> Blocks:
        return self.test_dataloader()


class GivenRows(PairedDataModule):
    """Rows that are already a schema's values. Without ``validation``, some are held out to stop on."""

    def __init__(
        self, schema: Schema, values: Array, validation: Array | None = None, **batches: Any
    ) -> None:
        super().__init__(**batches)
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
    unit_cube = True

    def __init__(self, name: toys.ToyName = "gmm", rows: int = 2048, **batches: Any) -> None:
        super().__init__(**batches)
        check_positive(rows=rows)
        self.truth, self.rows = toys.toy(name), rows

    def load(self) -> None:
        rng = np.random.default_rng(self.seed)
        splits = (self.truth.sample_in_cube(count, rng) for count in (self.rows, 2048, 10_000))
        self.keep(Schema.plain(2), *splits)
