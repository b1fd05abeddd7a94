"""Preparing images: one class of a labelled set, or a user's folder."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.images import image_sets, inspection_sets, patches
from ddde.io.images.backbone import PIXELS, Backbone
from ddde.io.images.image_files import ImageFolder
from ddde.io.images.patches import Seen
from ddde.model.migrations import early_runs
from ddde.preparation.learned import Learned, schema_for
from ddde.preparation.photo_features import Photos
from ddde.preparation.prepared import PreparedTable, stopping_split
from ddde.schema.schema import Schema
from ddde.structure import splits

MOST_PHOTOS = 20_000
NORMALISER_ROWS = 512


def shared_unit_schema(rows: Array) -> Schema:
    """Pixels or features keep their relative sizes; scaling each alone would magnify the quiet ones."""
    scale = float(np.sqrt(rows.var(0).mean())) or 1.0
    return Schema.plain(rows.shape[1], rows.mean(0), scale, step=0.02 * scale)


def _prepared(
    rows: Array,
    test: Array,
    rng: np.random.Generator,
    seed: int,
    learned: Learned | None,
    **more: Any,
) -> PreparedTable:
    schema = schema_for(learned, lambda: shared_unit_schema(rows))
    train, validation = stopping_split(schema, rows, rng, seed, more.get("contamination", 0.0))
    return PreparedTable.of(
        schema, rows[train], rows[validation], test, seed, source="images", **more
    )


def prepare_images(
    rows: Array, seed: int, calibrates: bool = False, learned: Learned | None = None, **more: Any
) -> PreparedTable:
    """Prepare rows of pixels or features. ``more`` are attributes of the result."""
    rng = np.random.default_rng(seed)
    size = splits.calibration_size(len(rows)) if calibrates else 0
    fitted, held_out = splits.Splitter(len(rows), rng).holdout(size)
    return _prepared(
        rows[fitted], rows[held_out], rng, seed, learned, calibrates=calibrates, **more
    )


def prepare_one_class(
    name: str, root: Path, normal_class: int, unit_cube: bool, seed: int, learned: Learned | None
) -> PreparedTable:
    """Prepare one class's training images, with the whole test set to watch AUROC on."""
    train, test = image_sets.load(name, root)
    if normal_class not in train.labels:
        raise InputError(
            f"There is no class {normal_class}; the labels are {np.unique(train.labels)}."
        )
    rows = image_sets.unit_pixels(train.images[train.labels == normal_class])
    tested = image_sets.unit_pixels(test.images)
    odd = test.labels != normal_class
    normal = tested[~odd]
    more = {"image_shape": train.images.shape[1:], "monitored": (tested, odd)}
    if not unit_cube:
        return _prepared(rows, normal, np.random.default_rng(seed), seed, learned, **more)
    # The paper's method chooses nothing on validation rows, so the class's test images can
    # serve to show the normaliser how high the critic rises.
    schema = Schema.plain(rows.shape[1])
    validation = normal[:NORMALISER_ROWS]
    return PreparedTable.of(
        schema, rows, validation, normal, seed, source="images", unit_cube=True, **more
    )


def _ready(backbone: Backbone, folder: ImageFolder, learned: Learned | None) -> None:
    """Settle the levels of deep images, which are learned once, like a schema."""
    backbone.window = folder.window() if learned is None else (learned.images or {}).get("window")
    backbone.share_out(folder)


def features_of(backbone: Backbone, folder: ImageFolder, learned: Learned | None) -> Array:
    """Return one row for each readable image."""
    _ready(backbone, folder, learned)
    return backbone.read(folder)


def _photos(backbone: Backbone, folder: ImageFolder, seed: int) -> Photos:
    def again(rows: Array) -> Iterator[Seen]:
        readable = folder.readable
        chosen = folder.only([readable[row] for row in rows])
        return backbone.seen(backbone.images(chosen), len(rows))

    count = len(folder.paths)
    seen = backbone.seen(backbone.images(folder), count)
    return replace(Photos.of(seen, count, again, seed), folder=folder)


def prepare_folder(
    path: Path,
    backbone: Backbone,
    side: int | None,
    contamination: float,
    seed: int,
    learned: Learned | None = None,
    most_photos: int = MOST_PHOTOS,
) -> PreparedTable:
    """Prepare a folder's images for a detector, with their patches if the backbone gives any."""
    earlier = None if learned is None else learned.images or {}
    root = inspection_sets.to_fit(path) if earlier is None else early_runs.image_root(path, earlier)
    folder = ImageFolder(root)
    notes = [f"Fitting the images under {root}."] if root != path else []
    photos = None
    if backbone.gives_patches and (earlier is None or earlier.get("tiled")):
        if (count := len(folder.paths)) > most_photos:
            chosen = np.random.default_rng(seed).permutation(count)[:most_photos]
            folder = folder.only([folder.paths[row] for row in sorted(chosen)])
            notes.append(f"Fitted on a random {most_photos:,} of the {count:,} images.")
        if earlier:
            backbone.side, backbone.tiled = earlier["side"], earlier["tiled"]
        elif side:
            backbone.side = backbone.tiled = side
        else:
            backbone.side, backbone.tiled = patches.sides_for(folder.usual_pixels())
        _ready(backbone, folder, learned)
        photos = _photos(backbone, folder, seed)
    rows = photos.rows if photos else features_of(backbone, folder, learned)
    return prepare_images(
        rows,
        seed,
        calibrates=True,
        learned=learned,
        contamination=contamination,
        notes=notes + folder.notes,
        images=asdict(backbone),
        image_shape=(3, backbone.side, backbone.side) if backbone.name == PIXELS else None,
        photos=photos,
    )
