"""Labelled image sets: torchvision's three, and ``.npz`` files."""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from ddde.arrays import Array
from ddde.errors import InputError

TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}


class Labelled(NamedTuple):
    """uint8 images (n, channels, height, width) and their classes (n,)."""

    images: Array
    labels: Array

    def first(self, count: int) -> "Labelled":
        """The first ``count`` images of each class."""
        each = [np.flatnonzero(self.labels == label)[:count] for label in np.unique(self.labels)]
        chosen = np.sort(np.concatenate(each))
        return Labelled(self.images[chosen], self.labels[chosen])


def _labelled(images: Array, labels: Array) -> Labelled:
    if images.dtype != np.uint8 or images.ndim not in (3, 4) or len(images) != len(labels):
        raise InputError(
            "Images must be uint8, (n, height, width[, channels]), with one label each."
        )
    channels_first = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
    return Labelled(channels_first, labels.ravel().astype(np.int64))


def load(name: str, root: Path) -> tuple[Labelled, Labelled]:
    """The training and test splits. A torchvision set is downloaded unless ``root`` has it.

    Args:
        name: A key of ``TORCHVISION``, or an ``.npz`` file with x_train, y_train, x_test and y_test.
    """
    if name in TORCHVISION:
        from torchvision import datasets

        try:
            sets = [
                getattr(datasets, TORCHVISION[name])(root, train, download=True)
                for train in (True, False)
            ]
        except (RuntimeError, OSError) as error:
            raise InputError(
                f"{name} is not in {root}, and downloading it failed: {error}"
            ) from error
        train, test = (_labelled(np.asarray(each.data), np.asarray(each.targets)) for each in sets)
        return train, test
    if not name.endswith(".npz"):
        raise InputError(f"{name!r} is neither an .npz file nor one of {', '.join(TORCHVISION)}.")
    try:
        with np.load(name) as file:
            train = _labelled(file["x_train"], file["y_train"])
            return train, _labelled(file["x_test"], file["y_test"])
    except (KeyError, ValueError, OSError, BadZipFile) as error:
        raise InputError(f"{name}: {error}") from error


def unit_pixels(images: Array) -> Array:
    """Flat rows in [0, 1]. Colour images are min-max scaled one by one, as in the paper's protocol."""
    rows = images.reshape(len(images), -1).astype(np.float32)
    if images.shape[1] == 1:
        return rows / 255
    rows -= rows.min(1, keepdims=True)
    return np.asarray(rows / rows.max(1, keepdims=True).clip(1))
