"""``ddde.check``, and the one check that it and the command line run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ddde.api.inputs import array_cells, checked_array, seed_from
from ddde.errors import InputError
from ddde.io.arrow import from_frame
from ddde.io.tables import Chunk, Table
from ddde.model import folder
from ddde.model.asking import Asking
from ddde.model.fitted import FittedModel
from ddde.schema import reader
from ddde.schema.inference import Hints, History
from ddde.schema.rules import finding
from ddde.tasks.check import forms
from ddde.tasks.check.findings import Checker
from ddde.tasks.check.results import Checked
from ddde.tasks.check.sheet import Sheet

MAX_CELLS = 20_000_000
FOLDS = 3
# Wrong cells stand out well before the conditionals are as sharp as they can be.
EFFORT = 0.8
# With fewer rows, the conditionals could not tell a wrong cell from their own ignorance.
MIN_FITTED_ROWS = 30


def _whole(table: Table) -> Chunk:
    cells = 0
    for batch in table.batches():
        if (cells := cells + len(batch) * batch.num_columns) > MAX_CELLS:
            raise InputError(
                f"The table has more than {MAX_CELLS:,} cells, the limit of a check; split it."
            )
    if not cells:
        raise InputError("The table has no cells to check.")
    return table.sample(2**62, 0)[0]


def _by_model(table: Table, model: FittedModel, hints: Hints, moves: bool) -> Checked:
    """A program's own model never ``moves`` to a GPU unasked."""
    asking, chunk = model.asking, _whole(table)
    if moves:
        model.for_job(len(chunk.rows) * len(model.schema.variables))
    sheet = Sheet.read(chunk, reader.Reader(model.schema, table, hints.spelling))
    forms.doubt(sheet)
    return Checked(
        sheet, Checker(sheet, [asking], np.zeros(len(sheet), int)).findings(), table.notes
    )


def check_table(
    table: Table, model: FittedModel | None, hints: Hints, seed: int, progress: bool = False
) -> Checked:
    """Without a model, fit the table itself in folds. ``progress`` shows a bar, as the command does."""
    if model is not None:
        return _by_model(table, model, hints, progress)
    chunk = _whole(table)
    history = History.infer(chunk, replace(hints, anonymous=False))
    sheet = Sheet.of(chunk, history.columns, history.readings)
    forms.doubt(sheet)
    history.readings = sheet.readings
    schema = history.any_schema(np.arange(len(sheet)))
    notes = [*table.notes, *(note for note in history.notes if note.startswith("Took"))]
    fold, askings = np.zeros(len(sheet), int), list[Asking]()
    if len(sheet) < MIN_FITTED_ROWS:
        notes.append(
            f"With fewer than {MIN_FITTED_ROWS} rows, only form, spelling and rules are checked."
        )
    elif schema.features:
        from ddde.api.fitting import fit_folds

        values = schema.values(sheet.readings)
        schema.rules = finding.find(schema.variables, values, np.arange(len(values)))
        fold, askings = fit_folds(schema, values, FOLDS, seed, EFFORT, progress)
    return Checked(sheet, Checker(sheet, askings, fold).findings(), notes)


def check(
    table: Any,
    model: Any = None,
    random_state: Any = None,
    *,
    ignore: Sequence[str] | None = None,
    kinds: Mapping[str, str] | None = None,
    missing: Sequence[Any] | None = None,
) -> pd.DataFrame:
    """The suspect cells, the likeliest first: row, column, value, suggestion, probability and reason.

    Args:
        table: A frame, records or an array. ``row`` is a frame's index label, and otherwise a position.
        model: A fitted estimator or a model's folder. By default the table is fitted itself.
        ignore, kinds, missing: As for :class:`~ddde.DDDE`.
    """
    if model is not None and (ignore or kinds):
        raise InputError(
            "ignore and kinds cannot change a fitted model; give them to its estimator."
        )
    fitted = (
        folder.load(Path(model))
        if isinstance(model, str | PathLike)
        else getattr(model, "model_", None)
    )
    if model is not None and fitted is None:
        raise InputError("model must be a fitted ddde estimator, or a model's folder.")
    cells = from_frame(table.to_frame() if isinstance(table, pd.Series) else table)
    if cells is None:
        rows = checked_array(table, ensure_all_finite=False)
        names = (
            list(fitted.schema.by_name)
            if fitted and len(fitted.schema.by_name) == rows.shape[1]
            else None
        )
        cells = array_cells(rows, names)
    hints = Hints.given(ignore, kinds, missing, None, None)
    checked = check_table(Table.of(cells), fitted, hints, seed_from(random_state))
    result = checked.frame()
    if isinstance(table, pd.DataFrame | pd.Series):
        result["row"] = table.index.to_flat_index()[result["row"]]
    if isinstance(table, pd.DataFrame) and table.columns.dtype != "str":
        result["column"] = result["column"].map(
            dict(zip(checked.sheet.table.column_names, table.columns, strict=True))
        )
    result.attrs["notes"] = checked.notes
    return result
