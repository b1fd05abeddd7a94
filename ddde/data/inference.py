"""Building a schema from a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, get_args

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.data import cells, dates, kinds, timestamps
from ddde.data.cells import Spelling
from ddde.data.schema import UNMODELLED, Kind, Schema, find_column, table_marks
from ddde.data.timestamps import Clock
from ddde.data.variables import NOVEL, Category, Constant, Number
from ddde.errors import InputError
from ddde.resolution import decimal_grid, resolution, robust_scale

MAX_LEVELS = 1000
MAX_CELL_SCALE = 100
MEASURED = ("continuous", "count")
SIGN_ROWS, TAIL_ROWS, TAIL_NATS = 100, 20, 12


@dataclass(frozen=True)
class Hints:
    """What a user says about a table: some columns' kinds, and how its cells are written."""

    kinds: Mapping[str, str] = field(default_factory=dict)
    spelling: Spelling = field(default_factory=Spelling)

    @classmethod
    def given(cls, ignore: Any, kinds: Any, missing: Any, decimal: Any, date_order: Any) -> Self:
        """From the options of these names, any of which may be None."""
        spelling = Spelling(tuple(cells.listed(missing)), decimal, date_order)
        return cls(dict(kinds or {}), spelling).ignoring(ignore)

    def ignoring(self, columns: Any) -> Self:
        return replace(self, kinds={**self.kinds, **dict.fromkeys(cells.listed(columns), "ignore")})

    def otherwise_continuous(self, frame: pd.DataFrame) -> Self:
        return replace(self, kinds={**dict.fromkeys(frame.columns, "continuous"), **self.kinds})


def infer_kinds(
    frame: pd.DataFrame, hints: Hints, numeric_times: bool
) -> tuple[dict[str, Kind], Spelling]:
    """Each column's kind, and the spelling that the table turned out to use."""
    spelling = hints.spelling
    result: dict[str, Any] = dict.fromkeys(frame.columns)
    for name, kind in hints.kinds.items():
        if kind not in get_args(Kind):
            raise InputError(f"{kind!r} is not a kind; use one of {', '.join(get_args(Kind))}.")
        result[find_column(str(name), result)] = kind
    modelled = [name for name, kind in result.items() if kind not in UNMODELLED]
    if spelling.units is None:
        probes = {
            name: kinds.probe_of(frame[name])
            for name in modelled
            if result[name] in (None, *MEASURED)
        }
        units = {
            cells.name_key(name): cells.usual_unit(probe, spelling, result[name] in MEASURED)
            for name, probe in probes.items()
        }
        spelling = replace(spelling, units={key: unit for key, unit in units.items() if unit})
    types = {name: kinds.cell_type(frame[name], spelling) for name in modelled}
    marks = table_marks([frame[name] for name in types if types[name] == "number"], spelling)
    for name, cell_type in types.items():
        if cell_type == "time" and not spelling.date_order:
            spelling = replace(spelling, date_order=dates.date_order(frame[name], spelling))
        if result[name]:
            continue
        if cell_type == "number":
            result[name] = kinds.of_numbers(
                name, cells.numbers(frame[name], spelling, marks), numeric_times
            )
        elif cell_type == "time":
            result[name] = "timestamp"
        else:
            result[name] = kinds.of_text(name, cells.keys(frame[name], spelling))
    if spelling.decimal is None and len(marks) == 1:
        spelling = replace(spelling, decimal="," if "," in marks else ".")
    return result, spelling


def fit_schema(
    frame: pd.DataFrame, column_kinds: dict[str, Kind], spelling: Spelling, atoms: bool = True
) -> Schema:
    """Learn each variable's levels, units and special values from the rows that will be fitted.

    Args:
        atoms: Whether frequent zeros and caps get a probability of their own, and bound samples.
    """
    numeric = [name for name, kind in column_kinds.items() if kind in MEASURED]
    marks = table_marks([frame[name] for name in numeric], spelling)
    clocks = {
        name: Clock.read(frame[name], spelling)
        for name, kind in column_kinds.items()
        if kind == "timestamp"
    }
    anchor = timestamps.choose_anchor(clocks)
    schema = Schema(dict(column_kinds), [], spelling)
    for name, kind in column_kinds.items():
        column = frame[name]
        if kind in MEASURED:
            values = cells.numbers(column, spelling, marks)
            schema.variables.append(fit_number(name, values, kind == "count", atoms))
        elif name == anchor:
            seconds = clocks[name].seconds
            schema.anchor, schema.last_time = name, float(np.nanmax(seconds))
            schema.variables += [
                _cycle(name, part, seconds) for part in timestamps.recurring_parts(seconds)
            ]
        elif kind == "timestamp":
            if anchor is not None and timestamps.keeps_pace(clocks[name], clocks[anchor]):
                gaps = clocks[name].part("since", clocks[anchor])
                schema.variables.append(replace(fit_number(name, gaps, False, atoms), part="since"))
        elif kind == "constant" and kinds.cell_type(column, spelling) == "number":
            values = cells.numbers(column, spelling, marks)
            schema.variables.append(
                Constant(
                    name, value=float(np.nanmedian(values)), blanks=bool(np.isnan(values).any())
                )
            )
        elif kind not in UNMODELLED:
            schema.variables.append(fit_category(name, column, spelling))
    if not schema.features:
        found = ", ".join(f"{name} ({kind})" for name, kind in list(column_kinds.items())[:20])
        raise InputError(f"No column varies in a way that can be modelled: {found}. Set a --kind.")
    return schema


def _cycle(name: str, part: str, seconds: Array) -> Category:
    labels: list[Any] = timestamps.LABELS[part] + [None] * bool(np.isnan(seconds).any())
    return Category(name, part, [label or "" for label in labels], labels)


def fit_category(
    name: str, column: pd.Series, spelling: Spelling, max_levels: int = MAX_LEVELS
) -> Category:
    keys = cells.keys(column, spelling)
    if set(keys.unique()) <= {"", *cells.BOOLEANS}:
        keys = keys.replace(cells.BOOLEANS)
    counts = keys.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    levels = counts.index[:max_levels].tolist()
    # Good-Turing: new levels turn up about as often as levels seen just once did.
    rare = (counts.iloc[:max_levels] == 1).sum() + counts.iloc[max_levels:].sum()
    unseen = float(np.clip(rare / len(keys), NOVEL, 0.5)) if len(levels) > 1 else NOVEL
    spellings = column.groupby(keys).first()[levels].tolist()
    labels = [_label(label) if key else None for key, label in zip(levels, spellings, strict=True)]
    return Category(name, levels=levels, labels=labels, unseen=unseen)


def _label(cell: Any) -> Any:
    value = cell.item() if isinstance(cell, np.generic) else cell
    return value if isinstance(value, bool | int | float) else str(value).strip()


def _negative_below(values: Array) -> float | None:
    """Where a column without negatives has one that its lower tail cannot explain.

    Values can all be positive by luck. An exponential tail, fitted to the lowest ones, gets
    ``TAIL_NATS`` of its scales below their least once in e^TAIL_NATS such tables.
    """
    if len(values) < SIGN_ROWS or values.min() < 0:
        return None
    lowest = np.partition(values, TAIL_ROWS)[: TAIL_ROWS + 1]
    return min(0.0, float(lowest.min() - TAIL_NATS * (lowest[-1] - lowest[:-1]).mean()))


def fit_number(name: str, values: Array, whole: bool, atoms: bool) -> Number:
    blank = np.isnan(values)
    known = values[~blank] if not blank.all() else np.zeros(1)
    distinct, counts = np.unique(known, return_counts=True)
    number = Number(name, whole=whole, exact_mass=whole and robust_scale(known) <= MAX_CELL_SCALE)
    special: list[float] = []
    if atoms and not number.exact_mass and len(distinct) > 3:
        for index in sorted({0, len(distinct) - 1, *np.flatnonzero(distinct == 0)}):
            neighbours = np.delete(counts, index)[max(0, index - 3) : index + 3]
            if counts[index] >= max(5, 0.005 * len(known), 4 * np.median(neighbours)):
                special.append(float(distinct[index]))
    if atoms:
        number.floor = (
            float(distinct[0]) if distinct[0] in special else 0.0 if distinct[0] >= 0 else None
        )
        number.cap = float(distinct[-1]) if distinct[-1] in special else None
        number.negative_below = _negative_below(known)
        number.grid = 0.0 if number.exact_mass else decimal_grid(distinct)
    number.atoms = [*special, None] if blank.any() else [*special]
    ordinary = known[~np.isin(known, special)]
    number.centre, number.scale = (
        float(np.quantile(ordinary, 0.5, method="lower")),
        robust_scale(ordinary),
    )
    if number.exact_mass:
        number.centre, number.scale, number.step = round(number.centre), min(number.scale, 1e3), 1.0
    else:
        number.step = min(max(resolution(ordinary, number.scale), float(whole)), 4 * number.scale)
    number.low, number.high = np.quantile(known, [0.001, 0.999], method="nearest").tolist()
    return number
