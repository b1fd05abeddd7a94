"""Scoring the rows of one file, each with whatever the other rows say about it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ddde.arrays import Array
from ddde.constraints.records import Records
from ddde.errors import counted
from ddde.io.prefetch import ahead
from ddde.io.tables import Chunk
from ddde.model.fitted import FittedModel, Scores
from ddde.model.patch_model import worst
from ddde.schema import reader as reading
from ddde.schema.cells import column_named
from ddde.schema.columns import Column, DatetimeColumn
from ddde.schema.reader import Reader
from ddde.schema.structure import Structure
from ddde.schema.variables import Category, Constant
from ddde.structure.context_score import Evidence
from ddde.structure.row_index import RowIndex, RowIndexer
from ddde.tasks.score import drift
from ddde.tasks.score.sources import ImageSource, Source

AHEAD_ROWS = 50_000


def source_records(source: Reader, names: list[str]) -> Records:
    """Read some fields of a whole file. Those whose columns it lacks stay unknown."""
    schema = source.schema
    empty = Records.of(schema, np.zeros((0, len(schema.variables))))
    present = source.sample.cells.column_names
    needed = {column.name for column in source.columns}
    wanted = [
        schema.by_name[n]
        for n in empty.columns_of(names)
        if n not in needed and column_named(n, present)
    ]
    times: list[Column] = [column for column in wanted if isinstance(column, DatetimeColumn)]
    times = reading.settle(
        times, reading.matched(source.sample, [c.name for c in times]), source.given
    )
    parts = []
    for chunk, parsed_columns in source.parsed_chunks():
        cells = reading.matched(chunk, [column.name for column in wanted])
        parsed_columns = parsed_columns | {
            column.name: column.parse(cells[column.name]) for column in times
        }
        records = Records.of(schema, schema.values(parsed_columns), parsed_columns, cells)
        parts.append([records[name].copy() for name in names])
    arrays = dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))
    return Records(schema, empty.fields, arrays, source.count)


class ScoredChunk(NamedTuple):
    """A chunk, its values as they were scored, and the outcome; for images, with their patches' surprises."""

    chunk: Chunk
    values: Array
    scores: Scores
    evidence: Evidence | None
    maps: list[Array]


class RowScorer:
    """Iterating yields each chunk as :class:`ScoredChunk`. A series is first gone through as a whole."""

    def __init__(self, model: FittedModel, source: Source) -> None:
        self.model = model
        self.source = source

    @cached_property
    def drifts(self) -> list[drift.Drift]:
        return drift.by_column(self.model, self.source) if isinstance(self.source, Reader) else []

    @cached_property
    def indexer(self) -> RowIndexer:
        assert isinstance(self.source, Reader)
        schema = self.model.schema
        reader = self.source
        return RowIndexer(
            schema.structure or Structure(), schema.columns, reader.sample, reader.given
        )

    @cached_property
    def row_index(self) -> RowIndex:
        """Of every row."""
        assert isinstance(self.source, Reader)
        parts = zip(*map(self.indexer, self.source.table.chunks()), strict=True)
        return RowIndex(*map(np.concatenate, parts))

    @cached_property
    def values(self) -> Array:
        """Of every row, which only a series needs."""
        return np.concatenate([values for _, values in self.source])

    @cached_property
    def _series_evidence(self) -> Evidence | None:
        context = self.model.context
        if not (context and context.sensors):
            return None
        # Row numbers are no times to set against the training data's clock.
        timed = bool(self.indexer.clock)
        return context.evidence(self.model.schema, self.values, self.row_index, timed)

    @cached_property
    def violation_notes(self) -> list[str]:
        """Say which constraints the file breaks, of those that a row's own variables cannot decide."""
        schema = self.model.schema
        source = self.source
        alone = Records.of(schema, np.zeros((0, len(schema.variables))))
        constraints = [each for each in self.model.constraints if not each.is_row_wise(alone)]
        if not isinstance(source, Reader) or source.count < 2 or not constraints:
            return []
        records = source_records(source, [name for each in constraints for name in each.fields])
        notes = []
        for constraint in constraints:
            rows = np.flatnonzero(constraint.violations(records))
            expected = (1 - constraint.compliance) * constraint.applies(records).sum()
            if len(rows) > expected + 3 * np.sqrt(expected):
                where = f"{counted(len(rows), 'row')} ({'first in ' * (len(rows) > 1)}row {rows[0] + 1})"
                notes.append(f"The rule that {constraint.describe(records)} is broken in {where}.")
        return notes

    def excused(self, values: Array) -> Array:
        """A constant that has changed for the whole file is one finding, and not one a row."""
        for found in (found for found in self.drifts if found.constant is not None):
            index = int(found.constant or 0)
            variable = self.model.schema.variables[index]
            assert isinstance(variable, Category | Constant)
            values = values.copy()
            usual = variable.value if isinstance(variable, Constant) else 0
            values[~np.isinf(values[:, index]), index] = usual
        return values

    def __iter__(self) -> Iterator[ScoredChunk]:
        model = self.model
        whole = self._series_evidence
        # A table's next chunk is read while this one is scored.
        for chunk, true in (
            ahead(self.source)
            if isinstance(self.source, Reader) and self.source.count > AHEAD_ROWS
            else self.source
        ):
            values = self.excused(true)
            evidence = whole and whole.at(chunk.rows)
            if model.context and model.context.baselines and whole is None:
                evidence = model.context.evidence(model.schema, values, self.indexer(chunk))
            maps = []
            if model.patches and isinstance(self.source, ImageSource):
                maps = [*map(model.patches.surprises, self.source.patches)]
            scores = model.evaluate(
                values, evidence, np.array([*map(worst, maps)]) if maps else None
            )
            if values is not true:
                scores = scores._replace(log_density=model.log_density_up_to_constant(true))
            yield ScoredChunk(chunk, values, scores, evidence, maps)

    def scores(self) -> Array:
        return np.concatenate([scored.scores.score for scored in self])
