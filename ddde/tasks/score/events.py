"""Runs of flagged rows, merged into events."""

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.structure.row_order import RowOrder
from ddde.tasks.score.reasons import AS_A_WHOLE
from ddde.tasks.score.row_scorer import RowScorer

COLUMNS = ["start", "end", "first_row", "last_row", "rows", "columns", "reason", "score", "ongoing"]
# In a series, an event lasts until this many rows in a row have p-values above ``CALM``.
LULL = 16
CALM = 0.1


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


def _episodes(order: RowOrder, is_uneasy: Array, lull: int) -> tuple[pd.Series, pd.Series]:
    """Number the runs of uneasy rows that no longer lull parts, and say which reach their entity's last rows."""
    places = np.flatnonzero(is_uneasy[order.rows])
    groups = order.group[places]
    is_first = (np.diff(places, prepend=-np.inf) > lull + 1) | (np.diff(groups, prepend=-1) > 0)
    episodes = pd.Series(is_first.cumsum(), order.rows[places])
    rows_after = np.bincount(order.group)[groups] - 1 - order.depth[places]
    return episodes, pd.Series(rows_after <= lull).groupby(episodes.to_numpy()).any()


def merged(scorer: RowScorer, flagged: pd.DataFrame, p_values: Array) -> pd.DataFrame:
    """Return one row for each event, the earliest first.

    Args:
        flagged: By row: ``column``, ``expected``, ``score`` and ``time``, then the key columns' cells.
        p_values: Those of every row.
    """
    order = order_of(scorer)
    names = key_columns(scorer)
    is_series = scorer.indexer.structure.series is not None
    is_uneasy = (p_values <= CALM) & is_series
    is_uneasy[flagged.index] = True
    episodes, ongoing = _episodes(order, is_uneasy, LULL * is_series)
    episodes = episodes[episodes.index.isin(flagged.index)]
    # A row without a time is an event by itself.
    timeless = flagged.index.difference(episodes.index)
    event = pd.concat([episodes, pd.Series(-1 - np.arange(len(timeless)), timeless)])
    rows = flagged.iloc[:, :4].loc[event.index]
    rows = rows.assign(row=rows.index + 1, time=times_of(scorer, rows))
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
    parts.append(ongoing.reindex(peak.index, fill_value=False))
    events = pd.DataFrame(dict(zip(COLUMNS, parts, strict=True)))
    for position, name in enumerate(names):
        label = f"input_{name}" if name in COLUMNS else name
        events.insert(position, label, flagged.iloc[:, 4 + position].loc[peak].array)
    return events.sort_values(["start", "first_row"], ignore_index=True)
