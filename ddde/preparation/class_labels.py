"""A classifier's classes: its labels as they were written."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.schema import cells

UNLABELLED = -1


def _written(labels: pd.Series) -> pd.Series:
    """Each label as the text of what is stored for it."""
    codes, distinct = pd.factorize(labels)
    texts = [*(str(cells.label_of(label)) for label in distinct), ""]
    return pd.Series(texts, dtype="str").iloc[codes].set_axis(labels.index)


def found_in(labels: pd.Series, missing: Sequence[str]) -> list[Any]:
    """The commonest first. Only an empty cell, or one that the user lists, is no label."""
    written = _written(labels)
    table = pd.DataFrame({"text": written, "key": cells.keys(written, ()), "label": labels})
    table = table[~written.isin(["", *missing])]
    table = table.assign(rarity=-table.groupby("text")["text"].transform("size")).drop_duplicates(
        "text"
    )
    if len(table) > max(20, len(labels) / 3):
        raise InputError(
            f"There are {len(table)} classes in {len(labels)} rows; is that the label?"
        )
    return [*map(cells.label_of, table.sort_values(["rarity", "key", "text"])["label"])]


def positions(labels: pd.Series, classes: list[Any], missing: Sequence[str]) -> Array:
    """Each label's class, or ``UNLABELLED``. An earlier format's class stands for all its spellings."""
    names = pd.Series([*map(str, classes)], dtype="str")
    written = _written(labels)
    exact = pd.Index(names).get_indexer(pd.Index(written))
    by_key = {key: i for i, key in enumerate(cells.keys(names, ()).replace(cells.BOOLEANS)) if key}
    alike = cells.keys(written, missing).replace(cells.BOOLEANS).map(by_key).fillna(UNLABELLED)
    return np.asarray(np.where(exact < 0, alike.to_numpy(np.int64), exact))
