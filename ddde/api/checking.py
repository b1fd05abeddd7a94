"""``ddde.check``, and the one check that it and the command line run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ddde.api.inputs import array_cells, checked_array, seed_from
from ddde.constraints.collection import ConstraintSet
from ddde.errors import InputError
from ddde.io.arrow import from_frame
from ddde.io.tables import Chunk, Table
from ddde.model import folder
from ddde.model.fitted import FittedModel
from ddde.schema import reader
from ddde.schema.inference import Hints, ParsedTable
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.inspection import Inspection
from ddde.tasks.errors.result import CheckResult
from ddde.tasks.errors.search import Search, mask_malformed
from ddde.training.data.options import FOR_CHECKING

MAX_CELLS = 20_000_000
FOLDS = 3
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


def _by_model(table: Table, model: FittedModel, hints: Hints, moves: bool) -> CheckResult:
    """A program's own model never ``moves`` to a GPU unasked."""
    conditional_model = model.conditional_model
    chunk = _whole(table)
    if moves:
        model.for_job(len(chunk.rows) * len(model.schema.variables))
    cells = CellTable.read(chunk, reader.Reader(model.schema, table, hints.parse_options))
    malformed = mask_malformed(cells)
    values = model.schema.values(cells.parsed)
    inspection = Inspection(
        cells, model.schema, values, model.constraints, [conditional_model], model=model
    )
    return CheckResult(cells, Search(inspection).findings(malformed), table.notes)


def check_table(
    table: Table, model: FittedModel | None, hints: Hints, seed: int, progress: bool = False
) -> CheckResult:
    """Check a table against a model or, without one, against a fit of itself in folds."""
    if model is not None:
        return _by_model(table, model, hints, progress)
    chunk = _whole(table)
    parsed_table = ParsedTable.infer(chunk, replace(hints, anonymous=False))
    cells = CellTable.of(chunk, parsed_table.columns, parsed_table.parsed_columns)
    malformed = mask_malformed(cells)
    parsed_table.parsed_columns = cells.parsed
    schema = parsed_table.any_schema(np.arange(len(cells)))
    values = schema.values(cells.parsed) if schema.variables else np.zeros((len(cells), 0))
    inspection = Inspection(cells, schema, values, seed=seed)
    inspection.constraints = ConstraintSet.discover(inspection.records)
    notes = [*table.notes, *(note for note in parsed_table.notes if note.startswith("Took"))]
    if len(cells) < MIN_FITTED_ROWS:
        notes.append(
            f"With fewer than {MIN_FITTED_ROWS} rows, only form, spelling and rules are checked."
        )
    elif schema.features:
        from ddde.api.fitting import fit_folds

        fitted = fit_folds(schema, values, FOLDS, seed, FOR_CHECKING, progress)
        inspection.fold, inspection.conditional_models = fitted
    return CheckResult(cells, Search(inspection).findings(malformed), notes)


def check(
    table: Any,
    model: Any = None,
    random_state: Any = None,
    *,
    ignore: Sequence[str] | None = None,
    kinds: Mapping[str, str] | None = None,
    missing: Sequence[Any] | None = None,
) -> pd.DataFrame:
    """List the suspect cells, the likeliest first, each with a suggestion, its probability and a reason.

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
            dict(zip(checked.cells.table.column_names, table.columns, strict=True))
        )
    result.attrs["notes"] = checked.notes
    return result
