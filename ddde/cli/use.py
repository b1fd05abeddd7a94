"""The commands that put a saved model, or a file, to use. None of them trains through the CLI."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from ddde.api.scoring import Scoring, Source
from ddde.data import tables
from ddde.data.cells import Spelling
from ddde.errors import InputError, counted
from ddde.model import detection, folder, store
from ddde.model.classifier import FittedClassifier
from ddde.reports import table_files

SAMPLE_CHUNK = 100_000
PLOTTED_CELLS = 500_000
PICTURES = (".png", ".jpg", ".svg", ".pdf")


def _spelling(options: Namespace) -> Spelling:
    return Spelling(tuple(options.missing or ()), options.decimal, options.date_order)


def _source(options: Namespace, model: Any) -> Source:
    table_files.check_destination(options.out, options.data)
    return Source(options.data, model.schema, model.images, _spelling(options))


def _say(lines: list[str], options: Namespace) -> None:
    # The table itself may be going to standard output.
    print("\n".join(lines), file=sys.stdout if options.out else sys.stderr)


def score(options: Namespace) -> None:
    table_files.check_destination(options.report, options.data, options.out)
    if options.report and options.report.name.lower().endswith((*PICTURES, *table_files.SUFFIXES)):
        raise InputError(f"{options.report}: the report is a web page; name it with .html.")
    model = folder.load(options.folder)
    scoring = Scoring(
        model, _source(options, model), options.false_alarm_rate, options.false_discovery_rate
    )
    table_files.write(scoring, options.out)
    lines = scoring.summary()
    if options.report:
        from ddde.reports import html

        html.write(
            options.report,
            options.data.name,
            lines,
            model,
            scoring.scores,
            scoring.threshold,
            *scoring.strangest(),
        )
    _say([*lines, *(f"Wrote {path}" for path in (options.out, options.report) if path)], options)


def predict(options: Namespace) -> None:
    if options.data is None:
        from ddde.cli.evaluate import evaluate

        return evaluate(options)
    if options.settings or options.config:
        raise InputError(
            "A config or its settings cannot change a saved model's predictions on DATA."
        )
    if store.kind(options.folder) != "classifier":
        return score(
            Namespace(
                **vars(options), report=None, false_alarm_rate=None, false_discovery_rate=None
            )
        )
    classifier = FittedClassifier.load(options.folder)
    source = _source(options, classifier)
    table_files.write(
        (detection.beside(inputs, classifier.predict(values)) for inputs, values in source),
        options.out,
    )
    return _say([*source.notes, f"Wrote {options.out or 'the predictions'}"], options)


def sample(options: Namespace) -> None:
    table_files.check_destination(options.out)
    model, rng = folder.load(options.folder), np.random.default_rng(options.seed)
    sizes = [
        min(SAMPLE_CHUNK, options.n - start) for start in range(0, max(options.n, 1), SAMPLE_CHUNK)
    ]
    table_files.write((model.sample(size, rng) for size in sizes), options.out)
    what = counted(options.n, "row") + ("" if model.images is None else " of image features")
    _say([f"Wrote {what} to {options.out or 'standard output'}"], options)


def _save_plot(figure: Any, path: Path) -> None:
    from ddde.reports import figures

    if path.suffix.lower() not in PICTURES:
        raise InputError(f"{path}: name the plot with one of {', '.join(PICTURES)}.")
    figures.save(figure, path)
    print(f"Wrote {path}")


def plot(options: Namespace) -> None:
    from ddde.reports import density_plots

    model, values = folder.load(options.folder), None
    if model.images is not None:
        raise InputError("A density of image features has no useful plot; use ddde score --report.")
    if options.data:
        values = model.schema.parse(
            tables.read_sample(options.data, PLOTTED_CELLS, 0)[0], _spelling(options)
        )
    _save_plot(
        density_plots.draw(model, values), options.out or options.folder / "plots" / "density.png"
    )


def compare(options: Namespace) -> None:
    from ddde.api import compare as comparing
    from ddde.data.inference import Hints
    from ddde.reports import density_plots

    frame, _ = tables.read_sample(options.data, 10 * PLOTTED_CELLS, options.seed)
    hints = Hints(dict(options.kind or ()), _spelling(options)).ignoring(options.ignore)
    result = comparing.compare(comparing.numeric_rows(frame, hints), options.seed)
    print(
        f"{len(result.rows):,} complete rows of {', '.join(result.rows.columns)}; a fifth held out, in nats a row:"
    )
    print(result.table.to_string(float_format="{:.3f}".format))
    if result.rows.shape[1] <= 2:
        path = options.out or Path(f"{options.data.stem}-compare.png")
        _save_plot(density_plots.side_by_side(result.estimators, result.rows), path)
    elif options.out:
        print(f"Did not write {options.out}: the plot needs one or two columns. Use --ignore.")
