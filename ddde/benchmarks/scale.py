"""``ddde benchmark scale``: time and peak memory of the two commands on large files."""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from ddde.api.inputs import array_cells
from ddde.benchmarks import command_timing
from ddde.benchmarks.bench import Bench, timed
from ddde.extras import with_extra
from ddde.model import folder
from ddde.training.data.toys import Bananas

COLUMNS = 20
CHUNK = 100_000
MILLION = 10**6
SETS = {"1m": 1, "3m": 3, "10m": 10}
QUIET = ("--wandb.enabled=false", "--trainer.enable_progress_bar=false")


def _write(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    names = [f"x{i}" for i in range(COLUMNS)]
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK):
            cells = array_cells(Bananas(COLUMNS).sample(min(CHUNK, rows), rng).round(6), names)
            arrow_csv.write_csv(cells, file, arrow_csv.WriteOptions(include_header=not start))


def _from_postgresql(
    url: str, data: Path, model: Path, out: Path
) -> dict[str, command_timing.Cost]:
    """Score the same rows from Parquet and from a table, which is made on that server and dropped again."""
    driver = with_extra("databases", "adbc_driver_postgresql.dbapi")
    score = partial(command_timing.python, "-m", "ddde", "score", model, "-o", out)
    name = f"ddde_benchmark_{uuid4().hex}"
    stored = data.with_suffix(".parquet")
    with arrow_csv.open_csv(data) as rows, pq.ParquetWriter(stored, rows.schema) as writer:
        for batch in rows:
            writer.write_batch(batch)
    with driver.connect(url, autocommit=True) as database, database.cursor() as cursor:
        cursor.adbc_ingest(name, arrow_csv.open_csv(data))
        try:
            return {"Parquet": score(stored), "PostgreSQL": score(url, "--table", name)}
        finally:
            cursor.execute(f"drop table {name}")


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
                if url := os.environ.get("DDDE_BENCH_POSTGRESQL"):
                    both = _from_postgresql(url, data, model, out)
                    costs |= {f"score from {source}, {name}": cost for source, cost in both.items()}
            # Last, because on Linux a child's peak memory is at least its parent's at the fork.
            rows = Bananas(COLUMNS).sample(MILLION, np.random.default_rng(0))
            costs["networks alone, 1m"] = command_timing.Cost(
                timed(folder.load(model).row_scores, rows)[1], np.nan
            )
        return {"costs": costs}

    costs = bench.cell(measure, sets="-".join(names))["costs"]
    bench.show("Wall time and peak memory", pd.DataFrame(costs, index=["s", "GB"]).T, 1)
