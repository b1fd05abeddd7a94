"""The DataModule for a user's own table."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.tables import Chunk, Table, open_table
from ddde.schema import cells, kinds, migration, reader
from ddde.schema.inference import Hints, History
from ddde.training import splits
from ddde.training.paired import PairedDataModule
from ddde.training.rows import RowsDataModule

MAX_CELLS = 20_000_000
NORMAL_LABELS = ("", "false", "normal", "ok")


def rows_to_fit(data: RowsDataModule, table: Table) -> Chunk:
    chunk, total = table.sample(MAX_CELLS, data.seed)
    data.notes += table.notes
    if total > len(chunk.rows):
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
        time_split: Calibrate on the latest rows by this column, not on random ones.
        contamination: The share of anomalies among the rows, to keep out of fit and calibration.
        encoding: Of a text file, if not UTF-8, UTF-16 or Windows-1252.
        sheet: Of a workbook.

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
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.path, self.encoding, self.sheet, self.label = path, encoding, sheet, label
        self.time_split, self.contamination = time_split, contamination
        self.hints = Hints.given(ignore, kinds, missing, decimal, date_order)

    def load(self) -> None:
        if self.table is None and self.path is None:
            raise InputError("This config needs a table: ddde fit DATA -c CONFIG.")
        chunk = rows_to_fit(
            self, self.table or open_table(Path(str(self.path)), self.encoding, self.sheet)
        )
        otherwise: Any = "continuous" if self.all_continuous else None
        hints = replace(self.hints, otherwise=otherwise, numeric_times=self.calibrates)
        history, rng = (
            history_of(self, chunk, hints.ignoring(self.label)),
            np.random.default_rng(self.seed),
        )
        usable = history.readable
        size = splits.calibration_size(len(usable)) * self.calibrates
        times = self._times(chunk, history, self.time_split)[usable] if self.time_split else None
        fitted, held_out = (usable[part] for part in splits.hold_out(len(usable), size, rng, times))
        anomalous = self._anomalous(chunk, self.label, held_out) if self.label is not None else None
        del chunk
        schema = self.learned(partial(history.schema, fitted, not self.all_continuous))
        values = schema.values(history.readings)
        del history
        values, test = values[fitted], values[held_out]
        self.monitored = None if anomalous is None else (test, anomalous)
        self.split(schema, values, test, rng)

    def _times(self, chunk: Chunk, history: History, name: str) -> Array:
        name = cells.find_column(name, chunk.cells.column_names)
        if name not in history.readings or history.readings[name].keys:
            # A column that is not modelled as numbers or times can order the rows all the same.
            probe, spelling = (
                cells.probe_of(reader.matched(chunk, [name])[name]),
                self.hints.spelling,
            )
            is_number = kinds.cell_type("", probe, spelling.missing, None) == "number"
            orders = (
                spelling.date_order,
                *(getattr(c, "date_order", None) for c in history.columns),
            )
            spelling = replace(spelling, date_order=next(filter(None, orders), None))
            hints = Hints({name: "continuous" if is_number else "timestamp"}, spelling, "ignore")
            history = History.infer(chunk, hints)
        times = history.readings[name].values
        return np.where(np.isinf(times), np.nan, times)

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
