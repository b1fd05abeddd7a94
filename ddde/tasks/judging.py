"""Scoring the rows of one file, each with whatever the other rows say about it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ddde.arrays import Array
from ddde.history.context import Evidence
from ddde.history.places import Locator, Places
from ddde.io.overlap import ahead
from ddde.io.tables import Chunk
from ddde.model.fitted import FittedModel, Scores
from ddde.model.patch_model import worst
from ddde.schema.reader import Reader
from ddde.schema.structure import Structure
from ddde.schema.variables import Category, Constant
from ddde.tasks import drift
from ddde.tasks.sources import Images, Source

AHEAD_ROWS = 50_000


class Judged(NamedTuple):
    """A chunk, its values as they were scored, and the outcome; for images, with their patches' surprises."""

    chunk: Chunk
    values: Array
    scores: Scores
    evidence: Evidence | None
    maps: list[Array]


class Judge:
    """Iterating yields each chunk as :class:`Judged`. A series is first gone through as a whole."""

    def __init__(self, model: FittedModel, source: Source) -> None:
        self.model, self.source = model, source

    @cached_property
    def drifts(self) -> list[drift.Drift]:
        return drift.by_column(self.model, self.source) if isinstance(self.source, Reader) else []

    @cached_property
    def locator(self) -> Locator:
        assert isinstance(self.source, Reader)
        schema, reader = self.model.schema, self.source
        return Locator(schema.structure or Structure(), schema.columns, reader.sample, reader.given)

    @cached_property
    def places(self) -> Places:
        """Of every row."""
        assert isinstance(self.source, Reader)
        parts = zip(*map(self.locator, self.source.table.chunks()), strict=True)
        return Places(*map(np.concatenate, parts))

    @cached_property
    def values(self) -> Array:
        """Of every row, which only a series needs."""
        return np.concatenate([values for _, values in self.source])

    @cached_property
    def _series_evidence(self) -> Evidence | None:
        context = self.model.context
        if not (context and context.sensors):
            return None
        # Row numbers are no times to set against the history's clock.
        timed = bool(self.locator.clock)
        return context.evidence(self.model.schema, self.values, self.places, timed)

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

    def __iter__(self) -> Iterator[Judged]:
        model, whole = self.model, self._series_evidence
        # A table's next chunk is read while this one is scored.
        for chunk, true in (
            ahead(self.source)
            if isinstance(self.source, Reader) and self.source.count > AHEAD_ROWS
            else self.source
        ):
            values, evidence = self.excused(true), whole and whole.at(chunk.rows)
            if model.context and model.context.habits and whole is None:
                evidence = model.context.evidence(model.schema, values, self.locator(chunk))
            maps = []
            if model.patches and isinstance(self.source, Images):
                maps = [*map(model.patches.surprises, self.source.patches)]
            scores = model.evaluate(
                values, evidence, np.array([*map(worst, maps)]) if maps else None
            )
            if values is not true:
                scores = scores._replace(log_density=model.log_density_up_to_constant(true))
            yield Judged(chunk, values, scores, evidence, maps)

    def scores(self) -> Array:
        return np.concatenate([judged.scores.score for judged in self])
