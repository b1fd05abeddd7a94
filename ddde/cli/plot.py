"""``ddde plot`` and ``ddde compare``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from ddde.cli.options import hints_of, parse_options_of
from ddde.errors import InputError
from ddde.model import folder
from ddde.schema.reader import Reader

COMPARED_CELLS = 5_000_000


def _save_plot(figure: Any, given: Path | None, default: Path) -> None:
    from ddde.reports import figures

    path = given or figures.unclaimed(default)
    figures.save(figure, path)
    print(f"Wrote {path}")


def plot(options: Namespace) -> None:
    from ddde.reports import conditional_plots, density_plots

    model = folder.load(options.folder).for_job(0)
    values = None
    if model.images is not None:
        raise InputError("A density of image features has no useful plot; use ddde score --report.")
    if options.data:
        reader = Reader(model.schema, options.table, parse_options_of(options))
        values = np.nan_to_num(reader.sampled_values(), nan=np.nan, posinf=np.nan, neginf=np.nan)
        print(*(f"{note}\n" for note in reader.notes), sep="", end="")
    if options.column is None:
        figure = density_plots.draw(model, values)
        name = "density.png"
    else:
        figure = conditional_plots.draw(model, options.column, options.given, values)
        name = "conditional.png"
    _save_plot(figure, options.out, options.folder / "plots" / name)


def compare(options: Namespace) -> None:
    from ddde.api import compare_baselines as comparing
    from ddde.reports import density_plots

    table = options.table
    hints = hints_of(options)
    rows = comparing.numeric_rows(table.sample(COMPARED_CELLS, options.seed)[0], hints)
    result = comparing.compare(rows, options.seed)
    title = f"{len(result.rows):,} complete rows of {', '.join(rows.columns)}; a fifth held out, in nats a row:"
    print(*table.notes, title, result.table.to_string(float_format="{:.3f}".format), sep="\n")
    if rows.shape[1] <= 2:
        figure = density_plots.side_by_side(result.estimators, result.rows)
        _save_plot(
            figure, options.out, Path(f"{options.data.stem.lstrip('-') or 'piped'}-compare.png")
        )
    elif options.out:
        print(f"Did not write {options.out}: the plot needs one or two columns. Use --ignore.")
