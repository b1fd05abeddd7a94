"""What the report needs to draw a scored series: all of it coarsely, and its events closely."""

from typing import Any

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.tasks.score import events
from ddde.tasks.score.job import ScoreJob

MAX_SENSORS = 8
LEAST_LINES = 5
OVERVIEW_POINTS = 5000
EVENT_POINTS = 600
# An event is shown with a quarter of its own length to each side, and with at least this many rows.
CONTEXT_ROWS = 60


def _plain(values: Array) -> list[float | None]:
    """JSON has no NaN and no infinity."""
    return [float(f"{value:.7g}") if np.isfinite(value) else None for value in values]


def _thinned(places: Array, most: int) -> Array:
    return places[:: 1 + len(places) // most]


def series_data(scoring: ScoreJob, shown: pd.DataFrame) -> dict[str, Any] | None:
    """Return the sensors and the entities with the most flags, and the ``shown`` events among them."""
    scorer = scoring.scorer
    flagged = scoring.flagged_rows
    model = scoring.model
    assert model.context is not None and model.context.series is not None
    indices = {model.schema.variables[i].column: i for i in model.context.series.sensors}
    blamed = flagged.iloc[:, 0]
    leading = [
        next((n for n in indices if reason.startswith(f"{n}: ")), None)
        for reason in shown["reason"]
    ]
    counts = blamed.value_counts()
    ranked = sorted(indices, key=lambda name: (name not in leading, -counts.get(name, 0)))
    sensors = ranked[: max(MAX_SENSORS, len({*leading} - {None}))]

    order = events.order_of(scorer)
    if not len(order):
        return None
    row_count = len(scorer.values)
    times = scorer.row_index.times if scorer.indexer.clock else np.arange(1.0, row_count + 1)
    sensor_of = pd.Series(pd.Index(sensors).get_indexer(blamed), flagged.index)
    sensor_of = sensor_of.reindex(range(row_count), fill_value=-1).to_numpy()
    place_of = pd.Series(np.arange(len(order)), order.rows)
    is_flagged = np.isin(order.rows, flagged.index)
    firsts, lasts = (
        place_of.reindex(shown[end] - 1, fill_value=0).to_numpy()
        for end in ("first_row", "last_row")
    )
    most_flagged = np.argsort(-np.bincount(order.group, is_flagged), kind="stable")[:LEAST_LINES]
    groups = list(dict.fromkeys([*order.group[firsts], *most_flagged]))

    listed = []
    kept = []
    for first, last, name in zip(firsts, lasts, leading, strict=True):
        own = np.flatnonzero(order.group == order.group[first])
        reach = max((last - first) // 4, CONTEXT_ROWS)
        around = own[(own >= first - reach) & (own <= last + reach)]
        kept.append(_thinned(around, EVENT_POINTS))
        start, end, *ends = times[order.rows[[first, last, around[0], around[-1]]]].tolist()
        line = groups.index(order.group[first])
        sensor = None if name is None else sensors.index(name)
        listed.append({"start": start, "end": end, "around": ends, "line": line, "sensor": sensor})

    lines = []
    most = OVERVIEW_POINTS // min(len(groups), LEAST_LINES)
    for group in groups:
        own = np.flatnonzero(order.group == group)
        flags = own[is_flagged[own]]
        close = np.intersect1d(own, np.concatenate([flags[:0], *kept]))
        rows = order.rows[
            np.unique(np.concatenate([_thinned(own, most), _thinned(flags, most), close]))
        ]
        keys = flagged.iloc[:, 4:].loc[order.rows[flags[:1]]].to_numpy().flatten()
        lines.append(
            {
                "name": ", ".join(map(str, keys)),
                "times": times[rows].tolist(),
                "values": [_plain(scorer.values[rows, indices[name]]) for name in sensors],
                "blamed": sensor_of[rows].tolist(),
            }
        )
    return {
        "sensors": sensors,
        "lines": lines,
        "events": listed,
        "dated": bool(scorer.indexer.dated),
    }
