"""The rows that a task works on: a user's table or images, as cells beside the schema's values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.tables import Chunk
from ddde.schema.reader import Reader


class Images:
    """Like a table's :class:`Reader`, for a folder: each row's one cell is its image's path."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        from ddde.io.backbone import Backbone
        from ddde.io.image_files import SUFFIXES, ImageFolder

        if not path.exists():
            raise InputError(f"{path}: there is no such folder.")
        if path.is_file() and path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path} is not an image, but this model was fitted on images.")
        folder = ImageFolder(path)
        self.features = Backbone(**settings).read(folder).astype(float)
        self.paths, self.notes, self.count = folder.readable, folder.notes, len(self.features)
        self.cells = pa.table({"path": folder.names})

    def __iter__(self) -> Iterator[tuple[Chunk, Array]]:
        yield Chunk(self.cells, np.arange(self.count)), self.features


Source = Reader | Images
