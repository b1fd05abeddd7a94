"""What the Python functions accept as a seed and as rows."""

from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from sklearn.utils.validation import check_array

from ddde.arrays import Array
from ddde.errors import InputError, as_input_error
from ddde.io.arrow import check_width
from ddde.io.tables import Chunk, Table


def seed_from(random_state: Any) -> int:
    """One seed from an int, a NumPy generator or None, without touching global random state."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    # The same number gives the same model as the command line's --seed_everything.
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32:
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**31))


def plain_array(X: Any) -> Any:
    if isinstance(X, str | PathLike):
        raise InputError(f"Pass rows, not the path {str(X)!r}; the ddde command reads files.")
    if isinstance(X, pd.Series | pd.DataFrame):
        # NumPy cannot turn pd.NA among objects into a float.
        return X.mask(X.isna(), np.nan) if np.any(X.dtypes == np.dtype(object)) else X
    return X.detach().cpu().double().numpy() if isinstance(X, torch.Tensor) else X


def checked_array(X: Any, **rules: Any) -> Array:
    """scikit-learn's ``check_array``, for tensors too, with this package's error."""
    with as_input_error():
        return np.asarray(check_array(plain_array(X), **rules))


def flat_rows(X: Any) -> Array:
    """Rows (n, d) from an array or a tensor of any shape, such as images."""
    try:
        rows = np.reshape(plain_array(X), (len(X), -1))
    except (TypeError, ValueError) as error:
        raise InputError(f"X must be rows of equal length, and at least one: {error}") from error
    return checked_array(rows, ensure_all_finite=False)


def array_cells(rows: Array, names: list[str] | None = None) -> pa.Table:
    check_width(rows.shape[1])
    with as_input_error():
        columns = np.ascontiguousarray(rows.T, float)
    return pa.table([*columns], names or [*map(str, range(rows.shape[1]))])


def whole_chunk(table: Table) -> Chunk:
    cells = pa.concat_tables(table.batches())
    return Chunk(cells, np.arange(len(cells)))
