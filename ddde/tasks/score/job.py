"""Scoring a file or a folder of any size, one chunk at a time."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import counted
from ddde.io.arrow import as_text, beside
from ddde.io.images.inspection_sets import is_labelled
from ddde.io.tables import Chunk
from ddde.model.fitted import FittedModel
from ddde.schema.cells import find_column
from ddde.structure.context_score import CAUSES
from ddde.tasks.score import events, flags
from ddde.tasks.score.localisation import LabelAgreement
from ddde.tasks.score.reasons import IN_CONTEXT
from ddde.tasks.score.row_scorer import RowScorer, ScoredChunk
from ddde.tasks.score.sources import ImageSource, Source

TOP_ROWS = 100
FLAGGED_ROWS = 2000
ORDINARY_ROWS = 3000


class ScoreJob:
    """Iterating yields the output table's chunks; afterwards the totals are known.

    Attributes:
        reports: Whether to keep what a report and the events need.
        maps: The patches' surprises of the strangest images, by row.
        on_map: Is given each image, its patches' surprises, and whether it may be flawed.
        blamed: How many flagged rows name each column.
        strangest: The cells and the results of the rows to report, highest score first.
        ordinary: Some rows to set beside them.
    """

    def __init__(
        self,
        model: FittedModel,
        source: Source,
        false_alarm_rate: float | None,
        false_discovery_rate: float | None,
        reports: bool = False,
        rules: Any = None,
    ) -> None:
        self.scorer = RowScorer(model, source, rules)
        self.model = model = self.scorer.model
        self.source = source
        self.discovery_rate = false_discovery_rate
        self.threshold = flags.threshold(
            model, false_alarm_rate, false_discovery_rate, self.scorer.scores
        )
        self._scores: list[Array] = []
        self._flagged: list[pd.DataFrame] = []
        self.maps: dict[int, Array] = {}
        self.on_map: Callable[[Path, Array, bool], None] | None = None
        self.agreement: LabelAgreement | None = None
        if model.patches and isinstance(source, ImageSource) and is_labelled(source.folder.root):
            self.agreement = LabelAgreement(source.folder.root, model.patches.usual)
        self.rows = 0
        self.flagged = 0
        self.reports = reports
        self.blamed = Counter[str]()
        self.strangest: tuple[pa.Table, pd.DataFrame] | None = None
        self.ordinary: Chunk | None = None

    def __iter__(self) -> Iterator[pa.Table]:
        for scored in self.scorer:
            added = flags.detect(self.scorer, scored, self.threshold)
            flagged = added["is_anomaly"].fillna(False).to_numpy(bool)
            self.rows += len(added)
            self.flagged += int(flagged.sum())
            self.blamed.update(added.loc[flagged, "column"].value_counts().to_dict())
            if self.reports:
                self._scores.append(scored.scores.score)
                by_row = added.assign(cause=_causes(scored, added)).set_axis(scored.chunk.rows)
                self._keep(scored.chunk.cells, by_row)
                if self.model.images is None:
                    self._note(scored.chunk, by_row, flagged)
            self._locate(scored, flagged | (self.threshold is None))
            yield beside(scored.chunk.cells, added)

    @property
    def scores(self) -> Array:
        return np.concatenate(self._scores)

    @cached_property
    def flagged_rows(self) -> pd.DataFrame:
        """The flagged rows, as :func:`ddde.tasks.score.events.merged` takes them."""
        return pd.concat(self._flagged)

    @cached_property
    def events(self) -> pd.DataFrame:
        known = self.model.calibration
        p_values = known.p_values(self.scores) if known else np.ones(self.rows)
        return events.merged(self.scorer, self.flagged_rows, p_values)

    def _locate(self, scored: ScoredChunk, suspect: Array) -> None:
        found = dict(zip(scored.chunk.rows.tolist(), scored.maps, strict=False))
        for (row, surprises), score, outlined in zip(
            found.items(), scored.scores.score, suspect, strict=False
        ):
            assert isinstance(self.source, ImageSource)
            if self.agreement:
                self.agreement.add(self.source.folder.paths[row], score, surprises)
            if self.on_map:
                self.on_map(self.source.folder.paths[row], surprises, bool(outlined))
        if found and self.strangest:
            self.maps = {
                row: found[row] if row in found else self.maps[row]
                for row in self.strangest[1].index
            }

    def _note(self, chunk: Chunk, added: pd.DataFrame, flagged: Array) -> None:
        cells = chunk.cells.filter(flagged)
        indexer = self.scorer.indexer
        own = added.loc[flagged, ["column", "expected", "score"]]
        own["time"] = indexer.as_written(Chunk(cells, chunk.rows[flagged]))
        for place, name in enumerate(events.key_columns(self.scorer)):
            own[place] = as_text(cells[find_column(name, cells.column_names)]).to_pandas().array
        self._flagged.append(own)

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
        what = "row" if self.model.images is None else "image"
        line = f"Scored {counted(self.rows, what)}"
        if self.discovery_rate is not None:
            line += f": flagged {self.flagged:,} at a false-discovery rate of {100 * self.discovery_rate:g}%"
        elif self.threshold is not None:
            line += f": flagged {self.flagged:,}, about {self.threshold * self.rows:,.0f} expected by chance"
        lines = [
            f"{line}.",
            *self.source.notes,
            *(self.agreement.lines() if self.agreement else ()),
        ]
        if caveat := self.model.density.caveat:
            lines.append(f"There is no log_density column, because {caveat}.")
        lines += flags.notes(self.scorer, self.threshold)
        if (known := self.model.calibration) and self.discovery_rate and not self.flagged:
            least = math.ceil(self.rows / (self.discovery_rate * (len(known.scores) + 1)))
            if least > 1:
                lines.append(
                    f"With {len(known.scores):,} calibration rows, this rate flags nothing unless "
                    f"the file holds at least {least:,} anomalies. Try --false-alarm-rate."
                )
        return lines

    @property
    def drifted(self) -> bool:
        return bool(self.scorer.drifts) or self.scorer.has_drifted_as_a_whole

    @property
    def broken_rules(self) -> list[dict[str, Any]]:
        return self.scorer.breaches.record() if self.scorer.breaches else []

    def record(self) -> dict[str, Any]:
        """The outcome as plain data, for a program to read."""
        rows = self.rows
        by_chance = self.discovery_rate is None and self.threshold is not None
        return {
            "rows": rows,
            "flagged": self.flagged,
            "false_alarm_rate": self.threshold if by_chance else None,
            "false_discovery_rate": self.discovery_rate,
            "expected_by_chance": (self.threshold or 0) * rows if by_chance else None,
            "flagged_by_column": dict(self.blamed.most_common()),
            "events": len(self.events) if self._flagged else None,
            "drifted": self.drifted,
            "drift": [
                {name: getattr(each, name) for name in ("column", "change", "size", "description")}
                for each in self.scorer.drifts
            ],
            "broken_rules": self.broken_rules,
            "auroc": self.agreement and self.agreement.measures(),
            "notes": self.summary(),
        }


def _causes(scored: ScoredChunk, added: pd.DataFrame) -> Array:
    """Name the cause for each row that a stated rule or its context gave away."""
    causes = np.full(len(added), "", object)
    if scored.evidence is not None:
        names = np.array([IN_CONTEXT[cause][0] for cause in CAUSES])
        causes[:] = np.where(scored.scores.by_context, names[scored.evidence.cause], "")
    if "broken_rules" in added:
        causes[added["broken_rules"].notna()] = "breaks a stated rule"
    return causes
