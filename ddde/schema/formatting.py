"""New cells in a user's column, typed and written as its other cells are."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ddde.io.arrow import as_text, decoded, is_text
from ddde.schema import cells
from ddde.schema.columns import Column


def like_column(column: Column, values: pd.Series, like: pa.ChunkedArray) -> pa.Array:
    """Return the values in the notation and type of the cells ``like``, or in their own if that cannot hold them."""
    like = decoded(like)
    if not len(values):
        return pa.nulls(0, like.type)
    if like.null_count == len(like):
        return pa.array(values, from_pandas=True)
    column = column.with_format(cells.series(like, pd.RangeIndex(len(like))))
    if is_text(like.type):
        return pa.array(column.format(values), like.type, from_pandas=True)
    array = column.to_arrow(values, like.type)
    try:
        return array.cast(like.type, safe=not pa.types.is_temporal(like.type))
    except pa.ArrowException:
        return array


def placed(new: pa.Array, rows: Any, old: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put ``new`` cells at these positions among the ``old``, in a type that holds both."""
    old = decoded(old)
    if old.null_count == len(old) or pc.all(pc.is_null(old, nan_is_null=True)).as_py():
        old = pa.chunked_array([pa.nulls(len(old), new.type)])
    elif new.type != old.type:
        numeric = all(
            pa.types.is_integer(t) or pa.types.is_floating(t) for t in (new.type, old.type)
        )
        both = (old, pa.chunked_array([new]))
        old, new = (
            each.cast(pa.float64(), safe=False) if numeric else as_text(each) for each in both
        )
    source = np.arange(len(old))
    source[rows] = len(old) + np.arange(len(new))
    return pa.chunked_array([*old.chunks, *getattr(new, "chunks", [new])]).take(source)
