"""Judging a row in its context: by its own cells, its entity's baselines and its series' past.

Each of those is a view, which :mod:`ddde.structure.views` joins.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ddde.arrays import Array
from ddde.schema.schema import Schema
from ddde.schema.variables import NOVEL, Category, Number
from ddde.structure import series, views
from ddde.structure.entity_baselines import EntityBaselines
from ddde.structure.row_index import NO_KEY, RowIndex
from ddde.structure.row_order import RowOrder
from ddde.structure.sensor import Sensor
from ddde.structure.series import SeriesModel
from ddde.structure.tail_probability import Tail

SHARES = {"row": 0.3, "baseline": 0.2, "series": 0.4, "new": 0.0}
CAUSES = ("baseline", "new", *series.CAUSES)
# Later rows that count for this share or more give a series a new fit.
AFRESH = 1 / 3
# Evidence of this strength explains a flag, even where the row's own cells are stranger still.
CLEAR = 4.6
# The p-value of an entity that the training data does not have.
NEWCOMER = {"rare": 0.05, "strange": NOVEL}
# Baselines are calibrated on each entity's later rows, given this share of its earlier ones.
EARLIER = 0.7


class ViewSignal(NamedTuple):
    """One view of some rows: the highest signal, its variable, an index into ``CAUSES``, and the expected value."""

    signal: Array
    variable: Array
    cause: Array
    expected: Array

    @classmethod
    def none(cls, count: int) -> Self:
        return cls(
            np.full(count, np.nan),
            np.zeros(count, int),
            np.zeros(count, int),
            np.full(count, np.nan),
        )

    def raise_to(self, signal: Array, variable: Any, cause: Any, expected: Any) -> None:
        higher = ~np.isnan(signal) & ~(signal <= self.signal)
        for own, new in zip(self, (signal, variable, cause, expected), strict=True):
            np.copyto(own, new, where=higher)


class Evidence(NamedTuple):
    """For each row: its views' summed shares, and the strongest as a :class:`ViewSignal` of -log(h / w)."""

    shares: Array
    strength: Array
    variable: Array
    cause: Array
    expected: Array

    def at(self, rows: Array) -> Self:
        return type(self)(*(part[rows] for part in self))


@dataclass
class Context:
    """``tails`` are by view. A series has one for each number of window lengths."""

    series: SeriesModel | None = None
    baselines: EntityBaselines | None = None
    tails: dict[str, Tail] = field(default_factory=dict)

    @classmethod
    def fit(cls, schema: Schema, values: Array, row_index: RowIndex, contamination: float) -> Self:
        """Fit every view but the row's own score. They have few parameters, and use every row."""
        assert schema.structure is not None
        structure = schema.structure
        context = cls()
        watched = [
            index
            for index, variable in enumerate(schema.variables)
            if isinstance(variable, Number) and variable.column in structure.sensors
        ]
        if watched and (fitted := SeriesModel.fit(values, row_index, watched)):
            context.adopt(*fitted, contamination)
        if structure.entity is not None:
            sensors = context.series.sensors if context.series else ()
            free = [i for i in np.flatnonzero(schema.stationary).tolist() if i not in sensors]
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

    def adopt(self, model: SeriesModel, signals: Array, contamination: float = 0.0) -> None:
        """Take a series' model, and calibrate it on signals (lengths, n) that are in order."""
        self.series = model
        self.tails = {view: tail for view, tail in self.tails.items() if view in SHARES}
        for place, own in enumerate(signals):
            tail = Tail.of(own, contamination)
            # Likeness that outlasts the windows is a calm or a rough spell.
            tail.independent = max(tail.independent, len(tail.scores) / (2 * series.WINDOW))
            self.tails[f"series{place}"] = tail

    def updated(self, values: Array, row_index: RowIndex, share: float, wanted: int) -> Self:
        """Return it with later rows that count for ``share``. The baselines' tail is topped up to ``wanted`` scores."""
        context = replace(self, tails=dict(self.tails))
        if earlier := self.series:
            fitted = share >= AFRESH and SeriesModel.fit(
                values, row_index, earlier.sensors, earlier
            )
            if fitted and fitted[0].sensors.keys() == earlier.sensors.keys():
                context.adopt(*fitted)
            else:
                context.series = earlier.moved(values, row_index, share)
        if self.baselines:
            rows = RowOrder.of(row_index.entities, row_index.times).rows
            signal = _baseline_signal(self.baselines, row_index.entities[rows], values[rows]).signal
            context.tails["baseline"] = Tail.of(signal).topped_up(self.tails["baseline"], wanted)
            context.baselines = self.baselines.added(
                self.baselines.of(row_index.entities, values, 1)
            )
        return context

    def _surprises(
        self, schema: Schema, values: Array, row_index: RowIndex, timed: bool
    ) -> Iterator[tuple[str, ViewSignal]]:
        """Yield each view, with -log p as its signal."""
        if self.series:
            signals, blame = self.series.signals(values, row_index, timed)
            # Each row is judged by as many lengths as its past allows.
            longest = np.isfinite(signals).sum(0) - 1
            surprise = np.full(len(values), np.nan)
            for place, own in enumerate(signals):
                rows = longest == place
                surprise[rows] = self.tails[f"series{place}"].surprise(own[rows])
            cause = blame.cause + CAUSES.index(series.CAUSES[0])
            yield "series", ViewSignal(surprise, blame.variable, cause, blame.expected)
        if self.baselines and schema.structure:
            found = _baseline_signal(self.baselines, row_index.entities, values)
            yield "baseline", found._replace(signal=self.tails["baseline"].surprise(found.signal))
            if chance := NEWCOMER.get(schema.structure.newcomers):
                new = (row_index.entities != NO_KEY) & ~self.baselines.knows(row_index.entities)
                found = ViewSignal.none(len(new))
                found.raise_to(
                    np.where(new, -np.log(chance), np.nan), 0, CAUSES.index("new"), np.nan
                )
                yield "new", found

    def evidence(
        self, schema: Schema, values: Array, row_index: RowIndex, timed: bool = True
    ) -> Evidence:
        """A series needs all rows of a file at once. Unless they are ``timed``, times are row numbers."""
        best = ViewSignal.none(len(values))
        shares = np.zeros(len(values))
        for view, (surprise, *blame) in self._surprises(schema, values, row_index, timed):
            strength = views.strength(surprise, SHARES[view] or SHARES["row"])
            best.raise_to(strength, *blame)
            shares += SHARES[view] * ~np.isnan(strength)
        return Evidence(shares, *best)

    def score(self, row_scores: Array, evidence: Evidence | None) -> tuple[Array, Array]:
        """The score, and whether the context rather than the row's own cells explains it."""
        own = views.strength(self.tails["row"].surprise(row_scores), SHARES["row"])
        if evidence is None:
            return views.joined([own], SHARES["row"]), np.zeros(len(own), bool)
        score = views.joined([own, evidence.strength], SHARES["row"] + evidence.shares)
        return score, evidence.strength > own.clip(max=CLEAR)

    def without_entities(self, schema: Schema) -> Self:
        """Return it without what it knows of single entities, so that it takes every one for new."""
        model = self.series
        keys = (schema.structure and schema.structure.series) or ()
        if model and any(schema.kinds[name] == "id" for name in keys):
            sensors = {
                index: replace(
                    each, keys=each.keys[:0], level=each.level[-1:], scale=each.scale[-1:]
                )
                for index, each in model.sensors.items()
            }
            model = replace(model, sensors=sensors)
        return replace(self, series=model, baselines=None)

    @property
    def lacks_entities(self) -> bool:
        return "baseline" in self.tails and self.baselines is None

    def arrays(self) -> dict[str, Array]:
        """Return all that it holds, under names of the form ``kind.key.attribute``."""
        parts: dict[str, Any] = {f"tails.{view}": tail for view, tail in self.tails.items()}
        if self.series:
            parts["series.all"] = self.series
            parts |= {f"sensors.{index}": each for index, each in self.series.sensors.items()}
        if self.baselines:
            parts["baselines.all"] = self.baselines
        return {
            f"{prefix}.{each.name}": np.array(getattr(part, each.name), order="C")
            for prefix, part in parts.items()
            for each in fields(part)
            if each.name != "sensors"
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        parts = grouped(arrays)
        context = cls(tails={view: Tail(**each) for view, each in parts["tails"].items()})
        if stored := parts["sensors"]:
            sensors = {index: Sensor(**stored[str(index)]) for index in sorted(map(int, stored))}
            context.series = SeriesModel(sensors, **parts["series"]["all"])
        if parts["baselines"]:
            context.baselines = EntityBaselines(**parts["baselines"]["all"])
        return context


def grouped(arrays: dict[str, Array]) -> dict[str, dict[str, dict[str, Any]]]:
    """Nest stored arrays by the three parts of their names."""
    parts: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for path, array in arrays.items():
        kind, key, name = path.split(".")
        parts[kind][key][name] = array if array.ndim else array.item()
    return parts


def _baseline_signal(baselines: EntityBaselines, entities: Array, values: Array) -> ViewSignal:
    view_signal = ViewSignal.none(len(entities))
    (surprises, usual) = baselines.surprises(entities, values)
    for signal, variable, expected in zip(surprises.T, baselines.variables, usual.T, strict=True):
        view_signal.raise_to(signal, variable, CAUSES.index("baseline"), expected)
    return view_signal
