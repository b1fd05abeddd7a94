"""Runs of flagged rows, merged into events."""

import numpy as np
import pandas as pd

from ddde.structure import series
from ddde.structure.row_order import RowOrder
from ddde.tasks.score.reasons import AS_A_WHOLE
from ddde.tasks.score.row_scorer import RowScorer

COLUMNS = ["start", "end", "first_row", "last_row", "rows", "columns", "reason", "score"]


def key_columns(scorer: RowScorer) -> list[str]:
    """List the columns that tell one run of rows from another, as far as the file has them."""
    structure = scorer.indexer.structure
    return scorer.indexer.held([structure.entity] if structure.series is None else structure.series)


def order_of(scorer: RowScorer) -> RowOrder:
    row_index = scorer.row_index
    keys = row_index.entities if scorer.indexer.structure.series is None else row_index.series
    return RowOrder.of(keys, row_index.times)


def times_of(scorer: RowScorer, flagged: pd.DataFrame) -> pd.Series:
    """Return the flagged rows' times on the file's own clock, or else their row numbers."""
    if not scorer.indexer.clock:
        return flagged.index.to_series() + 1
    seconds = flagged["time"]
    return (
        pd.to_datetime(seconds.where(seconds.abs() < 9e9).round(3), unit="s")
        if scorer.indexer.dated
        else seconds
    )


def merged(scorer: RowScorer, flagged: pd.DataFrame) -> pd.DataFrame:
    """One row an event, the earliest first. In a series, an event outlasts a short lull.

    Args:
        flagged: By row: ``column``, ``expected``, ``score`` and ``time``, then the key columns' cells.
    """
    order = order_of(scorer)
    names = key_columns(scorer)
    lull = 0 if scorer.indexer.structure.series is None else series.WINDOW
    # Rows of other entities, and rows without a time, lie too far off to join.
    place = pd.Series(np.arange(len(order)) + (lull + 1) * order.group, order.rows)
    place = place.reindex(flagged.index).sort_values()
    rows = flagged.iloc[:, :4].loc[place.index]
    rows = rows.assign(row=rows.index + 1, time=times_of(scorer, rows))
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
    reasons = reasons.mask(rows["expected"] == AS_A_WHOLE, AS_A_WHOLE)
    parts += [reasons.loc[peak].set_axis(peak.index), runs["score"].max()]
    events = pd.DataFrame(dict(zip(COLUMNS, parts, strict=True)))
    for position, name in enumerate(names):
        label = f"input_{name}" if name in COLUMNS else name
        events.insert(position, label, flagged.iloc[:, 4 + position].loc[peak].array)
    return events.sort_values(["start", "first_row"], ignore_index=True)
