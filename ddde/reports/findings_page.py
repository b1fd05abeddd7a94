"""The page on which a reader works through findings: grouped by cause, each in its row."""

import hashlib
import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein

from ddde.arrays import Array
from ddde.io import output
from ddde.io.arrow import as_text, from_frame
from ddde.reports import pages
from ddde.schema.columns import NumericColumn
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.decisions import Decision
from ddde.tasks.errors.finding import Finding
from ddde.tasks.errors.messages import shown
from ddde.tasks.errors.result import CONFIDENT, CheckResult

MAX_FINDINGS = 2000
MAX_COLUMNS = 40
MAX_TEXT = 200
MAX_MARKED = 2000
POOL = 3000
SIMILAR = 3
# A column that bears on a finding counts this many times in the search for rows like it.
BEARING = 5


def _similar(
    cells: CellTable, findings: Sequence[Finding], suspect: set[int], columns: list[int]
) -> list[list[int]]:
    """Return the rows that each finding's reason speaks of, or else sound rows that are most like its own."""
    pool = np.setdiff1d(np.arange(len(cells)), list(suspect))
    pool = pool[:: 1 + len(pool) // POOL]
    rows = np.array([f.row for f in findings], int)
    distance = np.zeros((len(rows), len(pool)), np.float32)
    for column in columns:
        own = cells.columns[column]
        codes = cells.vocabulary(column).codes
        if isinstance(own, NumericColumn) and own.name in cells.parsed:
            values = pd.Series(cells.parsed[own.name].values)
            rank = values.rank(pct=True).fillna(-1).to_numpy(np.float32)
            apart = (4 * np.abs(rank[rows, None] - rank[pool])).clip(max=1)
        else:
            apart = codes[rows, None] != codes[pool]
        weight = [
            0 if column == f.column else BEARING if column in f.others else 1 for f in findings
        ]
        distance += np.array(weight, np.float32)[:, None] * apart
    nearest = pool[np.argsort(distance, axis=1, kind="stable")[:, :SIMILAR]].tolist()
    return [
        [*f.proposal.witnesses[:SIMILAR]] or own for f, own in zip(findings, nearest, strict=True)
    ]


def _chosen(findings: Sequence[Finding]) -> list[int]:
    """Choose as many findings as a page holds, from the causes in turn."""
    causes = pd.Series([(f.column, f.proposal.cause) for f in findings], dtype=object)
    return sorted(causes.groupby(causes).cumcount().nsmallest(MAX_FINDINGS).index)


def _chart(finding: Finding, cells: CellTable) -> dict[str, Any]:
    chart = finding.proposal.chart()
    levels = [(str(label)[:MAX_TEXT], chance) for label, chance in chart.get("levels", ())]
    quantiles = chart.get("quantiles")
    ends = [quantiles[0], quantiles[-1], chart["value"]] if quantiles else []
    is_number = isinstance(cells.columns[finding.column], NumericColumn)
    labels = [cells.written(each, finding.column) if is_number else shown(each) for each in ends]
    return chart | {"levels": levels, "labels": labels}


def _differing(value: Any, suggestion: Any) -> list[list[int]]:
    """Return the places at which each of two texts differs from the other, if most of their letters agree."""
    if pd.isna(value) or pd.isna(suggestion) or not any(map(str.isalpha, value[:MAX_MARKED])):
        return [[], []]
    edits = Levenshtein.editops(value[:MAX_MARKED], suggestion[:MAX_MARKED])
    if 2 * len(edits) > len(value[:MAX_MARKED]):
        return [[], []]
    return [
        [each.src_pos for each in edits if each.tag != "insert"],
        [each.dest_pos for each in edits if each.tag != "delete"],
    ]


def write(
    path: Path,
    checked: CheckResult,
    page: Mapping[str, Any],
    numbers: Array | None = None,
    measure: tuple[str, list[float]] | None = None,
    total: int = 0,
    times: Array | None = None,
    earlier: Sequence[Decision] = (),
) -> None:
    """Write the page.

    Args:
        page: Its title, its opening lines, and any chart or series.
        numbers: Each row's position in the file, if ``checked`` holds only some.
        measure: The name and values of what ranks the findings, if not their probability.
        total: How many there are in the file, if ``checked`` holds only some.
        times: Each finding's time, in a series.
        earlier: Verdicts to carry over into the decisions that the page saves.
    """
    cells = checked.cells
    chosen = _chosen(checked.findings)
    numbers = np.arange(len(cells)) if numbers is None else numbers
    name, weights = measure or ("probability", [f.probability for f in checked.findings])
    findings = [checked.findings[i] for i in chosen]
    blamed = {column for f in findings for column in (f.column, *f.others)}
    columns = [c for c in range(len(cells.columns)) if c < MAX_COLUMNS or c in blamed]
    similar = _similar(cells, findings, {f.row for f in checked.findings}, columns)
    rows = sorted({f.row for f in findings} | {row for each in similar for row in each})
    suspect = {(f.row, f.column) for f in findings}
    taken = np.array(rows, int)
    texts = [as_text(cells.table[cells.names[c]].take(taken)).to_pylist() for c in columns]
    table = checked.texts.iloc[chosen].assign(row=numbers[[f.row for f in findings]] + 1)
    if measure:
        table = table[["row", "column", "value", "suggestion", "reason"]]
        table.insert(4, name, np.round([weights[i] for i in chosen], 3))
    if times is not None:
        table["time"] = times[chosen]
    header, *records = output.csv_cells(from_frame(table))
    carried = pd.DataFrame(earlier, columns=Decision._fields).reindex(columns=header).astype("str")
    causes = [cause for cause, _ in Counter(f.proposal.cause for f in findings).most_common()]
    data = {
        "measure": name,
        "reviews": measure is None,
        "total": max(total, len(checked.findings)),
        "header": header,
        "earlier": output.csv_cells(from_frame(carried))[1:] if earlier else [],
        "series": page.get("series"),
        "columns": [cells.names[c] for c in columns],
        "blamed": [columns.index(c) for c, _ in Counter(f.column for f in findings).most_common()],
        "examples": [
            cells.written(1234.5, c) if isinstance(cells.columns[c], NumericColumn) else None
            for c in columns
        ],
        "causes": causes,
        "rows": {
            int(numbers[row]) + 1: [
                (t[i] or "")[: None if (row, c) in suspect else MAX_TEXT]
                for c, t in zip(columns, texts, strict=True)
            ]
            for i, row in enumerate(rows)
        },
        "findings": [
            {
                "row": int(numbers[f.row]) + 1,
                "column": columns.index(f.column),
                "others": [columns.index(c) for c in f.others],
                "cause": causes.index(f.proposal.cause),
                "suggestion": None if pd.isna(suggestion) else suggestion,
                # JSON has no infinity.
                "weight": min(weight, sys.float_info.max),
                "differing": _differing(value, suggestion),
                "isSure": bool(f.proposal.exact and f.proposal.probability >= CONFIDENT),
                "reason": reason,
                "expected": _chart(f, cells),
                "similar": [int(numbers[row]) + 1 for row in alike],
                "record": record,
            }
            for f, value, suggestion, reason, weight, alike, record in zip(
                findings,
                table["value"],
                table["suggestion"],
                table["reason"],
                table[name],
                similar,
                records,
                strict=True,
            )
        ],
    }
    # A browser keeps each page's marks apart under this key.
    data["key"] = "ddde-" + hashlib.sha256(json.dumps(records).encode()).hexdigest()[:16]
    script = pages.script("cards.js", "findings.js", "series.js")
    pages.write(path, "findings.html.jinja", **page, data=data, script=script)
