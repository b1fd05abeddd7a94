"""Scoring the rows of one file, each with whatever the other rows say about it."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.kinds.unique_key import UniqueKey
from ddde.constraints.records import Records
from ddde.constraints.rules import audit_of
from ddde.errors import rows_in_words
from ddde.io.prefetch import ahead
from ddde.io.tables import Chunk
from ddde.model.calibration import DEFAULT_RATE
from ddde.model.fitted import FittedModel, Scores
from ddde.model.patch_model import worst
from ddde.schema import reader as reading
from ddde.schema.cells import column_named
from ddde.schema.columns import Column, DatetimeColumn
from ddde.schema.inference import Hints
from ddde.schema.reader import Reader
from ddde.schema.structure import Structure
from ddde.schema.variables import UNSEEN, Category, Constant
from ddde.structure.context_score import Evidence
from ddde.structure.row_index import RowIndex, RowIndexer
from ddde.tasks.score import drift
from ddde.tasks.score.arrivals import Arrivals
from ddde.tasks.score.sources import ImageSource, Source

if TYPE_CHECKING:
    from ddde.constraints.rules.audit import Breaches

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

    def __init__(self, model: FittedModel, source: Source, rules: Any = None) -> None:
        """``rules`` are stated rules, in place of any that the model has."""
        self.model = model = model.under(rules)
        self.source = source
        self._arrivals: Arrivals | None = None
        self._low_p_values = 0
        self._rows = 0
        self.audit = None
        if isinstance(source, Reader):
            hints = Hints(parse_options=source.given)
            self.audit = audit_of(
                model.rules if rules is None else rules, source.sample, hints, model.schema.columns
            )

    @cached_property
    def breaches(self) -> "Breaches | None":
        """The rows that break stated rules, if there are such rules."""
        return (
            self.audit.of(self.source.table.chunks())
            if self.audit and isinstance(self.source, Reader)
            else None
        )

    @cached_property
    def _columns(self) -> drift.ColumnDrifts | None:
        """A lone row is judged by its own p-value, and is no load."""
        source = self.source
        if not (isinstance(source, Reader) and self.model.profile and source.count > 1):
            return None
        values = source.sampled_values()
        dates = self.indexer(source.sample).dates if self.indexer.dated else None
        return drift.ColumnDrifts(
            self.model.schema, self.model.profile, source.sample, values, dates
        )

    @cached_property
    def column_drifts(self) -> list[drift.Drift]:
        return self._columns.found() if self._columns else []

    @cached_property
    def drifts(self) -> list[drift.Drift]:
        """The faults of the load, its reused keys, and the columns that have drifted. Iterate first."""
        found: list[drift.Drift] = []
        if self._arrivals and self._columns:
            found += drift.of_arrivals(self._arrivals, self._count, not self._columns.absent)
        for constraint, rows in self._violations:
            if isinstance(constraint, UniqueKey) and not any(each.column is None for each in found):
                words = f"{constraint.target} was unique, and is reused in {rows_in_words(rows)}"
                found.append(
                    drift.Drift(constraint.target, "duplicate keys", len(rows) / self._count, words)
                )
        return found + self.column_drifts

    @property
    def _count(self) -> int:
        return self.source.count if isinstance(self.source, Reader) else 0

    @property
    def has_drifted_as_a_whole(self) -> bool:
        return drift.as_a_whole(self.model, self._low_p_values, self._rows)

    @property
    def drift_notes(self) -> list[str]:
        """Say what has drifted, and what could not be judged. Iterate first."""
        notes = drift.notes(self.drifts)
        if self.has_drifted_as_a_whole:
            whole = (
                f"The data as a whole has drifted: {self._low_p_values / self._rows:.0%} of its p-values "
                f"are at most {drift.LOW_P_VALUE}. The false-alarm rate does not hold for it; consider "
                "a new fit, or an update."
            )
            notes.insert(0, whole)
        if self._columns:
            notes += self._columns.unjudged()
        elif self._count > 1:
            notes.append("This model knows nothing of its columns' drift; fit it again for that.")
        return notes

    def _note_load(self, chunk: Chunk, values: Array, scores: Array) -> None:
        self._rows += len(scores)
        if calibration := self.model.calibration:
            self._low_p_values += int(np.sum(calibration.p_values(scores) <= drift.LOW_P_VALUE))
        if self._arrivals is None:
            return
        row_index = None
        if self.indexer.dated:
            is_series = self.model.context and self.model.context.series
            row_index = self.row_index.at(chunk.rows) if is_series else self.indexer(chunk)
        self._arrivals.add(chunk, values, row_index)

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
        """The time and the keys of every row."""
        assert isinstance(self.source, Reader)
        parts = zip(*map(self.indexer, self.source.table.chunks()), strict=True)
        return RowIndex(*map(np.concatenate, parts))

    @cached_property
    def values(self) -> Array:
        """The values of every row, which only a series needs."""
        return np.concatenate([values for _, values in self.source])

    @cached_property
    def _series_evidence(self) -> Evidence | None:
        context = self.model.context
        if not (context and context.series):
            return None
        # Row numbers are no times to set against the training data's clock.
        timed = bool(self.indexer.clock)
        return context.evidence(self.model.schema, self.values, self.row_index, timed)

    @cached_property
    def _violations(self) -> list[tuple[Constraint, Array]]:
        """The constraints across rows that the file breaks more often than the training data did, with the rows."""
        schema = self.model.schema
        alone = Records.of(schema, np.zeros((0, len(schema.variables))))
        constraints = [each for each in self.model.constraints if not each.is_row_wise(alone)]
        if not isinstance(self.source, Reader) or self._count < 2 or not constraints:
            return []
        records = source_records(
            self.source, [name for each in constraints for name in each.fields]
        )
        found = []
        for constraint in constraints:
            rows = np.flatnonzero(constraint.violations(records))
            expected = (1 - constraint.compliance) * constraint.applies(records).sum()
            if len(rows) > expected + 3 * np.sqrt(expected):
                found.append((constraint, rows))
        return found

    @property
    def violation_notes(self) -> list[str]:
        """Say which of those it breaks, other than unique keys, which count as drift."""
        schema = self.model.schema
        alone = Records.of(schema, np.zeros((0, len(schema.variables))))
        return [
            f"The rule that {constraint.describe(alone)} is broken in {rows_in_words(rows)}."
            for constraint, rows in self._violations
            if not isinstance(constraint, UniqueKey)
        ]

    def without_new_levels(self, values: Array) -> tuple[Array, Array]:
        """Find the rows with a new level that are strange even with the likeliest known level in its place.

        Returns:
            The values with those rows so changed, and by how much each row's score then passes the usual cut.
        """
        model = self.model
        excess = np.zeros(len(values))
        variables = model.schema.variables
        is_open = [isinstance(each, Category) and each.has_values for each in variables]
        new = (values == UNSEEN) & is_open & model.schema.stationary
        rows = np.flatnonzero(new.any(1))
        if not (len(rows) and model.conditionals and model.calibration):
            return values, excess
        known = np.where(new[rows], np.nan, values[rows])
        for index in np.flatnonzero(new.any(0)).tolist():
            own = new[rows, index]
            known[own, index] = model.conditional_model.distribution(known[own], index).best_guess()
        # A new shop may well differ from the known ones, so only what is far out counts.
        excess[rows] = (
            model.evaluate(known).score - model.calibration.cut(DEFAULT_RATE / 10)
        ).clip(0)
        values = values.copy()
        values[rows] = np.where(excess[rows, None] > 0, known, values[rows])
        return values, excess

    def excused(self, values: Array) -> Array:
        """A constant that has changed for the whole file is one finding, and not one a row."""
        for found in (found for found in self.column_drifts if found.constant is not None):
            index = int(found.constant or 0)
            variable = self.model.schema.variables[index]
            assert isinstance(variable, Category | Constant)
            values = values.copy()
            usual = variable.value if isinstance(variable, Constant) else 0
            values[~np.isinf(values[:, index]), index] = usual
        return values

    def __iter__(self) -> Iterator[ScoredChunk]:
        """While the caller has one chunk of a long table, the next is scored and the one after it is read."""
        if self._count > AHEAD_ROWS:
            return ahead(self._scored(ahead(self.source)))
        return self._scored(self.source)

    def _scored(self, chunks: Iterable[tuple[Chunk, Array]]) -> Iterator[ScoredChunk]:
        model = self.model
        whole = self._series_evidence
        self._rows = self._low_p_values = 0
        if model.profile and self._count > 1:
            self._arrivals = Arrivals(model.schema, model.profile, self._count)
        for chunk, true in chunks:
            values = self.excused(true)
            evidence = whole and whole.at(chunk.rows)
            if model.context and model.context.baselines and whole is None:
                evidence = model.context.evidence(model.schema, values, self.indexer(chunk))
            maps = []
            if model.patches and isinstance(self.source, ImageSource):
                maps = [*map(model.patches.maps, self.source.grids)]
            local = np.array([[*map(worst, each)] for each in maps]) if maps else None
            scores = model.evaluate(values, evidence, local)
            if model.images is None:
                scores = scores._replace(score=scores.score + self.without_new_levels(values)[1])
            if values is not true:
                scores = scores._replace(log_density=model.log_density_up_to_constant(true))
            self._note_load(chunk, true, scores.score)
            yield ScoredChunk(chunk, values, scores, evidence, [each[0] for each in maps])

    def scores(self) -> Array:
        return np.concatenate([scored.scores.score for scored in self])
