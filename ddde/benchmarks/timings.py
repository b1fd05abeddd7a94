"""``ddde benchmark timings``: each job as a command and as a Python call, on small, long and wide tables.

A checkout of another version under ``baseline`` in the data root runs the commands too.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import ddde
from ddde.benchmarks import command_timing
from ddde.benchmarks.bench import Bench, timed
from ddde.training.data.toys import Bananas

SHAPES = {"small": (300, 10), "long": (20_000, 10), "wide": (2000, 100), "widest": (300, 1000)}


def _table(rows: int, columns: int) -> pd.DataFrame:
    """Return bananas in which every fifth column is a category, and a twentieth of the cells are missing."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(Bananas(columns).sample(rows, rng).round(3)).add_prefix("x")
    for name in table.columns[4::5]:
        table[name] = pd.qcut(table[name], 4, ["north", "east", "south", "west"]).astype("str")
    return table.mask(rng.random(table.shape) < 0.05)


def _commands(data: Path, model: Path, rows: int) -> dict[str, list[object]]:
    out = data.with_name("out.csv")
    return {
        "check": [data, "-o", out],
        "fill": [data, "-o", out],
        "fit": [data, "-o", model, "--wandb.enabled=false"],
        "score": [model, data, "-o", out],
        "sample": [model, "-n", rows, "-o", out],
    }


def _calls(table: pd.DataFrame) -> Iterator[tuple[str, float]]:
    detector = ddde.AnomalyDetector(0)
    yield "check", timed(ddde.check, table)[1]
    yield "fill", timed(ddde.Imputer().fit_transform, table)[1]
    yield "fit", timed(detector.fit, table)[1]
    yield "score", timed(detector.detect, table)[1]
    yield "sample", timed(detector.sample, len(table))[1]


def run(bench: Bench) -> None:
    names = bench.sets(list(SHAPES))
    versions: dict[str, Path | None] = {"command": None}
    if (bench.data_root / "baseline").is_dir():
        versions["baseline"] = bench.data_root / "baseline"

    def by_command(set: str, by: str) -> dict[str, Any]:
        with TemporaryDirectory() as scratch:
            data = Path(scratch, "rows.csv")
            _table(*SHAPES[set]).to_csv(data, index=False)
            jobs = _commands(data, Path(scratch, "model"), SHAPES[set][0])
            return {
                job: command_timing.python("-m", "ddde", job, *words, folder=versions[by]).seconds
                for job, words in jobs.items()
            }

    def by_call(set: str, by: str) -> dict[str, Any]:
        return dict(_calls(_table(*SHAPES[set])))

    cells = []
    for name in names:
        cells += [bench.cell(by_command, set=name, by=version) for version in versions]
        cells.append(bench.cell(by_call, set=name, by="Python"))
    bench.show("Seconds", pd.DataFrame(cells).set_index("set"), 1)
