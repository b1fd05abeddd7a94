"""Judging a row in its context: by its own cells, its entity's baselines and its series' past.

Each *view* has its own p-value, and a share w of the false alarms. With h = -log(1 - p), which is
exponential among normal rows, a row's score is -log(min h / w), the shares being scaled to sum to 1
over the views that the row has. So a first row, or a new entity's, is calibrated like any other.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ddde.arrays import Array
from ddde.schema.schema import Schema
from ddde.schema.variables import NOVEL, Category, Number
from ddde.structure.entity_baselines import EntityBaselines
from ddde.structure.row_index import NO_KEY, RowIndex
from ddde.structure.row_order import RowOrder
from ddde.structure.series import WINDOW, Sensor
from ddde.structure.tail_probability import Tail

SHARES = {
    "row": 0.3, "baseline": 0.2, "spike": 0.1, "shift": 0.45, "change": 0.05, "frozen": 0.05, "new": 0.0,
}  # fmt: skip
VIEWS = tuple(SHARES)
# The p-value of an entity that the training data does not have.
NEWCOMER = {"rare": 0.05, "strange": NOVEL}
# Habits are calibrated on each entity's later rows, given this share of its earlier ones.
EARLIER = 0.7


class ViewSignal(NamedTuple):
    """One view of some rows: the highest signal, its variable, and what was expected there."""

    signal: Array
    variable: Array
    expected: Array

    @classmethod
    def none(cls, count: int) -> Self:
        return cls(np.full(count, np.nan), np.zeros(count, int), np.full(count, np.nan))

    def raise_to(self, signal: Array, variable: Any, expected: Any) -> None:
        higher = ~np.isnan(signal) & ~(signal <= self.signal)
        for own, new in zip(self, (signal, variable, expected), strict=True):
            np.copyto(own, new, where=higher)


class Evidence(NamedTuple):
    """For each row: its views' summed shares, and the strongest as a :class:`ViewSignal` of -log(h / w)."""

    shares: Array
    view: Array
    strength: Array
    variable: Array
    expected: Array

    def at(self, rows: Array) -> Self:
        return type(self)(*(part[rows] for part in self))


def _strength(surprise: Array, share: float) -> Array:
    """-log(h / w) from -log p."""
    hazard = -np.log1p(-np.exp(-surprise.clip(1e-4, 30)))
    return np.asarray(np.log(share / hazard) + (surprise - 30).clip(0))


@dataclass
class Context:
    """``sensors`` are by variable, and ``tails`` by view."""

    sensors: dict[int, Sensor] = field(default_factory=dict)
    baselines: EntityBaselines | None = None
    tails: dict[str, Tail] = field(default_factory=dict)

    @classmethod
    def fit(cls, schema: Schema, values: Array, row_index: RowIndex, contamination: float) -> Self:
        """All but the tail of the row's own score. The other views have few parameters, and use every row."""
        assert schema.structure is not None
        structure = schema.structure
        context = cls()
        order = RowOrder.of(row_index.series, row_index.times)
        for index, variable in enumerate(schema.variables):
            watched = isinstance(variable, Number) and variable.column in structure.sensors
            if watched and (sensor := Sensor.fit(order, values[:, index])):
                context.sensors[index] = sensor
        for view, view_signal in context._series_signals(values, row_index).items():
            if view != "frozen":
                context.tails[view] = _series_tail(view_signal.signal[order.rows], contamination)
        if structure.entity is not None:
            free = [
                i for i in np.flatnonzero(schema.stationary).tolist() if i not in context.sensors
            ]
            numbers, levels = (
                [
                    i
                    for i in free
                    if isinstance(v := schema.variables[i], kind) and v.part == "value"
                ]
                for kind in (Number, Category)
            )
            baselines = context.baselines = EntityBaselines.fit(
                row_index.entities, values, numbers, levels
            )
            order = RowOrder.of(row_index.entities, row_index.times)
            earlier = order.depth < np.floor(EARLIER * np.bincount(order.group)[order.group])
            before = order.rows[earlier]
            after = order.rows[~earlier]
            known = baselines.of(row_index.entities[before], values[before], 3)
            signal = _baseline_signal(known, row_index.entities[after], values[after]).signal
            context.tails["baseline"] = Tail.of(signal, contamination)
        return context

    def updated(self, values: Array, row_index: RowIndex, share: float, wanted: int) -> Self:
        """With later rows that count for ``share``. Tails are topped up to ``wanted`` scores."""
        order = RowOrder.of(row_index.series, row_index.times)
        sensors = {}
        for index, old in self.sensors.items():
            new = Sensor.fit(order, values[:, index], old)
            sensors[index] = old.toward(new, share) if new else old
        context = replace(self, sensors=sensors, tails=dict(self.tails))
        signals = {
            v: c.signal[order.rows] for v, c in context._series_signals(values, row_index).items()
        }
        if self.baselines:
            rows = RowOrder.of(row_index.entities, row_index.times).rows
            signals["baseline"] = _baseline_signal(
                self.baselines, row_index.entities[rows], values[rows]
            ).signal
            context.baselines = self.baselines.added(
                self.baselines.of(row_index.entities, values, 1)
            )
        for view in signals.keys() & self.tails:
            context.tails[view] = (Tail.of if view == "baseline" else _series_tail)(
                signals[view], 0.0
            ).topped_up(self.tails[view], wanted)
        return context

    def _series_signals(
        self, values: Array, row_index: RowIndex, timed: bool = True
    ) -> dict[str, ViewSignal]:
        view_signals: dict[str, ViewSignal] = {}
        order = RowOrder.of(row_index.series, row_index.times) if self.sensors else None
        for index, sensor in self.sensors.items():
            assert order is not None
            found = (sensor if timed else sensor.untimed()).signals(order, values[:, index])
            # Steps often have heavy tails, and a mean around a level seldom has.
            for view, signal, expected in (
                ("spike", np.log(np.abs(found.spike) + 0.1), found.predicted),
                ("change", np.log(np.abs(found.shift) + 0.1), found.usual)
                if sensor.smooth
                else ("shift", np.abs(found.shift), found.usual),
                ("frozen", (found.frozen - np.log(len(self.sensors))).clip(0), found.still),
            ):
                view_signals.setdefault(view, ViewSignal.none(len(signal))).raise_to(
                    signal, index, expected
                )
        return view_signals

    def _surprises(
        self, schema: Schema, values: Array, row_index: RowIndex, timed: bool
    ) -> Iterator[tuple[str, ViewSignal]]:
        view_signals = self._series_signals(values, row_index, timed)
        if self.baselines and schema.structure:
            view_signals["baseline"] = _baseline_signal(self.baselines, row_index.entities, values)
            if chance := NEWCOMER.get(schema.structure.newcomers):
                new = (row_index.entities != NO_KEY) & ~self.baselines.knows(row_index.entities)
                view_signals["new"] = ViewSignal.none(len(new))._replace(
                    signal=np.where(new, -np.log(chance), np.nan)
                )
        for view, view_signal in view_signals.items():
            tail = self.tails.get(view)
            yield (
                view,
                view_signal._replace(signal=tail.surprise(view_signal.signal))
                if tail
                else view_signal,
            )

    def evidence(
        self, schema: Schema, values: Array, row_index: RowIndex, timed: bool = True
    ) -> Evidence:
        """A series needs all rows of a file at once. Unless they are ``timed``, times are row numbers."""
        count = len(row_index.times)
        best = ViewSignal.none(count)
        view = np.zeros(count, int)
        shares = np.zeros(count)
        for name, view_signal in self._surprises(schema, values, row_index, timed):
            strength = _strength(view_signal.signal, SHARES[name] or SHARES["row"])
            view[~np.isnan(strength) & ~(strength <= best.signal)] = VIEWS.index(name)
            best.raise_to(strength, view_signal.variable, view_signal.expected)
            shares += SHARES[name] * ~np.isnan(strength)
        return Evidence(shares, view, *best)

    def score(self, row_scores: Array, evidence: Evidence | None) -> tuple[Array, Array]:
        """The score, and whether the context rather than the row's own cells decided it."""
        own = _strength(self.tails["row"].surprise(row_scores), SHARES["row"])
        if evidence is None:
            return own - np.log(SHARES["row"]), np.zeros(len(own), bool)
        total = SHARES["row"] + evidence.shares
        return np.fmax(own, evidence.strength) - np.log(total), evidence.strength > own

    def arrays(self) -> dict[str, Array]:
        parts: dict[str, Any] = {f"sensors.{index}": each for index, each in self.sensors.items()}
        parts |= {f"tails.{view}": tail for view, tail in self.tails.items()}
        parts |= {"baselines.all": self.baselines} if self.baselines else {}
        return {
            f"{prefix}.{each.name}": np.array(getattr(part, each.name))
            for prefix, part in parts.items()
            for each in fields(part)
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        parts: dict[str, dict[str, dict[str, Any]]] = {"sensors": {}, "tails": {}, "baselines": {}}
        for path, array in arrays.items():
            kind, key, name = path.split(".")
            parts[kind].setdefault(key, {})[name] = array if array.ndim else array.item()
        return cls(
            {
                index: Sensor(**parts["sensors"][str(index)])
                for index in sorted(map(int, parts["sensors"]))
            },
            EntityBaselines(**parts["baselines"]["all"]) if parts["baselines"] else None,
            {view: Tail(**each) for view, each in parts["tails"].items()},
        )


def _series_tail(signals: Array, contamination: float) -> Tail:
    """A signal looks back a few windows at most. Longer likeness is a calm or a rough spell."""
    tail = Tail.of(signals, contamination)
    return replace(tail, independent=max(tail.independent, len(tail.scores) / (2 * WINDOW)))


def _baseline_signal(baselines: EntityBaselines, entities: Array, values: Array) -> ViewSignal:
    view_signal = ViewSignal.none(len(entities))
    (surprises, usual) = baselines.surprises(entities, values)
    for signal, variable, expected in zip(surprises.T, baselines.variables, usual.T, strict=True):
        view_signal.raise_to(signal, variable, expected)
    return view_signal
