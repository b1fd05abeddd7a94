"""New cells in a copy of a program's own frame or array."""

from collections.abc import Mapping
from typing import Any

import narwhals
import numpy as np
import pandas as pd
import pyarrow as pa


def _assigned(old: pd.Series, rows: Any, new: pa.ChunkedArray) -> pd.Series:
    """Return a column with new cells, in its own dtype wherever that can hold them."""
    values = new.take(np.asarray(rows)).to_pandas()
    column = old.copy()
    if old.isna().all() and old.dtype.kind in "OM":
        return new.to_pandas().set_axis(old.index)
    if isinstance(old.dtype, pd.CategoricalDtype):
        # Intervals and periods were read as their text.
        known = {str(level): level for level in old.cat.categories}
        values = pd.Series([known.get(str(value), value) for value in values])
        column = column.cat.add_categories(values[~values.isin(old.cat.categories)].unique())
    try:
        column.iloc[rows] = values.to_numpy()
    except (TypeError, ValueError):
        return new.to_pandas().set_axis(old.index)
    return column


def like_input(X: Any, cells: pa.Table, changed: Mapping[str, Any]) -> Any:
    """X's kind of frame with these cells, which differ from X's in the ``changed`` rows of some columns.

    The cells may have more columns than X, at the end. Records give a pandas DataFrame.
    """
    if isinstance(X, pd.DataFrame):
        result = X.copy()
        for position, name in enumerate(cells.column_names):
            if name in changed and position < X.shape[1]:
                result.isetitem(
                    position, _assigned(X.iloc[:, position], changed[name], cells[name])
                )
            elif name in changed and name not in X.index.names:
                result[name] = cells[name].to_pandas().set_axis(X.index)
        return result
    if isinstance(X, pa.Table):
        return cells
    frame = narwhals.from_native(X, pass_through=True, eager_only=True)
    if isinstance(frame, narwhals.DataFrame):
        return narwhals.from_arrow(cells, backend=frame.implementation).to_native()
    return cells.to_pandas()


def as_array(cells: pa.Table) -> Any:
    return np.column_stack([pd.to_numeric(column.to_pandas()) for column in cells.columns]).astype(
        float
    )
