"""The commands that judge single cells, by a saved model or by a fit of the file itself."""

from argparse import Namespace
from typing import Any

import numpy as np

from ddde.cli.options import say, spelling_of, table_of
from ddde.errors import InputError
from ddde.io import output
from ddde.io.tables import Table
from ddde.model import folder
from ddde.model.fitted import FittedModel
from ddde.schema.reader import Reader, padded
from ddde.tasks import filling


def _saved(options: Namespace) -> FittedModel | None:
    if options.model and (options.ignore or options.kind):
        raise InputError("--ignore and --kind cannot change a saved model; give them to ddde fit.")
    return folder.load(options.model) if options.model else None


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
    return fit_conditionals(data, callbacks=[Progress()])


def fill(options: Namespace) -> None:
    filling.check_options(options.interval, options.draws)
    output.check_format(options.out)
    model, table = _saved(options), table_of(options)
    asking = (model or _fitted(table, options)).asking
    reader = Reader(asking.schema, padded(table, asking.schema), spelling_of(options))
    output.check_format(options.out, reader.count * (options.draws or 1))
    rng = np.random.default_rng(options.seed)
    job = filling.Filling(asking, reader, options.keep or (), options.interval, options.draws, rng)
    output.write(job, options.out)
    say([*job.summary(), *[f"Wrote {options.out}"] * bool(options.out)], options)
