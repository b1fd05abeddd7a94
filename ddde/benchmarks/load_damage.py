"""Damaging a whole load, whose cells are given as text: in one column, or in its rows.

Each function takes the load, its history and a generator. It returns None if it applies to no column.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from ddde.benchmarks.corruption import MISSING, are_numbers

SHARE = 0.3
FACTORS = (1000, 100, 2.54, 0.001)

# From some cells of a column, their rows and a generator to new cells; or None if it does not apply.
Change = Callable[[pd.Series, pd.DataFrame, np.random.Generator], pd.Series | None]


def _blank(cells: pd.Series, rows: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    return pd.Series("", cells.index)


def _placeholder(cells: pd.Series, rows: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    choices = ["0", "-1", "9999"] if are_numbers(cells) else ["undefined", "TBD", "xxx"]
    return pd.Series(str(rng.choice(choices)), cells.index)


def _unit(cells: pd.Series, rows: pd.DataFrame, rng: np.random.Generator) -> pd.Series | None:
    if not are_numbers(cells) or not pd.to_numeric(cells).all():
        return None
    return (pd.to_numeric(cells) * rng.choice(FACTORS)).map("{:.10g}".format)


def _other_column(cells: pd.Series, rows: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    return rows[rng.choice(rows.columns.drop(cells.name))]


def _garbled(cells: pd.Series, rows: pd.DataFrame, rng: np.random.Generator) -> pd.Series | None:
    if not cells.str.contains("[A-Za-z]").all():
        return None
    return cells.map(lambda text: "".join(rng.choice([*text, *"Ã©â€"], len(text) + 1)))


def _in_a_column(
    change: Change, load: pd.DataFrame, history: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame | None:
    """Change ``SHARE`` of the cells of a random column, in which every one of those then differs."""
    count = round(SHARE * len(load))
    for name in rng.permutation(load.columns):
        rows = load[~load[name].isin(MISSING)]
        rows = rows.iloc[rng.permutation(len(rows))[:count]]
        new = change(rows[name], rows, rng) if len(rows) == count else None
        if new is not None and (new != rows[name]).all():
            return load.assign(**{str(name): new.combine_first(load[name])})
    return None


def _cut(load: pd.DataFrame, history: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return load.sample(len(load) // 10, random_state=rng).sort_index()


def _doubled(load: pd.DataFrame, history: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return pd.concat([load, load])


def _old(load: pd.DataFrame, history: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    start = rng.integers(max(len(history) - len(load), 1))
    return history[start : start + len(load)]


DAMAGES: dict[str, Callable[..., pd.DataFrame | None]] = {
    "blank": partial(_in_a_column, _blank),
    "placeholder": partial(_in_a_column, _placeholder),
    "another unit": partial(_in_a_column, _unit),
    "another column": partial(_in_a_column, _other_column),
    "garbled": partial(_in_a_column, _garbled),
    "cut to a tenth": _cut,
    "doubled": _doubled,
    "old rows": _old,
}
