"""From drawn values to cells, in the source's types and date formats."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.kinds.presence import Presence
from ddde.constraints.records import Records
from ddde.schema.columns import Column, DatetimeColumn
from ddde.schema.notation import date_format
from ddde.schema.schema import Schema
from ddde.schema.source_formats import SourceFormat
from ddde.schema.time_features import DAY


@dataclass
class Writer:
    """``seed`` decides the ids, which stay distinct over the chunks of one draw."""

    schema: Schema
    constraints: ConstraintSet
    seed: int
    typed: bool = False

    def _source_format(self, name: str) -> SourceFormat:
        return self.schema.source_formats.get(name, SourceFormat())

    def _time_cells(self, column: DatetimeColumn, seconds: Array, rng: np.random.Generator) -> Any:
        source = self._source_format(column.name)
        if source.dates and column.open_end is not None:
            is_open = np.isnan(seconds) & (rng.random(len(seconds)) < source.dates.open_share)
            seconds = np.where(is_open, column.open_end, seconds)
        fine = source.dates is not None and source.dates.tick < 1
        times = pd.Series(
            (1000 * seconds).round().astype("datetime64[ms]")
            if fine
            else seconds.round().astype("datetime64[s]")
        )
        if column.zones:
            times = times.dt.tz_localize(
                column.zones[0], ambiguous=np.zeros(len(times), bool), nonexistent="shift_forward"
            )
        if isinstance(column.notation, float):
            return date_format.as_numbers(times, column.notation)
        return column.format(times) if column.notation and not self.typed else times

    def _typed(self, column: Column, found: Any) -> Any:
        """Cast cells to the source's type, where that holds them."""
        source = self._source_format(column.name)
        found = pd.Series(found)
        if source.held.startswith("duration"):
            return pd.to_timedelta(found.astype(float), "s").dt.round("ms")
        if source.held.startswith(("int", "uint", "float", "double", "date32")) or (
            source.held.startswith("timestamp") and "tz" not in source.held
        ):
            with suppress(pa.ArrowException, ValueError, TypeError):
                kind = pa.type_for_alias(source.held)
                cast = pa.array(found, from_pandas=True).cast(
                    kind, safe=not pa.types.is_floating(kind)
                )
                whole = pa.types.is_integer(kind) and cast.null_count
                found = cast.to_pandas(types_mapper=(lambda _: pd.Int64Dtype()) if whole else None)
        return found.astype("category") if source.listed else found

    def _lacks_id(self, name: str, records: Records, rng: np.random.Generator) -> Array:
        """Choose the rows without this id: those to which it does not apply, and others up to its usual share."""
        conditions = [
            each
            for each in self.constraints
            if isinstance(each, Presence)
            and each.target == name
            and each.fields[1] in records.arrays
        ]
        applies = np.ones(len(records), bool)
        for each in conditions:
            applies &= ~np.isnan(each.solve(records, name))
        if any(each.exact for each in conditions) or not applies.any():
            return ~applies
        present = (1 - self._source_format(name).missing_share) / applies.mean()
        return np.asarray(~applies | (rng.random(len(records)) < 1 - present))

    def frame(self, records: Records, first: int, rng: np.random.Generator) -> pd.DataFrame:
        """Return the rows as cells. ``first`` is the first row's number in the draw."""
        schema = self.schema
        count = len(records)
        columns: dict[str, Any] = {name: pd.Series(pd.NA, range(count)) for name in schema.by_name}
        times: dict[str, Array] = {}
        for name, values in records.arrays.items():
            kind, (own, *day), _ = records.fields[name]
            if kind == "time":
                times |= {day[0]: values // DAY * DAY, own: values % DAY} if day else {own: values}
            elif name == own:
                values = np.where(np.isinf(values), np.nan, values)
                columns[name] = schema.by_name[name].typed_values(records.variable(name), values)
        for place, column in enumerate(schema.columns):
            source = self._source_format(column.name)
            if isinstance(column, DatetimeColumn) and column.name in times:
                columns[column.name] = self._time_cells(column, times[column.name], rng)
            elif source.ids:
                made = source.ids.made(first + np.arange(count), self.seed + place)
                if prefixes := source.prefixes:
                    made = prefixes.drawn(records.keys(prefixes.source), rng) + made
                columns[column.name] = made.mask(self._lacks_id(column.name, records, rng))
            if column.kind not in ("text", "ignore"):
                columns[column.name] = self._typed(column, columns[column.name])
        return pd.DataFrame(columns, index=pd.RangeIndex(count))
