"""Rows from a user's own DataLoader or DataModule."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from ddde.density.features import Layout
from ddde.errors import InputError
from ddde.preparation.images import shared_unit_schema
from ddde.preparation.learned import Learned, schema_for
from ddde.preparation.prepared import PreparedTable
from ddde.schema.schema import Schema
from ddde.schema.variable_fitting import fit_number
from ddde.structure import splits
from ddde.training.data.batches import Blocks, Paired
from ddde.training.data.streaming import BUFFER_CELLS
from ddde.training.paired import PairedDataModule

GATHERED_ROWS = 200_000


def rows_of(batch: Any) -> Tensor:
    """The batch itself, or its first item: the rest are labels or the like."""
    rows = batch[0] if isinstance(batch, list | tuple) and batch else batch
    if not isinstance(rows, Tensor) or rows.ndim < 1:
        raise InputError(
            f"A DataLoader's batch must be a tensor of rows, or start with one; got {type(rows).__name__}."
        )
    return rows


def labelled(batch: Any) -> Sequence[Tensor]:
    """Return a classifier's batch, which must be inputs, labels and perhaps weights."""
    if not (isinstance(batch, list | tuple) and len(batch) in (2, 3)):
        raise InputError(
            f"A classifier's batch must be (inputs, labels) or (inputs, labels, weights); got {type(batch).__name__}."
        )
    return batch


def _from_every_rank(trainer: Trainer, values: Tensor) -> Tensor:
    return torch.cat(
        [trainer.strategy.broadcast(values, rank).cpu() for rank in range(trainer.world_size)]
    )


def gathered(trainer: Trainer, values: Tensor) -> Tensor:
    """Return a value for each evaluated row, once and on every rank, from this rank's values."""
    loader: Any = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
    if isinstance(loader, list | tuple) and len(loader) == 1:
        loader = loader[0]
    if trainer.world_size == 1 or isinstance(loader, Blocks):
        return values
    sampler = getattr(loader, "sampler", None)
    if isinstance(sampler, DistributedSampler):
        # It pads the last round with rows that other ranks have too.
        values = values[: len(range(sampler.rank, len(loader.dataset), sampler.num_replicas))]
    return _from_every_rank(trainer, values.cpu())


def _apart(loader: Any) -> Any:
    """A loader with persistent workers has one iterator, which Lightning is already holding."""
    if not getattr(loader, "persistent_workers", False):
        return loader
    if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
        return DataLoader(loader.dataset, loader.batch_size, collate_fn=loader.collate_fn)
    return DataLoader(
        loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn
    )


def first_batches(trainer: Trainer) -> Iterator[Any]:
    """Yield as many batches of the training loader as memory should hold, and take none from training."""
    trainer.fit_loop.setup_data()
    loader = trainer.train_dataloader
    if not isinstance(loader, Iterable) or isinstance(loader, Iterator | dict):
        raise InputError("train_dataloaders must be one loader that can be gone through again.")
    count = 0
    for batch in _apart(loader):
        rows = rows_of(batch)
        yield batch
        count += len(rows)
        if count >= min(GATHERED_ROWS, BUFFER_CELLS // rows[0].numel()):
            return


class LoaderDataModule(PairedDataModule):
    """The first rows of a loader, to size and start a density on. Training still uses the loader."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__(seed=torch.initial_seed() % 2**32)
        batches = [rows_of(batch).detach().cpu() for batch in first_batches(trainer)]
        self.rows = _from_every_rank(trainer, torch.cat(batches))
        self._scaling = torch.empty(0)

    def load(self, learned: Learned | None) -> PreparedTable:
        if not self.rows.isfinite().all() or len(self.rows) < splits.MIN_ROWS:
            raise InputError(
                f"A DataLoader must give at least {splits.MIN_ROWS} rows, all of finite numbers."
            )
        values = self.rows.reshape(len(self.rows), -1).double().numpy()
        are_images = self.rows.ndim == 4

        def learn() -> Schema:
            if are_images:
                return shared_unit_schema(values)
            return Schema.of_numbers(
                [fit_number(str(i), each, False, False) for i, each in enumerate(values.T)]
            )

        schema = schema_for(learned, learn)
        numbers: list[Any] = schema.variables
        if len(numbers) != values.shape[1]:
            raise InputError(
                f"These rows have {values.shape[1]} numbers, and the module's had {len(numbers)}."
            )
        scaling = [(each.centre, each.scale) for each in numbers]
        self._scaling = torch.tensor(scaling, dtype=torch.float64).T
        more = {"source": "images", "image_shape": tuple(self.rows.shape[1:])} if are_images else {}
        return PreparedTable.of_values(schema, values, self.seed, None, **more)

    def validate_on(self, rows: Tensor) -> None:
        values = rows[: splits.MAX_VALIDATION].double().numpy()
        self._prepared = replace(self.prepared, validation_values=values)

    def paired(self, batch: Any, layout: Layout) -> Paired:
        """Return a training batch: standardised rows, and twice as many uniforms."""
        rows = rows_of(batch)
        centre, scale = self._scaling.to(rows.device)
        x = ((rows.reshape(len(rows), -1) - centre) / scale).float()
        uniform = torch.rand(2 * len(x) * self.needs_uniforms, x.shape[1] + 1, device=x.device)
        return Paired(layout.jitter(x, torch.rand_like(x)), uniform)
