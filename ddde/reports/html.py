"""One self-contained page on a scored file. Jinja escapes everything that came from the user."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np

from ddde.arrays import Array
from ddde.io.arrow import name_key
from ddde.io.files import replacing
from ddde.io.image_files import open_upright
from ddde.model.fitted import FittedModel
from ddde.reports import detection_plots, figures
from ddde.tasks.scoring import Scoring
from ddde.tasks.sources import Images

THUMBNAIL = 160
MAX_COLUMNS = 40


def _data_uri(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _thumbnail(path: Path, window: Sequence[float] | None) -> str:
    image, buffer = open_upright(path, THUMBNAIL, window), io.BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(buffer, "JPEG")
    return _data_uri("jpeg", buffer)


def _chart(title: str, model: FittedModel, scores: Array, threshold: float | None) -> str:
    # A legend reads dollar signs as a formula, and hides a name that starts with an underscore.
    groups, mark = {figures.literal(title).lstrip("_"): scores}, None
    if model.calibration:
        groups["calibration rows"] = known = model.calibration.scores
        above = int((threshold or 0) * (len(known) + 1))
        mark = float(known[-above]) if above and np.isfinite(known[-above]) else None
    chart = io.BytesIO()
    with figures.without_font_warnings():
        detection_plots.histograms(groups, mark).savefig(chart, format="png", dpi=110)
    return _data_uri("png", chart)


def write(
    path: Path,
    title: str,
    lines: Sequence[str],
    scoring: Scoring,
) -> None:
    model, source, (top, added) = scoring.model, scoring.source, scoring.strangest()
    window = (model.images or {}).get("window")
    blamed = {name_key(name) for name in added["column"].dropna()}
    shown = [
        name for i, name in enumerate(top.columns) if i < MAX_COLUMNS or name_key(name) in blamed
    ]
    text = top[shown].fillna("")
    rows = [
        {
            "number": index + 1,
            "result": result,
            "cells": [
                (value[:200], name_key(name) == name_key(result["column"]))
                for name, value in text.loc[index].items()
            ],
            "thumbnail": _thumbnail(source.paths[index], window)
            if isinstance(source, Images)
            else None,
        }
        for index, result in zip(
            added.index,
            added.astype(object).where(added.notna(), None).to_dict("records"),
            strict=True,
        )
    ]
    pages = jinja2.Environment(loader=jinja2.PackageLoader("ddde.reports", "."), autoescape=True)
    page = pages.get_template("report.html.jinja").render(
        title=title,
        lines=lines,
        chart=_chart(title, model, scoring.scores, scoring.threshold),
        columns=shown,
        rows=rows,
        of_images=model.images is not None,
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
