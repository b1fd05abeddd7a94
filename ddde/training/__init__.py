"""Lightning modules, DataModules, callbacks and W&B."""

from importlib import import_module
from typing import Any

_HOMES = {
    "ImageFolderDataModule": "image_data",
    "ImageSetDataModule": "labelled_data",
    "LabelledFilesDataModule": "labelled_data",
    "OneClassDataModule": "image_data",
    "TableDataModule": "table_data",
    "ToyDataModule": "paired",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ddde.training' has no attribute {name!r}")
    return getattr(import_module(f"ddde.training.{_HOMES[name]}"), name)
