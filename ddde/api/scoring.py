"""Scoring a file or a folder of any size, one chunk at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.data import tables
from ddde.data.cells import Spelling
from ddde.data.schema import Schema
from ddde.errors import InputError, counted
from ddde.model import detection
from ddde.model.fitted import FittedModel

TOP_ROWS = 100


@dataclass
class Source:
    """A user's table or images, as chunks of (input columns, the schema's values)."""

    path: Path
    schema: Schema
    images: dict[str, Any] | None
    spelling: Spelling = field(default_factory=Spelling)
    notes: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[pd.DataFrame, Array]]:
        if self.images is not None:
            yield self._read_images(self.images)
            return
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder, but this model was fitted on a table.")
        for chunk in tables.read_chunks(self.path):
            # Without a header, a surplus column could be any of them.
            nameless = list(chunk.columns) == [str(i) for i in range(chunk.shape[1])]
            if nameless and "0" in self.schema.kinds and chunk.shape[1] != len(self.schema.kinds):
                raise InputError(
                    f"{self.path} has {chunk.shape[1]} unnamed columns; the model has {len(self.schema.kinds)}."
                )
            yield chunk, self.schema.parse(chunk, self.spelling)

    def _read_images(self, settings: dict[str, Any]) -> tuple[pd.DataFrame, Array]:
        from ddde.data.backbone import Backbone
        from ddde.data.image_files import SUFFIXES, ImageFolder

        if not self.path.exists():
            raise InputError(f"{self.path}: there is no such folder.")
        if self.path.is_file() and self.path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{self.path} is not an image, but this model was fitted on images.")
        folder = ImageFolder(self.path)
        rows = Backbone(**settings).read(folder)
        self.notes = folder.notes
        return pd.DataFrame({"path": [str(path) for path in folder.readable]}), rows.astype(float)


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
        self.threshold = detection.threshold(model, false_alarm_rate, false_discovery_rate, scores)
        self._scores: list[Array] = []
        self.flagged = 0
        self.top: list[tuple[pd.DataFrame, pd.DataFrame]] = []

    def __iter__(self) -> Iterator[pd.DataFrame]:
        for inputs, values in self.source:
            added = detection.detect(self.model, values, self.threshold).set_axis(inputs.index)
            self._scores.append(added["score"].to_numpy(copy=True))
            self.flagged += int(added["is_anomaly"].sum())
            strangest = added["score"].nlargest(TOP_ROWS).index
            self.top.append((inputs.loc[strangest], added.loc[strangest]))
            yield detection.beside(inputs, added)

    @property
    def scores(self) -> Array:
        return np.concatenate(self._scores)

    def strangest(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The inputs and results of the highest-scoring rows, highest first."""
        inputs, added = (pd.concat(parts) for parts in zip(*self.top, strict=True))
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
            lines += known.notes(self.threshold, known.p_values(scores))
            if self.discovery_rate and not self.flagged:
                least = math.ceil(len(scores) / (self.discovery_rate * (len(known.scores) + 1)))
                if least > 1:
                    lines.append(
                        f"With {len(known.scores):,} calibration rows, this rate flags nothing unless "
                        f"the file holds at least {least:,} anomalies. Try --false-alarm-rate."
                    )
        return lines
