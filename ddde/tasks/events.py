"""Runs of flagged rows, merged into events."""

import numpy as np
import pandas as pd

from ddde.history import series
from ddde.history.sequence import Sequence
from ddde.tasks.judging import Judge

COLUMNS = ["start", "end", "first_row", "last_row", "rows", "columns", "reason", "score"]


def key_columns(judge: Judge) -> list[str]:
    """Those that tell one run of rows from another, as far as the file has them."""
    structure = judge.locator.structure
    return judge.locator.held([structure.entity] if structure.series is None else structure.series)


def order_of(judge: Judge) -> Sequence:
    places = judge.places
    keys = places.entities if judge.locator.structure.series is None else places.series
    return Sequence.of(keys, places.times)


def times_of(judge: Judge, flagged: pd.DataFrame) -> pd.Series:
    """On the file's own clock: times, its numbers, or else row numbers."""
    if not judge.locator.clock:
        return flagged.index.to_series() + 1
    seconds = flagged["time"]
    return (
        pd.to_datetime(seconds.where(seconds.abs() < 9e9).round(3), unit="s")
        if judge.locator.dated
        else seconds
    )


def merged(judge: Judge, flagged: pd.DataFrame) -> pd.DataFrame:
    """One row an event, the earliest first. In a series, an event outlasts a short lull.

    Args:
        flagged: By row: ``column``, ``expected``, ``score`` and ``time``, then the key columns' cells.
    """
    order, names = order_of(judge), key_columns(judge)
    lull = 0 if judge.locator.structure.series is None else series.WINDOW
    # Rows of other entities, and rows without a time, lie too far off to join.
    place = pd.Series(np.arange(len(order)) + (lull + 1) * order.group, order.rows)
    place = place.reindex(flagged.index).sort_values()
    rows = flagged.iloc[:, :4].loc[place.index]
    rows = rows.assign(row=rows.index + 1, time=times_of(judge, rows))
    event = (~(place.diff() <= lull + 1)).cumsum()
    runs = rows.groupby(event)
    peak = runs["score"].idxmax()
    blamed = rows.assign(event=event).value_counts(["event", "column"]).reset_index()
    parts = [
        runs["time"].first(),
        runs["time"].last(),
        runs["row"].first(),
        runs["row"].last(),
        runs.size(),
    ]
    parts.append(blamed.groupby("event")["column"].agg(", ".join).astype("str"))
    reasons = rows["column"] + ": expected " + rows["expected"]
    parts += [reasons.loc[peak].set_axis(peak.index), runs["score"].max()]
    events = pd.DataFrame(dict(zip(COLUMNS, parts, strict=True)))
    for position, name in enumerate(names):
        label = f"input_{name}" if name in COLUMNS else name
        events.insert(position, label, flagged.iloc[:, 4 + position].loc[peak].array)
    return events.sort_values(["start", "first_row"], ignore_index=True)
