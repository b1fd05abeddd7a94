"""What answers questions about a table's cells, with or without a density of its rows."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch

from ddde import devices
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.rules import parsed
from ddde.density.conditionals import Conditionals
from ddde.errors import InputError
from ddde.model.conditional_model import ConditionalModel
from ddde.schema.schema import Schema


@dataclass
class TableModel:
    """A schema with its conditionals and its constraints.

    Attributes:
        conditionals: Present in a model of a table.
        notes: What the user should know about this fit.
        from_array: Whether it was fitted on an array, and so samples arrays.
        fingerprint: Tells whether a DataModule still holds the rows that it was fitted on.
    """

    schema: Schema
    _: KW_ONLY
    conditionals: Conditionals | None = None
    constraints: ConstraintSet = field(default_factory=ConstraintSet)
    notes: list[str] = field(default_factory=list)
    from_array: bool = False
    fingerprint: dict[str, Any] = field(default_factory=dict)

    def to(self, device: torch.device) -> Self:
        """Move the networks, in place."""
        if self.conditionals:
            self.conditionals.to(device)
        return self

    def for_job(self, cells: float) -> Self:
        """Move the networks to the chosen device or, by default, to a GPU if the job is large enough to repay that."""
        return self.to(devices.for_job(cells))

    @property
    def rules(self) -> Any:
        """The rules that a user has stated for it, or None."""
        return parsed(self.constraints.rules)

    def under(self, rules: Any) -> Self:
        """Return the model with these stated rules in place of its own; or itself, given None."""
        if rules is None:
            return self
        from ddde.constraints.rules.file import Rules

        return replace(self, constraints=self.constraints.under(Rules.of(rules).text, self.schema))

    @cached_property
    def conditional_model(self) -> ConditionalModel:
        if self.conditionals is None:
            raise InputError(
                "This model has no conditionals: it is not of a table, or was saved before ddde 0.4, or is a "
                "checkpoint of the density alone. It must be fitted again, with ddde fit DATA or an "
                "estimator's fit, or finished by ddde.from_module(module, datamodule), to answer this."
            )
        return ConditionalModel(self.schema, self.conditionals)
