"""The rows of one fit, split and standardised, with all that finishing its model needs of them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.constraints.collection import ConstraintSet
from ddde.density.features import Layout
from ddde.io.parquet import Dataset
from ddde.io.tables import Chunk
from ddde.model.fitted import FittedModel, layout_of, standardised
from ddde.preparation.contamination import likely_normal
from ddde.preparation.learned import Learned
from ddde.preparation.photo_features import Photos
from ddde.schema.schema import Schema
from ddde.structure.profile import Profile
from ddde.structure.row_index import RowIndex
from ddde.structure.splits import Splitter

# This many training rows are also kept in the user's units.
EXAMPLES = 10_000
PROBED_ROWS = 1000


class IndexedRows(NamedTuple):
    """The usable rows' values and row index, and the positions among them of the test rows."""

    values: Array
    row_index: RowIndex
    held_out: Array


class Streamed(NamedTuple):
    """A table that memory cannot hold, and what gives the standardised training rows of a chunk."""

    dataset: Dataset
    rows_of: Callable[[Chunk], Tensor]


class Earlier(NamedTuple):
    """The model that an update starts from, and the new rows as its values."""

    model: FittedModel
    values: Array


def digest_of(*values: Array) -> str:
    """Return a digest of every row. Rounding to float32 keeps it the same on other machines."""
    digest = hashlib.sha256()
    for part in values:
        digest.update(part.clip(-1e38, 1e38).astype(np.float32).tobytes())
    return digest.hexdigest()


def fingerprint_of(train: Tensor, *values: Array) -> dict[str, Any]:
    """Return the marks by which a later run knows these ``values``, and this split of them."""
    probe = train[:: 1 + len(train) // PROBED_ROWS].contiguous().numpy()
    return {
        "rows": len(train),
        "digest": hashlib.sha256(probe.tobytes()).hexdigest(),
        "content": digest_of(*values),
    }


@dataclass(frozen=True)
class PreparedTable:
    """Rows to train on, to stop on, and to test or calibrate on.

    Attributes:
        train: Standardised rows, (n, d).
        validation_values, test_values: The schema's values, (n, variables).
        source: What the rows are. Only a table gets conditionals.
        calibrates: Whether the test rows calibrate a detector.
        contamination: The share of anomalies that the user says are among the rows.
        unit_cube: Whether the rows live in the unit cube, which is then the paper's box.
        images, image_shape, photos: How files became rows, the shape of a row of pixels, and patches.
        monitored: Held-out values and their anomaly labels, used only to log AUROC.
        examples: Some training rows' values and individuals, to set against drawn rows.
        past: Every row with its place, if the rows depend on each other.
        profile: The columns' distributions, for a detector of a table.
        roles: For each row of the table, 1 if it trains, 2 if it is held out, and otherwise 0.
    """

    schema: Schema
    train: Tensor
    validation_values: Array
    test_values: Array
    seed: int
    fingerprint: dict[str, Any]
    source: Literal["table", "images", "numbers"] = "numbers"
    calibrates: bool = False
    contamination: float = 0.0
    unit_cube: bool = False
    constraints: ConstraintSet = field(default_factory=ConstraintSet)
    notes: list[str] = field(default_factory=list)
    images: dict[str, Any] | None = None
    image_shape: tuple[int, ...] | None = None
    photos: Photos | None = None
    monitored: tuple[Array, Array] | None = None
    examples: tuple[Array, Array] | None = None
    past: IndexedRows | None = None
    profile: Profile | None = None
    roles: Array | None = None
    streamed: Streamed | None = None
    earlier: Earlier | None = None

    @classmethod
    def of(
        cls, schema: Schema, train: Array, validation: Array, test: Array, seed: int, **more: Any
    ) -> Self:
        """Take each split as the schema's values. ``more`` are the other attributes."""
        rows = standardised(schema, train)
        fingerprint = fingerprint_of(rows, train, validation, test) | more.pop("fingerprint", {})
        return cls(schema, rows, validation, test, seed, fingerprint, **more)

    @classmethod
    def of_values(
        cls, schema: Schema, values: Array, seed: int, entities: Array | None = None, **more: Any
    ) -> Self:
        """Hold some of the ``values`` out to stop on, and none to test on."""
        rng = np.random.default_rng(seed)
        train, validation = Splitter.of(values, rng, entities).validation()
        return cls.of(schema, values[train], values[validation], values[:0], seed, **more)

    @cached_property
    def validation(self) -> Tensor:
        """The standardised rows to stop on, in float64."""
        return torch.as_tensor(self.schema.encode(self.validation_values).x)

    @property
    def layout(self) -> Layout:
        """A new one each time, since a network moves its layout to its own device."""
        return layout_of(self.schema)

    @property
    def learned(self) -> Learned:
        return Learned(self.schema, self.constraints, self.images)


def stopping_split(
    schema: Schema,
    values: Array,
    rng: np.random.Generator,
    seed: int,
    contamination: float = 0.0,
    entities: Array | None = None,
) -> tuple[Array, Array]:
    """Return the positions of the rows to train on and to stop on, without the stated share of anomalies.

    Args:
        entities: Keys of the rows that must stay together.
    """
    kept = np.arange(len(values))
    if contamination:
        kept = likely_normal(layout_of(schema), schema.encode(values).x, contamination, seed)
        values = values[kept]
        entities = None if entities is None else entities[kept]
    train, validation = Splitter.of(values, rng, entities).validation()
    return kept[train], kept[validation]


def examples_of(values: Array, owners: Array, train: Array) -> tuple[Array, Array]:
    """Return the values and the individuals of an even sample of the ``train`` rows."""
    some = train[:: 1 + len(train) // EXAMPLES]
    return values[some], owners[some]
