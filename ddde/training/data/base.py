"""What the density's and the classifier's DataModules share."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule
from torch import Tensor

from ddde.arrays import Array
from ddde.constraints.collection import ConstraintSet
from ddde.errors import InputError
from ddde.model import migrations
from ddde.schema.schema import Schema

CHANGED = "The data has changed since this run read it. Use ddde score for new data."


class RowsDataModule(LightningDataModule):
    """Holds its rows as tensors, loaded once. Its state is what it learned of them.

    Attributes:
        private: Whether the rows are a user's own, and so stay out of W&B.
        stored: The state of an earlier run, to read the rows by. Formats 1 and 2 kept no schema in it.
        image_source: How image files became the rows.
    """

    private = True
    _content = ""
    train: Tensor
    schema: Schema
    stored: dict[str, Any] | None = None
    image_source: dict[str, Any] | None = None

    def __init__(self, seed: int | None = None) -> None:
        super().__init__()
        self.seed = seed or 0
        self._loaded = False
        self.notes: list[str] = []
        self.constraints = ConstraintSet()

    def load(self) -> None:
        raise NotImplementedError

    def setup(self, stage: str = "fit") -> None:
        if not self._loaded:
            self.notes = []
            self.load()
            self._loaded = True

    @property
    def stored_schema(self) -> Schema | None:
        stored = self.stored and self.stored.get("schema")
        return Schema.from_json(stored) if stored else None

    def learned(self, learn: Callable[[], Schema]) -> Schema:
        """The stored schema, or in a new run the one that ``learn`` gives."""
        if (schema := self.stored_schema) is None:
            return learn()
        # Before format 3, nothing else told that a model's rows had changed.
        if "content" not in (self.stored or {}) and learn().variables != schema.variables:
            raise InputError(CHANGED)
        return schema

    def follow(
        self,
        schema: Schema,
        images: dict[str, Any] | None,
        classes: Any = None,
        constraints: ConstraintSet | None = None,
    ) -> None:
        """Read these rows as a module read the others that its density was built on."""
        self.stored = {
            "schema": schema.to_json(),
            "images": images,
            "classes": classes,
            "constraints": (constraints or ConstraintSet()).to_json(),
            "content": None,
        }
        self._loaded = False
        self.setup()

    def remember(self, *values: Array) -> None:
        """Take the digest of every row. Rounding to float32 keeps it the same on other machines."""
        digest = hashlib.sha256()
        for part in values:
            digest.update(part.clip(-1e38, 1e38).astype(np.float32).tobytes())
        self._content = digest.hexdigest()

    def fingerprint(self) -> dict[str, Any]:
        """``rows`` and ``digest``, of some training rows, are all that earlier formats kept."""
        probe = self.train[:: 1 + len(self.train) // 1000].contiguous().numpy()
        digest = hashlib.sha256(probe.tobytes()).hexdigest()
        return {"rows": len(self.train), "digest": digest, "content": self._content}

    def state_dict(self) -> dict[str, Any]:
        learned = {
            "schema": self.schema.to_json(),
            "constraints": self.constraints.to_json(),
            "images": self.image_source,
        }
        return migrations.stamped(self.fingerprint() | learned)

    def _agrees(self, state: dict[str, Any]) -> bool:
        return all(state.get(key, value) == value for key, value in self.fingerprint().items())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Read the rows as that run did, and refuse them if they are not its rows."""
        if not (self._loaded and self._agrees(state_dict)):
            self.stored = migrations.upgraded(state_dict)
            self._loaded = False
            self.setup()
        if not self._agrees(state_dict):
            raise InputError(CHANGED)
