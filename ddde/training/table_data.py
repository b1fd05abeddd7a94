"""The DataModule for a user's own table."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.data import cells, dates, inference, kinds, splits, tables
from ddde.data.schema import find_column
from ddde.errors import InputError
from ddde.training.paired import PairedDataModule

MAX_CELLS = 20_000_000
NORMAL_LABELS = ("", "false", "normal", "ok")


class TableDataModule(PairedDataModule):
    """Infers a schema and splits the rows. The test rows are those that calibrate a detector.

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

    Attributes:
        frame: Rows given directly, in place of ``path``.
        all_continuous: Treat every column as a plain continuous number.
    """

    frame: pd.DataFrame | None = None
    calibrates = True
    all_continuous = False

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
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.path, self.label = path, label
        self.time_split, self.contamination = time_split, contamination
        self.hints = inference.Hints.given(ignore, kinds, missing, decimal, date_order)

    def _read(self) -> pd.DataFrame:
        if self.frame is not None:
            frame, self.frame = self.frame, None
            total, limit = len(frame), MAX_CELLS // max(frame.shape[1], 10)
            frame = (
                frame.sample(limit, random_state=self.seed).sort_index() if total > limit else frame
            )
        elif self.path is None:
            raise InputError("This config needs a table: ddde fit DATA -c CONFIG.")
        else:
            frame, total = tables.read_sample(Path(self.path), MAX_CELLS, self.seed)
        if total > len(frame):
            self.notes.append(f"Fitted on a random {len(frame):,} of the {total:,} rows.")
        return frame

    def load(self) -> None:
        frame, rng = self._read(), np.random.default_rng(self.seed)
        hints = self.hints.otherwise_continuous(frame) if self.all_continuous else self.hints
        column_kinds, spelling = inference.infer_kinds(
            frame, hints.ignoring(self.label), numeric_times=self.calibrates
        )
        size = splits.calibration_size(len(frame)) * self.calibrates
        fitted, held_out = splits.hold_out(len(frame), size, rng, self._times(frame, spelling))
        schema = inference.fit_schema(
            frame.iloc[fitted], column_kinds, spelling, not self.all_continuous
        )
        values = schema.parse(frame, spelling)
        if self.label is not None:
            self.monitored = (
                values[held_out],
                self._anomalous(frame[find_column(self.label, frame.columns)].iloc[held_out]),
            )
        del frame
        values, test = values[fitted], values[held_out]
        self.split(schema, values, test, rng)

    def _times(self, frame: pd.DataFrame, spelling: cells.Spelling) -> Array | None:
        if self.time_split is None:
            return None
        column = frame[find_column(self.time_split, list(frame.columns))]
        is_number = kinds.cell_type(column, spelling) == "number"
        return cells.numbers(column, spelling) if is_number else dates.seconds(column, spelling)

    def _anomalous(self, labels: pd.Series) -> Array:
        keys = cells.keys(labels, self.hints.spelling, boolean=True)
        normal = keys.isin(NORMAL_LABELS)
        if not normal.any():
            normal = keys == keys.mode()[0]
            self.notes.append(
                f"No label means normal, so for the AUROC the commonest does: {str(labels[normal].iloc[0])!r}. "
                "To predict the label instead, add -c classifier."
            )
        return np.asarray(~normal)
