"""The DataModule for a user's own table."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ddde.arrays import Array
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.records import Records
from ddde.constraints.rules import audit_of, parsed
from ddde.errors import InputError, counted
from ddde.io import formats, parquet
from ddde.io.locations import location
from ddde.io.raw_file import File
from ddde.io.tables import Chunk, Table, open_table
from ddde.model.fitted import mark_of
from ddde.model.migrations import early_runs
from ddde.schema import cells, reader, source_formats, support
from ddde.schema.columns import MEASURED
from ddde.schema.inference import Hints, ParsedTable
from ddde.schema.schema import Schema
from ddde.schema.structure import Structure
from ddde.structure import messages, splits
from ddde.structure.batch_profile import BatchProfile, Load
from ddde.structure.discovery import Rows, StructureDiscovery, StructureOptions
from ddde.structure.row_index import RowIndexer
from ddde.training.data import table_splits
from ddde.training.data.base import RowsDataModule
from ddde.training.data.options import FitOptions
from ddde.training.data.streaming import Stream
from ddde.training.paired import PairedDataModule

MAX_CELLS = 20_000_000
NORMAL_LABELS = ("", "false", "normal", "ok")


def rows_to_fit(data: RowsDataModule, table: Table, streams: bool = False) -> Chunk:
    chunk, total = table.sample(MAX_CELLS, data.seed)
    data.notes += table.notes
    if total > len(chunk.rows) and not streams:
        data.notes.append(f"Fitted on a random {len(chunk.rows):,} of the {total:,} rows.")
    return chunk


def parse_table(data: RowsDataModule, chunk: Chunk, hints: Hints) -> ParsedTable:
    """The rows, read by the run's stored schema or, in a new run, by what they show."""
    if schema := data.stored_schema:
        parsed_table = ParsedTable.following(chunk, schema, hints.parse_options)
    elif data.stored is not None:
        parsed_table = ParsedTable.infer(
            chunk, early_runs.released_hints(chunk, hints, data.stored.get("units"))
        )
    else:
        parsed_table = ParsedTable.infer(chunk, hints)
    data.notes += parsed_table.notes
    return parsed_table


class TableDataModule(PairedDataModule):
    """Learns a schema and splits the rows. The test rows are those that calibrate a detector.

    Args:
        path: The table. Of a very large one, a uniform sample is fitted.
        ignore: Columns to pass through unmodelled.
        kinds: Columns' kinds, where the inferred one is wrong.
        missing: Further markers of a missing cell.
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
        table, query: Of a database.
        rules: A rules file. The model keeps it, and rows that break it are not fitted.
    """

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
        table: str | None = None,
        query: str | None = None,
        rules: str | None = None,
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.path = path and str(location(path))
        self.open = partial(open_table, encoding=encoding, sheet=sheet, table=table, query=query)
        self.label = label
        self.time_split = time_split
        self.options = FitOptions(conditionals=True, calibrated=True, contamination=contamination)
        self.streams = stream
        self.rules: Any = rules
        self.stated = StructureOptions(rows, time_split, entity)
        self.hints = Hints.given(ignore, kinds, missing, decimal, date_order)

    def load(self) -> None:
        if self.path is None:
            raise InputError("This config needs a table: ddde fit DATA -c CONFIG.")
        dataset = self._dataset() if self.streams else None
        self._load(self.open(location(self.path)), dataset)

    def setup_from(self, table: Table) -> None:
        """Do what ``setup`` does, with the file of ``path`` already open."""
        if not self._loaded:
            self.notes = []
            self._load(table, self._dataset() if self.streams else None)
            self._loaded = True

    def _load(self, table: Table, dataset: parquet.Dataset | None) -> None:
        options = self.options
        chunk = rows_to_fit(self, table, self.streams)
        hints = replace(
            self.hints,
            otherwise="continuous" if options.continuous else None,
            numeric_times=options.calibrated,
            anonymous=options.saved,
        )
        parsed_table = parse_table(self, chunk, hints.ignoring(self.label))
        rules, breaking = self._audited(parsed_table, chunk)
        structure = self._structure(parsed_table, chunk)
        indexer = self._indexer(structure, parsed_table, chunk)
        row_index = indexer(chunk)
        rng = np.random.default_rng(self.seed)

        owners = table_splits.individuals(parsed_table, structure, row_index)
        anonymous = bool(structure and structure.anonymous and not options.continuous)
        usable = np.setdiff1d(parsed_table.readable, breaking)
        if structure is None:
            times = row_index.times[usable] if self.time_split else None
            splitter = splits.Splitter(len(usable), rng, times=times)
            fitted, held_out = (usable[p] for p in splitter.holdout(self._calibration_size(usable)))
        else:
            usable = self._without_duplicates(parsed_table, chunk, usable)
            size = self._calibration_size(usable)
            fitted, held_out = table_splits.divide(
                parsed_table, structure, row_index, usable, size, rng
            )

        schema = self.learned(partial(self._schema, parsed_table, chunk, structure, fitted, owners))
        values = schema.values(parsed_table.parsed_columns)
        first_rows = mark_of(values)
        if anonymous and options.holds_out:
            fitted = self._fittable(schema, values, fitted, owners)
            values[fitted] = support.covered(schema, values[fitted], owners[fitted])
        modelled = {variable.column for variable in schema.variables}
        if lost := [
            c.name
            for c in schema.columns
            if c.kind in ("category", "constant", *MEASURED) and c.name not in modelled
        ]:
            self.notes.append(
                f"Not modelled, since no five individuals share a value: {', '.join(map(repr, lost))}."
            )
        if self.stored is not None:
            self.constraints = ConstraintSet.from_json(self.stored["constraints"])
        elif structure and not options.continuous:
            records = Records.of_chunk(schema, chunk, parsed_table.parsed_columns, values)
            records.owners = owners
            self.constraints = ConstraintSet.fit(records, fitted)
            del records
        if self.stored is None:
            self.constraints = self.constraints.under(rules, schema)
        if self.label is not None:
            self.monitored = values[held_out], self._anomalous(chunk, self.label, held_out)
        columns = schema.needed
        if dataset:
            found = reader.matched(chunk, [column.name for column in columns])
            columns = reader.settle(columns, found, self.hints.parse_options)
        positions = chunk.rows
        batch = None
        if structure and options.calibrated:
            is_whole = positions[-1] + 1 == len(positions)
            batch = BatchProfile.of(Load.of(schema, chunk, values, row_index), owners, is_whole)
        # The cells are the largest thing in memory, and are no longer needed.
        del chunk, parsed_table

        if structure and options.calibrated:
            self.past, self.profile = table_splits.indexed_rows(
                schema, values, row_index, usable, held_out
            )
            self.profile.batch = batch
        entities = table_splits.kept_together(structure, row_index, fitted)
        rows = (
            support.redrawn(
                schema, values[fitted], owners[fitted], np.random.default_rng([self.seed, 3])
            )
            if anonymous
            else values[fitted]
        )
        train, validation = self.split(
            schema, rows, values[held_out], rng, entities, owners[fitted] if anonymous else None
        )
        self.notes += messages.withheld(schema) if anonymous else []
        self.notes += self.constraints.lines(Records.of(schema, values[:0]))
        apart = np.append(fitted[validation], held_out)
        if dataset:
            kept = table_splits.trainable(
                schema,
                columns,
                indexer,
                positions[apart],
                row_index.at(held_out),
                row_index.entities[apart],
                values[apart],
            )
            self.stream = Stream(dataset, kept, self.seed)
            total = sum(piece.rows for piece in dataset.pieces)
            self.notes.append(
                f"Streaming all {total:,} rows; the schema and the calibration are of {len(values):,}."
            )
        elif structure and positions[-1] + 1 == len(positions):
            self.first_rows = first_rows
            self.roles = np.zeros(len(values), np.uint8)
            self.roles[fitted[train]] = 1
            self.roles[apart] = 2

    def _audited(self, parsed_table: ParsedTable, chunk: Chunk) -> tuple[str, Array]:
        """Return the stated rules, and the rows that break a condition of theirs and so must not pass for normal."""
        rules = self.rules if self.stored is None else parsed(self.stored["constraints"]["rules"])
        breaking = np.zeros(len(chunk.rows), bool)
        if (audit := audit_of(rules, chunk, self.hints, parsed_table.columns)) is None:
            return "", np.flatnonzero(breaking)
        breaches = audit.of([chunk])
        self.notes += breaches.lines()
        for rule, rows in breaches if self.options.saved else ():
            breaking |= np.isin(chunk.rows, rows) & (not rule.spans_rows)
        if breaking.mean() > 0.5:
            raise InputError(" ".join(["Most rows break the rules.", *breaches.lines()]))
        if breaking.any():
            self.notes.append(
                f"Left out {counted(int(breaking.sum()), 'row')} that a stated rule excludes."
            )
        return audit.rules.text, np.flatnonzero(breaking)

    def _indexer(
        self, structure: Structure | None, parsed_table: ParsedTable, chunk: Chunk
    ) -> RowIndexer:
        if structure is None:
            names = (
                [cells.find_column(self.time_split, chunk.cells.column_names)]
                if self.time_split
                else []
            )
            structure = Structure(dict.fromkeys(names, "number"))
        return RowIndexer(structure, parsed_table.columns, chunk, self.hints.parse_options)

    def _dataset(self) -> parquet.Dataset:
        path = Path(str(self.path))
        if not path.exists() or formats.reader_for(File(path)) is not parquet.read:
            raise InputError(f"{path}: only a Parquet file or folder can be streamed.")
        if self.options.contamination:
            raise InputError(
                "A streamed table cannot be cleaned of contamination; leave one of the two out."
            )
        return parquet.Dataset(path)

    def _schema(
        self,
        parsed_table: ParsedTable,
        chunk: Chunk,
        structure: Structure | None,
        fitted: Array,
        owners: Array,
    ) -> Schema:
        schema = table_splits.schema_of(
            parsed_table, structure, fitted, not self.options.continuous, owners
        )
        if structure and not self.options.continuous:
            found = reader.matched(chunk, list(parsed_table.parsed_columns))
            columns = [
                c.with_format(found[c.name]) if c.name in found else c for c in schema.columns
            ]
            schema = replace(schema, columns=columns)
            schema.source_formats = source_formats.learn(
                schema.columns, chunk, parsed_table.parsed_columns, schema.anchor, owners
            )
        return schema

    def _calibration_size(self, rows: Array) -> int:
        return splits.calibration_size(len(rows)) * (
            self.options.calibrated and self.options.holds_out
        )

    def _structure(self, parsed_table: ParsedTable, chunk: Chunk) -> Structure | None:
        """Find the rows' structure; None for a run from before format 5, which must split them as it did then."""
        if self.stored is not None or not self.options.saved:
            found = self.stored_schema and self.stored_schema.structure
        else:
            found = StructureDiscovery(
                parsed_table, chunk, self.hints.parse_options, self.stated, self.options.calibrated
            ).structure()
        self.notes += messages.notes(found, self.options.calibrated) if found else []
        return found or None

    def _without_duplicates(self, parsed_table: ParsedTable, chunk: Chunk, rows: Array) -> Array:
        kept = table_splits.without_duplicates(parsed_table, chunk, rows)
        if len(kept) < len(rows):
            self.notes.append(f"Left out {counted(len(rows) - len(kept), 'repeated row')}.")
        return kept

    def _fittable(self, schema: Schema, values: Array, rows: Array, owners: Array) -> Array:
        kept: Array = rows[support.fittable(schema, values[rows], owners[rows])]
        if len(kept) < len(rows):
            left_out = counted(len(rows) - len(kept), "row")
            self.notes.append(
                f"Left out {left_out} with a number so unlike all others that it would stand out."
            )
        return kept

    def _anomalous(self, chunk: Chunk, name: str, rows: Array) -> Array:
        labels = reader.matched(chunk, [name])[name].iloc[rows]
        keys = cells.keys(labels, self.hints.parse_options.missing).replace(cells.BOOLEANS)
        normal = keys.isin(NORMAL_LABELS)
        if len(keys) and not normal.any():
            normal = keys == keys.mode()[0]
            self.notes.append(
                f"No label means normal, so for the AUROC the commonest does: {str(labels[normal].iloc[0])!r}. "
                "To predict the label instead, add -c classifier."
            )
        return np.asarray(~normal)


class FrameDataModule(TableDataModule):
    """A table that is already open, or that a program gave as a frame."""

    def __init__(self, opened: Table, options: FitOptions, **settings: Any) -> None:
        super().__init__(**settings)
        self.table = opened
        self.options = options

    def load(self) -> None:
        self._load(self.table, None)
