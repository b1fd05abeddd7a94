"""``ddde sample``."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ddde.cli.options import parse_options_of, say
from ddde.errors import InputError, counted
from ddde.io import output
from ddde.io.arrow import from_frame, is_text
from ddde.io.tables import open_table
from ddde.model import folder
from ddde.schema.columns import NumericColumn
from ddde.schema.reader import Reader
from ddde.schema.schema import Schema
from ddde.tasks.sampling import conditions
from ddde.tasks.sampling.completion import completions
from ddde.tasks.sampling.sampler import Sampler

DEFAULT_ROWS = 1000


def _as_text(drawn: pa.Table, schema: Schema) -> pa.Table:
    """Write the drawn numbers and times in the notation of the fitted file."""
    for position, (name, cells) in enumerate(zip(drawn.column_names, drawn.columns, strict=True)):
        column = schema.by_name.get(name)
        numbers = isinstance(column, NumericColumn) and column.notation and not is_text(cells.type)
        if column and (numbers or pa.types.is_timestamp(cells.type)):
            drawn = drawn.set_column(position, name, pa.array(column.format(cells.to_pandas())))
    return drawn


def sample(options: Namespace) -> None:
    model = folder.load(options.folder)
    rng = np.random.default_rng(options.seed)
    sizes = []
    model.for_job((options.n or DEFAULT_ROWS) * len(model.schema.variables))
    sampler = Sampler(model)
    lines = []
    if options.report:
        from ddde.reports import sample_page
        from ddde.tasks.sampling.fidelity import Fidelity

        if model.images is not None:
            raise InputError("The report is for tables.")
        table = open_table(options.data, options.encoding, options.sheet)
        fidelity = Fidelity.of(sampler, Reader(model.schema, table, parse_options_of(options)))
        lines = fidelity.summary()

    def chunks() -> Iterator[pa.Table]:
        typed = bool(options.out) and options.out.suffix.lower() in (".parquet", ".xlsx")
        if options.given:
            given = open_table(options.given, options.encoding, options.sheet)
            parts = completions(
                sampler,
                given,
                parse_options_of(options),
                1 if options.n is None else options.n,
                rng,
                typed,
            )
        else:
            where = conditions.parsed(options.where or [], model.schema)
            frames = sampler.frames(
                DEFAULT_ROWS if options.n is None else options.n, rng, where, typed
            )
            parts = map(from_frame, frames)
        for part in parts:
            sizes.append(len(part))
            yield part if typed else _as_text(part, model.schema)

    output.write(chunks(), options.out)
    what = counted(sum(sizes), "row") + ("" if model.images is None else " of image features")
    lines.append(f"Wrote {what} to {options.out or 'standard output'}")
    if options.report:
        sample_page.write(options.report, options.data.name, fidelity)
        lines.append(f"Wrote {options.report}")
    say(lines, options)
