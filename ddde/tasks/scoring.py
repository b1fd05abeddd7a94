"""Scoring a file or a folder of any size, one chunk at a time."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import counted
from ddde.io.arrow import beside
from ddde.io.tables import Chunk
from ddde.model.fitted import FittedModel
from ddde.tasks import detect
from ddde.tasks.sources import Source

TOP_ROWS, FLAGGED_ROWS, ORDINARY_ROWS = 100, 2000, 3000


class Scoring:
    """Iterating yields the output table's chunks; afterwards the totals are known.

    Attributes:
        strangest: The cells and the results of the rows to report, highest score first.
        ordinary: Some rows to set beside them.
    """

    def __init__(
        self,
        model: FittedModel,
        source: Source,
        false_alarm_rate: float | None,
        false_discovery_rate: float | None,
    ) -> None:
        self.model, self.source, self.discovery_rate = model, source, false_discovery_rate
        scores = (model.evaluate(values)[1] for _, values in source)
        self.threshold = detect.threshold(model, false_alarm_rate, false_discovery_rate, scores)
        self._scores: list[Array] = []
        self.flagged = 0
        self.strangest: tuple[pa.Table, pd.DataFrame] | None = None
        self.ordinary: Chunk | None = None

    def __iter__(self) -> Iterator[pa.Table]:
        for (cells, rows), values in self.source:
            added = detect.detect(self.model, values, self.threshold)
            self._scores.append(added["score"].to_numpy(copy=True))
            self.flagged += int(added["is_anomaly"].sum())
            self._keep(cells, added.set_axis(rows))
            yield beside(cells, added)

    @property
    def scores(self) -> Array:
        return np.concatenate(self._scores)

    def _keep(self, cells: pa.Table, added: pd.DataFrame) -> None:
        """The strangest rows of each blamed column, so that one cause cannot crowd out the others."""
        if self.ordinary is None:
            calm = np.flatnonzero(~added["is_anomaly"].fillna(False).to_numpy(bool))
            calm = calm[np.argsort(added["score"].to_numpy()[calm], kind="stable")][
                : len(calm) * 9 // 10
            ]
            calm = np.sort(calm[:: 1 + len(calm) // ORDINARY_ROWS])
            self.ordinary = Chunk(cells.take(calm), added.index.to_numpy()[calm])
        if self.strangest is not None:
            cells = pa.concat_tables([self.strangest[0], cells], promote_options="permissive")
            added = pd.concat([self.strangest[1], added])
        ranked = added.reset_index(drop=True).sort_values("score", ascending=False, kind="stable")
        turn = ranked.groupby("column", dropna=False).cumcount()
        flagged = (
            turn[ranked["is_anomaly"].fillna(False).to_numpy(bool)].nsmallest(FLAGGED_ROWS).index
        )
        kept = ranked.index[
            ranked.index.isin(flagged) | (np.arange(len(ranked)) < TOP_ROWS)
        ].to_numpy()
        self.strangest = cells.take(kept), added.iloc[kept]

    def summary(self) -> list[str]:
        scores, what = self.scores, "row" if self.model.images is None else "image"
        line = f"Scored {counted(len(scores), what)}"
        if self.discovery_rate is not None:
            line += f": flagged {self.flagged:,} at a false-discovery rate of {100 * self.discovery_rate:g}%"
        elif self.threshold is not None:
            line += f": flagged {self.flagged:,}, about {self.threshold * len(scores):,.0f} expected by chance"
        lines = [f"{line}.", *self.source.notes]
        if caveat := self.model.density.caveat:
            lines.append(f"There is no log_density column, because {caveat}.")
        if known := self.model.calibration:
            lines += detect.notes(self.model, self.threshold, scores)
            if self.discovery_rate and not self.flagged:
                least = math.ceil(len(scores) / (self.discovery_rate * (len(known.scores) + 1)))
                if least > 1:
                    lines.append(
                        f"With {len(known.scores):,} calibration rows, this rate flags nothing unless "
                        f"the file holds at least {least:,} anomalies. Try --false-alarm-rate."
                    )
        return lines
