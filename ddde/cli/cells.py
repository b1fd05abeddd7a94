"""The commands that work on single cells, ``ddde check`` and ``ddde fill``."""

from argparse import Namespace

import numpy as np
from torch import Tensor

from ddde.api import checking
from ddde.cli import imports
from ddde.cli.options import (
    check_has_rules,
    hints_of,
    parse_options_of,
    prepared_of,
    say,
    status_of,
    write_summary,
)
from ddde.constraints.rules import audit_of
from ddde.errors import counted
from ddde.io import output
from ddde.io.arrow import from_frame
from ddde.model import folder
from ddde.model.fitted import FittedModel
from ddde.model.table_model import TableModel
from ddde.schema.cells import find_column
from ddde.schema.reader import Reader, padded
from ddde.tasks.impute.imputation import FillPolicy, ImputationModel
from ddde.tasks.impute.job import FillJob


def _saved(options: Namespace) -> FittedModel | None:
    """Open the model of ``--model``. Without one, import Lightning for the fit that follows."""
    if options.model:
        return folder.load(options.model)
    imports.load("ddde.api.conditional_fitting")
    return None


def _fitted(options: Namespace) -> tuple[TableModel, Tensor]:
    """Return the conditionals of the file itself, and the rows that they were trained on."""
    from ddde.api.conditional_fitting import fit_for_filling

    prepared = prepared_of(options, "cells")
    return fit_for_filling(prepared, progress=True), prepared.train


def fill(options: Namespace) -> None:
    saved = _saved(options)
    table = options.table
    fitted, trained = (saved, None) if saved else _fitted(options)
    conditional_model = fitted.conditional_model
    schema = conditional_model.schema
    reader = Reader(schema, padded(table, schema), parse_options_of(options))
    output.check_format(options.out, reader.count * (options.draws or 1))
    fitted.for_job(reader.count * len(schema.variables))
    stated = saved.rules if saved and options.rules is None else options.rules
    # A fault is reported under the file's own name.
    audit_of(options.rules, reader.sample, hints_of(options), schema.columns)
    constraints = saved.constraints if saved else None
    model = ImputationModel(
        conditional_model, constraints, None, options.seed, getattr(stated, "text", ""), trained
    )
    keep = [find_column(name, schema.by_name) for name in options.keep or ()]
    # A draw does not pass for a fact, however unlikely it is.
    policy = FillPolicy(keep, True, 0.0 if options.draws else options.min_probability)
    rng = np.random.default_rng(options.seed)
    job = FillJob(model, reader, policy, options.interval, options.draws, rng)
    output.write_copy(job, options.out, table.dialect, reader.decimal)
    say(job.summary(), options, options.out)


def check(options: Namespace) -> int:
    model = _saved(options)
    hints = hints_of(options)
    check_has_rules(options, model)
    if model:
        model.for_job(sum(len(batch) * batch.num_columns for batch in options.table.batches()))
    checked = checking.check_table(
        options.table, model, hints, options.seed, options.rules, options.verdicts, progress=True
    )
    output.write([from_frame(checked.texts)], options.out)
    lines = checked.summary()
    if options.report:
        from ddde.reports import findings_page

        page = {
            "title": f"Suspect cells in {options.data.name}",
            "lines": [lines[0], *checked.notes],
        }
        earlier = [each for each in options.verdicts if each.verdict]
        findings_page.write(options.report, checked, page, earlier=earlier)
    if options.repaired:
        edit = output.Edit(checked.cells.table, checked.repaired())
        output.write_copy([edit], options.repaired, options.table.dialect)
        lines.append(f"Repaired {counted(len(checked.repairs), 'cell')} in the copy.")
    write_summary(checked.record, options)
    say(lines, options, options.out, options.repaired, options.report, options.summary)
    return status_of(options, rule=checked.broken_rules, finding=checked.likely)
