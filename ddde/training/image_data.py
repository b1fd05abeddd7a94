"""DataModules for images: one class of a labelled set, or a user's folder."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.images import image_sets, inspection_sets, patches
from ddde.io.images.backbone import DEFAULT_BACKBONE, PIXELS, Backbone
from ddde.io.images.image_files import ImageFolder
from ddde.io.images.patches import Seen
from ddde.schema.schema import Schema
from ddde.structure import splits
from ddde.training.data.base import RowsDataModule
from ddde.training.data.options import FitOptions
from ddde.training.data.photo_features import Photos
from ddde.training.paired import PairedDataModule


def shared_unit_schema(rows: Array) -> Schema:
    """Pixels or features keep their relative sizes; scaling each alone would magnify the quiet ones."""
    scale = float(np.sqrt(rows.var(0).mean())) or 1.0
    return Schema.plain(rows.shape[1], rows.mean(0), scale, step=0.02 * scale)


def _learn_window(data: RowsDataModule, backbone: Backbone, folder: ImageFolder) -> None:
    """The levels of deep images are learned once, like a schema."""
    stored = data.stored
    backbone.window = (
        folder.window() if stored is None else (stored.get("images") or {}).get("window")
    )


def features_of(data: RowsDataModule, backbone: Backbone, folder: ImageFolder) -> Array:
    """One row an image."""
    _learn_window(data, backbone, folder)
    backbone.share_out(folder)
    rows = backbone.read(folder)
    data.image_source = asdict(backbone)
    data.notes += folder.notes
    return rows


class ImageRowsDataModule(PairedDataModule):
    """Rows of pixels or features. With ``photos``, the model also gets a density of patches."""

    options = FitOptions(images=True)
    photos: Photos | None = None

    def split_images(self, rows: Array) -> None:
        rng = np.random.default_rng(self.seed)
        size = splits.calibration_size(len(rows)) * self.options.calibrated
        fitted, held_out = splits.Splitter(len(rows), rng).holdout(size)
        self.split(shared_unit_schema(rows[fitted]), rows[fitted], rows[held_out], rng)


class GivenImagesDataModule(ImageRowsDataModule):
    """Images that are already rows, or already photos' features, which then calibrate a detector."""

    def __init__(
        self, images: Array | Photos, image_shape: tuple[int, ...] | None = None, **batches: Any
    ) -> None:
        super().__init__(**batches)
        self.photos = images if isinstance(images, Photos) else None
        self.rows = images.rows if isinstance(images, Photos) else images
        self.image_shape = image_shape
        self.options = FitOptions(images=True, calibrated=self.photos is not None)

    def load(self) -> None:
        self.split_images(self.rows)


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
        self.set_name = name
        self.root = root
        self.normal_class = normal_class
        self.options = FitOptions(images=True, unit_cube=paper_protocol)
        self.private = name not in image_sets.TORCHVISION

    def load(self) -> None:
        train, test = image_sets.load(self.set_name, Path(self.root))
        if self.normal_class not in train.labels:
            raise InputError(
                f"There is no class {self.normal_class}; the labels are {np.unique(train.labels)}."
            )
        self.image_shape = train.images.shape[1:]
        rows = image_sets.unit_pixels(train.images[train.labels == self.normal_class])
        tested = image_sets.unit_pixels(test.images)
        odd = test.labels != self.normal_class
        self.monitored = (tested, odd)
        if self.options.unit_cube:
            # The paper's method chooses nothing on validation rows, so the class's test images can
            # serve to show the normaliser how high the critic rises.
            self.keep(Schema.plain(rows.shape[1]), rows, tested[~odd][:512], tested[~odd])
        else:
            self.split(
                shared_unit_schema(rows), rows, tested[~odd], np.random.default_rng(self.seed)
            )


class ImageFolderDataModule(ImageRowsDataModule):
    """Fits the features of every image under a folder, or under train/good in MVTec's layout.

    Args:
        path: The folder.
        backbone: A timm model's name, or "pixels".
        weights: A local weights file for the backbone.
        side: Images are seen at the area of a square of this side, untiled. By default it suits their size.
        contamination: The share of anomalies among the images, to keep out of fit and calibration.
    """

    most_photos = 20_000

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
        self.path = path
        self.side = side
        self.options = FitOptions(images=True, calibrated=True, contamination=contamination)
        self.backbone = Backbone.chosen(backbone, weights, side)

    def load(self) -> None:
        if self.path is None:
            raise InputError("This config needs a folder of images: ddde fit DATA.")
        earlier = self.stored and (self.stored.get("images") or {})
        # A run that began before format 5 goes on without patches.
        if self.backbone.gives_patches and (earlier is None or earlier.get("tiled")):
            rows = self._read_photos(inspection_sets.to_fit(Path(self.path)), earlier)
        else:
            root = (
                inspection_sets.to_fit(Path(self.path))
                if earlier is None or "tiled" in earlier
                else Path(self.path)
            )
            rows = features_of(self, self.backbone, ImageFolder(root))
        if self.backbone.name == PIXELS:
            self.image_shape = (3, self.backbone.side, self.backbone.side)
        self.split_images(rows)

    def _read_photos(self, root: Path, earlier: dict[str, Any] | None) -> Array:
        folder = ImageFolder(root)
        backbone = self.backbone
        if (count := len(folder.paths)) > self.most_photos:
            chosen = np.random.default_rng(self.seed).permutation(count)[: self.most_photos]
            folder = folder.only([folder.paths[row] for row in sorted(chosen)])
            self.notes.append(f"Fitted on a random {self.most_photos:,} of the {count:,} images.")
        if earlier:
            backbone.side = earlier["side"]
            backbone.tiled = earlier["tiled"]
        else:
            backbone.side, backbone.tiled = (
                (self.side,) * 2 if self.side else patches.sides_for(folder.usual_pixels())
            )
        _learn_window(self, backbone, folder)
        backbone.share_out(folder)

        def again(rows: Array) -> Iterator[Seen]:
            readable = folder.readable
            return backbone.seen(
                backbone.images(folder.only([readable[row] for row in rows])), len(rows)
            )

        count = len(folder.paths)
        self.photos = Photos.of(
            backbone.seen(backbone.images(folder), count), count, again, self.seed
        )
        self.folder = folder
        self.image_source = asdict(backbone)
        self.notes += [f"Fitting the images under {root}."] * (
            root != Path(str(self.path))
        ) + folder.notes
        return self.photos.rows
