"""What a user asks of drawn rows, as conditions on the schema's variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.constraints.marginal import Marginal
from ddde.errors import InputError
from ddde.io.cell_patterns import CLOCK
from ddde.model.conditional_model import parse_values
from ddde.model.distributions import Allowed
from ddde.schema import cells, time_features
from ddde.schema.columns import DatetimeColumn
from ddde.schema.schema import Schema
from ddde.schema.variables import Category, Constant, Number, equal

SHOWN_LEVELS = 8


def parsed(texts: list[str], schema: Schema) -> dict[str, Any]:
    """Parse COLUMN=VALUE and COLUMN=LOW..HIGH. A column that is named again may have any of its values."""
    where: dict[str, Any] = {}
    for text in texts:
        if "=" not in text or text.partition("=")[0].endswith(("<", ">", "!")):
            raise InputError(
                f"--where {text}: write COLUMN=VALUE or COLUMN=LOW..HIGH, such as fare=10..20."
            )
        name, _, value = text.partition("=")
        name = cells.find_column(name, schema.by_name)
        if schema.kinds[name] in ("category", "boolean"):
            where.setdefault(name, []).append(value)
        elif name in where:
            raise InputError(f"--where names {name!r} twice; write a range as {name}=LOW..HIGH.")
        else:
            low, ranged, high = value.partition("..")
            where[name] = (low or None, high or None) if ranged else value
    return where


@dataclass
class Conditions:
    """By variable: ``points`` are exact values, NaN for a missing value. ``times`` bound the anchor, in seconds."""

    schema: Schema
    marginals: list[Marginal] = field(default_factory=list)
    points: dict[int, float] = field(default_factory=dict)
    allowed: dict[int, Allowed] = field(default_factory=dict)
    times: tuple[float, float] | None = None
    text: str = ""

    @classmethod
    def of(
        cls, schema: Schema, marginals: list[Marginal], where: Mapping[Any, Any] | None
    ) -> "Conditions":
        found = cls(
            schema,
            marginals,
            text=", ".join(f"{name}={value}" for name, value in (where or {}).items()),
        )
        for name, value in (where or {}).items():
            column = schema.by_name[cells.find_column(str(name), schema.by_name)]
            own = [
                i
                for i, v in enumerate(schema.variables)
                if (v.column, v.part) == (column.name, "value")
            ]
            day = getattr(schema.by_name.get(schema.anchor or ""), "day", None)
            if isinstance(column, DatetimeColumn) and column.name == (day or schema.anchor):
                found._add_times(column, value)
            elif not own:
                raise InputError(
                    f"Column {column.name!r} ({column.kind}) cannot steer draws; for a date, use given rows."
                )
            elif isinstance(schema.variables[own[0]], Category):
                found._add_levels(own[0], value)
            else:
                found._add_number(own[0], value)
        return found

    def _read(self, name: str, given: Any) -> Array:
        column = self.schema.by_name[name]
        parsed = parse_values(column, np.array([given], object))
        if np.isinf(parsed.values).any() and not (isinstance(given, float) and np.isinf(given)):
            raise InputError(f"{given!r} cannot be read as a value of {name!r} ({column.kind}).")
        return np.asarray(np.where(np.isinf(parsed.values), np.nan, parsed.values))

    def _ends(self, name: str, value: Any) -> tuple[float, float]:
        if not isinstance(value, tuple) or len(value) != 2:
            raise InputError(
                f"Give {name!r} one value, or a range as a tuple (low, high); got {value!r}."
            )
        low, high = (float(self._read(name, end)[0]) for end in value)
        low, high = -np.inf if np.isnan(low) else low, np.inf if np.isnan(high) else high
        if low > high:
            raise InputError(f"The range of {name!r} is empty: it starts above its end.")
        return low, high

    def _add_levels(self, index: int, value: Any) -> None:
        variable = self.schema.variables[index]
        assert isinstance(variable, Category)
        column = self.schema.by_name[variable.column]
        levels = []
        for each in value if pd.api.types.is_list_like(value) else [value]:
            level = column.values(variable, parse_values(column, np.array([each], object)), None)[0]
            level = (
                variable.levels.index("") if np.isnan(level) and "" in variable.levels else level
            )
            if not 0 <= level < np.inf:
                known = ", ".join(map(repr, variable.labels[:SHOWN_LEVELS]))
                more = ", ..." * (len(variable.labels) > SHOWN_LEVELS)
                raise InputError(
                    f"{variable.column!r} is never {each!r} in the model; it has {known}{more}."
                )
            levels.append(int(level))
        if not levels:
            raise InputError(f"No value is given for {variable.column!r}.")
        self.allowed[index] = Allowed(
            levels=tuple(levels), missing=variable.missing_level in levels
        )

    def _add_number(self, index: int, value: Any) -> None:
        variable = self.schema.variables[index]
        ranged = pd.api.types.is_list_like(value)
        assert isinstance(variable, Number | Constant)
        name = variable.column
        low, high = self._ends(name, value) if ranged else self._read(name, value).repeat(2)
        if np.isnan(low):
            if not (
                variable.has_missing if isinstance(variable, Constant) else None in variable.atoms
            ):
                raise InputError(f"{name!r} is never blank in the model.")
            self.points[index] = np.nan
            return
        if isinstance(variable, Constant):
            if not (low <= variable.value <= high or equal(np.array(low), variable.value)):
                raise InputError(f"{name!r} is always {variable.value:g} in the model.")
            self.points[index] = variable.value
            return
        marginal = next((m for m in self.marginals if m.field == name), None)
        reach = 3 * (variable.high - variable.low)
        marginal = marginal or Marginal(name, variable.low - reach, variable.high + reach)
        least, most = marginal.bounds(variable)
        low, high = (np.ceil(low), np.floor(high)) if variable.whole else (low, high)
        special = any(atom is not None and low <= atom <= high for atom in variable.atoms)
        if low > high or not (special or (low <= most and high >= least)):
            what = "whole numbers " * variable.whole
            raise InputError(
                f"No row can have {name}={value}: the model has {what}from {least:g} to {most:g}."
            )
        if low == high:
            self.points[index] = float(low)
        else:
            self.allowed[index] = Allowed(low, high, missing=False)

    def _add_times(self, column: DatetimeColumn, value: Any) -> None:
        ends = value if pd.api.types.is_list_like(value) else (value, value)
        low, high = self._ends(column.name, ends)
        if np.isinf([low, high]).all():
            raise InputError(f"Give {column.name!r} a date, or a range of dates.")
        # A date without a time means the whole of that day, or month.
        if isinstance(ends[1], str) and not pd.Series([ends[1].lower()]).str.count(CLOCK).any():
            month = pd.Period(ends[1]).days_in_month if re.fullmatch(r"\d{4}-\d\d", ends[1]) else 1
            high += month * time_features.DAY - 1
        self.times = low, high
        if high - low >= time_features.WEEK:
            return
        hours = np.append(np.arange(low, high, time_features.HOUR), high)
        for index, variable in enumerate(self.schema.variables):
            if variable.part in time_features.LABELS:
                levels = np.unique(time_features.part_of(variable.part, *[cells.Parsed(hours)] * 2))
                self.allowed[index] = Allowed(
                    levels=tuple(levels.astype(int).tolist()), missing=False
                )

    @property
    def asked(self) -> list[int]:
        """The variables that have a condition."""
        return [*self.points, *self.allowed]

    def fixed(self, count: int) -> Array:
        """Mark those variables in ``count`` rows, (count, variables)."""
        return np.tile(np.isin(np.arange(len(self.schema.variables)), self.asked), (count, 1))

    def met_by(self, values: Array) -> Array:
        met = np.ones(len(values), bool)
        for index, point in self.points.items():
            met &= np.isnan(values[:, index]) if np.isnan(point) else equal(values[:, index], point)
        for index, allowed in self.allowed.items():
            met &= allowed.has(values[:, index])
        return met
