"""What the Python functions accept as a seed and as an array."""

from typing import Any

import numpy as np
import torch


def seed_from(random_state: Any) -> int:
    """One seed from an int, a NumPy generator or None, without touching global random state."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(np.random.default_rng(random_state).integers(2**31))


def plain_array(X: Any) -> Any:
    return X.detach().cpu().double().numpy() if isinstance(X, torch.Tensor) else X
