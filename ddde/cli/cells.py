"""The commands that judge single cells, by a saved model or by a fit of the file itself."""

from argparse import Namespace
from typing import Any

import numpy as np

from ddde.api import checking
from ddde.cli import imports
from ddde.cli.options import hints_of, say, spelling_of
from ddde.errors import counted
from ddde.io import output
from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.model import folder
from ddde.model.fitted import FittedModel
from ddde.schema.reader import Reader, padded
from ddde.tasks import filling
from ddde.tasks.twins import Twins


def _saved(options: Namespace) -> FittedModel | None:
    """Open the model of ``--model``. Without one, import Lightning for the fit that follows."""
    if options.model:
        return folder.load(options.model)
    imports.load("ddde.api.fitting")
    return None


def _fitted(table: Table, options: Namespace) -> FittedModel:
    from ddde.api.fitting import fit_conditionals
    from ddde.training.progress import Progress
    from ddde.training.table_data import TableDataModule

    hints: list[Any] = [
        dict(options.kind or ()),
        options.missing,
        options.decimal,
        options.date_order,
    ]
    data = TableDataModule(None, options.ignore, *hints, seed=options.seed)
    data.table = table
    return fit_conditionals(data, callbacks=[Progress("Fitting", metrics=False)])


def fill(options: Namespace) -> None:
    model, table = _saved(options), options.table
    asking = (model or _fitted(table, options)).asking
    reader = Reader(asking.schema, padded(table, asking.schema), spelling_of(options))
    output.check_format(options.out, reader.count * (options.draws or 1))
    if model:
        model.for_job(reader.count * len(model.schema.variables))
    rng = np.random.default_rng(options.seed)
    twins = None if model else Twins(reader.sampled_values())
    job = filling.Filling(
        asking, reader, options.keep or (), options.interval, options.draws, rng, twins
    )
    output.write(job, options.out)
    say([*job.summary(), *[f"Wrote {options.out}"] * bool(options.out)], options)


def check(options: Namespace) -> None:
    model, hints = _saved(options), hints_of(options)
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
        output.write([checked.repaired()], options.repaired)
        lines.append(f"Repaired {counted(len(checked.repairs), 'cell')} in the copy.")
    written = (options.out, options.repaired, options.report)
    say([*lines, *(f"Wrote {path}" for path in written if path)], options)
