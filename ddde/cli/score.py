"""``ddde score``, and ``ddde predict`` on a file."""

import math
from argparse import Namespace
from typing import Any

from ddde.cli import imports
from ddde.cli.options import (
    check_has_rules,
    parse_options_of,
    say,
    status_of,
    table_of,
    write_summary,
)
from ddde.errors import InputError
from ddde.io import output
from ddde.io.arrow import beside, from_frame
from ddde.io.prefetch import ahead
from ddde.model import folder, store
from ddde.model.calibration import DEFAULT_RATE
from ddde.model.fitted import FittedModel
from ddde.model.fitted_classifier import FittedClassifier
from ddde.schema.reader import Reader
from ddde.tasks.score.job import ScoreJob
from ddde.tasks.score.sources import ImageSource, Source


def _source(options: Namespace, model: Any) -> Source:
    if model.images is not None:
        return ImageSource(options.data, model.images)
    reader = Reader(model.schema, table_of(options), parse_options_of(options))
    output.check_format(options.out, reader.count)
    return reader


def _decimal(source: Source) -> str:
    return source.decimal if isinstance(source, Reader) else "."


def _write(model: FittedModel, scoring: ScoreJob, options: Namespace) -> None:
    model.for_job(getattr(scoring.source, "count", math.inf) * len(model.schema.variables))
    output.write(ahead(scoring), options.out, _decimal(scoring.source))


def _check_extras(options: Namespace, model: FittedModel) -> None:
    if options.events and model.images is not None:
        raise InputError("--events is for tables; images do not follow each other.")
    if options.heatmaps and model.patches is None:
        raise InputError(
            "--heatmaps needs a model of patches: fit a folder of photos, with a backbone, in ddde 0.5 or later."
        )
    failing = {*(options.fail_on or ())}
    if model.images is not None and (options.rules or "rule" in failing):
        raise InputError("Rules are for tables; this model was fitted on images.")
    check_has_rules(options, model)
    if failing - {"rule"} and model.calibration is None:
        raise InputError("--fail-on needs a detector; fit one with ddde fit DATA.")


def score(options: Namespace) -> int:
    model = folder.load(options.folder)
    _check_extras(options, model)
    extras = (options.report, options.events, options.summary)
    failing = options.fail_on or ()
    rates = [options.false_alarm_rate, options.false_discovery_rate]
    if "anomaly" in failing and rates == [None, None]:
        # A model that cannot flag rows must not pass every file.
        rates[0] = DEFAULT_RATE
    scoring = ScoreJob(
        model, _source(options, model), rates[0], rates[1], any(extras), options.rules
    )
    if options.heatmaps:
        from ddde.reports.heatmaps import Heatmaps

        assert isinstance(scoring.source, ImageSource)
        scoring.on_map = Heatmaps(options.heatmaps, model, scoring.source.folder)
    _write(model, scoring, options)
    lines = scoring.summary()
    if options.report:
        from ddde.reports import score_page

        score_page.write(options.report, options.data.name, lines, scoring)
    if options.events:
        output.write([from_frame(scoring.events)], options.events)
    write_summary(scoring.record, options)
    say(lines, options, options.out, *extras, options.heatmaps)
    return status_of(
        options, anomaly=scoring.flagged, drift=scoring.drifted, rule=scoring.broken_rules
    )


def predict(options: Namespace) -> None:
    if options.data is None:
        return imports.load("ddde.cli.evaluate").evaluate(options)  # type: ignore[no-any-return]
    if store.kind(options.folder) != "classifier":
        model = folder.load(options.folder)
        scoring = ScoreJob(model, _source(options, model), None, None)
        _write(model, scoring, options)
        return say(scoring.summary(), options, options.out)
    classifier = FittedClassifier.load(options.folder)
    source = _source(options, classifier)
    predicted = (
        beside(chunk.cells, classifier.predict(values, options.probabilities))
        for chunk, values in source
    )
    output.write(predicted, options.out, _decimal(source))
    return say([*source.notes, f"Wrote {options.out or 'the predictions'}"], options)
