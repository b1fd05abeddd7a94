"""Whether a file has moved away from the training data, and in what words that is said."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.io.tables import Chunk
from ddde.model.calibration import ContextCalibration
from ddde.model.fitted import FittedModel
from ddde.model.manifest import ENTITIES
from ddde.schema import reader
from ddde.schema.schema import Schema
from ddde.schema.time_features import handy_unit
from ddde.schema.variables import Category, Constant
from ddde.structure import loads
from ddde.structure.loads import Stream
from ddde.structure.marks import Mark
from ddde.structure.profile import Change, Profile
from ddde.tasks.errors.messages import shown
from ddde.tasks.score.arrivals import Arrivals

SHOWN = 10
# In a smaller file, a changed constant flags its rows like any other novelty.
BURYING_ROWS = 50
# A file has drifted as a whole if too many of its p-values are at most this.
LOW_P_VALUE = 0.25
# The least correlation between the p-values of rows that depend on each other.
IN_CONTEXT = 0.05
# Of a column's changes, the one whose test comes first here is told.
TELLING_ORDER = (
    "unreadable", "blank", "unseen", "new", "at most", "level", "above", "below", "off grid", "repeat",
)  # fmt: skip


class Drift(NamedTuple):
    """Something that has moved, in one column or in the load as a whole.

    Attributes:
        change: Its kind, in a word or two, such as "higher", "new level" or "gap".
        size: The share of rows by which it moved.
        constant: The index of its variable, if that is a constant that most rows have changed.
    """

    column: str | None
    change: str
    size: float
    description: str
    constant: int | None = None


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.02 else f"{share:.0%}"


def _shares(change: Change) -> str:
    before = change.before if any(change.mark.shares) else 0.0
    return f"in {_percent(change.now)} of rows, where it was in {_percent(before)}"


def _duration(seconds: float) -> str:
    size, unit = handy_unit(seconds)
    return f"{np.format_float_positional(seconds / size, 3, fractional=False, trim='-')} {unit}"


def _of_deciles(changes: list[Change], values: Array, unit: float) -> tuple[str, str]:
    """Describe how a number has moved, from the changes in its distribution function."""
    edges = np.array([each.mark.edge for each in changes]) / unit
    before = np.array([each.before for each in changes])
    rises = before - [each.now for each in changes]
    known = values[np.isfinite(values)] / unit
    low, middle, high = np.quantile(known, [0.1, 0.5, 0.9], method="nearest")
    ranges = f"mostly {low:.6g} to {high:.6g}, where it was {edges[0]:.6g} to {edges[-1]:.6g}"
    up = max(rises.max(), 0)
    down = max(-rises.min(), 0)
    if max(up, down) > 0.8 * (up + down):
        way = "higher" if up > down else "lower"
        was_middle = edges[np.argmax(before >= min(0.45, before.max()))]
        # The median is quoted only if it shows much of the change.
        shows = 4 * abs(middle - was_middle) > max(abs(low - edges[0]), abs(high - edges[-1]))
        medians = f"its median is {middle:.6g}, where it was {was_middle:.6g}"
        return way, f"is {way}: {medians if shows else ranges}"
    ratio = (high - low) / max(np.ptp(edges), 1e-300)
    if 0.8 < ratio < 1.25:
        return "shape", f"is spread in another way: {ranges}"
    if ratio > 1:
        return "wider", f"varies more: {ranges}"
    return "narrower", f"varies less: {ranges}"


class ColumnDrifts:
    """The columns of some rows, set against a profile. ``values`` are the schema's."""

    def __init__(
        self,
        schema: Schema,
        profile: Profile,
        chunk: Chunk,
        values: Array,
        dates: Array | None = None,
    ) -> None:
        self.schema = schema
        self.profile = profile
        self.chunk = chunk
        pairs = [mark.stream for mark in profile.marks if mark.stream.given]
        dependencies = [(str(each.column), str(each.given)) for each in pairs]
        texts = loads.of_texts(schema, loads.keys_of(schema, chunk), dependencies)
        self.streams = loads.of_values(schema, values) | texts | loads.of_dates(schema, dates)
        self.changes = profile.changes(self.streams)
        self.indices = {Stream(v.column, v.part): i for i, v in enumerate(schema.variables)}

    def _example(self, mark: Mark) -> str:
        """Quote the commonest cell that has a mark."""
        name = str(mark.stream.column)
        seen = self.profile.seen
        rows = np.flatnonzero(mark.applies(self.streams, seen))[mark.of(self.streams, seen)]
        cell = reader.matched(self.chunk, [name])[name].iloc[rows].mode().iloc[0]
        return shown(cell.item() if isinstance(cell, np.generic) else cell)

    def _of_variable(self, change: Change) -> tuple[str, str]:
        mark = change.mark
        variable = self.schema.variables[self.indices[mark.stream]]
        unit = variable.shown_unit[0]
        if mark.test == "at most":
            own = [each for each in self.changes if each.mark.stream == mark.stream]
            deciles = [each for each in own if each.mark.test == "at most"]
            return _of_deciles(deciles, self.streams[mark.stream], unit)
        if mark.test == "level":
            level = variable.labels[int(mark.edge)] if isinstance(variable, Category) else mark.edge
            return "level", f"is {shown(level)} {_shares(change)}"
        if mark.test == "off grid":
            return "finer", f"is no multiple of {mark.edge / unit:g} {_shares(change)}"
        if mark.test in ("above", "below"):
            way = "higher" if mark.test == "above" else "lower"
            extreme = (np.nanmax if mark.test == "above" else np.nanmin)(self._known(mark)) / unit
            words = f"is {mark.test} {mark.edge / unit:.6g} {_shares(change)}"
            return way, f"{words}, and reaches {extreme:.6g}"
        if isinstance(variable, Category) and not self._is_constant(mark.stream):
            return self._of_text(change)
        assert isinstance(variable, Category | Constant)
        was = variable.value if isinstance(variable, Constant) else variable.labels[0]
        words = f"has changed in {_percent(change.now)} of rows, to {self._example(mark)}"
        return "constant", f"was always {shown(was)}, and {words}"

    def _known(self, mark: Mark) -> Array:
        values = self.streams[mark.stream]
        return np.asarray(values[np.isfinite(values)])

    def _of_text(self, change: Change) -> tuple[str, str]:
        mark = change.mark
        words = f"such as {self._example(mark)}, in {_percent(change.now)} of rows"
        if mark.test == "repeat":
            return "repeats", f"repeats its values, {words}"
        if mark.stream.given:
            return (
                "new pair",
                f"has other values than before for a known {mark.stream.given}, {words}",
            )
        if mark.stream.aspect == "length":
            way = "longer" if mark.test == "above" else "shorter"
            return way, f"has {way} values than before, {words}"
        if mark.stream.aspect == "form":
            return "new form", f"has values of a new form, {words}"
        return "new level", f"has new values, {words}"

    def _is_constant(self, stream: Stream) -> bool:
        if stream not in self.indices:
            return False
        span = self.schema.spans[self.indices[stream]]
        return bool(span.start == span.stop and self.schema.kinds[str(stream.column)] != "category")

    def _described(self, change: Change) -> Drift:
        stream = change.mark.stream
        subject = str(stream.column)
        if stream.aspect == "since":
            unit = self.schema.variables[self.indices[stream]].shown_unit[1]
            subject += f", in {unit} since {self.schema.anchor},"
        if stream.aspect == "time":
            faults = {"blank": "is blank or cannot be read", "below": "is decades too early"}
            kind = "blanks" if change.mark.test == "blank" else "far dates"
            words = f"{faults.get(change.mark.test, 'is decades too late')} {_shares(change)}"
        elif change.mark.test == "blank":
            kind, words = "blanks", f"is blank {_shares(change)}"
        elif change.mark.test == "unreadable":
            kind, words = "unreadable", f"cannot be read {_shares(change)}"
        elif stream in self.indices and change.mark.test != "repeat":
            kind, words = self._of_variable(change)
        else:
            kind, words = self._of_text(change)
        size = abs(change.now - change.before)
        buries = self._is_constant(stream) and size > 0.5 and change.rows >= BURYING_ROWS
        words += "; its rows are not flagged for that" if buries else ""
        constant = self.indices[stream] if buries else None
        return Drift(stream.column, kind, size, f"{subject} {words}", constant)

    def found(self) -> list[Drift]:
        """List the columns that have drifted, the largest change first."""
        by_column = defaultdict(list)
        for change in filter(self.profile.is_significant, self.changes):
            by_column[change.mark.stream.column].append(change)
        told = (min(changes, key=_telling_order) for changes in by_column.values())
        return sorted(map(self._described, told), key=lambda each: -each.size)

    @property
    def absent(self) -> list[str]:
        """The columns that the history had, and that these rows lack."""
        known = dict.fromkeys(
            m.stream.column for m in self.profile.marks if m.stream.aspect not in loads.PACE
        )
        present = {stream.column for stream in self.streams}
        return [name for name in known if name is not None and name not in present]

    def unjudged(self) -> list[str]:
        """Say what the history knows of that could not be judged."""
        notes = []
        if names := ", ".join(map(repr, self.absent)):
            notes.append(f"Not judged for drift, since the file lacks them: {names}.")
        if not any(each.is_private for each in self.profile.marks):
            notes.append("This model cannot tell old rows or new texts; fit it again for that.")
        elif not self.profile.seen:
            notes.append(
                f"Without a readable {ENTITIES} beside the model, a load of old rows goes unnoticed, "
                "and so may new values among those that the model withholds."
            )
        return notes


def _telling_order(change: Change) -> tuple[int, bool, float]:
    """Of shares that moved alike, the one that grew is the news."""
    is_fall = change.now < change.before
    return TELLING_ORDER.index(change.mark.test), is_fall, -abs(change.now - change.before)


def _of_rows(profile: Profile, changes: list[Change], rows: int) -> Iterator[Drift]:
    for change in changes:
        count = round(change.now * rows)
        if change.mark.test == "repeat":
            words = f"{count:,} of the {rows:,} rows are duplicates of an earlier row"
            yield Drift(None, "duplicate rows", change.now, words)
        # The whole table again, or a long stretch of it with new rows, is no stale load.
        elif count < (0.9 if count == rows else 0.5) * profile.rows:
            words = f"{count:,} of the {rows:,} rows were already in the training data"
            yield Drift(None, "old rows", change.now, words)


def _of_pace(change: Change) -> tuple[str, str]:
    mark = change.mark
    if mark.stream.aspect == "rows":
        kind, side = ("fewer rows", "under") if mark.test == "below" else ("more rows", "over")
        shares = f"{_percent(change.now)} of its times have {side} {mark.edge:,.0f} rows"
        return kind, f"{shares}, where {_percent(change.before)} had"
    kind = "fewer rows" if change.now < change.before else "more rows"
    soon = f"within {_duration(mark.edge)} of" if mark.edge else "at the time of"
    return kind, f"a row comes {soon} the one before {_shares(change)}"


def of_arrivals(arrivals: Arrivals, rows: int, are_whole: bool) -> Iterator[Drift]:
    """Yield what is wrong with how a file's rows arrive: repeated and old rows, their number, and gaps.

    Args:
        are_whole: Whether the rows have all their columns. Without their ids, they repeat more readily.
    """
    profile = arrivals.profile
    streams = {
        name: own for name, own in arrivals.streams().items() if are_whole or name != loads.ROWS
    }
    changes = [each for each in profile.changes(streams) if profile.is_significant(each)]
    yield from _of_rows(profile, [each for each in changes if each.mark.stream == loads.ROWS], rows)

    clock = loads.clock_of(arrivals.schema)
    if paces := [each for each in changes if each.mark.stream.aspect in loads.PACE]:
        change = max(paces, key=lambda each: abs(each.now - each.before))
        kind, words = _of_pace(change)
        yield Drift(
            clock, kind, abs(change.now - change.before), f"there are {kind} than usual: {words}"
        )
    lengths, before = arrivals.gaps()
    if len(lengths):
        start = pd.Timestamp(np.datetime64(int(before[lengths.argmax()]), "s"))
        words = f"{clock} has a gap, with no rows for {_duration(lengths.max())} after {start}"
        words += f", and {len(lengths) - 1:,} more" if len(lengths) > 1 else ""
        usual = f"up to {_duration(profile.longest_gap or 0)} is usual"
        size = lengths.sum() / np.ptp(arrivals.spans[:, :2])
        yield Drift(clock, "gap", float(size), f"{words}; {usual}")


def as_a_whole(model: FittedModel, low: int, rows: int) -> bool:
    """Say whether too many of a file's rows, ``low`` of them, have a p-value of at most ``LOW_P_VALUE``.

    P-values run together about as the columns' own values do. Only a rise counts, since the training rows
    themselves score as more typical than held-out ones.
    """
    if model.calibration is None or not rows:
        return False
    profile = model.profile or Profile(0, [])
    shares = [each for each in profile.marks if each.test in ("at most", "level")]
    correlation = float(np.mean([each.usual(rows)[1] for each in shares] or [0.0]))
    if isinstance(model.calibration, ContextCalibration):
        correlation = max(correlation, IN_CONTEXT)
    known = len(model.calibration.scores)
    mark = Mark(loads.ROWS, "below", LOW_P_VALUE, known, [LOW_P_VALUE], [correlation])
    return profile.is_significant(Change(mark, low, rows))


def notes(drifts: list[Drift]) -> list[str]:
    lines = [f"Drift: {each.description}." for each in drifts[:SHOWN]]
    return lines + [f"{len(drifts) - SHOWN} more things have drifted."] * (len(drifts) > SHOWN)
