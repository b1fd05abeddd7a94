"""Writing what a fit found as a rules file: those statements that the next file should keep too."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from ddde.constraints.base import Constraint
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.kinds.functional_dependency import FunctionalDependency
from ddde.constraints.kinds.unique_key import UniqueKey
from ddde.constraints.marginal import Marginal
from ddde.constraints.records import Records
from ddde.constraints.rules.file import Rules
from ddde.constraints.rules.operands import is_percentages
from ddde.constraints.rules.syntax import quoted_name, quoted_text
from ddde.schema.columns import Column
from ddde.schema.schema import Schema
from ddde.schema.variables import NOVEL, Category, Number

# What fewer rows never did, the next rows may well do.
LEAST_ROWS = 100
# A constraint with more exceptions is written as a comment.
LEAST_COMPLIANCE = 0.998
MOST_LEVELS = 30
# Each level of an enum must have about this many rows, or more of them may yet be seen.
ROWS_A_LEVEL = 20
# A limit lies this many times the column's range past its end.
MARGIN = 2


def _percentage(value: float) -> str:
    return f"{100 * value:.12g}%"


class Notation:
    """How a constraint writes its fields and their values in SQL."""

    def __init__(self, records: Records) -> None:
        self.records = records

    def name(self, name: str) -> str:
        return quoted_name(name)

    def value(self, name: str, value: float) -> str:
        variable = self.records.variable(name)
        if isinstance(variable, Category):
            return quoted_text(str(variable.labels[int(value)]))
        if is_percentages(self.records.schema.by_name[name]):
            return quoted_text(_percentage(value))
        return f"{value:.12g}"


def _flow(value: Any) -> str:
    """Write a value as YAML on one line."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, width=math.inf, allow_unicode=True, sort_keys=False
    )
    return str(text).strip()[1:-1]


def _line(text: str) -> str:
    """Write a rule or a name as YAML, with quotes only if it needs them."""
    style = None if text.isprintable() else '"'
    written = yaml.safe_dump(text, width=math.inf, allow_unicode=True, default_style=style)
    return str(written).removesuffix("...\n").strip()


def _rounded_up(value: float) -> float:
    """Return the next number with one significant digit."""
    unit = 10.0 ** math.floor(math.log10(abs(value) or 1))
    rounded = float(f"{math.ceil(value / unit) * unit:.1g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e15 else rounded


def _limits(variable: Number, marginal: Marginal | None, is_stationary: bool) -> dict[str, float]:
    """Limits are far past all that was seen, so they catch slips, and tell nobody's value."""
    limits: dict[str, float] = {}
    # A column that wanders, as a temperature does, may yet cross zero unless it has come up against it.
    if variable.negative_below is not None and (is_stationary or variable.low == 0):
        limits["minimum"] = 0
    if marginal is None or not is_stationary:
        return limits
    atoms = [atom for atom in variable.atoms if atom is not None]
    low = min(marginal.low, *atoms, variable.low)
    high = max(marginal.high, *atoms, variable.high)
    margin = MARGIN * (high - low)
    if not limits:
        limits["minimum"] = 0 if low - margin > 0 else -_rounded_up(margin - low)
    return limits | {"maximum": _rounded_up(high + margin)}


def _enum(variable: Category, rows: int) -> dict[str, list[Any]]:
    """Only a column in which every level was common has shown them all."""
    labels = [label for label in variable.labels if label is not None]
    is_closed = variable.unseen <= NOVEL and 1 < len(labels) <= min(
        MOST_LEVELS, rows / ROWS_A_LEVEL
    )
    return {"enum": labels} if is_closed else {}


def _of_column(
    column: Column, constraints: ConstraintSet, records: Records, rows: int
) -> dict[str, Any]:
    schema = records.schema
    name = column.name
    source = schema.source_formats.get(name)
    variable = records.variable(name) if name in records.fields else None
    found: dict[str, Any] = {}
    keys = (each for each in constraints if isinstance(each, UniqueKey) and each.target == name)
    if any(each.compliance == 1 for each in keys):
        found["unique"] = True
    if variable is not None:
        has_missing = (
            "" in variable.levels
            if isinstance(variable, Category)
            else max(variable.missing_levels, default=-1) >= 0
        )
    else:
        has_missing = (
            column.kind not in ("id", "timestamp") or not source or source.missing_share > 0
        )
    if not has_missing and not (source and source.missing_share):
        found["required"] = True
    if source and source.pattern:
        found["pattern"] = source.pattern
    if isinstance(variable, Number):
        marginal = next((each for each in constraints.marginals if each.field == name), None)
        is_stationary = bool(schema.stationary[schema.variables.index(variable)])
        for key, limit in _limits(variable, marginal, is_stationary).items():
            found[key] = _percentage(limit) if is_percentages(column) else limit
    elif isinstance(variable, Category) and name != getattr(schema.structure, "entity", None):
        found |= _enum(variable, rows)
    return found


def _support(constraint: Constraint) -> str:
    kept = round(constraint.compliance * constraint.support)
    if not constraint.support:
        return "found in the fitted rows"
    if kept == constraint.support:
        return f"all {kept:,} rows"
    return f"{kept:,} of {constraint.support:,} rows"


def _is_firm(constraint: Constraint) -> bool:
    """A model of an early format does not know its constraints' support."""
    return constraint.compliance >= LEAST_COMPLIANCE and not 0 < constraint.support < LEAST_ROWS


def _entry(text: str, constraint: Constraint) -> str:
    return f"  {'' if _is_firm(constraint) else '## '}{text}  # {_support(constraint)}"


def _dependencies(constraints: ConstraintSet, records: Records) -> Iterator[str]:
    """Yield a line for each key. A number that happens to go with another is none."""
    found = {
        (each.fields[-1], each.target): each
        for each in constraints
        if type(each) is FunctionalDependency
        and each.target in records.schema.by_name
        and records.fields[each.fields[-1]].kind in ("category", "key")
    }
    firm = {pair for pair, each in found.items() if _is_firm(each)}
    by_key = defaultdict(list)
    for (key, target), each in found.items():
        # A postcode's region follows from its state, and needs no line.
        between = (other for own, other in firm if own == key and (other, key) not in firm)
        if not any((other, target) in firm and (target, other) not in firm for other in between):
            by_key[key, _is_firm(each)].append(each)
    for (key, _), own in by_key.items():
        weakest = min(own, key=lambda each: (each.compliance, each.support))
        yield _entry(f"{_line(key)}: {_flow([each.target for each in own])}", weakest)


def rules_of(schema: Schema, constraints: ConstraintSet, rows: int) -> Rules:
    """Return a model's stated rules if it has any, and otherwise those that its fit on so many rows found."""
    if constraints.rules:
        return Rules(constraints.rules)
    records = Records.of(schema, np.zeros((0, len(schema.variables))))
    notation = Notation(records)
    sections: dict[str, list[str]] = {"columns": [], "rules": []}
    for column in schema.columns if rows >= LEAST_ROWS else ():
        if found := _of_column(column, constraints, records, rows):
            sections["columns"].append(f"  {_line(column.name)}: {_flow(found)}  # {rows:,} rows")
    plain = (each for each in constraints if all(name in schema.by_name for name in each.fields))
    conditions = {sql: each for each in plain for sql in each.as_sql(notation)}
    sections["rules"] = [_entry(f"- {_line(sql)}", each) for sql, each in conditions.items()]
    sections["determines"] = [*_dependencies(constraints, records)]
    lines = [
        "# A comment gives the rows that bore each rule out.",
        f"# A rule with too many exceptions, or with under {LEAST_ROWS} rows, stands after ##.",
        *(line for name, own in sections.items() if own for line in (f"{name}:", *own)),
    ]
    return Rules("\n".join(lines) + "\n")
