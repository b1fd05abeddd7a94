"""The seven tables of the density benchmark, and the protocol that splits them."""

from pathlib import Path

import numpy as np
import pandas as pd

from ddde.arrays import Array

ADBENCH = {
    "magic": "22_magic.gamma",
    "cover": "10_cover",
    "pendigits": "28_pendigits",
    "satellite": "30_satellite",
}
NAMES = (*ADBENCH, "wine", "parkinsons", "california")
MAX_ROWS = 40_000


def _read(name: str, root: Path) -> Array:
    if name in ADBENCH:
        with np.load(root / "adbench" / f"{ADBENCH[name]}.npz") as file:
            return np.asarray(file["X"][file["y"] == 0], dtype=float)
    tables = root / "tables"
    if name == "wine":
        frame = pd.read_csv(tables / "winequality-white.csv", sep=";").drop(columns="quality")
    elif name == "parkinsons":
        frame = pd.read_csv(tables / "parkinsons.csv").iloc[:, -16:]
    else:
        frame = pd.read_csv(tables / "california_housing.csv").select_dtypes("number").dropna()
    return np.asarray(frame, dtype=float)


def split(name: str, root: Path, seed: int) -> tuple[Array, Array]:
    """Dequantise, shuffle and standardise a set; return its first 90% and its last 10%."""
    rng = np.random.default_rng(seed)
    rows = _read(name, root)
    gaps = np.array([np.median(np.diff(np.unique(column))) for column in rows.T])
    rows = rng.permutation(rows + gaps * rng.uniform(-0.5, 0.5, rows.shape))[:MAX_ROWS]
    rows = (rows - rows.mean(0)) / rows.std(0)
    cut = len(rows) - len(rows) // 10
    return rows[:cut], rows[cut:]
