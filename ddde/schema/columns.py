"""One class for each kind of column: how its cells are spelt, read, learned from and written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.schema import cells, dates, numbers, timestamps, zones
from ddde.schema.cells import UNREADABLE, Reading, Spelling
from ddde.schema.variable_fits import fit_category, fit_number
from ddde.schema.variables import Category, Constant, Number, Variable
from ddde.schema.votes import Votes, decide

Kind = Literal[
    "continuous", "count", "category", "boolean", "timestamp", "constant", "id", "text", "ignore"
]
MEASURED, UNMODELLED = ("continuous", "count"), ("id", "text", "ignore")


@dataclass
class Column:
    """A column that only passes through, and the contract of those that are modelled.

    Attributes:
        blanks: Markers of a blank beyond the usual ones: the user's, and the history's own.
    """

    name: str
    kind: Kind
    blanks: list[str] = field(default_factory=list)

    def votes(self, probe: pd.Series) -> Votes:
        """What some filled cells say of the file's spelling."""
        return Votes()

    def settled(self, probe: pd.Series, own: Votes, table: Votes, given: Spelling) -> Self:
        """This column as one file spells it. ``table`` pools the votes of columns of this class."""
        return self

    def read(self, column: pd.Series) -> Reading:
        """Each cell's reading depends on that cell alone."""
        raise NotImplementedError

    def learn(self, reading: Reading, anchor: Reading | None, atoms: bool) -> list[Variable]:
        """What to model, from readable rows.

        Args:
            anchor: The reading of the timestamp column that the others are measured from.
            atoms: Whether frequent zeros and caps get a probability of their own, and bound samples.
        """
        raise NotImplementedError

    def values(self, variable: Variable, reading: Reading, anchor: Reading | None) -> Array:
        """One of its variables' values."""
        return reading.values

    def written(self, variable: Any, values: Array) -> Any:
        """Cells from a variable's values."""
        return values

    def _refuse_unclear(self, probe: pd.Series, unclear: Any, problem: str) -> None:
        if unclear.sum() > min(1, len(probe) - 1):
            row = probe.index[np.argmax(unclear)]
            raise InputError(f"Column {self.name!r}, row {row + 1}: {probe[row][:60]!r} {problem}.")


@dataclass
class Numbers(Column):
    """Continuous values, counts, or one constant number.

    Attributes:
        decimal: The decimal mark; None if the file had no comma, and so does not say.
        negative: Which of "cr" and "dr" marks a negative amount.
    """

    decimal: str | None = None
    unit: str | None = None
    negative: str | None = None

    def _bare(self, column: pd.Series) -> pd.Series:
        return numbers.bare(column, self.blanks, self.unit, self.negative)

    def votes(self, probe: pd.Series) -> Votes:
        return numbers.votes(self._bare(probe)) if cells.is_text(probe) else Votes()

    def settled(self, probe: pd.Series, own: Votes, table: Votes, given: Spelling) -> Self:
        mark: str | None = given.decimal
        if mark is None and (table.marked or self.decimal):
            mark = decide((".", ","), self.decimal, own, table)
        if mark is None and own.marked:
            problem = "could use a decimal comma or group thousands; say which with --decimal"
            self._refuse_unclear(probe, numbers.unclear(self._bare(probe), ","), problem)
        signs = numbers.negative_mark(probe) if cells.is_text(probe) else None
        return replace(self, decimal=mark, negative=self.negative or signs)

    def read(self, column: pd.Series) -> Reading:
        text = cells.is_text(column)
        if not text:
            values = numbers.typed(column)
        elif self.decimal == "," or (plain := numbers.plain_floats(column)) is None:
            values = numbers.parsed(self._bare(column), self.decimal)
        else:
            values = plain
        if self.blanks:
            markers = pd.to_numeric(pd.Series(self.blanks), errors="coerce").to_numpy(float)
            values[np.isin(values, markers[np.isfinite(markers)] if text else markers)] = np.nan
        values[np.isinf(values)] = UNREADABLE
        return Reading(values)

    def learn(self, reading: Reading, anchor: Reading | None, atoms: bool) -> list[Variable]:
        if self.kind in MEASURED:
            return [fit_number(self.name, reading.values, self.kind == "count", atoms)]
        blank = np.isnan(reading.values)
        value = 0.0 if blank.all() else float(np.median(reading.values[~blank]))
        return [Constant(self.name, value=value, blanks=bool(blank.any()))]

    def written(self, variable: Number | Constant, values: Array) -> Any:
        if self.kind != "count":
            return values
        whole = pd.Series(values.clip(-9e18, 9e18))
        return whole.astype("Int64" if whole.hasnans else "int64").array


@dataclass
class Categories(Column):
    """Levels, or one constant text. A NUL is damage, unless the history was ``padded`` with them."""

    padded: bool = False

    def _keys(self, distinct: pd.Series) -> pd.Series:
        keys = cells.keys(distinct, self.blanks)
        return keys if self.padded else keys.mask(keys.str.contains(r"\x00"))

    def read(self, column: pd.Series) -> Reading:
        codes = pd.factorize(column.astype("str"), use_na_sentinel=False)[0]
        distinct = column.iloc[np.unique(codes, return_index=True)[1]]
        keys = self._keys(distinct)
        values = np.select([keys.isna(), keys == ""], [UNREADABLE, np.nan], np.arange(len(keys)))
        return Reading(
            values[codes], None, keys.fillna("").tolist(), [*map(cells.label_of, distinct)]
        )

    def learn(self, reading: Reading, anchor: Reading | None, atoms: bool) -> list[Variable]:
        filled = pd.Series(reading.keys).take(
            reading.values[np.isfinite(reading.values)].astype(int)
        )
        # A column that was declared boolean is one, however its spellings pair up.
        declared = self.kind == "boolean" and filled.isin(cells.BOOLEANS).all()
        keys = (
            _as_truth(reading.keys) if declared or cells.are_truth_values(filled) else reading.keys
        )
        return [fit_category(self.name, reading._replace(keys=keys))]

    def values(self, variable: Any, reading: Reading, anchor: Reading | None) -> Array:
        truth = set(variable.levels) <= {"true", "false", ""}
        keys = _as_truth(reading.keys) if truth else reading.keys
        level = pd.Index(variable.levels, dtype="str").get_indexer(pd.Index(keys, dtype="str"))
        values, known = reading.values.copy(), np.isfinite(reading.values)
        values[known] = level[values[known].astype(int)]
        return values

    def written(self, variable: Category, values: Array) -> Any:
        return (
            pd.Series(variable.labels)
            .iloc[np.nan_to_num(values, nan=variable.blank).astype(int)]
            .array
        )


def as_modelled(columns: Iterable[Column], readings: Mapping[str, Reading]) -> dict[str, Reading]:
    """The readings, with open ends blank, and each time of day joined to its date."""
    found = dict(readings)
    timed = [c for c in columns if isinstance(c, Timestamps) and c.name in readings]
    for column in (column for column in timed if column.open_end is not None):
        own = found[column.name]
        found[column.name] = own._replace(
            values=np.where(own.values == column.open_end, np.nan, own.values)
        )
    return found | {c.name: timestamps.joined(found[c.day], found[c.name]) for c in timed if c.day}


def _as_truth(keys: Any) -> list[str]:
    return [cells.BOOLEANS.get(key, key) for key in keys]


@dataclass
class Booleans(Categories):
    """Yes and no, in any of their spellings. Another number is an unseen level; a word is a slip."""

    def _keys(self, distinct: pd.Series) -> pd.Series:
        keys = cells.keys(distinct, self.blanks)
        return keys.where(keys.isin(["", *cells.BOOLEANS]) | numbers.are_numbers(keys))


@dataclass
class Timestamps(Column):
    """Dates and times.

    Attributes:
        zones: The time zones that the history could be in. Instants are converted to the first.
        day: For a time of day, the column that has its date.
        dotted: Whether the history wrote a time of day as 18.00.00.
        open_end: The date, in seconds, that stood for "none", as 9999-12-31 does. It is modelled as a blank.
    """

    date_order: Literal["dmy", "mdy"] | None = None
    zones: list[str] = field(default_factory=list)
    day: str | None = None
    dotted: bool = False
    open_end: float | None = None

    def votes(self, probe: pd.Series) -> Votes:
        dated = cells.is_text(probe) and not self.dotted
        return dates.votes(cells.text(probe, self.blanks)) if dated else Votes()

    def settled(self, probe: pd.Series, own: Votes, table: Votes, given: Spelling) -> Self:
        order = given.date_order or decide(("dmy", "mdy"), self.date_order, own, table)
        if order is None and own.unclear:
            problem = "could be day or month first; say which with --date-order"
            self._refuse_unclear(probe, dates.unclear(cells.text(probe, self.blanks)), problem)
        # A winter's history and a summer's file show together that their zone has summer time.
        shown = self.zones[1:] and zones.explaining(
            dates.read(probe, self.blanks, order), self.zones
        )
        return replace(self, date_order=order, zones=shown or self.zones)

    def read(self, column: pd.Series) -> Reading:
        if self.dotted and cells.is_text(column):
            column = column.str.replace(r"^\s*(\d+)\.(\d+)\.", r"\1:\2:", regex=True)
        reading = dates.read(column, self.blanks, self.date_order)
        return zones.converted(reading, self.zones[0]) if self.zones else reading

    def learn(self, reading: Reading, anchor: Reading | None, atoms: bool) -> list[Variable]:
        if reading is anchor:
            blank: list[Any] = [None] * bool(np.isnan(reading.values).any())
            labels = {
                p: timestamps.LABELS[p] + blank for p in timestamps.recurring_parts(reading.values)
            }
            return [
                Category(self.name, p, [each or "" for each in labels[p]], labels[p])
                for p in labels
            ]
        if anchor is None or not timestamps.keeps_pace(reading, anchor):
            return []
        gaps = timestamps.part_of("since", reading, anchor)
        return [replace(fit_number(self.name, gaps, False, atoms), part="since")]

    def values(self, variable: Variable, reading: Reading, anchor: Reading | None) -> Array:
        return timestamps.part_of(variable.part, reading, anchor or reading)
