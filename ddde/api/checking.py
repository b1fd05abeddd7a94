"""``ddde.check``, and the one check that it and the command line run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ddde import devices
from ddde.api.inputs import array_cells, checked_array, seed_from, whole_chunk
from ddde.arrays import Array
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.rules import audit_of
from ddde.density import sizing
from ddde.errors import InputError
from ddde.io.arrow import from_frame
from ddde.io.tables import Chunk, Table
from ddde.model import folder
from ddde.model.table_model import TableModel
from ddde.schema import reader
from ddde.schema.inference import Hints, ParsedTable
from ddde.structure.discovery import entities_of
from ddde.tasks.errors.breaches import with_breaches, withdraw_suggestions
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.decisions import Decision, read_decisions
from ddde.tasks.errors.detectors.unreadable import without_levels
from ddde.tasks.errors.finding import Finding
from ddde.tasks.errors.inspection import Inspection
from ddde.tasks.errors.result import CheckResult
from ddde.tasks.errors.review import Review
from ddde.tasks.errors.search import Search, mask_malformed

MAX_CELLS = 20_000_000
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
    return whole_chunk(table)


def _inspection_by_model(cells: CellTable, model: TableModel) -> Inspection:
    values = model.schema.values(cells.parsed)
    constraints = model.constraints.with_stated(model.schema)
    return Inspection(
        cells, model.schema, values, constraints, [model.conditional_model], model=model
    )


def _inspection_by_itself(
    cells: CellTable,
    parsed_table: ParsedTable,
    entities: Array | None,
    rules: str,
    seed: int,
    progress: bool,
) -> Inspection:
    parsed_table.parsed_columns = cells.parsed
    schema = parsed_table.any_schema(np.arange(len(cells)))
    values = schema.values(cells.parsed) if schema.variables else np.zeros((len(cells), 0))
    inspection = Inspection(cells, schema, values, seed=seed)
    discovered = ConstraintSet.discover(inspection.records)
    inspection.constraints = discovered.under(rules, schema).with_stated(schema)
    if len(cells) >= MIN_FITTED_ROWS and schema.features:
        from ddde.api.conditional_fitting import fit_folds

        folds, recipe = sizing.checking(len(cells))
        fitted = fit_folds(schema, values, folds, seed, recipe, entities, progress)
        inspection.fold, inspection.conditional_models = fitted
    return inspection


def _under_rules(
    audit: Any, inspection: Inspection, findings: list[Finding], review: Review
) -> CheckResult:
    from ddde.constraints.rules.audit import Breaches

    table = review.table
    withdraw_suggestions(findings, audit, table)
    findings = review.findings(with_breaches(findings, inspection, table, review.cleared))
    reviewed = [each for each in findings if (each.row, each.column) in review.values]
    notes = [
        f"Not repaired, since the reviewer's value breaks a stated rule: "
        f"row {each.row + 1} of {table.names[each.column]!r}."
        for each in withdraw_suggestions(reviewed, audit, table)
    ]
    # A breach whose cells a reviewer has all marked right is no longer counted.
    by_rule = (
        [each.row for each in findings if rule.text in each.rules] for rule in audit.constraints
    )
    breaches = Breaches(audit.constraints, [np.array(rows, int) for rows in by_rule])
    return CheckResult(table, findings, [*notes, *breaches.lines()], breaches.record())


def check_table(
    table: Table,
    model: TableModel | None,
    hints: Hints,
    seed: int,
    rules: Any = None,
    verdicts: Sequence[Decision] = (),
    progress: bool = False,
) -> CheckResult:
    """Check a table against a model or, without one, against a fit of itself in folds.

    Args:
        rules: Stated rules, in place of any that the model has.
    """
    chunk = _whole(table)
    notes = [*table.notes]
    if model is None:
        parsed_table = ParsedTable.infer(chunk, replace(hints, anonymous=False))
        audit = audit_of(rules, chunk, hints, parsed_table.columns)
        entities = entities_of(parsed_table, chunk, hints.parse_options)
        cells = CellTable.of(chunk, parsed_table.columns, parsed_table.parsed_columns)
        notes += [note for note in parsed_table.notes if note.startswith("Took")]
        if len(chunk.rows) < MIN_FITTED_ROWS:
            notes.append(
                f"With fewer than {MIN_FITTED_ROWS} rows, only form, spelling and rules are checked."
            )
    else:
        audit = audit_of(
            model.rules if rules is None else rules, chunk, hints, model.schema.columns
        )
        cells = CellTable.read(chunk, reader.Reader(model.schema, table, hints.parse_options))

    malformed = mask_malformed(cells)
    # A verdict that cannot be read is refused here, before anything is fitted.
    review = Review(
        verdicts, cells.including(each.name for each in audit.columns) if audit else cells
    )
    if model is None:
        malformed, levels = without_levels(malformed, cells)
        notes += levels
        stated = audit.rules.text if audit else ""
        inspection = _inspection_by_itself(cells, parsed_table, entities, stated, seed, progress)
    else:
        inspection = _inspection_by_model(cells, model.under(rules))
    inspection.audited = [*audit.records(chunk.cells)] if audit else []
    search = Search(inspection)
    findings = search.findings(malformed)
    if audit is None:
        result = CheckResult(inspection.table, review.findings(findings))
    else:
        result = _under_rules(audit, inspection, findings, review)
    result.evidence = search.evidence
    result.notes[:0] = [*notes, *review.notes]
    return result


def check(
    table: Any,
    model: Any = None,
    random_state: Any = None,
    *,
    ignore: Sequence[str] | None = None,
    kinds: Mapping[str, str] | None = None,
    missing: Sequence[Any] | None = None,
    rules: Any = None,
    decisions: Any = None,
    device: str = "auto",
) -> pd.DataFrame:
    """List the suspect cells, the likeliest first, each with a suggestion, its probability and a reason.

    Args:
        table: A frame, records or an array. ``row`` is a frame's index label, and otherwise a position.
        model: A fitted estimator or a model's folder. By default the table is fitted itself.
        ignore, kinds, missing, device: As for :class:`~ddde.DDDE`.
        rules: Stated rules: a file's path, a mapping, or an estimator's ``rules_``.
        decisions: An earlier result with its ``verdict`` filled in, or its file's path; or a list of those.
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
        names = list(fitted.schema.by_name) if fitted else []
        cells = array_cells(rows, names if len(names) == rows.shape[1] else None)
    hints = Hints.given(ignore, kinds, missing, None, None)
    verdicts = read_decisions(decisions)
    with devices.using(device):
        if fitted and isinstance(model, str | PathLike):
            fitted.for_job(len(cells) * cells.num_columns)
        checked = check_table(
            Table.of(cells), fitted, hints, seed_from(random_state), rules, verdicts
        )
    result = checked.frame()
    if isinstance(table, pd.DataFrame | pd.Series):
        result["row"] = table.index.to_flat_index()[result["row"]]
    if isinstance(table, pd.DataFrame) and table.columns.dtype != "str":
        result["column"] = result["column"].map(
            dict(zip(checked.cells.table.column_names, table.columns, strict=True))
        )
    result.attrs["notes"] = checked.notes
    result.attrs["broken_rules"] = checked.broken_rules
    return result
