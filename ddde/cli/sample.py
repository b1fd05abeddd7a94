"""``ddde sample``."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.cli.options import say, spelling_of
from ddde.errors import InputError, counted
from ddde.io import output
from ddde.io.arrow import from_frame
from ddde.io.tables import open_table
from ddde.model import folder
from ddde.schema.reader import Reader
from ddde.tasks.drawing import conditions
from ddde.tasks.drawing.draw import Sampler

DEFAULT_ROWS = 1000


def _cells(frame: pd.DataFrame, typed: bool) -> pa.Table:
    """As text, dates without a time of day are written without one."""
    times = () if typed else frame.select_dtypes("datetime").columns
    return from_frame(frame.astype(dict.fromkeys(times, "str")))


def sample(options: Namespace) -> None:
    model, rng, sizes = folder.load(options.folder), np.random.default_rng(options.seed), []
    model.for_job((options.n or DEFAULT_ROWS) * len(model.schema.variables))
    sampler, lines = Sampler(model), []
    if options.report:
        from ddde.reports import sample_page
        from ddde.tasks.drawing.likeness import Likeness

        if model.images is not None:
            raise InputError("The report is for tables.")
        table = open_table(options.data, options.encoding, options.sheet)
        likeness = Likeness.of(sampler, Reader(model.schema, table, spelling_of(options)))
        lines = likeness.summary()

    def chunks() -> Iterator[pa.Table]:
        typed = bool(options.out) and options.out.suffix.lower() in (".parquet", ".xlsx")
        if options.given:
            given = open_table(options.given, options.encoding, options.sheet)
            parts = sampler.completions(
                given, spelling_of(options), 1 if options.n is None else options.n, rng, typed
            )
        else:
            where = conditions.parsed(options.where or [], model.schema)
            frames = sampler.frames(
                DEFAULT_ROWS if options.n is None else options.n, rng, where, typed
            )
            parts = (_cells(frame, typed) for frame in frames)
        for part in parts:
            sizes.append(len(part))
            yield part

    output.write(chunks(), options.out)
    what = counted(sum(sizes), "row") + ("" if model.images is None else " of image features")
    lines.append(f"Wrote {what} to {options.out or 'standard output'}")
    if options.report:
        sample_page.write(options.report, options.data.name, likeness)
        lines.append(f"Wrote {options.report}")
    say(lines, options)
