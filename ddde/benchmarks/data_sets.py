"""The files under the data root that several benchmarks read."""

from pathlib import Path

import numpy as np
import pandas as pd

from ddde.arrays import Array


def adbench(root: Path, name: str) -> tuple[Array, Array]:
    """Return a set's rows, and their labels, which are 1 for an anomaly."""
    with np.load(root / "adbench" / f"{name}.npz") as file:
        return file["X"], file["y"]


def table(root: Path, name: str) -> pd.DataFrame:
    separator = ";" if name == "winequality-white" else ","
    return pd.read_csv(root / "tables" / f"{name}.csv", sep=separator)


def adult(root: Path, part: str = "train") -> pd.DataFrame:
    return pd.read_csv(root / "adult" / f"{part}.csv.gz", skipinitialspace=True, na_values="?")
