"""DataModules for the classifier: a standard image set, or a user's table or class folders."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.errors import InputError, check_positive
from ddde.io.arrow import beside
from ddde.io.images import image_sets
from ddde.io.images.backbone import DEFAULT_BACKBONE, Backbone
from ddde.io.images.image_files import ImageFolder, holds_images
from ddde.io.locations import location
from ddde.io.tables import Chunk, open_table
from ddde.model.fitted_classifier import network_inputs
from ddde.schema import reader
from ddde.schema.inference import Hints
from ddde.schema.schema import Schema
from ddde.structure.splits import Splitter
from ddde.training.data import class_labels, table_splits
from ddde.training.data.base import RowsDataModule
from ddde.training.data.batches import Blocks, StepBatches
from ddde.training.image_data import features_of, shared_unit_schema
from ddde.training.table_data import parse_table, rows_to_fit

MIN_STEPS = 25
HELD_OUT_EVERY = 10


class LabelledDataModule(RowsDataModule):
    """A training batch is (inputs, labels, weights). Set ``weights`` after ``setup``.

    Args:
        batch_size: Rows a step on each device.
        seed: Decides the split, the batches and the initial weights.

    Attributes:
        values, labels: Every labelled row, as the schema's values and as class indices.
        trains: Which of those rows are trained on; the others validate.
        names: What to show of each row in a list of suspect labels.
    """

    image_shape: tuple[int, ...] | None = None

    def __init__(self, batch_size: int = 100, seed: int | None = None) -> None:
        super().__init__(seed)
        check_positive(batch_size=batch_size)
        self.batch_size = batch_size

    def keep(
        self, schema: Schema, values: Array, labels: Array, classes: list[Any], trains: Array
    ) -> None:
        if len(classes) < 2:
            raise InputError("A classifier needs at least two classes.")
        self.schema = schema = self.learned(lambda: schema)
        self.remember(values)
        self.values = values
        self.trains = trains
        self.labels = labels
        self.classes = classes
        inputs = network_inputs(schema, values)
        targets = torch.as_tensor(labels)
        self.train = inputs[trains]
        self.targets = targets[trains]
        self.validation = self.test = (inputs[~trains], targets[~trains])
        self.weights = torch.ones(len(self.train))
        self.names = pa.table({"row": np.arange(1, len(labels) + 1)})

    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint() | {"labels": hashlib.sha256(self.labels.tobytes()).hexdigest()}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"classes": self.classes}

    def train_dataloader(self) -> StepBatches:
        assert self.trainer is not None
        # Only the first rank fits the density.
        self.weights = self.trainer.strategy.broadcast(self.weights).cpu()
        rows = len(self.train)
        size = min(self.batch_size, rows)

        device = self.trainer.strategy.root_device
        parts = [each.to(device) for each in (self.train, self.targets, self.weights)]

        def build(index: Tensor, *_: Any) -> tuple[Tensor, ...]:
            return tuple(each[index] for each in parts)

        steps = max(rows // (size * self.trainer.world_size), MIN_STEPS)
        return StepBatches(build, self.trainer, rows, size, steps, self.seed)

    def val_dataloader(self) -> Any:
        return Blocks(*self.validation) if len(self.validation[0]) else []

    def test_dataloader(self) -> Any:
        return Blocks(*self.test) if len(self.test[0]) else []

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
        self.set_name = name
        self.root = root
        self.noise = noise
        self.rows = rows
        self.validation_rows = validation_rows
        self.one_way = one_way
        self.private = name not in image_sets.TORCHVISION

    def load(self) -> None:
        train, test = image_sets.load(self.set_name, Path(self.root))
        names, labels = np.unique(train.labels[: self.rows], return_inverse=True)
        rng = np.random.default_rng(self.seed)
        self.flipped = rng.permutation(len(labels)) < self.noise * len(labels)
        wrong = (labels + rng.integers(1, len(names), len(labels))) % len(names)
        if self.one_way:
            self.flipped &= names[labels] == self.one_way[0]
            wrong[:] = np.searchsorted(names, self.one_way[1])
        labels = np.where(self.flipped, wrong, labels)
        self.image_shape = train.images.shape[1:]
        values = image_sets.unit_pixels(train.images[: self.rows])
        schema = Schema.plain(values.shape[1], centre=0.5, scale=0.5)
        self.keep(
            schema,
            values,
            labels,
            names.tolist(),
            np.arange(len(labels)) < len(labels) - self.validation_rows,
        )
        test_labels = torch.as_tensor(np.searchsorted(names, test.labels))
        self.test = (network_inputs(schema, image_sets.unit_pixels(test.images)), test_labels)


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
        encoding: Of a text file, if not UTF-8, UTF-16 or Windows-1252.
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
        self.backbone = Backbone.chosen(backbone, weights, side)
        self.open = partial(open_table, encoding=encoding, sheet=sheet, table=table, query=query)
        self.hints = Hints.given(ignore, kinds, missing, decimal, date_order)

    def load(self) -> None:
        if self.path is None:
            raise InputError("This config needs a table or a folder: ddde fit DATA -c classifier.")
        path = location(self.path)
        read = self._images if holds_images(path) else self._table
        schema, values, names, index = read(path)
        fold = Splitter(len(index), np.random.default_rng(self.seed)).folds(HELD_OUT_EVERY, index)
        self.keep(schema, values, index, self.classes, fold != HELD_OUT_EVERY - 1)
        self.names = names

    def _positions(self, labels: pd.Series) -> Array:
        missing = self.hints.parse_options.missing
        find = class_labels.found_in if self.stored is None else class_labels.as_released
        self.classes = (self.stored or {}).get("classes") or find(labels, missing)
        return class_labels.positions(labels, self.classes, missing)

    def _table(self, path: Path) -> tuple[Schema, Array, pa.Table, Array]:
        if self.label is None:
            raise InputError("Name the column to predict with --label.")
        chunk = rows_to_fit(self, self.open(path))
        index = self._positions(reader.matched(chunk, [self.label])[self.label])
        labelled = index != class_labels.UNLABELLED
        if not labelled.any():
            raise InputError(f"Column {self.label!r} is blank in every row.")
        if not labelled.all():
            self.notes.append(f"Used {labelled.sum():,} labelled rows of {len(labelled):,}.")
        chunk = Chunk(chunk.cells.filter(labelled), chunk.rows[labelled])
        index = index[labelled]
        parsed_table = parse_table(self, chunk, self.hints.ignoring(self.label))
        used = parsed_table.readable
        schema = self.learned(
            lambda: (
                table_splits.shared_schema(parsed_table, used)
                if self.stored is None
                else parsed_table.schema(used)
            )
        )
        names = beside(chunk.cells.take(used), pd.DataFrame({"row": chunk.rows[used] + 1}))
        return schema, schema.values(parsed_table.parsed_columns)[used], names, index[used]

    def _images(self, root: Path) -> tuple[Schema, Array, pa.Table, Array]:
        folder = ImageFolder(root)
        if loose := [path for path in folder.paths if path.parent == root]:
            raise InputError(f"{loose[0]} has no class: put each image in its class's subfolder.")
        rows = features_of(self, self.backbone, folder)
        index = self._positions(
            pd.Series([path.relative_to(root).parts[0] for path in folder.readable])
        )
        used = np.flatnonzero(index != class_labels.UNLABELLED)
        names = pa.table({"path": folder.names}).take(used)
        return shared_unit_schema(rows[used]), rows[used], names, index[used]
