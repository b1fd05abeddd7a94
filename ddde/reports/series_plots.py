"""A scored series over time, with its events."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ddde.reports import figures
from ddde.tasks.score import events
from ddde.tasks.score.job import ScoreJob

MAX_COLUMNS = 8
MAX_ENTITIES = 5
MAX_POINTS = 5000
MAX_EVENTS = 300
FLAG = "#d1352b"
COLOURS = ("#2f5fa8", "#2c8a5b", "#8a5bb5", "#b5851f", "#566072")


def draw(scoring: ScoreJob) -> Figure:
    """The columns and the entities with the most flags. A flag is a dot on the column that it blames."""
    scorer = scoring.scorer
    flagged = scoring.flagged_rows
    model = scoring.model
    assert model.context is not None and model.context.series is not None
    names = {index: model.schema.variables[index].column for index in model.context.series.sensors}
    blamed = flagged.iloc[:, 0].value_counts()
    shown = sorted(sorted(names, key=lambda index: -blamed.get(names[index], 0))[:MAX_COLUMNS])
    order = events.order_of(scorer)
    is_flagged = np.zeros(len(scorer.values), bool)
    is_flagged[flagged.index] = True
    entities = np.argsort(-np.bincount(order.group, is_flagged[order.rows]), kind="stable")[
        :MAX_ENTITIES
    ]
    times = events.times_of(scorer, pd.DataFrame({"time": scorer.row_index.times})).to_numpy()
    figure, axes = figures.grid(len(shown), 1, (11, 1.5))
    drawn = order.rows[np.isin(order.group, entities)]
    spans = scoring.events[np.isin(scoring.events["first_row"] - 1, drawn)].nlargest(
        MAX_EVENTS, "score"
    )
    for axis, index in zip(axes[:, 0], shown, strict=True):
        values = np.where(np.isinf(scorer.values[:, index]), np.nan, scorer.values[:, index])
        for entity, colour in zip(entities, COLOURS, strict=False):
            rows = order.rows[order.group == entity]
            rows = rows[
                is_flagged[rows] | (np.arange(len(rows)) % (1 + len(rows) // MAX_POINTS) == 0)
            ]
            own = flagged.iloc[:, 4:].loc[rows[is_flagged[rows]][:1]].to_numpy().flatten()
            label = figures.literal(", ".join(map(str, own))).lstrip("_")
            axis.plot(times[rows], values[rows], color=colour, linewidth=0.7, label=label or None)
        dots = np.intersect1d(flagged.index[flagged.iloc[:, 0] == names[index]], drawn)
        axis.plot(times[dots], values[dots], ".", color=FLAG, markersize=4)
        for first, last in zip(spans["first_row"], spans["last_row"], strict=True):
            axis.axvspan(times[first - 1], times[last - 1], color=FLAG, alpha=0.12, linewidth=1)
        axis.set_title(figures.literal(names[index]), loc="left", fontsize=9)
        axis.sharex(axes[0, 0])
        axis.label_outer()
    if axes[0, 0].get_legend_handles_labels()[0]:
        axes[0, 0].legend(
            fontsize=8, ncols=MAX_ENTITIES, loc="lower right", bbox_to_anchor=(1, 1), frameon=False
        )
    return figure
