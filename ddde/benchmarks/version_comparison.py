"""Recording a run's measures, and comparing them with those of another version."""

from numbers import Real
from pathlib import Path

import pandas as pd

from ddde.benchmarks.bench import Bench
from ddde.errors import InputError
from ddde.io.files import replacing

COLUMNS = ["cell", "measure", "value"]


def record(bench: Bench) -> pd.DataFrame:
    """Write DDDE's own numbers to ``measures.csv``, one line for each measure of each cell."""
    lines = [
        (" ".join(str(part) for name, part in key.items() if name != "method"), measure, value)
        for key, result in bench.records
        if key.get("method", "DDDE") == "DDDE"
        for measure, value in result.items()
        if isinstance(value, Real)
    ]
    measures = pd.DataFrame(lines, columns=COLUMNS).dropna()
    with replacing(bench.folder / "measures.csv") as scratch:
        measures.to_csv(scratch, index=False, float_format="%.5g")
    return measures


def read(path: Path) -> pd.DataFrame:
    try:
        return pd.read_csv(path, usecols=COLUMNS, dtype={"cell": "str", "value": float})
    except ValueError:
        raise InputError(f"{path} is not the measures.csv of a benchmark.") from None


def changes(measures: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """Each measure's mean before and now, over the cells that both runs have, and the paired change."""
    pairs = measures.merge(earlier, on=["cell", "measure"], suffixes=("", "_before"))
    pairs["change"] = pairs["value"] - pairs["value_before"]
    return pairs.groupby("measure", sort=False).agg(
        **{
            "cells": ("change", "size"),
            "baseline": ("value_before", "mean"),
            "now": ("value", "mean"),
            "change": ("change", "mean"),
            "standard error": ("change", "sem"),
        }
    )
