"""Preparing labelled rows for a classifier: a standard image set, a table, or class folders."""

import hashlib
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import beside
from ddde.io.images import image_sets
from ddde.io.images.backbone import Backbone
from ddde.io.images.image_files import ImageFolder
from ddde.io.tables import Chunk, Table
from ddde.model.fitted_classifier import network_inputs
from ddde.model.migrations import early_runs
from ddde.preparation import class_labels, table_splits
from ddde.preparation.images import features_of, shared_unit_schema
from ddde.preparation.learned import Learned, schema_for
from ddde.preparation.prepared import fingerprint_of
from ddde.preparation.reading import parse_table, rows_to_fit
from ddde.schema import reader
from ddde.schema.inference import Hints
from ddde.schema.schema import Schema
from ddde.structure.discovery import entities_of
from ddde.structure.splits import Splitter

HELD_OUT_EVERY = 10


@dataclass(frozen=True)
class PreparedLabels:
    """Labelled rows, of which some train and the others validate.

    Attributes:
        values, labels: Every labelled row, as the schema's values and as class indices.
        trains: Which of those rows are trained on.
        names: What to show of each row in a list of suspect labels.
        entities: A key for each row, shared by the rows that stay together in any split.
        test_set: The values and labels of a standard set's own test images.
        flipped: Which labels were made wrong on purpose.
    """

    schema: Schema
    values: Array
    labels: Array
    classes: list[Any]
    trains: Array
    names: pa.Table
    seed: int
    entities: Array | None = None
    grouped: bool = True
    notes: list[str] = field(default_factory=list)
    images: dict[str, Any] | None = None
    image_shape: tuple[int, ...] | None = None
    test_set: tuple[Array, Array] | None = None
    flipped: Array | None = None

    def __post_init__(self) -> None:
        if len(self.classes) < 2:
            raise InputError("A classifier needs at least two classes.")

    def _tensors(self, values: Array, labels: Array) -> tuple[Tensor, Tensor]:
        return network_inputs(self.schema, values), torch.as_tensor(labels)

    @cached_property
    def train(self) -> tuple[Tensor, Tensor]:
        """The network's inputs (n, d), and the class indices (n,)."""
        return self._tensors(self.values[self.trains], self.labels[self.trains])

    @cached_property
    def validation(self) -> tuple[Tensor, Tensor]:
        return self._tensors(self.values[~self.trains], self.labels[~self.trains])

    @cached_property
    def test(self) -> tuple[Tensor, Tensor]:
        return self._tensors(*self.test_set) if self.test_set else self.validation

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        labels = hashlib.sha256(self.labels.tobytes()).hexdigest()
        marks = {"labels": labels, "grouped": self.grouped}
        return fingerprint_of(self.train[0], self.values) | marks

    @property
    def learned(self) -> Learned:
        return Learned(self.schema, images=self.images, classes=self.classes, grouped=self.grouped)


def prepare_image_set(
    name: str,
    root: Path,
    rows: int | None,
    validation_rows: int,
    noise: float,
    one_way: tuple[int, int] | None,
    seed: int,
) -> PreparedLabels:
    """Prepare the first ``rows`` training images of a set, with a share of their labels flipped."""
    train, test = image_sets.load(name, root)
    classes, labels = np.unique(train.labels[:rows], return_inverse=True)
    count = len(labels)
    rng = np.random.default_rng(seed)
    flipped = rng.permutation(count) < noise * count
    wrong = (labels + rng.integers(1, len(classes), count)) % len(classes)
    if one_way:
        flipped &= classes[labels] == one_way[0]
        wrong[:] = np.searchsorted(classes, one_way[1])
    values = image_sets.unit_pixels(train.images[:rows])
    return PreparedLabels(
        Schema.plain(values.shape[1], centre=0.5, scale=0.5),
        values,
        np.where(flipped, wrong, labels),
        classes.tolist(),
        trains=np.arange(count) < count - validation_rows,
        names=pa.table({"row": np.arange(1, count + 1)}),
        seed=seed,
        image_shape=train.images.shape[1:],
        test_set=(image_sets.unit_pixels(test.images), np.searchsorted(classes, test.labels)),
        flipped=flipped,
    )


def _classes(labels: pd.Series, hints: Hints, learned: Learned | None) -> tuple[list[Any], Array]:
    """Return the classes, and each label's position among them."""
    missing = hints.parse_options.missing
    if learned is None:
        classes = class_labels.found_in(labels, missing)
    else:
        classes = early_runs.classes_again(labels, missing, learned.classes)
    return classes, class_labels.positions(labels, classes, missing)


def _split(
    values: Array, labels: Array, entities: Array | None, seed: int, learned: Learned | None
) -> dict[str, Any]:
    """Hold out a tenth of each class, and return the attributes that say how."""
    grouped = learned is None or learned.grouped
    rng = np.random.default_rng(seed)
    splitter = Splitter.of(values, rng, entities) if grouped else Splitter(len(values), rng)
    trains = splitter.folds(HELD_OUT_EVERY, labels) != HELD_OUT_EVERY - 1
    return {"trains": trains, "entities": entities, "grouped": grouped, "seed": seed}


def prepare_labelled_table(
    table: Table, label: str, hints: Hints, seed: int, learned: Learned | None = None
) -> PreparedLabels:
    """Prepare the rows of a table that have a ``label``."""
    chunk, notes = rows_to_fit(table, seed)
    classes, labels = _classes(reader.matched(chunk, [label])[label], hints, learned)
    labelled = labels != class_labels.UNLABELLED
    if not labelled.any():
        raise InputError(f"Column {label!r} is blank in every row.")
    if not labelled.all():
        notes.append(f"Used {labelled.sum():,} labelled rows of {len(labelled):,}.")
    chunk = Chunk(chunk.cells.filter(labelled), chunk.rows[labelled])
    parsed_table = parse_table(chunk, hints.ignoring(label), learned)
    used = parsed_table.readable
    labels = labels[labelled][used]
    entities = entities_of(parsed_table, chunk, hints.parse_options)

    def learn() -> Schema:
        if learned is None:
            return table_splits.shared_schema(parsed_table, used)
        return parsed_table.schema(used)

    schema = schema_for(learned, learn)
    values = schema.values(parsed_table.parsed_columns)[used]
    return PreparedLabels(
        schema,
        values,
        labels,
        classes,
        names=beside(chunk.cells.take(used), pd.DataFrame({"row": chunk.rows[used] + 1})),
        notes=notes + parsed_table.notes,
        **_split(values, labels, None if entities is None else entities[used], seed, learned),
    )


def prepare_class_folders(
    root: Path, backbone: Backbone, hints: Hints, seed: int, learned: Learned | None = None
) -> PreparedLabels:
    """Prepare the images of a folder that has a subfolder for each class."""
    folder = ImageFolder(root)
    if loose := [path for path in folder.paths if path.parent == root]:
        raise InputError(f"{loose[0]} has no class: put each image in its class's subfolder.")
    rows = features_of(backbone, folder, learned)
    subfolders = pd.Series([path.relative_to(root).parts[0] for path in folder.readable])
    classes, labels = _classes(subfolders, hints, learned)
    used = np.flatnonzero(labels != class_labels.UNLABELLED)
    values = rows[used]
    return PreparedLabels(
        schema_for(learned, lambda: shared_unit_schema(values)),
        values,
        labels[used],
        classes,
        names=pa.table({"path": folder.names}).take(used),
        notes=folder.notes,
        images=asdict(backbone),
        **_split(values, labels[used], None, seed, learned),
    )
