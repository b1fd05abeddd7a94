"""The rows that a task works on: a user's table or images, as cells beside the schema's values."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.tables import Chunk
from ddde.schema.reader import Reader

CHUNK_IMAGES = 32


class ImageSource:
    """Like a table's :class:`Reader`, for a folder: each row's one cell is its image's path.

    A chunk's rows are positions in ``folder.paths``.

    Attributes:
        grids: The patches of the latest chunk's images, if the model has a density of them.
    """

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        from ddde.io.images import inspection_sets
        from ddde.io.images.backbone import Backbone
        from ddde.io.images.image_files import SUFFIXES, ImageFolder

        if not path.exists():
            raise InputError(f"{path}: there is no such folder.")
        if path.is_file() and path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path} is not an image, but this model was fitted on images.")
        self.backbone = Backbone(**settings)
        self.folder = ImageFolder(inspection_sets.to_score(path) if "tiled" in settings else path)
        self.grids: list[list[Array]] = []

    @property
    def notes(self) -> list[str]:
        return self.folder.notes

    def __iter__(self) -> Iterator[tuple[Chunk, Array]]:
        folder = self.folder
        backbone = self.backbone
        if not backbone.tiled:
            features = backbone.read(folder).astype(float)
            yield Chunk(pa.table({"path": folder.names}), np.array([*folder.positions()])), features
            return
        # Each position is asked for after its image was read, when it is known which files could not be.
        seen = zip(
            backbone.seen(backbone.images(folder), len(folder.paths)),
            folder.positions(),
            strict=False,
        )
        while chunk := list(islice(seen, CHUNK_IMAGES)):
            rows = np.array([row for _, row in chunk])
            self.grids = [each.grids for each, _ in chunk]
            cells = pa.table({"path": [folder.name(folder.paths[row]) for row in rows]})
            yield Chunk(cells, rows), np.array([each.whole for each, _ in chunk], float)


Source = Reader | ImageSource
