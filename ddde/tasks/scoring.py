"""Scoring a file or a folder of any size, one chunk at a time."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import counted
from ddde.io.arrow import as_text, beside
from ddde.model.fitted import FittedModel
from ddde.tasks import detect
from ddde.tasks.sources import Source

TOP_ROWS = 100


class Scoring:
    """Iterating yields the output table's chunks; afterwards the totals and top rows are known."""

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
        self._top: list[tuple[pd.DataFrame, pd.DataFrame]] = []

    def __iter__(self) -> Iterator[pa.Table]:
        for (cells, rows), values in self.source:
            added = detect.detect(self.model, values, self.threshold)
            self._scores.append(added["score"].to_numpy(copy=True))
            self.flagged += int(added["is_anomaly"].sum())
            top = added["score"].nlargest(TOP_ROWS).index.to_numpy()
            shown = {
                name: as_text(c.take(top))
                for name, c in zip(cells.column_names, cells.columns, strict=True)
            }
            self._top.append(
                (
                    pa.table(shown).to_pandas().set_axis(rows[top]),
                    added.iloc[top].set_axis(rows[top]),
                )
            )
            self._top = [self.strangest()]
            yield beside(cells, added)

    @property
    def scores(self) -> Array:
        return np.concatenate(self._scores)

    def strangest(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The cells, as text, and results of the highest-scoring rows, highest first."""
        inputs, added = (pd.concat(parts) for parts in zip(*self._top, strict=True))
        order = added["score"].nlargest(TOP_ROWS).index
        return inputs.loc[order], added.loc[order]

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
