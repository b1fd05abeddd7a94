"""Finding a history's structure: its order, its entities, and the columns that move with time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError, check_choice
from ddde.history import clock, movement
from ddde.history.places import Locator, codes_of, salt_of
from ddde.history.sequence import Sequence
from ddde.io.tables import Chunk
from ddde.schema import cells, kinds, reader
from ddde.schema.cells import Spelling
from ddde.schema.columns import MEASURED, Column, Timestamps
from ddde.schema.inference import History
from ddde.schema.structure import Structure

Rows = Literal["auto", "independent", "ordered", "series"]
MIN_ENTITIES, MAX_KEYS, KEYED_ROWS, KEYED_COLUMNS = 10, 8, 20_000, 12
# A column keeps gaining levels if this share of later rows has a new one.
ARRIVING = 0.2
# With no series to judge it instead, a column is left out only if it does little but wander.
MOSTLY_SLOW, SOMEWHAT_SLOW = 0.7, 0.2
THINGS = {
    "machine", "device", "unit", "engine", "sensor", "station", "site", "store", "vehicle", "asset",
    "meter", "node", "host", "batch", "lot", "run", "trial", "session",
}  # fmt: skip
COUNTERS = {"odometer", "mileage", "cumulative", "cum", "counter", "meter", "uptime"}


@dataclass(frozen=True)
class Wishes:
    """What a user says of the rows, in place of what they show."""

    rows: Rows = "auto"
    clock: str | None = None
    entity: str | None = None

    def __post_init__(self) -> None:
        check_choice("rows", self.rows, get_args(Rows))


@dataclass
class Survey:
    """``detects`` is False for a fit without calibration, which needs to know only of entities."""

    history: History
    chunk: Chunk
    spelling: Spelling
    wishes: Wishes
    detects: bool = True

    def __post_init__(self) -> None:
        self.columns = {column.name: column for column in self.history.columns}
        self.calendar = clock.calendar_columns(self.history)
        self.count = len(self.history.rows)
        self.position = np.arange(self.count, dtype=float)
        self.measured = [name for name, c in self.columns.items() if c.kind in MEASURED]

    def _named(self, name: str | None) -> str | None:
        return None if name is None else cells.find_column(name, self.columns)

    def _may_be_key(self, column: Column) -> bool:
        thing = column.kind == "count" and kinds.words(column.name)[-1] in THINGS
        return (
            column.kind in ("id", "category")
            or thing
            or column.name == self._named(self.wishes.entity)
        )

    @cached_property
    def keys(self) -> dict[str, tuple[Array, pd.Index]]:
        """The codes and the distinct keys of each column whose values repeat."""
        names = [name for name, column in self.columns.items() if self._may_be_key(column)]
        keys = {}
        for name, found in reader.matched(self.chunk, names).items():
            if found.nunique() <= found.count() / 1.5 or name == self._named(self.wishes.entity):
                keys[name] = codes_of(found, self.columns[name].blanks)
        return {name: each for name, each in keys.items() if len(each[1]) > 1}

    def _values(self, order: Sequence, name: str) -> tuple[Sequence, Array]:
        return order.known(self.history.readings[name].values)

    def _by(self, names: list[str], times: Array) -> Sequence:
        codes = np.zeros(self.count, int)
        for name in names:
            codes = codes * (self.count + 1) + self.keys[name][0]
        return Sequence.of(codes, times)

    def _is_grouped(self, name: str) -> bool:
        codes, keys = self.keys[name]
        return movement.runs(codes[codes >= 0]) <= 1.2 * len(keys)

    def _arrivals(self, name: str, order: Sequence, timed: bool) -> float:
        """Without a clock, names in alphabetical order, or a few in blocks, show only a sorted file."""
        codes, keys = self.keys[name]
        serial = keys.str.contains(r"\d").mean() > 0.5 or self.columns[name].kind == "id"
        alphabetical = keys.is_monotonic_increasing or keys.is_monotonic_decreasing
        sorted_by = len(keys) < (4 if serial else MIN_ENTITIES) or (alphabetical and not serial)
        return 0.0 if sorted_by and not timed else movement.arrivals(codes[order.rows])

    def _entity(self, arrivals: dict[str, float]) -> str | None:
        """The coarsest key with enough values: an order's lines belong to one customer too."""
        if self.wishes.entity is not None:
            if (name := self._named(self.wishes.entity)) not in self.keys:
                raise InputError(f"Column {name!r} has only one value, so it names no entities.")
            return name
        personal = self.history.identifiers
        sizes = {
            name: len(keys)
            for name, (codes, keys) in self.keys.items()
            if len(keys) >= MIN_ENTITIES
            # A column that is mostly empty does not say whose most rows are.
            and (name in personal or (codes >= 0).mean() > 0.5)
            and name not in self.calendar
            and (self.columns[name].kind == "id" or arrivals.get(name, 0) >= ARRIVING)
        }
        return min(sizes, key=lambda name: (name not in personal, sizes[name]), default=None)

    def _is_sorted_by(self, order: Sequence, name: str) -> bool:
        """Whether measurements follow a column that is in order, as they follow one sorted on."""
        others = (self._values(order, n) for n in self.measured[:KEYED_COLUMNS] if n != name)
        return any(
            movement.slow_share(*each) > movement.SLOW and not movement.only_advances(*each)
            for each in others
            if len(each[1])
        )

    def _walks(self, order: Sequence) -> bool:
        """Whether a file without a clock was recorded in order all the same, and not sorted."""
        columns = [self._values(order, name) for name in self.measured[:KEYED_COLUMNS]]
        sorted_ = (
            movement.only_advances(*each) and not movement.ticks(np.diff(each[1]))
            for each in columns
        )
        return any(movement.walks(values) for _, values in columns) and not any(sorted_)

    def _has_not_cycled(self, order: Sequence, name: str) -> bool:
        """A calendar part that has come round twice is known, as an hour is."""
        values = self._values(order, name)[1]
        steps, distinct = np.diff(values), len(np.unique(values))
        forwards = self.history.readings[name].keys or (steps < 0).sum() <= 1 + 0.1 * distinct
        backwards = (steps > 0).sum() <= 1 + 0.1 * distinct
        return bool(movement.runs(values) < 2 * distinct and (forwards or backwards))

    def _advancing(self, orders: list[Sequence], timed: bool) -> list[str]:
        found = []
        for name in self.history.readings:
            if isinstance(self.columns[name], Timestamps):
                continue
            if name in self.calendar and self._has_not_cycled(orders[0], name):
                found.append(name)
                continue
            counter = bool({*kinds.words(name)} & COUNTERS)
            for order in orders if name in self.measured else ():
                own, values = self._values(order, name)
                if movement.only_advances(own, values, 2 if order is orders[0] else 10) and (
                    timed
                    or (
                        movement.at_an_even_pace(values)
                        and (counter or not self._is_sorted_by(order, name))
                    )
                ):
                    found.append(name)
                    break
        return found

    def _series_keys(self, times: Array, sensors: list[str]) -> list[str]:
        """Those under which rows have distinct times, and most resemble the rows before them."""
        latest = np.sort(times[np.isfinite(times)])[-KEYED_ROWS:][0]
        times = np.where(times >= latest, times, np.nan)

        def cost(names: list[str]) -> float:
            order = self._by(names, times)
            rough = [movement.roughness(*self._values(order, n)) for n in sensors[:KEYED_COLUMNS]]
            return float(np.mean(rough) + _tied(order) + (order.depth == 0).mean())

        chosen = [name for name in [self._named(self.wishes.entity)] if name]
        names = sorted(self.keys, key=lambda name: self.columns[name].kind != "id")[:MAX_KEYS]
        while others := [n for n in names if n not in chosen and n not in self.calendar]:
            least, best = min((cost([*chosen, name]), name) for name in others)
            if least > 0.8 * cost(chosen):
                break
            chosen.append(best)
        return chosen

    def _find_series(self, found: Structure, times: Array) -> None:
        sensors = [
            name
            for name in self.measured
            if name not in (*found.clock, *self.keys) and name not in self.calendar
        ]
        if not sensors:
            return
        keys = self._series_keys(times, sensors)
        order, free = self._by(keys, times), [n for n in sensors if n not in found.advancing]
        moves = (self._values(order, name) for name in free)
        # A meter that is read at regular times is a series, whatever else is recorded.
        metered = (
            len(free) < len(sensors)
            and _tied(order) < 0.5
            and movement.ticks(order.steps(order.times))
        )
        dependent = (
            metered
            or not free
            or any(movement.follows_past(*m) or movement.wanders(*m) for m in moves)
        )
        if self.wishes.rows == "series" or (dependent and _tied(order) < 0.5):
            found.series, found.sensors = keys, sensors

    def _wandering(self, found: Structure, times: Array, arriving: bool) -> list[str]:
        # A few entities that come one after another make the whole look as if it wandered.
        by_chance = 2 * movement.BLOCKS / len(self.keys[str(found.entity)][1]) if arriving else 0
        least = MOSTLY_SLOW if found.series is None else SOMEWHAT_SLOW
        orders = [(self._by([], times), least + by_chance)]
        orders += [(self._by(found.series, times), least)] if found.series else []
        return [
            name
            for name in self.measured
            if name not in found.advancing
            and name not in self.calendar
            and any(movement.wanders(*self._values(order, name), share) for order, share in orders)
        ]

    def _split(self, found: Structure, arrivals: dict[str, float], timed: bool) -> str:
        ordered = timed or any(
            self.columns[name].kind != "constant"
            for name in found.advancing
            if name != found.entity
        )
        ordered |= any(
            share >= ARRIVING and not self._is_grouped(n) for n, share in arrivals.items()
        )
        if found.entity is None or (ordered and self.wishes.clock):
            return "later" if ordered else "random"
        if not ordered or (self._is_grouped(found.entity) and not found.clock):
            return "entities"
        # A file of one entity after another may go on with later rows, or with other entities.
        grouped = self._is_grouped(found.entity) and arrivals[found.entity] < 0.5
        return "both" if grouped else "later"

    def _times(self, found: Structure) -> Array:
        return Locator(found, self.history.columns, self.chunk, self.spelling)(self.chunk).times

    def _counting_clock(self) -> dict[str, str]:
        for name in clock.counting_ids(self.history):
            if (np.abs(np.diff(self._times(Structure(clock={name: "number"})))) == 1).mean() > 0.9:
                return {name: "number"}
        return {}

    def structure(self) -> Structure:
        found, wishes = Structure(salt=salt_of(self.history.readings.values())), self.wishes
        if not self.detects or (wishes.rows == "independent" and not wishes.clock):
            found.entity = self._entity({}) if wishes.entity or not self.detects else None
            found.split = "entities" if found.entity else "random"
            return found
        codes = [each[0] for each in self.keys.values()][:MAX_KEYS]
        named = self._named(wishes.clock)
        found.clock = clock.named(self.history, named) if named else clock.find(self.history, codes)
        found.clock = found.clock or self._counting_clock()
        times = self._times(found)
        if not np.isfinite(times).any():
            raise InputError(f"Column {named!r} holds no times or numbers to order the rows by.")
        if wishes.rows == "independent":
            found.split = "later"
            return found
        order = self._by([], times)
        timed = bool(found.clock) or wishes.rows != "auto" or self._walks(order)
        arrivals = {name: self._arrivals(name, order, timed) for name in self.keys}
        entity = found.entity = self._entity(arrivals)
        keyed = list(self.keys)[:MAX_KEYS] if timed else [entity] if entity else []
        advancing = self._advancing([order, *(self._by([name], times) for name in keyed)], timed)
        advancing += [n for n, share in arrivals.items() if share >= ARRIVING or n == entity]
        advancing += [name for name, role in found.clock.items() if role in ("number", "year")]
        found.advancing = [name for name in self.history.readings if name in advancing]
        found.advancing = [
            n for n in found.advancing if not isinstance(self.columns[n], Timestamps)
        ]
        found.split = self._split(found, arrivals, timed)
        found.arrivals = {n: share for n, share in arrivals.items() if share and timed}
        if timed:
            if wishes.rows != "ordered":
                self._find_series(found, times)
            arriving = entity is not None and arrivals[entity] >= ARRIVING
            found.wandering = self._wandering(found, times, arriving)
        if entity is not None and not arrivals[entity]:
            # Only a clock can show that no one new has come; a file may have been shuffled.
            settled = found.clock and found.split == "later" and entity in self.history.identifiers
            found.newcomers = "strange" if settled else "rare"
        return found


def _tied(order: Sequence) -> float:
    steps = order.steps(order.times)
    return float((steps == 0).mean()) if len(steps) else 1.0
