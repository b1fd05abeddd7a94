"""The report on a scored table, or on a folder of images."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.io.image_files import open_upright
from ddde.io.tables import Chunk
from ddde.model.fitted import FittedModel
from ddde.reports import detection_plots, figures, findings_page, heatmaps, pages, series_plots
from ddde.schema.reader import Reader
from ddde.tasks.check import forms, wording
from ddde.tasks.check.modelled import ModelJudge
from ddde.tasks.check.results import Checked
from ddde.tasks.check.sheet import Finding, Sheet
from ddde.tasks.explain import AS_A_WHOLE, explain
from ddde.tasks.scoring import TOP_ROWS, Scoring
from ddde.tasks.sources import Images

THUMBNAIL, SHOWN_EVENTS = 240, 20


def _thumbnail(scoring: Scoring, path: Path, row: int, outlined: bool) -> str:
    if row in scoring.maps:
        image = heatmaps.overlay(scoring.model, path, scoring.maps[row], outlined, THUMBNAIL)
    else:
        image = open_upright(path, THUMBNAIL, (scoring.model.images or {}).get("window"))
        image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(buffer := io.BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _chart(title: str, model: FittedModel, scores: Array, threshold: float | None) -> str:
    # A legend reads dollar signs as a formula, and hides a name that starts with an underscore.
    groups, mark = {figures.literal(title).lstrip("_"): scores}, np.inf
    if model.calibration:
        groups["calibration rows"] = model.calibration.scores
        mark = model.calibration.cut(threshold) if threshold else np.inf
    return figures.data_uri(detection_plots.histograms(groups, mark if np.isfinite(mark) else None))


def _gallery(scoring: Scoring, source: Images) -> list[dict[str, Any]]:
    assert scoring.strangest is not None
    (cells, added), shown = scoring.strangest, max(TOP_ROWS, scoring.flagged)
    results = added.astype(object).where(added.notna(), None).to_dict("records")
    return [
        {
            "name": name,
            "result": result,
            "thumbnail": _thumbnail(
                scoring, source.folder.paths[index], index, result["is_anomaly"] is not False
            ),
        }
        for name, index, result in zip(
            cells["path"].to_pylist()[:shown], added.index, results, strict=False
        )
    ]


def _suspects(scoring: Scoring, reader: Reader) -> tuple[Checked, Array, pd.DataFrame]:
    """The flagged rows, or else the strangest, as findings; every row's number; and their results."""
    assert scoring.strangest is not None and scoring.ordinary is not None
    model, (cells, added) = scoring.model, scoring.strangest
    if scoring.flagged:
        flagged = added["is_anomaly"].fillna(False).to_numpy(bool)
        cells, added = cells.filter(flagged), added[flagged]
    others = ~np.isin(scoring.ordinary.rows, added.index)
    table = pa.concat_tables(
        [cells, scoring.ordinary.cells.filter(others)], promote_options="permissive"
    )
    numbers = np.concatenate([added.index, scoring.ordinary.rows[others]])
    sheet, count = Sheet.read(Chunk(table, numbers), reader), len(added)
    told, names, phrases = (
        added["cause"].to_numpy(),
        added["column"].copy(),
        added["expected"].copy(),
    )
    if (untold := names.isna().to_numpy()).any():
        values = scoring.judge.excused(model.schema.values(sheet.readings)[:count])
        names[untold], phrases[untold] = explain(model, values[untold])
    found = [
        Finding(
            row,
            sheet.place[name],
            cause=told[row] or "unexpected value",
            reason=f"expected {phrase}",
        )
        for row, (name, phrase) in enumerate(zip(names, phrases, strict=True))
    ]
    if model.conditionals and found:
        forms.doubt(sheet)
        judge = ModelJudge(sheet, [model.asking], np.zeros(len(sheet), int))
        described = wording.described(judge, found, sheet.doubts()[:count])
        for row, (finding, phrase) in enumerate(zip(described, phrases, strict=True)):
            whole = replace(
                found[row],
                cause="unusual as a whole",
                reason=f"no one cell is out of place; {phrase}",
            )
            found[row] = sheet.doubted.get((row, finding.column)) or (
                found[row] if told[row] else whole if phrase == AS_A_WHOLE else finding
            )
    return Checked(sheet, found), numbers, added


def write(path: Path, title: str, lines: Sequence[str], scoring: Scoring) -> None:
    chart = _chart(title, scoring.model, scoring.scores, scoring.threshold)
    page: dict[str, Any] = {"title": f"Anomalies in {title}", "lines": lines, "chart": chart}
    if isinstance(scoring.source, Images):
        return pages.write(
            path,
            "images.html.jinja",
            **page,
            rows=_gallery(scoring, scoring.source),
            overlaid=bool(scoring.maps),
        )
    checked, numbers, added = _suspects(scoring, scoring.source)
    if scoring.model.context and scoring.model.context.sensors and scoring.judge.places.times.size:
        largest = scoring.events.nlargest(SHOWN_EVENTS, "rows").sort_index()
        shown = largest.drop(columns=["first_row", "last_row", "score"]).astype("str").fillna("")
        page["series"] = figures.data_uri(series_plots.draw(scoring))
        page["events"] = {
            "total": len(scoring.events),
            "head": [*shown],
            "rows": shown.to_numpy().tolist(),
        }
    if not scoring.flagged:
        page["lines"] = [*lines, f"No row is flagged, so these are the {len(added):,} strangest."]
    return findings_page.write(
        path, checked, page, numbers, ("score", added["score"].tolist()), scoring.flagged
    )
