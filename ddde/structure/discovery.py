"""Finding the training data's structure: its order, its entities, and the columns that move with time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError, check_choice
from ddde.io.tables import Chunk
from ddde.schema import cells, kind_inference, reader
from ddde.schema.cells import ParseOptions
from ddde.schema.columns import MEASURED, Column, DatetimeColumn
from ddde.schema.inference import ParsedTable
from ddde.schema.structure import Structure
from ddde.structure import time_columns, trends
from ddde.structure.row_index import RowIndexer, codes_of, salt_of
from ddde.structure.row_order import RowOrder

Rows = Literal["auto", "independent", "ordered", "series"]
MIN_ENTITIES = 10
MAX_KEYS = 8
KEYED_ROWS = 20_000
KEYED_COLUMNS = 12
# A column keeps gaining levels if this share of later rows has a new one.
ARRIVING = 0.2
# With no series to judge it instead, a column is left out only if it does little but wander.
MOSTLY_SLOW = 0.7
SOMEWHAT_SLOW = 0.2
THINGS = {
    "machine", "device", "unit", "engine", "sensor", "station", "site", "store", "vehicle", "asset",
    "meter", "node", "host", "batch", "lot", "run", "trial", "session",
}  # fmt: skip
COUNTERS = {"odometer", "mileage", "cumulative", "cum", "counter", "meter", "uptime"}


@dataclass(frozen=True)
class StructureOptions:
    """What a user says of the rows, in place of what they show."""

    rows: Rows = "auto"
    clock: str | None = None
    entity: str | None = None

    def __post_init__(self) -> None:
        check_choice("rows", self.rows, get_args(Rows))


@dataclass
class StructureDiscovery:
    """``detects`` is False for a fit without calibration, which needs to know only of entities."""

    parsed_table: ParsedTable
    chunk: Chunk
    parse_options: ParseOptions
    stated: StructureOptions
    detects: bool = True

    def __post_init__(self) -> None:
        self.columns = {column.name: column for column in self.parsed_table.columns}
        self.calendar = time_columns.calendar_columns(self.parsed_table)
        self.count = len(self.parsed_table.rows)
        self.position = np.arange(self.count, dtype=float)
        self.measured = [name for name, c in self.columns.items() if c.kind in MEASURED]

    def _named(self, name: str | None) -> str | None:
        return None if name is None else cells.find_column(name, self.columns)

    def _may_be_key(self, column: Column) -> bool:
        thing = column.kind == "count" and kind_inference.words(column.name)[-1] in THINGS
        return (
            column.kind in ("id", "category")
            or thing
            or column.name == self._named(self.stated.entity)
        )

    @cached_property
    def keys(self) -> dict[str, tuple[Array, pd.Index]]:
        """The codes and the distinct keys of each column whose values repeat."""
        names = [name for name, column in self.columns.items() if self._may_be_key(column)]
        keys = {}
        for name, found in reader.matched(self.chunk, names).items():
            if found.nunique() <= found.count() / 1.5 or name == self._named(self.stated.entity):
                keys[name] = codes_of(found, self.columns[name].missing_markers)
        return {name: each for name, each in keys.items() if len(each[1]) > 1}

    def _values(self, order: RowOrder, name: str) -> tuple[RowOrder, Array]:
        return order.known(self.parsed_table.parsed_columns[name].values)

    def _by(self, names: list[str], times: Array) -> RowOrder:
        codes = np.zeros(self.count, int)
        for name in names:
            codes = codes * (self.count + 1) + self.keys[name][0]
        return RowOrder.of(codes, times)

    def _is_grouped(self, name: str) -> bool:
        codes, keys = self.keys[name]
        return trends.runs(codes[codes >= 0]) <= 1.2 * len(keys)

    def _arrivals(self, name: str, order: RowOrder, timed: bool) -> float:
        """Return the share of later rows with a new key. Without a clock, a sorted file shows no arrivals."""
        codes, keys = self.keys[name]
        serial = keys.str.contains(r"\d").mean() > 0.5 or self.columns[name].kind == "id"
        alphabetical = keys.is_monotonic_increasing or keys.is_monotonic_decreasing
        sorted_by = len(keys) < (4 if serial else MIN_ENTITIES) or (alphabetical and not serial)
        return 0.0 if sorted_by and not timed else trends.arrivals(codes[order.rows])

    def _entity(self, arrivals: dict[str, float]) -> str | None:
        """The coarsest key with enough values: an order's lines belong to one customer too."""
        if self.stated.entity is not None:
            if (name := self._named(self.stated.entity)) not in self.keys:
                raise InputError(f"Column {name!r} has only one value, so it names no entities.")
            return name
        personal = self.parsed_table.identifiers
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

    def _is_sorted_by(self, order: RowOrder, name: str) -> bool:
        """Whether measurements follow a column that is in order, as they follow one sorted on."""
        others = (self._values(order, n) for n in self.measured[:KEYED_COLUMNS] if n != name)
        return any(
            trends.slow_share(*each) > trends.SLOW and not trends.only_advances(*each)
            for each in others
            if len(each[1])
        )

    def _walks(self, order: RowOrder) -> bool:
        """Whether a file without a clock was recorded in order all the same, and not sorted."""
        columns = [self._values(order, name) for name in self.measured[:KEYED_COLUMNS]]
        sorted_ = (
            trends.only_advances(*each) and not trends.ticks(np.diff(each[1])) for each in columns
        )
        return any(trends.walks(values) for _, values in columns) and not any(sorted_)

    def _has_not_cycled(self, order: RowOrder, name: str) -> bool:
        """A calendar part that has come round twice is known, as an hour is."""
        values = self._values(order, name)[1]
        steps = np.diff(values)
        distinct = len(np.unique(values))
        forwards = (
            self.parsed_table.parsed_columns[name].keys or (steps < 0).sum() <= 1 + 0.1 * distinct
        )
        backwards = (steps > 0).sum() <= 1 + 0.1 * distinct
        return bool(trends.runs(values) < 2 * distinct and (forwards or backwards))

    def _advancing(self, orders: list[RowOrder], timed: bool) -> list[str]:
        found = []
        for name in self.parsed_table.parsed_columns:
            if isinstance(self.columns[name], DatetimeColumn):
                continue
            if name in self.calendar and self._has_not_cycled(orders[0], name):
                found.append(name)
                continue
            counter = bool({*kind_inference.words(name)} & COUNTERS)
            for order in orders if name in self.measured else ():
                own, values = self._values(order, name)
                if trends.only_advances(own, values, 2 if order is orders[0] else 10) and (
                    timed
                    or (
                        trends.at_an_even_pace(values)
                        and (counter or not self._is_sorted_by(order, name))
                    )
                ):
                    found.append(name)
                    break
        return found

    def _series_keys(self, times: Array, sensors: list[str]) -> list[str]:
        """Find the keys under which rows have distinct times, and most resemble the rows before them."""
        latest = np.sort(times[np.isfinite(times)])[-KEYED_ROWS:][0]
        times = np.where(times >= latest, times, np.nan)

        def cost(names: list[str]) -> float:
            order = self._by(names, times)
            rough = [trends.roughness(*self._values(order, n)) for n in sensors[:KEYED_COLUMNS]]
            return float(np.mean(rough) + _tied(order) + (order.depth == 0).mean())

        chosen = [name for name in [self._named(self.stated.entity)] if name]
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
        order = self._by(keys, times)
        free = [n for n in sensors if n not in found.advancing]
        moves = (self._values(order, name) for name in free)
        # Numbers alone, or a meter, at each tick of a clock are a series even if none resembles the last.
        labelled = any(self.columns[name].kind == "category" for name in self.keys.keys() - keys)
        regular = (bool(found.clock) and not labelled) or len(free) < len(sensors)
        regular = (
            regular
            and len(order) > trends.MIN_ROWS
            and _tied(order) < 0.5
            and trends.ticks(order.steps(order.times))
        )
        dependent = (
            regular
            or not free
            or any(trends.follows_past(*m) or trends.is_random_walk(*m) for m in moves)
        )
        if self.stated.rows == "series" or (dependent and _tied(order) < 0.5):
            found.series = keys
            found.sensors = sensors
            # The clock is context, and is never to blame. A column that moves slowly, or has no
            # other to be set against, would go on being flagged after a change that lasts.
            alone = len(sensors) == 1 and not labelled
            found.by_series = list(found.clock)
            for name in free:
                own, values = self._values(order, name)
                is_long = np.sum(own.depth > 0) >= trends.MIN_ROWS
                if is_long and (alone or trends.slow_share(own, values) > SOMEWHAT_SLOW):
                    found.by_series.append(name)

    def _random_walks(self, found: Structure, times: Array, arriving: bool) -> list[str]:
        # A few entities that come one after another make the whole look as if it wandered.
        by_chance = 2 * trends.BLOCKS / len(self.keys[str(found.entity)][1]) if arriving else 0
        least = MOSTLY_SLOW if found.series is None else SOMEWHAT_SLOW
        orders = [(self._by([], times), least + by_chance)]
        orders += [(self._by(found.series, times), least)] if found.series else []
        return [
            name
            for name in self.measured
            if name not in found.advancing
            and name not in self.calendar
            and any(
                trends.is_random_walk(*self._values(order, name), share) for order, share in orders
            )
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
        if found.entity is None or (ordered and self.stated.clock):
            return "later" if ordered else "random"
        if not ordered or (self._is_grouped(found.entity) and not found.clock):
            return "entities"
        # A file of one entity after another may go on with later rows, or with other entities.
        grouped = self._is_grouped(found.entity) and arrivals[found.entity] < 0.5
        return "both" if grouped else "later"

    def _times(self, found: Structure) -> Array:
        return RowIndexer(found, self.parsed_table.columns, self.chunk, self.parse_options)(
            self.chunk
        ).times

    def _counting_clock(self) -> dict[str, str]:
        for name in time_columns.counting_ids(self.parsed_table):
            if (np.abs(np.diff(self._times(Structure(clock={name: "number"})))) == 1).mean() > 0.9:
                return {name: "number"}
        return {}

    def structure(self) -> Structure:
        found = Structure(anonymous=True, salt=salt_of(self.parsed_table.parsed_columns.values()))
        stated = self.stated
        if not self.detects or (stated.rows == "independent" and not stated.clock):
            found.entity = self._entity({}) if stated.entity or not self.detects else None
            found.split = "entities" if found.entity else "random"
            return found
        codes = [each[0] for each in self.keys.values()][:MAX_KEYS]
        named = self._named(stated.clock)
        found.clock = (
            time_columns.named(self.parsed_table, named)
            if named
            else time_columns.find(self.parsed_table, codes)
        )
        found.clock = found.clock or self._counting_clock()
        times = self._times(found)
        if not np.isfinite(times).any():
            raise InputError(f"Column {named!r} holds no times or numbers to order the rows by.")
        if stated.rows == "independent":
            found.split = "later"
            return found
        order = self._by([], times)
        timed = bool(found.clock) or stated.rows != "auto" or self._walks(order)
        arrivals = {name: self._arrivals(name, order, timed) for name in self.keys}
        entity = found.entity = self._entity(arrivals)
        keyed = list(self.keys)[:MAX_KEYS] if timed else [entity] if entity else []
        advancing = self._advancing([order, *(self._by([name], times) for name in keyed)], timed)
        advancing += [n for n, share in arrivals.items() if share >= ARRIVING or n == entity]
        advancing += [name for name, role in found.clock.items() if role in ("number", "year")]
        found.advancing = [name for name in self.parsed_table.parsed_columns if name in advancing]
        found.advancing = [
            n for n in found.advancing if not isinstance(self.columns[n], DatetimeColumn)
        ]
        found.split = self._split(found, arrivals, timed)
        found.arrivals = {n: share for n, share in arrivals.items() if share and timed}
        if timed:
            if stated.rows != "ordered":
                self._find_series(found, times)
            arriving = entity is not None and arrivals[entity] >= ARRIVING
            found.random_walks = self._random_walks(found, times, arriving)
        if entity is not None and not arrivals[entity]:
            # Only a clock can show that no one new has come; a file may have been shuffled.
            settled = (
                found.clock and found.split == "later" and entity in self.parsed_table.identifiers
            )
            found.newcomers = "strange" if settled else "rare"
        return found


def _tied(order: RowOrder) -> float:
    steps = order.steps(order.times)
    return float((steps == 0).mean()) if len(steps) else 1.0


def entities_of(parsed_table: ParsedTable, chunk: Chunk, options: ParseOptions) -> Array | None:
    """Return a key for each row's entity, or None if no column shows one."""
    discovery = StructureDiscovery(parsed_table, chunk, options, StructureOptions(), detects=False)
    structure = discovery.structure()
    if structure.entity is None:
        return None
    return np.asarray(RowIndexer(structure, parsed_table.columns, chunk, options)(chunk).entities)
