"""DataModules for the classifier: a standard image set, or a user's table or class folders."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.data import cells, image_sets, inference, tables
from ddde.data.backbone import DEFAULT_BACKBONE, Backbone
from ddde.data.image_files import ImageFolder
from ddde.data.schema import Schema, find_column
from ddde.errors import InputError, check_positive
from ddde.model.classifier import network_inputs
from ddde.model.detection import beside
from ddde.training.batches import Blocks, StepBatches
from ddde.training.image_data import shared_unit_schema
from ddde.training.rows import RowsDataModule
from ddde.training.table_data import MAX_CELLS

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

    image_source: dict[str, Any] | None = None
    image_shape: tuple[int, ...] | None = None

    def __init__(self, batch_size: int = 100, seed: int | None = None) -> None:
        super().__init__(seed)
        check_positive(batch_size=batch_size)
        self.batch_size = batch_size
        self.notes: list[str] = []

    def keep(
        self, schema: Schema, values: Array, labels: Array, classes: list[Any], trains: Array
    ) -> None:
        if len(classes) < 2:
            raise InputError("A classifier needs at least two classes.")
        self.schema, self.values, self.trains = schema, values, trains
        self.labels, self.classes = labels, classes
        inputs, targets = network_inputs(schema, values), torch.as_tensor(labels)
        self.train, self.targets = inputs[trains], targets[trains]
        self.validation = self.test = (inputs[~trains], targets[~trains])
        self.weights = torch.ones(len(self.train))
        self.names = pd.DataFrame({"row": np.arange(1, len(labels) + 1)})

    def train_dataloader(self) -> StepBatches:
        assert self.trainer is not None
        # Only the first rank fits the density.
        self.weights = self.trainer.strategy.broadcast(self.weights).cpu()
        rows = len(self.train)
        size = min(self.batch_size, rows)

        def build(index: Tensor, _: torch.Generator) -> tuple[Tensor, ...]:
            return self.train[index], self.targets[index], self.weights[index]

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
    """

    def __init__(
        self,
        name: str = "mnist",
        root: str = "data",
        rows: int | None = None,
        validation_rows: int = 0,
        noise: float = 0.0,
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.set_name, self.root, self.noise = name, root, noise
        self.rows, self.validation_rows = rows, validation_rows
        self.private = name not in image_sets.TORCHVISION

    def load(self) -> None:
        train, test = image_sets.load(self.set_name, Path(self.root))
        classes, labels = np.unique(train.labels[: self.rows], return_inverse=True)
        rng = np.random.default_rng(self.seed)
        self.flipped = rng.permutation(len(labels)) < self.noise * len(labels)
        labels = (labels + self.flipped * rng.integers(1, len(classes), len(labels))) % len(classes)
        self.image_shape = train.images.shape[1:]
        values = image_sets.unit_pixels(train.images[: self.rows])
        schema = Schema.plain(values.shape[1], centre=0.5, scale=0.5)
        self.keep(
            schema,
            values,
            labels,
            classes.tolist(),
            np.arange(len(labels)) < len(labels) - self.validation_rows,
        )
        test_labels = torch.as_tensor(np.searchsorted(classes, test.labels))
        self.test = (network_inputs(schema, image_sets.unit_pixels(test.images)), test_labels)


class LabelledFilesDataModule(LabelledDataModule):
    """A table with a label column, or a folder with a subfolder of images for each class.

    A tenth of each class is held out to measure the error.

    Args:
        path: The table or the folder.
        label: The table's label column. Rows where it is blank are left out.
        ignore: Columns to leave out.
        kinds: Columns' kinds, where the inferred one is wrong.
        missing: Further markers of a blank cell.
        decimal: The decimal mark, where the cells leave it open.
        date_order: Whether the day or the month comes first, where the cells leave it open.
        backbone: For images, a timm model's name or "pixels".
        weights: A local weights file for the backbone.
        side: The size that images are resized to.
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
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.path, self.label, self.backbone = path, label, Backbone.chosen(backbone, weights, side)
        self.hints = inference.Hints.given(ignore, kinds, missing, decimal, date_order)

    def load(self) -> None:
        if self.path is None:
            raise InputError("This config needs a table or a folder: ddde fit DATA -c classifier.")
        path = Path(self.path)
        schema, values, names, labels = self._images(path) if path.is_dir() else self._table(path)
        category = inference.fit_category(
            "label", labels, self.hints.spelling, max_levels=len(labels)
        )
        if "" in category.levels:
            raise InputError("A class's folder is named like a blank, such as NA or -; rename it.")
        if len(category.levels) > max(20, len(labels) / 3):
            raise InputError(
                f"There are {len(category.levels)} classes in {len(labels)} rows; is that the label?"
            )
        index = category.index_of(labels, self.hints.spelling).astype(np.int64)
        order = np.random.default_rng(self.seed).permutation(len(index))
        place = (
            pd.Series(index[order], order).groupby(index[order]).cumcount().sort_index().to_numpy()
        )
        self.keep(schema, values, index, category.labels, (place + 1) % HELD_OUT_EVERY != 0)
        self.names = names

    def _table(self, path: Path) -> tuple[Schema, Array, pd.DataFrame, pd.Series]:
        if self.label is None:
            raise InputError("Name the column to predict with --label.")
        frame, total = tables.read_sample(path, MAX_CELLS, self.seed)
        label = find_column(self.label, list(frame.columns))
        frame = frame[cells.keys(frame[label], self.hints.spelling) != ""]
        if frame.empty:
            raise InputError(f"Column {label!r} is blank in every row.")
        if len(frame) < total:
            self.notes.append(f"Used {len(frame):,} labelled rows of {total:,}.")
        kinds, spelling = inference.infer_kinds(
            frame, self.hints.ignoring(label), numeric_times=True
        )
        schema = inference.fit_schema(frame, kinds, spelling)
        names = beside(frame, pd.DataFrame({"row": frame.index + 1}))
        return schema, schema.parse(frame, spelling), names, frame[label]

    def _images(self, root: Path) -> tuple[Schema, Array, pd.DataFrame, pd.Series]:
        folder = ImageFolder(root)
        if loose := [path for path in folder.paths if path.parent == root]:
            raise InputError(f"{loose[0]} has no class: put each image in its class's subfolder.")
        rows = self.backbone.read(folder)
        self.image_source = asdict(self.backbone)
        self.notes += folder.notes
        labels = pd.Series([path.relative_to(root).parts[0] for path in folder.readable])
        return (
            shared_unit_schema(rows),
            rows,
            pd.DataFrame({"path": map(str, folder.readable)}),
            labels,
        )
