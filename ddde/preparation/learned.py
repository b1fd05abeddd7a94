"""What a run has learned about reading its rows, so that it reads them in the same way again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from ddde.constraints.collection import ConstraintSet
from ddde.errors import InputError
from ddde.schema.schema import Schema

CHANGED = "The data has changed since this run read it. Use ddde score for new data."


@dataclass(frozen=True)
class Learned:
    """It is part of every checkpoint.

    Attributes:
        schema: None if the run kept only the ``units`` of its columns.
        images: How image files become rows.
        classes: A classifier's labels.
        grouped: Whether a classifier's split keeps entities and duplicates together.
        relearn: Whether only a schema that is learned again can tell that the rows have changed.
    """

    schema: Schema | None
    constraints: ConstraintSet = field(default_factory=ConstraintSet)
    images: dict[str, Any] | None = None
    classes: list[Any] | None = None
    grouped: bool = True
    relearn: bool = False
    units: dict[str, str] | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": self.schema and self.schema.to_json(),
            "constraints": self.constraints.to_json(),
            "images": self.images,
            "classes": self.classes,
            "grouped": self.grouped,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        plain = ("images", "classes", "grouped", "relearn", "units")
        return cls(
            stored["schema"] and Schema.from_json(stored["schema"]),
            ConstraintSet.from_json(stored["constraints"]),
            **{name: stored[name] for name in plain if name in stored},
        )


def schema_for(learned: Learned | None, learn: Callable[[], Schema]) -> Schema:
    """Return the run's schema or, in a new run, the one that ``learn`` gives."""
    if learned is None or learned.schema is None:
        return learn()
    if learned.relearn and learn().variables != learned.schema.variables:
        raise InputError(CHANGED)
    return learned.schema
