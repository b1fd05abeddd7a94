"""DataModules for images: one class of a labelled set, or a user's folder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io import image_sets
from ddde.io.backbone import DEFAULT_BACKBONE, PIXELS, Backbone
from ddde.io.image_files import ImageFolder
from ddde.schema.schema import Schema
from ddde.training import splits
from ddde.training.paired import PairedDataModule
from ddde.training.rows import RowsDataModule


def shared_unit_schema(rows: Array) -> Schema:
    """Pixels or features keep their relative sizes; scaling each alone would magnify the quiet ones."""
    scale = float(np.sqrt(rows.var(0).mean())) or 1.0
    return Schema.plain(rows.shape[1], rows.mean(0), scale, step=0.02 * scale)


def features_of(data: RowsDataModule, backbone: Backbone, folder: ImageFolder) -> Array:
    """One row an image. The levels of deep images are learned once, like a schema."""
    stored = data.stored
    backbone.window = (
        folder.window() if stored is None else (stored.get("images") or {}).get("window")
    )
    rows = backbone.read(folder)
    data.image_source = asdict(backbone)
    data.notes += folder.notes
    return rows


class ImageRowsDataModule(PairedDataModule):
    """Rows of pixels or features, given directly or by a subclass."""

    of_images = True
    rows: Array

    def load(self) -> None:
        rng = np.random.default_rng(self.seed)
        size = splits.calibration_size(len(self.rows)) * self.calibrates
        fitted, held_out = splits.hold_out(len(self.rows), size, rng)
        self.split(
            shared_unit_schema(self.rows[fitted]), self.rows[fitted], self.rows[held_out], rng
        )


class OneClassDataModule(ImageRowsDataModule):
    """Trains on one class's pixels, and watches AUROC on the whole test set.

    Args:
        name: mnist, fashion-mnist, cifar10, or an .npz file with x_train, y_train, x_test, y_test.
        root: Where torchvision keeps its sets.
        normal_class: The class to train on.
        paper_protocol: Train on every image of the class, inside the unit cube. Other methods need
            this off, so that some rows are held out to stop on.
    """

    def __init__(
        self,
        name: str = "mnist",
        root: str = "data",
        normal_class: int = 0,
        paper_protocol: bool = True,
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.set_name, self.root = name, root
        self.normal_class, self.unit_cube = normal_class, paper_protocol
        self.private = name not in image_sets.TORCHVISION

    def load(self) -> None:
        train, test = image_sets.load(self.set_name, Path(self.root))
        if self.normal_class not in train.labels:
            raise InputError(
                f"There is no class {self.normal_class}; the labels are {np.unique(train.labels)}."
            )
        self.image_shape = train.images.shape[1:]
        rows = image_sets.unit_pixels(train.images[train.labels == self.normal_class])
        tested, odd = image_sets.unit_pixels(test.images), test.labels != self.normal_class
        self.monitored = (tested, odd)
        if self.unit_cube:
            # The paper's method chooses nothing on validation rows, so the class's test images can
            # serve to show the normaliser how high the critic rises.
            self.keep(Schema.plain(rows.shape[1]), rows, tested[~odd][:512], tested[~odd])
        else:
            self.split(
                shared_unit_schema(rows), rows, tested[~odd], np.random.default_rng(self.seed)
            )


class ImageFolderDataModule(ImageRowsDataModule):
    """Fits the features of every image under a folder.

    Args:
        path: The folder.
        backbone: A timm model's name, or "pixels".
        weights: A local weights file for the backbone.
        side: The size that images are resized to: 224 for a backbone and 32 for pixels by default.
        contamination: The share of anomalies among the images, to keep out of fit and calibration.
    """

    calibrates = True

    def __init__(
        self,
        path: str | None = None,
        backbone: str = DEFAULT_BACKBONE,
        weights: str | None = None,
        side: int | None = None,
        contamination: float = 0.0,
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.path, self.contamination = path, contamination
        self.backbone = Backbone.chosen(backbone, weights, side)

    def load(self) -> None:
        if self.path is None:
            raise InputError("This config needs a folder of images: ddde fit DATA.")
        self.rows = features_of(self, self.backbone, ImageFolder(Path(self.path)))
        if self.backbone.name == PIXELS:
            self.image_shape = (3, self.backbone.side, self.backbone.side)
        super().load()
