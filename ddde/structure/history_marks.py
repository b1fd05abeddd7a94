"""Choosing the marks of each of a history's streams, and fitting them to its rows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema.quantiles import ranked, smoothed
from ddde.schema.schema import Schema
from ddde.schema.structure import Structure
from ddde.schema.time_features import DAY
from ddde.schema.variables import UNSEEN, Category, Number, Variable
from ddde.structure.loads import PACE, ROWS, Stream, Streams
from ddde.structure.marks import GROWTH, Mark

# What is new in one of this many periods of the history is judged by the periods before it.
PERIODS = 4
DECILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
# In widths of the range.
REACHES = (0, 1, 20)
MOST_LEVELS = 20
RANKED_ROWS = 50_000
# A time has few rows with this share of the usual number, and many with the usual number over it.
FEW_ROWS = 0.6
# A time is far off if it lies this long outside the history, or as long as the history lasted.
FAR_SECONDS = 20 * 365 * DAY


def _earlier_equal(values: Array) -> Array:
    """Return the position of the latest equal value before each, or -1."""
    order = np.argsort(values, kind="stable")
    found = np.full(len(values), -1)
    is_equal = values[order[1:]] == values[order[:-1]]
    found[order[1:][is_equal]] = order[:-1][is_equal]
    return found


def shared_values(values: Array, owners: Array) -> Array:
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


def _beyond_the_range(
    stream: Stream, values: Array, owners: Array, reaches: Sequence[float] = REACHES
) -> Iterator[Mark]:
    """Yield marks for values that lie beyond the range, with each period judged by those before it."""
    periods = _periods(len(values))
    stops = [*(period.start for period in periods), len(values)]
    known = [shared_values(values[:stop], owners[:stop]) for stop in stops]
    *earlier, whole = [own[[0, -1]].tolist() if len(own) else [np.nan] * 2 for own in known]
    for reach, test in product(reaches, ("below", "above")) if len(known[-1]) else ():
        mark = Mark(stream, test, reach=reach)
        answers = [
            mark.beyond(*ends).of({stream: values[period]}, {})
            for period, ends in zip(periods, earlier, strict=True)
        ]
        yield from _with_answers(mark.beyond(*whole), np.concatenate(answers))


def _by_decile(stream: Stream, streams: Streams, ordered: Array) -> Iterator[Mark]:
    edges = np.unique(np.quantile(ordered, DECILES, method="nearest")) if len(ordered) else ()
    for edge in edges:
        yield from _plain(Mark(stream, "at most", float(edge)), streams)


def _of_variable(
    variable: Variable, structure: Structure, streams: Streams, owners: Array
) -> Iterator[Mark]:
    """A column that moves with time has no usual shares, and one that only advances no usual range."""
    advances = variable.column in (*structure.advancing, *structure.clock)
    is_moving = advances or variable.column in structure.random_walks
    stream = Stream(variable.column, variable.part)
    values = streams[stream]
    yield from _plain(Mark(stream, "blank"), streams)
    yield from _plain(Mark(stream, "unreadable"), streams)
    if isinstance(variable, Number):
        yield from _beyond_the_range(stream, values, owners, REACHES[-1:] if advances else REACHES)
        yield from _repeats(stream, streams)
        yield from _plain(Mark(stream, "level", 0.0), streams)
        if grid := variable.grid or variable.whole:
            yield from _plain(Mark(stream, "off grid", float(grid)), streams)
        yield from () if is_moving else _by_decile(stream, streams, shared_values(values, owners))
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


def _of_text(stream: Stream, streams: Streams, owners: Array) -> Iterator[Mark]:
    values = streams[stream]
    if stream.aspect == "length":
        yield from _beyond_the_range(stream, values, owners)
    elif stream.given:
        # In a history of one entity after another, no later period would have a known key.
        order = np.random.default_rng(0).permutation(len(values))
        pair = {name: streams[name][order] for name in (stream, Stream(stream.given, "key"))}
        yield from _against_the_past(Mark(stream, "new"), pair)
    else:
        is_spelled_out = Stream(stream.column, "form") in streams
        is_unmodelled = stream.aspect == "key" and Stream(stream.column, "value") not in streams
        if is_spelled_out:
            yield from _against_the_past(Mark(stream, "new"), {stream: values})
        if is_unmodelled:
            yield from _plain(Mark(stream, "blank"), streams)
        if is_unmodelled and is_spelled_out:
            yield from _repeats(stream, streams)


def _of_clock(stream: Stream, streams: Streams) -> Iterator[Mark]:
    values = streams[stream]
    known = shared_values(values, np.arange(len(values)))
    if stream.aspect == "gap":
        yield from _by_decile(stream, streams, known)
    elif stream.aspect == "rows" and len(known):
        yield from _plain(Mark(stream, "below", float(FEW_ROWS * np.median(known))), streams)
        yield from _plain(Mark(stream, "above", float(np.median(known) / FEW_ROWS)), streams)
    elif len(known):
        yield from _plain(Mark(stream, "blank"), streams)
        # Whole years keep the edges from telling any one row's time.
        first, last = np.round(known[[0, -1]] / (365 * DAY)) * 365 * DAY
        margin = max(FAR_SECONDS, last - first)
        yield from _plain(Mark(stream, "below", float(first - margin)), streams)
        yield from _plain(Mark(stream, "above", float(last + margin)), streams)


def marks_from(schema: Schema, streams: Streams, owners: Array) -> Iterator[Mark]:
    """Yield the marks of a history's streams, whose rows are in order and belong to ``owners``."""
    variables = {Stream(each.column, each.part): each for each in schema.variables}
    for stream, values in streams.items():
        if stream in variables:
            yield from _of_variable(
                variables[stream], schema.structure or Structure(), streams, owners
            )
        elif stream == ROWS:
            yield from _repeats(stream, streams)
            yield from _against_the_past(Mark(stream, "old"), {stream: values})
        elif stream.aspect in ("time", *PACE):
            yield from _of_clock(stream, streams)
        else:
            yield from _of_text(stream, streams, owners)
