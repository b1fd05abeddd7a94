"""DataModules for images: one class of a labelled set, or a user's folder."""

from pathlib import Path
from typing import Any

from ddde.errors import InputError
from ddde.io.images import image_sets
from ddde.io.images.backbone import DEFAULT_BACKBONE, Backbone
from ddde.preparation import images
from ddde.preparation.contamination import check_share
from ddde.preparation.learned import Learned
from ddde.preparation.prepared import PreparedTable
from ddde.training.paired import PairedDataModule


class OneClassDataModule(PairedDataModule):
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
        self.unit_cube = paper_protocol
        self.private = name not in image_sets.TORCHVISION

    def load(self, learned: Learned | None) -> PreparedTable:
        return images.prepare_one_class(
            self.set_name, Path(self.root), self.normal_class, self.unit_cube, self.seed, learned
        )


class ImageFolderDataModule(PairedDataModule):
    """Fits the features of every image under a folder, or under train/good in MVTec's layout.

    Args:
        path: The folder.
        backbone: A timm model's name, or "pixels".
        weights: A local weights file for the backbone.
        side: Images are seen at the area of a square of this side, untiled. By default it suits their size.
        contamination: The share of anomalies among the images, to keep out of fit and calibration.
    """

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
        check_share(contamination)
        self.contamination = contamination
        self.backbone = Backbone.chosen(backbone, weights, side)

    def load(self, learned: Learned | None) -> PreparedTable:
        if self.path is None:
            raise InputError("This config needs a folder of images: ddde fit DATA.")
        return images.prepare_folder(
            Path(self.path), self.backbone, self.side, self.contamination, self.seed, learned
        )
