"""The report on a scored table, or on a folder of images."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.io.images.image_files import open_upright
from ddde.io.tables import Chunk
from ddde.model.fitted import FittedModel
from ddde.reports import detection_plots, figures, findings_page, heatmaps, pages
from ddde.reports.series_data import series_data
from ddde.schema.reader import Reader
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.finding import Finding, Proposal
from ddde.tasks.errors.result import CheckResult
from ddde.tasks.score import events
from ddde.tasks.score.job import TOP_ROWS, ScoreJob
from ddde.tasks.score.reasons import AS_A_WHOLE, inspect, phrases
from ddde.tasks.score.sources import ImageSource

THUMBNAIL = 240
SHOWN_EVENTS = 20


def _thumbnail(scoring: ScoreJob, path: Path, row: int, outlined: bool) -> str:
    if row in scoring.maps:
        image = heatmaps.overlay(scoring.model, path, scoring.maps[row], outlined, THUMBNAIL)
    else:
        image = open_upright(path, THUMBNAIL, (scoring.model.images or {}).get("window"))
        image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(buffer := io.BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _chart(title: str, model: FittedModel, scores: Array, threshold: float | None) -> str:
    # A legend reads dollar signs as a formula, and hides a name that starts with an underscore.
    groups = {figures.literal(title).lstrip("_"): scores}
    mark = np.inf
    if model.calibration:
        groups["calibration rows"] = model.calibration.scores
        mark = model.calibration.cut(threshold) if threshold else np.inf
    return figures.data_uri(detection_plots.histograms(groups, mark if np.isfinite(mark) else None))


def _gallery(scoring: ScoreJob, source: ImageSource) -> list[dict[str, Any]]:
    assert scoring.strangest is not None
    cells, added = scoring.strangest
    shown = max(TOP_ROWS, scoring.flagged)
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


def _suspects(scoring: ScoreJob, reader: Reader) -> tuple[CheckResult, Array, pd.DataFrame]:
    """The flagged rows, or else the strangest, as findings; every row's number; and their results."""
    assert scoring.strangest is not None and scoring.ordinary is not None
    cells, added = scoring.strangest
    if scoring.flagged:
        flagged = added["is_anomaly"].fillna(False).to_numpy(bool)
        cells = cells.filter(flagged)
        added = added[flagged]
    others = ~np.isin(scoring.ordinary.rows, added.index)
    table = pa.concat_tables(
        [cells, scoring.ordinary.cells.filter(others)], promote_options="permissive"
    )
    numbers = np.concatenate([added.index, scoring.ordinary.rows[others]])
    inspection, found = inspect(scoring.scorer, Chunk(cells, added.index.to_numpy()))
    told = added[["cause", "column", "expected"]].itertuples(index=False)
    for row, (phrase, (cause, name, expected)) in enumerate(
        zip(phrases(inspection, found), told, strict=True)
    ):
        # The page names the cell that the scored file does.
        column = inspection.table.place.get(name, found[row].column)
        if (expected if isinstance(name, str) else phrase) == AS_A_WHOLE:
            reason = f"no one cell is out of place; {AS_A_WHOLE}"
            found[row] = Finding(row, column, proposal=Proposal("unusual as a whole", reason))
        elif isinstance(name, str) and (cause or column != found[row].column):
            proposal = Proposal(cause or "unexpected value", f"expected {expected}")
            found[row] = Finding(row, column, proposal=proposal)
    return CheckResult(CellTable.read(Chunk(table, numbers), reader), found), numbers, added


def write(path: Path, title: str, lines: Sequence[str], scoring: ScoreJob) -> None:
    chart = _chart(title, scoring.model, scoring.scores, scoring.threshold)
    page: dict[str, Any] = {"title": f"Anomalies in {title}", "lines": lines, "chart": chart}
    if isinstance(scoring.source, ImageSource):
        return pages.write(
            path,
            "images.html.jinja",
            **page,
            rows=_gallery(scoring, scoring.source),
            overlaid=bool(scoring.maps),
        )
    checked, numbers, added = _suspects(scoring, scoring.source)
    times = None
    context = scoring.model.context
    if context and context.series and scoring.scorer.row_index.times.size:
        largest = scoring.events.nlargest(SHOWN_EVENTS, "rows").sort_index()
        shown = largest.drop(columns=["first_row", "last_row", "score"]).astype("str").fillna("")
        if len(largest):
            main = shown.loc[largest["rows"].idxmax()]
            ends = "is still going on" if main["ongoing"] == "True" else "ends"
            headline = f"The longest event starts at {main['start']} and {ends} at {main['end']}. {main['reason']}."
            page["lines"] = [*lines[:1], headline, *lines[1:]]
        page["series"] = series_data(scoring, largest)
        if scoring.flagged and scoring.scorer.indexer.clock:
            own = events.times_of(scoring.scorer, scoring.flagged_rows.loc[added.index])
            times = own.astype("str").to_numpy()
        page["events"] = {
            "total": len(scoring.events),
            "head": [*shown],
            "rows": shown.to_numpy().tolist(),
        }
    if not scoring.flagged:
        page["lines"] = [*lines, f"No row is flagged, so these are the {len(added):,} strangest."]
    return findings_page.write(
        path, checked, page, numbers, ("score", added["score"].tolist()), scoring.flagged, times
    )
