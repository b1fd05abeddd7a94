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
# Most files of the fit have this many columns, and its trend with width is not carried beyond them.
FITTED_WIDTHS = (6, 24)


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
    if not table.is_measured(column):
        return 0.0
    values = table.parsed[table.columns[column].name].values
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


def _from_detectors(suspects: pd.DataFrame, gains: pd.DataFrame) -> pd.DataFrame:
    """Describe each suspect by its contest, and by how far each detector raises its log-odds."""
    conflict = suspects["chance"] / suspects["share"]
    found = {
        "odds of the conflict": special.logit(conflict.clip(1e-4, 0.999)),
        "share of the blame": np.log(suspects["share"]),
        "is unexplained": suspects["cause"] == CONTRADICTION,
        # A density's tail is not to be trusted far out, so further nats count for less and less.
        "conditional": np.log1p(gains["conditional"].clip(0, 30)),
        "neighbours": gains["neighbours"].clip(-3, 8),
    }
    return pd.DataFrame(found).join(gains[list(DETECTORS)].clip(0, 12))


def _from_other_suspects(suspects: pd.DataFrame, table: CellTable) -> pd.DataFrame:
    """Errors fall anywhere, so many like suspects are a trait of their column."""
    chances = suspects["chance"]
    cause = [suspects["column"], suspects["cause"]]
    # One number in many rows is one event, and counts once.
    of_value = chances.groupby([*cause, suspects["value"]])
    once = chances / of_value.transform("size")
    alike = (once.groupby(cause).transform("sum") - of_value.transform("mean")).clip(0)
    of_number = chances.groupby([suspects["column"], suspects["value"]])
    same = of_number.transform("sum") - chances
    # A wrong number is suspect wherever it stands, and a right one only in a few of its rows.
    other_rows = (suspects["count"] - 1).clip(1)
    doubted = same / other_rows
    # The more of its rows are suspect, the more they share one verdict.
    suspected = (of_number.transform("size") - 1) / other_rows
    # A file that shows errors in many columns is a dirty one. No one column can make it seem so.
    sure = np.bincount(suspects["column"], chances > 0.9).clip(max=0.01 * len(table))
    found = {
        "rate of its cause": np.log((alike + 1) / len(table)),
        "other suspects with its number": doubted * np.log1p(same),
        "shortfall from its number's mean": suspected * (of_number.transform("mean") - chances),
        "columns": np.log(np.clip(len(table.columns), *FITTED_WIDTHS)),
        "errors in other columns": np.log((sure.sum() - sure[suspects["column"]] + 1) / len(table)),
    }
    return pd.DataFrame(found)


def _from_ranks(suspects: pd.DataFrame, table: CellTable) -> pd.DataFrame:
    """A row that is extreme in other columns too, as the largest city is, is mostly right."""
    sizes = _extremity(table)[suspects["row"]]
    cells = np.arange(len(suspects)), suspects["column"]
    own = sizes[cells]
    sizes[cells] = 0
    return pd.DataFrame({"extremity": own, "extremity of its row": (sizes.max(1) - 1.5).clip(0)})


def _dispute(suspects: pd.DataFrame, table: CellTable) -> pd.Series:
    """Return the squared share of the table's other columns in which the rows of each suspect's key disagree.

    Where they dispute much of the table, the rows are reports of one thing, and the outvoted are wrong.
    """
    columns = suspects["column"]
    keys = suspects["cause"].where(suspects["cause"].str.startswith(DISAGREES))
    disputed = columns.groupby(keys).transform("nunique").groupby(columns).transform("max")
    return ((disputed.fillna(1) - 1) / len(table.columns)) ** 2


def _number_of(finding: Finding, table: CellTable) -> int:
    """Return a code that equal numbers share. A blank or a text has one of its own."""
    code = table.vocabulary(finding.column).codes[finding.row]
    return int(code) if code and table.is_measured(finding.column) else -1 - finding.row


def _count_of(finding: Finding, table: CellTable) -> int:
    """Return the number of rows that have a finding's value in its column."""
    words = table.vocabulary(finding.column)
    return int(words.counts[words.codes[finding.row]])


def evidence_of(findings: Sequence[Finding], table: CellTable) -> pd.DataFrame:
    """Return a row of numbers for each finding. Its probability so far is that of the priors alone."""
    suspects = pd.DataFrame(
        {
            "row": each.row,
            "column": each.column,
            "cause": each.proposal.cause,
            "chance": each.probability,
            "share": each.share,
            "value": _number_of(each, table),
            "count": _count_of(each, table),
        }
        for each in findings
    )
    gains = pd.DataFrame([each.evidence for each in findings]) - np.log(priors.ARBITRARY)
    dispute = _dispute(suspects, table) * (gains["outvoted"] > 1)
    by_column = [
        _in_column(table, int(column), rows.to_numpy()).set_axis(rows.index)
        for column, rows in suspects.groupby("column")["row"]
    ]
    parts = [
        _from_detectors(suspects, gains),
        _from_other_suspects(suspects, table),
        _from_ranks(suspects, table),
        dispute.rename("columns in dispute"),
        pd.concat(by_column).sort_index(),
    ]
    return pd.concat(parts, axis=1).astype(float)
