"""The DataModule for a user's own table."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ddde.arrays import Array
from ddde.errors import InputError, counted
from ddde.history import wording
from ddde.history.places import Locator
from ddde.history.survey import Rows, Survey, Wishes
from ddde.io import formats, parquet
from ddde.io.source import File
from ddde.io.tables import Chunk, Table, open_table
from ddde.model.fitted import mark_of
from ddde.schema import cells, migration, reader, styles
from ddde.schema.inference import Hints, History
from ddde.schema.schema import Schema
from ddde.schema.structure import Structure
from ddde.training import dividing, splits
from ddde.training.paired import PairedDataModule
from ddde.training.rows import RowsDataModule
from ddde.training.streaming import Stream

MAX_CELLS = 20_000_000
NORMAL_LABELS = ("", "false", "normal", "ok")


def rows_to_fit(data: RowsDataModule, table: Table, streams: bool = False) -> Chunk:
    chunk, total = table.sample(MAX_CELLS, data.seed)
    data.notes += table.notes
    if total > len(chunk.rows) and not streams:
        data.notes.append(f"Fitted on a random {len(chunk.rows):,} of the {total:,} rows.")
    return chunk


def history_of(data: RowsDataModule, chunk: Chunk, hints: Hints) -> History:
    """The rows, read by the run's stored schema or, in a new run, by what they show."""
    if schema := data.stored_schema:
        history = History.following(chunk, schema, hints.spelling)
    elif data.stored is not None:
        history = History.infer(
            chunk, migration.released_hints(chunk, hints, data.stored.get("units"))
        )
    else:
        history = History.infer(chunk, hints)
    data.notes += history.notes
    return history


class TableDataModule(PairedDataModule):
    """Learns a schema and splits the rows. The test rows are those that calibrate a detector.

    Args:
        path: The table. Of a very large one, a uniform sample is fitted.
        ignore: Columns to pass through unmodelled.
        kinds: Columns' kinds, where the inferred one is wrong.
        missing: Further markers of a blank cell.
        decimal: The decimal mark, where the cells leave it open.
        date_order: Whether the day or the month comes first, where the cells leave it open.
        label: A column that marks anomalies. It is used only to log AUROC.
        time_split: The column that orders the rows, in place of the one that is found.
        contamination: The share of anomalies among the rows, to keep out of fit and calibration.
        encoding: Of a text file, if not UTF-8, UTF-16 or Windows-1252.
        sheet: Of a workbook.
        entity: The column that says whose row it is, in place of the one that is found.
        rows: Whether they are independent, ordered or a series, in place of what they show.
        stream: Train on every row of a Parquet table, and not only on the sample that fits in memory.

    Attributes:
        table: Rows given directly, in place of ``path``.
        from_array: Whether those rows were an array's.
        all_continuous: Treat every column as a plain continuous number.
    """

    table: Table | None = None
    is_table = True
    calibrates = True
    all_continuous = from_array = False

    def __init__(
        self,
        path: str | None = None,
        ignore: list[str] | None = None,
        kinds: dict[str, str] | None = None,
        missing: list[str] | None = None,
        decimal: Literal[".", ","] | None = None,
        date_order: Literal["dmy", "mdy"] | None = None,
        label: str | None = None,
        time_split: str | None = None,
        contamination: float = 0.0,
        encoding: str | None = None,
        sheet: str | None = None,
        entity: str | None = None,
        rows: Rows = "auto",
        stream: bool = False,
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.path, self.encoding, self.sheet, self.label = path, encoding, sheet, label
        self.time_split, self.contamination = time_split, contamination
        self.streams = stream
        self.wishes = Wishes(rows, time_split, entity)
        self.hints = Hints.given(ignore, kinds, missing, decimal, date_order)

    def load(self) -> None:
        if self.table is None and self.path is None:
            raise InputError("This config needs a table: ddde fit DATA -c CONFIG.")
        dataset = self._dataset() if self.streams else None
        chunk = rows_to_fit(
            self,
            self.table or open_table(Path(str(self.path)), self.encoding, self.sheet),
            self.streams,
        )
        otherwise: Any = "continuous" if self.all_continuous else None
        hints = replace(
            self.hints, otherwise=otherwise, numeric_times=self.calibrates, anonymous=self.is_saved
        )
        history = history_of(self, chunk, hints.ignoring(self.label))
        structure, rng = self._structure(history, chunk), np.random.default_rng(self.seed)
        clock = Structure(
            {cells.find_column(self.time_split, chunk.cells.column_names): "number"}
            if self.time_split
            else {}
        )
        locator = Locator(structure or clock, history.columns, chunk, self.hints.spelling)
        places, positions = locator(chunk), chunk.rows
        usable = history.readable
        if structure is None:
            size, times = self._calibration_size(usable), places.times[usable]
            parts = splits.hold_out(len(usable), size, rng, times if self.time_split else None)
            fitted, held_out = (usable[part] for part in parts)
        else:
            usable = self._without_copies(history, chunk, usable)
            size = self._calibration_size(usable)
            fitted, held_out = dividing.divide(history, structure, places, usable, size, rng)
        anomalous = self._anomalous(chunk, self.label, held_out) if self.label is not None else None
        schema = self.learned(
            partial(self._schema, history, chunk, structure, fitted, places.entities)
        )
        whole, count = chunk.rows[-1] + 1 == len(chunk.rows), len(chunk.rows)
        columns = (
            reader.settle(
                schema.needed,
                reader.matched(chunk, [c.name for c in schema.needed]),
                self.hints.spelling,
            )
            if dataset
            else []
        )
        del chunk
        values = schema.values(history.readings)
        del history
        self.monitored = None if anomalous is None else (values[held_out], anomalous)
        if structure and self.calibrates:
            self.past, self.profile = dividing.past_of(schema, values, places, usable, held_out)
        entities = dividing.kept_together(structure, places, fitted)
        train, validation = self.split(schema, values[fitted], values[held_out], rng, entities)
        self.notes += schema.rules.lines(schema.variables) if self.is_saved else []
        if dataset:
            apart = np.append(fitted[validation], held_out)
            kept = dividing.trainable(
                schema,
                columns,
                locator,
                positions[apart],
                places.at(held_out),
                places.entities[apart],
                values[apart],
            )
            self.stream = Stream(dataset, kept, self.seed)
            total = sum(piece.rows for piece in dataset.pieces)
            self.notes.append(
                f"Streaming all {total:,} rows; the schema and the calibration are of {count:,}."
            )
        elif whole and structure:
            self.first_rows = mark_of(values)
            self.roles = np.zeros(count, np.uint8)
            self.roles[fitted[train]], self.roles[np.append(fitted[validation], held_out)] = 1, 2

    def _dataset(self) -> parquet.Dataset:
        path = Path(str(self.path))
        if not path.exists() or formats.reader_for(File(path)) is not parquet.read:
            raise InputError(f"{path}: only a Parquet file or folder can be streamed.")
        if self.contamination:
            raise InputError(
                "A streamed table cannot be cleaned of contamination; leave one of the two out."
            )
        return parquet.Dataset(path)

    def _schema(
        self,
        history: History,
        chunk: Chunk,
        structure: Structure | None,
        fitted: Array,
        entities: Array,
    ) -> Schema:
        schema = dividing.schema_of(history, structure, fitted, not self.all_continuous, entities)
        if structure and not self.all_continuous:
            schema.styles = styles.learn(schema.columns, chunk, history.readings, schema.anchor)
        return schema

    def _calibration_size(self, rows: Array) -> int:
        return splits.calibration_size(len(rows)) * self.calibrates

    def _structure(self, history: History, chunk: Chunk) -> Structure | None:
        """None for a run that began before format 5, whose rows must be split as they were then."""
        if self.stored is not None or not self.is_saved:
            found = self.stored_schema and self.stored_schema.structure
        else:
            found = Survey(
                history, chunk, self.hints.spelling, self.wishes, self.calibrates
            ).structure()
        self.notes += wording.notes(found, self.calibrates) if found else []
        return found or None

    def _without_copies(self, history: History, chunk: Chunk, rows: Array) -> Array:
        kept = dividing.without_copies(history, chunk, rows)
        if len(kept) < len(rows):
            self.notes.append(f"Left out {counted(len(rows) - len(kept), 'repeated row')}.")
        return kept

    def _anomalous(self, chunk: Chunk, name: str, rows: Array) -> Array:
        labels = reader.matched(chunk, [name])[name].iloc[rows]
        keys = cells.keys(labels, self.hints.spelling.missing).replace(cells.BOOLEANS)
        normal = keys.isin(NORMAL_LABELS)
        if len(keys) and not normal.any():
            normal = keys == keys.mode()[0]
            self.notes.append(
                f"No label means normal, so for the AUROC the commonest does: {str(labels[normal].iloc[0])!r}. "
                "To predict the label instead, add -c classifier."
            )
        return np.asarray(~normal)
