"""The anomaly benchmark's protocol on ADBench files."""

from pathlib import Path

import numpy as np

from ddde.arrays import Array
from ddde.errors import InputError

MAX_ROWS = 10_000
MIN_ANOMALIES = 100


def files(root: Path) -> dict[str, Path]:
    """Each set's file, by its name without ADBench's number."""
    found = {path.stem.partition("_")[2].lower(): path for path in (root / "adbench").glob("*.npz")}
    if not found:
        raise InputError(f"There are no ADBench files in {root / 'adbench'}; set --data-root.")
    return dict(sorted(found.items()))


def split(path: Path, seed: int) -> tuple[Array, Array, Array]:
    """Half of the normal rows to train on; the other half and the anomalies, with their labels."""
    rng = np.random.default_rng(seed)
    with np.load(path) as file:
        rows = file["X"].astype(float)
        labels = file["y"]
    normal, odd = (rng.permutation(rows[labels == label]) for label in (0, 1))
    if len(rows) > MAX_ROWS:
        odd = odd[: max(round(MAX_ROWS * len(odd) / len(rows)), MIN_ANOMALIES)]
        normal = normal[: MAX_ROWS - len(odd)]
    train = normal[: len(normal) // 2]
    rest = normal[len(normal) // 2 :]
    return train, np.concatenate([rest, odd]), np.repeat([0, 1], [len(rest), len(odd)])
