"""Judging a row in its context: by its own cells, its entity's habits and its series' past.

Each *view* has its own p-value, and a share w of the false alarms. With h = -log(1 - p), which is
exponential among normal rows, a row's score is -log(min h / w), the shares being scaled to sum to 1
over the views that the row has. So a first row, or a new entity's, is calibrated like any other.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ddde.arrays import Array
from ddde.history.habits import Habits
from ddde.history.places import NO_KEY, Places
from ddde.history.sequence import Sequence
from ddde.history.series import WINDOW, Sensor
from ddde.history.tail import Tail
from ddde.schema.schema import Schema
from ddde.schema.variables import NOVEL, Category, Number

SHARES = {
    "row": 0.3, "habit": 0.2, "spike": 0.1, "shift": 0.45, "change": 0.05, "frozen": 0.05, "new": 0.0,
}  # fmt: skip
VIEWS = tuple(SHARES)
# The p-value of an entity that the history does not have.
NEWCOMER = {"rare": 0.05, "strange": NOVEL}
# Habits are calibrated on each entity's later rows, given this share of its earlier ones.
EARLIER = 0.7


class Clue(NamedTuple):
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
    """For each row: its views' summed shares, and the strongest as a :class:`Clue` of -log(h / w)."""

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
    habits: Habits | None = None
    tails: dict[str, Tail] = field(default_factory=dict)

    @classmethod
    def fit(cls, schema: Schema, values: Array, places: Places, contamination: float) -> Self:
        """All but the tail of the row's own score. The other views have few parameters, and use every row."""
        assert schema.structure is not None
        structure, context = schema.structure, cls()
        order = Sequence.of(places.series, places.times)
        for index, variable in enumerate(schema.variables):
            watched = isinstance(variable, Number) and variable.column in structure.sensors
            if watched and (sensor := Sensor.fit(order, values[:, index])):
                context.sensors[index] = sensor
        for view, clue in context._series_clues(values, places).items():
            if view != "frozen":
                context.tails[view] = _series_tail(clue.signal[order.rows], contamination)
        if structure.entity is not None:
            free = [i for i in np.flatnonzero(schema.judged).tolist() if i not in context.sensors]
            numbers, levels = (
                [
                    i
                    for i in free
                    if isinstance(v := schema.variables[i], kind) and v.part == "value"
                ]
                for kind in (Number, Category)
            )
            habits = context.habits = Habits.fit(places.entities, values, numbers, levels)
            order = Sequence.of(places.entities, places.times)
            earlier = order.depth < np.floor(EARLIER * np.bincount(order.group)[order.group])
            before, after = order.rows[earlier], order.rows[~earlier]
            known = habits.of(places.entities[before], values[before], 3)
            signal = _habit_clue(known, places.entities[after], values[after]).signal
            context.tails["habit"] = Tail.of(signal, contamination)
        return context

    def updated(self, values: Array, places: Places, share: float, wanted: int) -> Self:
        """With later rows that count for ``share``. Tails are topped up to ``wanted`` scores."""
        order, sensors = Sequence.of(places.series, places.times), {}
        for index, old in self.sensors.items():
            new = Sensor.fit(order, values[:, index], old)
            sensors[index] = old.toward(new, share) if new else old
        context = replace(self, sensors=sensors, tails=dict(self.tails))
        signals = {
            v: c.signal[order.rows] for v, c in context._series_clues(values, places).items()
        }
        if self.habits:
            rows = Sequence.of(places.entities, places.times).rows
            signals["habit"] = _habit_clue(self.habits, places.entities[rows], values[rows]).signal
            context.habits = self.habits.added(self.habits.of(places.entities, values, 1))
        for view in signals.keys() & self.tails:
            context.tails[view] = (Tail.of if view == "habit" else _series_tail)(
                signals[view], 0.0
            ).topped_up(self.tails[view], wanted)
        return context

    def _series_clues(self, values: Array, places: Places, timed: bool = True) -> dict[str, Clue]:
        clues: dict[str, Clue] = {}
        order = Sequence.of(places.series, places.times) if self.sensors else None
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
                clues.setdefault(view, Clue.none(len(signal))).raise_to(signal, index, expected)
        return clues

    def _surprises(
        self, schema: Schema, values: Array, places: Places, timed: bool
    ) -> Iterator[tuple[str, Clue]]:
        clues = self._series_clues(values, places, timed)
        if self.habits and schema.structure:
            clues["habit"] = _habit_clue(self.habits, places.entities, values)
            if chance := NEWCOMER.get(schema.structure.newcomers):
                new = (places.entities != NO_KEY) & ~self.habits.knows(places.entities)
                clues["new"] = Clue.none(len(new))._replace(
                    signal=np.where(new, -np.log(chance), np.nan)
                )
        for view, clue in clues.items():
            tail = self.tails.get(view)
            yield view, clue._replace(signal=tail.surprise(clue.signal)) if tail else clue

    def evidence(
        self, schema: Schema, values: Array, places: Places, timed: bool = True
    ) -> Evidence:
        """A series needs all rows of a file at once. Unless they are ``timed``, times are row numbers."""
        count = len(places.times)
        best, view, shares = Clue.none(count), np.zeros(count, int), np.zeros(count)
        for name, clue in self._surprises(schema, values, places, timed):
            strength = _strength(clue.signal, SHARES[name] or SHARES["row"])
            view[~np.isnan(strength) & ~(strength <= best.signal)] = VIEWS.index(name)
            best.raise_to(strength, clue.variable, clue.expected)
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
        parts |= {"habits.all": self.habits} if self.habits else {}
        return {
            f"{prefix}.{each.name}": np.array(getattr(part, each.name))
            for prefix, part in parts.items()
            for each in fields(part)
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        parts: dict[str, dict[str, dict[str, Any]]] = {"sensors": {}, "tails": {}, "habits": {}}
        for path, array in arrays.items():
            kind, key, name = path.split(".")
            parts[kind].setdefault(key, {})[name] = array if array.ndim else array.item()
        return cls(
            {
                index: Sensor(**parts["sensors"][str(index)])
                for index in sorted(map(int, parts["sensors"]))
            },
            Habits(**parts["habits"]["all"]) if parts["habits"] else None,
            {view: Tail(**each) for view, each in parts["tails"].items()},
        )


def _series_tail(signals: Array, contamination: float) -> Tail:
    """A signal looks back a few windows at most. Longer likeness is a calm or a rough spell."""
    tail = Tail.of(signals, contamination)
    return replace(tail, independent=max(tail.independent, len(tail.scores) / (2 * WINDOW)))


def _habit_clue(habits: Habits, entities: Array, values: Array) -> Clue:
    clue, (surprises, usual) = Clue.none(len(entities)), habits.surprises(entities, values)
    for signal, variable, expected in zip(surprises.T, habits.variables, usual.T, strict=True):
        clue.raise_to(signal, variable, expected)
    return clue
