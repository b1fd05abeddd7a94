"""What the Python functions accept as a seed and as an array."""

from os import PathLike
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_array

from ddde.arrays import Array
from ddde.errors import InputError, as_input_error


def seed_from(random_state: Any) -> int:
    """One seed from an int, a NumPy generator or None, without touching global random state."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(np.random.default_rng(random_state).integers(2**31))


def plain_array(X: Any) -> Any:
    if isinstance(X, str | PathLike):
        raise InputError(f"Pass rows, not the path {str(X)!r}; the ddde command reads files.")
    return X.detach().cpu().double().numpy() if isinstance(X, torch.Tensor) else X


def checked_array(X: Any, **rules: Any) -> Array:
    """scikit-learn's ``check_array``, for tensors too, with this package's error."""
    with as_input_error():
        return np.asarray(check_array(plain_array(X), **rules))
