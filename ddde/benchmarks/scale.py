"""``ddde benchmark scale``: time and peak memory of the two commands on large files."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.csv as arrow_csv

from ddde.api.inputs import array_cells
from ddde.benchmarks import command_timing
from ddde.benchmarks.bench import Bench, timed
from ddde.model import folder
from ddde.training.data.toys import Bananas

COLUMNS = 20
CHUNK = 100_000
MILLION = 10**6
SETS = {"1m": 1, "10m": 10}
QUIET = ("--wandb.enabled=false", "--trainer.enable_progress_bar=false")


def _write(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    names = [f"x{i}" for i in range(COLUMNS)]
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK):
            cells = array_cells(Bananas(COLUMNS).sample(min(CHUNK, rows), rng).round(6), names)
            arrow_csv.write_csv(cells, file, arrow_csv.WriteOptions(include_header=not start))


def run(bench: Bench) -> None:
    """A checkout of another version under ``baseline`` in the data root is timed on the million rows too."""
    names = bench.sets(list(SETS))
    baseline = bench.data_root / "baseline"

    def measure(sets: str) -> dict[str, Any]:
        bench.folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=bench.folder.resolve()) as scratch:
            data, model, other, out = (
                Path(scratch, n) for n in ("rows.csv", "model", "other", "out.parquet")
            )
            _write(data, MILLION)
            costs = {
                "fit, 1m": command_timing.python("-m", "ddde", "fit", data, "-o", model, *QUIET)
            }
            if baseline.is_dir():
                earlier = partial(command_timing.python, "-m", "ddde", folder=baseline)
                costs["baseline's fit, 1m"] = earlier("fit", data, "-o", other, *QUIET)
                costs["baseline's score, 1m"] = earlier("score", other, data, "-o", out)
            for name in names:
                _write(data, SETS[name] * MILLION)
                costs[f"score, {name}"] = command_timing.python(
                    "-m", "ddde", "score", model, data, "-o", out
                )
            # Last, because on Linux a child's peak memory is at least its parent's at the fork.
            rows = Bananas(COLUMNS).sample(MILLION, np.random.default_rng(0))
            costs["networks alone, 1m"] = command_timing.Cost(
                timed(folder.load(model).row_scores, rows)[1], np.nan
            )
        return {"costs": costs}

    costs = bench.cell(measure, sets="-".join(names))["costs"]
    bench.show("Wall time and peak memory", pd.DataFrame(costs, index=["s", "GB"]).T, 1)
