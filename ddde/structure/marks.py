"""Marks: yes-or-no questions about each row, whose counts say whether a load is like its history.

The count of a mark among m rows is beta-binomial, with the mean p and the correlation r between two rows
that stretches of m rows of the history had. The history's own n rows leave p in doubt, so the beta's
concentration is 1 / (r + 1 / n).
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from ddde.arrays import Array
from ddde.resolution import on_grid
from ddde.schema.quantiles import ranked, smoothed
from ddde.schema.schema import Schema
from ddde.schema.variables import UNSEEN, Category, Number, Variable
from ddde.structure.loads import ROWS, Stream, Streams

# What is new in one of this many periods of the history is judged by the periods before it.
PERIODS = 4
DECILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
# In widths of the range.
REACHES = np.array([0, 1, 20])
MOST_LEVELS = 20
RANKED_ROWS = 50_000
# Stretches grow by this factor, for as long as the history holds this many of them.
GROWTH = 4
# A later period strays further from the history than the history's own stretches do.
CAUTION = 4.0
# The tests whose counts may also be too low.
TWO_SIDED = ("blank", "level", "at most")

# The sorted digests that the history held, by stream.
Seen = Mapping[Stream, Array]


def _earlier_equal(values: Array) -> Array:
    """Return the position of the latest equal value before each, or -1."""
    order = np.argsort(values, kind="stable")
    found = np.full(len(values), -1)
    is_equal = values[order[1:]] == values[order[:-1]]
    found[order[1:][is_equal]] = order[:-1][is_equal]
    return found


def _is_among(values: Array, ordered: Array) -> Array:
    places = np.searchsorted(ordered, values)
    return np.asarray(np.append(ordered, np.nan)[places] == values)


@dataclass
class Mark:
    """One question about a stream, with what the history answered.

    Attributes:
        test: "blank", "unreadable", "unseen", "repeat", "new" or "old"; or, against the ``edge``,
            "level", "at most", "below", "above" or "off grid".
        rows: The number of the history's rows that answered.
        shares, correlations: p and r, for stretches of 4, 16, 64, ... rows.
    """

    stream: Stream
    test: str
    edge: float = 0.0
    rows: int = 0
    shares: list[float] = field(default_factory=list)
    correlations: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.stream = Stream(*self.stream)

    @property
    def is_private(self) -> bool:
        """Whether it needs the digests of what the history held."""
        return self.test in ("new", "old")

    def applies(self, streams: Streams, seen: Seen) -> Array:
        """Say which rows have a value to ask about. A pair is asked about only if its key is known."""
        applies = np.isfinite(streams[self.stream])
        if self.stream.given:
            key = Stream(self.stream.given, "key")
            applies &= _is_among(streams[key], seen[key])
        return np.asarray(applies)

    def of(self, streams: Streams, seen: Seen) -> Array:
        """Return the answer of each row that the question applies to."""
        values = streams[self.stream]
        if self.test in ("blank", "unreadable"):
            return np.asarray(np.isnan(values) if self.test == "blank" else np.isinf(values))
        values = values[self.applies(streams, seen)]
        match self.test:
            case "level":
                answers = values == self.edge
            case "unseen":
                answers = values == UNSEEN
            case "at most":
                answers = values <= self.edge
            case "below":
                answers = values < self.edge
            case "above":
                answers = values > self.edge
            case "off grid":
                answers = ~on_grid(values, self.edge)
            case "repeat":
                answers = pd.Index(values).duplicated()
            case _:
                answers = _is_among(values, seen[self.stream]) == (self.test == "old")
        return np.asarray(answers)

    def fitted(self, answers: Array, earlier_equal: Array | None = None) -> Self:
        """Return it with the moments of the history's answers, which are in order.

        Args:
            earlier_equal: For repeats, which count only within a stretch, each row's latest equal.
        """
        rows = len(answers)
        mark = replace(self, rows=rows, shares=[], correlations=[])
        positions = np.arange(rows)
        for power in range(1, max(int(math.log(rows, GROWTH)), 2)):
            size = GROWTH**power
            starts = positions[::size]
            if earlier_equal is not None:
                answers = earlier_equal >= positions - positions % size
            share = float(answers.mean())
            sizes = np.diff(starts, append=rows)
            excess = np.add.reduceat(answers, starts, dtype=int) - share * sizes
            # The variance of a stretch's count is m p (1 - p) (1 + (m - 1) r).
            ratio = excess @ excess / max(share * (1 - share) * (rows - size), 1e-9)
            mark.shares.append(round(share, 6))
            mark.correlations.append(round(float(np.clip((ratio - 1) / (size - 1), 0, 1)), 6))
        return mark

    def usual(self, rows: int) -> tuple[float, float]:
        """Return p and r for a load of so many rows."""
        power = math.log(max(rows, 1), GROWTH)
        powers = np.arange(1, len(self.shares) + 1)
        share = np.interp(power, powers, self.shares)
        # Half a row stands for what the history happened not to show.
        share = (share * self.rows + 0.5) / (self.rows + 1)
        if self.test == "repeat":
            # Rows meet by chance more often in a longer load than any stretch.
            share = 1 - (1 - share) ** max(rows / GROWTH ** len(self.shares), 1)
        return float(share), float(np.interp(power, powers, self.correlations))

    def p_value(self, count: int, rows: int) -> float:
        """Return the chance of a count so far from the usual one, on its own side."""
        share, correlation = self.usual(rows)
        concentration = 1 / (CAUTION * correlation + 1 / (self.rows + 1))
        a = concentration * share
        b = concentration * max(1 - share, 1e-9)
        counts = np.arange(count, rows + 1) if count > share * rows else np.arange(count + 1)
        log_ways = -special.betaln(counts + 1, rows - counts + 1) - math.log(rows + 1)
        log_chances = (
            log_ways + special.betaln(counts + a, rows - counts + b) - special.betaln(a, b)
        )
        return float(np.exp(special.logsumexp(log_chances)))


def _shared(values: Array, owners: Array) -> Array:
    """Return a sample's known values, ascending, of which none is one individual's own."""
    some = slice(None, None, 1 + len(values) // RANKED_ROWS)
    return smoothed(ranked(values[some], owners[some]))


def _periods(rows: int) -> list[slice]:
    """Return every period of the history but the first."""
    cuts = np.linspace(0, rows, PERIODS + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise(cuts[1:])]


def _with_answers(mark: Mark, answers: Array) -> Iterator[Mark]:
    if len(answers) > GROWTH:
        yield mark.fitted(answers)


def _plain(mark: Mark, streams: Streams) -> Iterator[Mark]:
    return _with_answers(mark, mark.of(streams, {}))


def _repeats(stream: Stream, streams: Streams) -> Iterator[Mark]:
    values = streams[stream]
    earlier = _earlier_equal(values[np.isfinite(values)])
    if len(earlier) > GROWTH:
        yield Mark(stream, "repeat").fitted(earlier >= 0, earlier)


def _against_the_past(mark: Mark, streams: Streams) -> Iterator[Mark]:
    """Fit a mark that asks what the history held, with each period judged by those before it.

    Args:
        streams: Only those that the mark needs.
    """
    answers = []
    for period in _periods(len(streams[mark.stream])):
        seen = {name: np.unique(own[: period.start]) for name, own in streams.items()}
        answers.append(mark.of({name: own[period] for name, own in streams.items()}, seen))
    return _with_answers(mark, np.concatenate(answers))


def _beyond_the_range(stream: Stream, values: Array, owners: Array) -> Iterator[Mark]:
    """Yield marks for values that lie beyond the range by each of ``REACHES``."""

    def edges(stop: int) -> Array:
        known = _shared(values[:stop], owners[:stop])
        low, high = known[[0, -1]] if len(known) else (np.nan, np.nan)
        return np.column_stack(
            [low - REACHES * (high - low), high + REACHES * (high - low)]
        ).ravel()

    periods = _periods(len(values))
    earlier = [edges(period.start) for period in periods]
    for place, edge in enumerate(edges(len(values)).tolist()):
        mark = Mark(stream, "above" if place % 2 else "below", edge)
        answers = [
            replace(mark, edge=own[place]).of({stream: values[period]}, {})
            for period, own in zip(periods, earlier, strict=True)
        ]
        yield from _with_answers(mark, np.concatenate(answers)) if math.isfinite(edge) else ()


def _by_decile(stream: Stream, streams: Streams, ordered: Array) -> Iterator[Mark]:
    edges = np.unique(np.quantile(ordered, DECILES, method="nearest")) if len(ordered) else ()
    for edge in edges:
        yield from _plain(Mark(stream, "at most", float(edge)), streams)


def _of_variable(
    variable: Variable, is_moving: bool, streams: Streams, owners: Array
) -> Iterator[Mark]:
    """A column that moves with time has no usual shares."""
    stream = Stream(variable.column, variable.part)
    values = streams[stream]
    yield from _plain(Mark(stream, "blank"), streams)
    yield from _plain(Mark(stream, "unreadable"), streams)
    if isinstance(variable, Number):
        yield from _beyond_the_range(stream, values, owners)
        yield from _repeats(stream, streams)
        yield from _plain(Mark(stream, "level", 0.0), streams)
        if grid := variable.grid or variable.whole:
            yield from _plain(Mark(stream, "off grid", float(grid)), streams)
        yield from () if is_moving else _by_decile(stream, streams, _shared(values, owners))
    elif not is_moving:
        # A level that is held today was unseen when it first came.
        answers = []
        for period in _periods(len(values)):
            own = values[period][np.isfinite(values[period])]
            answers.append((own == UNSEEN) | ~np.isin(own, values[: period.start]))
        yield from _with_answers(Mark(stream, "unseen"), np.concatenate(answers))
        levels = pd.Series(values[np.isfinite(values) & (values >= 0)]).value_counts().index
        for level in levels[:MOST_LEVELS] if isinstance(variable, Category) else ():
            yield from _plain(Mark(stream, "level", level), streams)


def marks_from(schema: Schema, streams: Streams, owners: Array) -> Iterator[Mark]:
    """Yield the marks of a history's streams, whose rows are in order and belong to ``owners``."""
    structure = schema.structure
    moving = {*structure.advancing, *structure.random_walks, *structure.clock} if structure else ()
    variables = {Stream(each.column, each.part): each for each in schema.variables}
    for stream, values in streams.items():
        if stream in variables:
            yield from _of_variable(variables[stream], stream.column in moving, streams, owners)
        elif stream == ROWS:
            yield from _repeats(stream, streams)
            yield from _against_the_past(Mark(stream, "old"), {stream: values})
        elif stream.aspect == "gap":
            yield from _by_decile(stream, streams, _shared(values, np.arange(len(values))))
        elif stream.aspect == "length":
            yield from _beyond_the_range(stream, values, owners)
        elif stream.given:
            # In a history of one entity after another, no later period would have a known key.
            order = np.random.default_rng(0).permutation(len(values))
            pair = {name: streams[name][order] for name in (stream, Stream(stream.given, "key"))}
            yield from _against_the_past(Mark(stream, "new"), pair)
        elif stream._replace(aspect="form") in streams:
            yield from _against_the_past(Mark(stream, "new"), {stream: values})
        if stream.aspect == "key" and stream._replace(aspect="value") not in streams:
            yield from _plain(Mark(stream, "blank"), streams)
            if stream._replace(aspect="form") in streams:
                yield from _repeats(stream, streams)
