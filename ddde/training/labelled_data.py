"""DataModules for the classifier: a standard image set, or a user's table or class folders."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ddde.errors import InputError, check_positive
from ddde.io.images import image_sets
from ddde.io.images.backbone import DEFAULT_BACKBONE, Backbone
from ddde.io.images.image_files import holds_images
from ddde.io.locations import location
from ddde.io.tables import open_table
from ddde.preparation import labels
from ddde.preparation.labels import PreparedLabels
from ddde.preparation.learned import Learned
from ddde.schema.inference import Hints
from ddde.training.data.base import RowsDataModule
from ddde.training.data.batches import Blocks, ShuffledRows, StepBatches
from ddde.training.data.randomness import derived_seed, seed_device
from ddde.training.data.vicinity import Vicinity

MIN_STEPS = 25


class Weighted(NamedTuple):
    """Inputs (n, d), class indices (n,), and the examples' weights (n,)."""

    inputs: Tensor
    labels: Tensor
    weights: Tensor


class LabelledDataModule(RowsDataModule[PreparedLabels]):
    """A training batch is (inputs, labels, weights). A subclass defines ``load``.

    Args:
        batch_size: Rows a step on each device.
        seed: Decides the split, the batches and the initial weights.

    Attributes:
        weights: One for each training row. Until they are set, they are equal.
        spreads: Set by the module. Unless both are 0, inputs are drawn from a :class:`Vicinity`.
    """

    weights: Tensor | None = None
    spreads = (0.0, 0.0)

    def __init__(self, batch_size: int = 100, seed: int | None = None) -> None:
        super().__init__(seed)
        check_positive(batch_size=batch_size)
        self.batch_size = batch_size

    def train_dataloader(self) -> StepBatches:
        trainer = self.trainer
        assert trainer is not None
        inputs, targets = self.prepared.train
        rows = len(inputs)
        # Only the first rank fits the density that gives the weights.
        weights = trainer.strategy.broadcast(self.weights)
        weights = torch.ones(rows) if weights is None else weights
        parts = [each.to(trainer.strategy.root_device) for each in (inputs, targets, weights)]
        size = min(self.batch_size, rows)
        shuffled = ShuffledRows(trainer, rows, size, self.seed)

        vicinity = Vicinity(parts[0], parts[1], *self.spreads) if any(self.spreads) else None
        neighbours = vicinity.neighbours(parts[0], parts[1]) if vicinity else None

        def build(first: int) -> list[Weighted]:
            index = shuffled.following(first)
            inputs, *others = (each[index] for each in parts)
            if vicinity and neighbours is not None:
                seed_device(derived_seed(self.seed, 1, first, trainer.global_rank), inputs.device)
                drawn = vicinity.drawn(inputs.flatten(0, 1), neighbours[index.flatten()])
                inputs = drawn.view(inputs.shape)
            return [*map(Weighted, inputs, *others)]

        return StepBatches(build, trainer, max(rows // (size * trainer.world_size), MIN_STEPS))

    def val_dataloader(self) -> Any:
        rows = self.prepared.validation
        return Blocks(rows) if len(rows[0]) else []

    def test_dataloader(self) -> Any:
        rows = self.prepared.test
        return Blocks(rows) if len(rows[0]) else []

    def predict_dataloader(self) -> Any:
        return self.test_dataloader()


class ImageSetDataModule(LabelledDataModule):
    """A labelled image set, flattened, with pixels in [-1, 1].

    Args:
        name: mnist, fashion-mnist, cifar10, or an .npz file with x_train, y_train, x_test, y_test.
        root: Where torchvision keeps its sets.
        rows: Use only the first this many training images.
        validation_rows: Hold out the last this many of those.
        noise: The share of training and validation labels to flip to another class at random.
        one_way: Flip that share of the first class to the second instead.
    """

    def __init__(
        self,
        name: str = "mnist",
        root: str = "data",
        rows: int | None = None,
        validation_rows: int = 0,
        noise: float = 0.0,
        one_way: tuple[int, int] | None = None,
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.private = name not in image_sets.TORCHVISION
        self._arguments = name, Path(root), rows, validation_rows, noise, one_way

    def load(self, learned: Learned | None) -> PreparedLabels:
        prepared = labels.prepare_image_set(*self._arguments, self.seed)
        return replace(prepared, grouped=learned.grouped) if learned else prepared


class LabelledFilesDataModule(LabelledDataModule):
    """A table with a label column, or a folder with a subfolder of images for each class.

    A tenth of each class is held out to measure the error.

    Args:
        path: The table or the folder.
        label: The table's label column. Rows where it is missing are left out.
        ignore: Columns to leave out.
        kinds: Columns' kinds, where the inferred one is wrong.
        missing: Further markers of a missing cell.
        decimal: The decimal mark, where the cells leave it open.
        date_order: Whether the day or the month comes first, where the cells leave it open.
        backbone: For images, a timm model's name or "pixels".
        weights: A local weights file for the backbone.
        side: The size that images are resized to.
        encoding: Of a text file, in place of the one that is detected.
        sheet: Of a workbook.
        table, query: Of a database.
    """

    def __init__(
        self,
        path: str | None = None,
        label: str | None = None,
        ignore: list[str] | None = None,
        kinds: dict[str, str] | None = None,
        missing: list[str] | None = None,
        decimal: Literal[".", ","] | None = None,
        date_order: Literal["dmy", "mdy"] | None = None,
        backbone: str = DEFAULT_BACKBONE,
        weights: str | None = None,
        side: int | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        table: str | None = None,
        query: str | None = None,
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.path = path and str(location(path))
        self.label = label
        self.read_by_one_rank = label is not None
        self.backbone = Backbone.chosen(backbone, weights, side)
        self.open = partial(open_table, encoding=encoding, sheet=sheet, table=table, query=query)
        self.hints = Hints.given(ignore, kinds, missing, decimal, date_order)

    def load(self, learned: Learned | None) -> PreparedLabels:
        if self.path is None:
            raise InputError("This config needs a table or a folder: ddde fit DATA -c classifier.")
        path = location(self.path)
        if holds_images(path):
            return labels.prepare_class_folders(path, self.backbone, self.hints, self.seed, learned)
        if self.label is None:
            raise InputError("Name the column to predict with --label.")
        table = self.open(path)
        return labels.prepare_labelled_table(table, self.label, self.hints, self.seed, learned)
