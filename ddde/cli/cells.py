"""The commands that work on single cells, ``ddde check`` and ``ddde fill``."""

from argparse import Namespace

import numpy as np

from ddde.api import checking
from ddde.cli import imports
from ddde.cli.options import hints_of, parse_options_of, say
from ddde.errors import counted
from ddde.io import output
from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.model import folder
from ddde.model.fitted import FittedModel
from ddde.schema.cells import find_column
from ddde.schema.reader import Reader, padded
from ddde.tasks.impute.imputation import FillPolicy, ImputationModel
from ddde.tasks.impute.job import FillJob
from ddde.training.data.options import FOR_FILLING


def _saved(options: Namespace) -> FittedModel | None:
    """Open the model of ``--model``. Without one, import Lightning for the fit that follows."""
    if options.model:
        return folder.load(options.model)
    imports.load("ddde.api.fitting")
    return None


def _fitted(table: Table, options: Namespace) -> FittedModel:
    from ddde.api.fitting import fit_conditionals
    from ddde.training.progress import Progress
    from ddde.training.table_data import FrameDataModule

    settings = {
        name: getattr(options, name)
        for name in ("ignore", "missing", "decimal", "date_order", "seed")
    }
    data = FrameDataModule(table, FOR_FILLING, kinds=dict(options.kind or ()), **settings)
    return fit_conditionals(data, callbacks=[Progress("Fitting", metrics=False)])


def fill(options: Namespace) -> None:
    saved = _saved(options)
    table = options.table
    conditional_model = (saved or _fitted(table, options)).conditional_model
    schema = conditional_model.schema
    reader = Reader(schema, padded(table, schema), parse_options_of(options))
    output.check_format(options.out, reader.count * (options.draws or 1))
    if saved:
        saved.for_job(reader.count * len(schema.variables))
    model = ImputationModel(
        conditional_model, saved.constraints if saved else None, seed=options.seed
    )
    keep = [find_column(name, schema.by_name) for name in options.keep or ()]
    # A draw does not pass for a fact, however unlikely it is.
    policy = FillPolicy(keep, True, 0.0 if options.draws else options.min_probability)
    rng = np.random.default_rng(options.seed)
    job = FillJob(model, reader, policy, options.interval, options.draws, rng)
    output.write_copy(job, options.out, table.dialect)
    say([*job.summary(), *([f"Wrote {options.out}"] if options.out else [])], options)


def check(options: Namespace) -> None:
    model = _saved(options)
    hints = hints_of(options)
    checked = checking.check_table(options.table, model, hints, options.seed, progress=True)
    output.write([from_frame(checked.texts)], options.out)
    lines = checked.summary()
    if options.report:
        from ddde.reports import findings_page

        page = {
            "title": f"Suspect cells in {options.data.name}",
            "lines": [lines[0], *checked.notes],
        }
        findings_page.write(options.report, checked, page)
    if options.repaired:
        edit = output.Edit(checked.cells.table, checked.repaired())
        output.write_copy([edit], options.repaired, options.table.dialect)
        lines.append(f"Repaired {counted(len(checked.repairs), 'cell')} in the copy.")
    written = (options.out, options.repaired, options.report)
    say([*lines, *(f"Wrote {path}" for path in written if path)], options)
