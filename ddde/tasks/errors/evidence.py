"""What is known of each suspect cell, as the plain numbers from which its probability is fitted."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from ddde import priors
from ddde.arrays import Array
from ddde.structure.neighbours import normal_scores
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.detectors.outvoted import DISAGREES
from ddde.tasks.errors.finding import CONTRADICTION, Finding

DETECTORS = ("constraint", "typo", "broken_pattern", "placeholder", "stray_negative")


def _extremity(table: CellTable) -> Array:
    """Return the size of each number's normal score, and 0 for other cells, (n, columns)."""
    sizes = np.zeros(table.masked.shape, np.float32)
    for column in filter(table.is_measured, range(len(table.columns))):
        values = table.parsed[table.columns[column].name].values
        known = np.isfinite(values)
        sizes[known, column] = np.abs(normal_scores(values[known], np.sort(values[known])))
    return sizes


def _tail(table: CellTable, column: int) -> float:
    """Return the log of how much wider the middle 94% of a column's numbers is than their middle half."""
    values = (
        table.parsed[table.columns[column].name].values
        if table.is_measured(column)
        else np.empty(0)
    )
    if not len(known := values[np.isfinite(values)]):
        return 0.0
    outer, inner = (np.ptp(np.quantile(known, [share, 1 - share])) for share in (0.03, 0.25))
    return math.log(outer / max(inner, outer / 100)) if outer else 0.0


def _surprise_of_form(table: CellTable, column: int) -> Array:
    """Return how much rarer than usual each text's pattern of digits, letters and signs is, in nats, (n,)."""
    if table.is_measured(column):
        return np.zeros(len(table))
    words = table.vocabulary(column)
    texts = table.cells[table.columns[column].name].iloc[words.rows].astype("str").fillna("")
    for pattern, stand_in in ((r"\d", "0"), (r"\p{Ll}+", "a"), (r"\p{Lu}+", "A")):
        texts = texts.str.replace(pattern, stand_in, regex=True)
    forms = pd.factorize(texts)[0][words.codes]
    surprise = -np.log(np.bincount(forms)[forms] / len(table))
    return np.asarray(surprise - surprise.mean())


def _in_column(table: CellTable, column: int, rows: Array) -> pd.DataFrame:
    """Describe some cells by how they stand in their own column."""
    found = {
        "surprise of its form": _surprise_of_form(table, column)[rows],
        "is blank": table.vocabulary(column).codes[rows] == 0,
        "tail of its column": _tail(table, column),
    }
    return pd.DataFrame(found, dtype=float)


def evidence_of(findings: Sequence[Finding], table: CellTable) -> pd.DataFrame:
    """Return a row of numbers for each finding. Its probability so far is that of the priors alone."""
    rows = np.array([each.row for each in findings])
    columns = np.array([each.column for each in findings])
    causes = pd.Series([each.proposal.cause for each in findings], dtype="str")
    chances = pd.Series([each.probability for each in findings])
    shares = np.array([each.share for each in findings])
    gains = pd.DataFrame([each.evidence for each in findings]) - np.log(priors.ARBITRARY)

    found = pd.DataFrame(
        {
            "odds of the conflict": special.logit((chances / shares).clip(1e-4, 0.999)),
            "share of the blame": np.log(shares),
            "is unexplained": causes == CONTRADICTION,
            "conditional": np.log1p(gains["conditional"].clip(0, 30)),
            "neighbours": gains["neighbours"].clip(-3, 8),
        }
    )
    for name in DETECTORS:
        found[name] = gains[name].clip(0, 12)

    # Errors fall anywhere, so many like suspects are a trait of their column or of their row.
    # One number in many rows is one event, and counts once.
    values = [
        table.vocabulary(column).codes[row] if table.is_measured(column) else -1 - row
        for row, column in zip(rows, columns, strict=True)
    ]
    of_value = chances.groupby([columns, causes, values])
    once = chances / of_value.transform("size")
    alike = (once.groupby([columns, causes]).transform("sum") - of_value.transform("mean")).clip(0)
    found["rate of its cause"] = np.log((alike + 1) / len(table))
    found["other suspects of its row"] = np.log1p(chances.groupby(rows).transform("sum") - chances)
    width = len(table.columns)
    found["columns"] = np.log(width)
    # A file that shows errors in many columns is a dirty one. No one column can make it seem so.
    sure = np.bincount(columns, chances > 0.9, width).clip(max=0.01 * len(table))
    found["errors in other columns"] = np.log((sure.sum() - sure[columns] + 1) / len(table))
    extremity = _extremity(table)[rows]
    found["extremity"] = extremity[np.arange(len(rows)), columns]
    extremity[np.arange(len(rows)), columns] = 0
    found["extremity of its row"] = (extremity.max(1) - 1.5).clip(0)

    # Where a key's rows dispute much of the table, they are reports of one thing.
    keys = pd.Series([each.proposal.others[:1] for each in findings]).str[0]
    keys = keys.where(causes.str.startswith(DISAGREES))
    disputed = (
        pd.Series(columns).groupby(keys).transform("nunique").groupby(columns).transform("max")
    )
    is_outvoted = gains["outvoted"] > 1
    found["columns in dispute"] = is_outvoted * ((disputed.fillna(1) - 1) / width) ** 2

    own = [
        _in_column(table, int(column), rows[places]).set_axis(places)
        for column, places in found.groupby(columns).indices.items()
    ]
    return found.join(pd.concat(own)).astype(float)
