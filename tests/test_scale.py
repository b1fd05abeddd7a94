"""Large jobs: the quick ways must give what the plain ones do."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ddde
from ddde.io import bulk
from ddde.io.tables import open_table
from ddde.training import streaming, table_data
from ddde.training.table_data import TableDataModule
from tests.samples import BRIEF, expenses, shop
from tests.test_histories import fitted, sensors

ODD_LINES = [
    "",
    "id,name,x",
    "# note",
    "7,a",
    "7,a,1,2",
    '7,"a\nb",1',
    '7,"a,""b""",1',
    '7,a"b,1',
    '7,"a"b,1',
    ",,",
    "---,---,---",
    "Total,,5",
]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.dictionaries(st.integers(210, 599), st.sampled_from(ODD_LINES), max_size=2),
    st.sampled_from(["\n", "\r\n"]),
)
def test_arrow_splits_a_file_as_the_careful_reader_does(tmp_path_factory, odd, end):
    path = tmp_path_factory.mktemp("bulk") / "rows.csv"
    path.write_bytes(
        end.join(
            ["Title", "id,name,x", *(odd.get(n, f"{n},é {n},{n / 8}") for n in range(600))]
        ).encode()
    )
    tables = []
    for cells in (1, 10**9):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bulk, "BATCH_CELLS", cells)
            tables.append(open_table(path))
    quick, careful = (pa.concat_tables(table.batches()) for table in tables)
    assert quick.equals(careful) and tables[0].notes == tables[1].notes
    assert len(list(tables[0].batches())) > 1


def test_a_lone_row_scores_as_it_does_among_others(detector):
    rows = expenses(30, seed=3).assign(
        amount=lambda rows: rows["amount"] * np.where(rows.index % 3, 1, 100)
    )
    alone = pd.concat(detector.detect(rows[row : row + 1]) for row in range(30))
    pd.testing.assert_frame_equal(alone, detector.detect(rows), rtol=1e-4, atol=1e-4)


def test_screening_changes_only_odds_that_hardly_count(detector):
    model = detector.model_
    values = detector._values(
        expenses(300, seed=3).assign(age=lambda rows: rows["age"] * np.where(rows.index % 3, 1, 10))
    )
    screened, full = model.cell_log_odds(values), model.asking.log_odds(values)
    np.testing.assert_allclose(screened[full > 0], full[full > 0], atol=1e-3)
    assert (full > 0).sum() > 80 and (screened <= full + 1e-3).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_scores_fills_and_draws_as_a_cpu_does(detector):
    detector.save("model")
    moved, rows = ddde.load("model"), expenses(300, seed=3)
    assert moved.model_.for_job(np.inf).density.device.type == "cuda"
    np.testing.assert_allclose(moved.anomaly_score(rows), detector.anomaly_score(rows), atol=1e-2)
    assert (
        moved.impute(rows)["age"].notna().all() and len(moved.sample(50, where={"items": 7})) == 50
    )


@pytest.fixture
def parts(monkeypatch):
    """3,000 rows in 12 row groups, of which memory holds 500."""
    rows = shop(3000).assign(price=lambda rows: rows["price"] + rows.index * 1e-6)
    Path("parts").mkdir()
    for number in range(3):
        rows[1000 * number :][:1000].to_parquet(
            f"parts/{number}.parquet", index=False, row_group_size=250
        )
    monkeypatch.setattr(table_data, "MAX_CELLS", 5000)
    monkeypatch.setattr(streaming, "BUFFER_CELLS", 5000)


@pytest.mark.parametrize("world", [1, 2, 20])
def test_ranks_stream_every_row_that_is_not_held_out_and_share_none(parts, world):
    data = TableDataModule("parts", stream=True)
    data.setup()
    seen = []
    for rank in range(world):
        stream = streaming.Stream(data.stream.dataset, data.stream.rows_of, 0, 32, rank, world)
        seen.append(
            {tuple(row) for step in range(stream.steps) for row in stream.rows(step).tolist()}
        )
    assert (
        sum(map(len, seen))
        == len(set().union(*seen))
        == 3000 - len(data.validation) - len(data.test_values)
    )
    assert not set().union(*seen) & {tuple(row) for row in data.validation.float().tolist()}


def test_a_streamed_fit_gives_a_calibrated_detector(cli, parts):
    assert "Streaming all 3,000 rows" in cli(
        "fit", "parts", "-o", "model", "--data.stream=true", *BRIEF
    )
    assert ddde.load("model").detect(shop(1000, seed=1))["is_anomaly"].mean() < 0.04
    shop().to_csv("rows.csv")
    assert "only a Parquet" in cli("fit", "rows.csv", "--data.stream=true", fails=True)


@pytest.mark.slow
def test_spark_scores_as_one_machine_does_though_an_executor_is_killed(
    detector, monkeypatch, tmp_path
):
    sql = pytest.importorskip("pyspark.sql")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_WORKER_DIR", str(tmp_path / "work"))
    builder = sql.SparkSession.builder.master("local-cluster[2,1,1024]").config(
        "spark.ui.enabled", False
    )
    spark = (
        builder.config("spark.sql.shuffle.partitions", 4)
        .config("spark.sql.execution.arrow.maxRecordsPerBatch", 97)
        .getOrCreate()
    )
    mark = str(tmp_path / "killed")

    def die_once(batches):
        from pyspark import TaskContext

        for number, batch in enumerate(batches):
            if number == 1 and TaskContext.get().partitionId() == 1 and not Path(mark).exists():
                # This worker's parent is Spark's Python daemon, and that one's is the executor.
                executor = int(Path(f"/proc/{os.getppid()}/stat").read_text().split()[3])
                assert (
                    b"CoarseGrainedExecutorBackend"
                    in Path(f"/proc/{executor}/cmdline").read_bytes()
                )
                Path(mark).touch()
                os.kill(executor, signal.SIGKILL)
            yield batch

    machines = pd.concat(
        sensors(900, seed).assign(machine=f"m{seed}", heat=lambda r, s=seed: r["heat"] + 9 * s)
        for seed in range(3)
    )
    machines = machines.sort_values("time", kind="stable", ignore_index=True).astype(
        {"time": "str"}
    )
    bills = expenses(1500, seed=1).astype({"booked": "str", "paid": "str"})
    bills.loc[::50, "amount"] *= 100
    try:
        for model, rows in (
            (detector, bills),
            (fitted(machines[:1800]), machines[1800:].sample(frac=1, random_state=0)),
        ):
            model.save("model")
            rows = rows.reset_index(drop=True).assign(row=lambda rows: rows.index)
            frame = spark.createDataFrame(pa.table(rows)).repartition(4)
            scored = ddde.spark.score(frame, "model")
            found = (
                scored.mapInArrow(die_once, scored.schema)
                .toArrow()
                .to_pandas()
                .set_index("row")
                .sort_index()
            )
            expected = model.detect(rows)
            pd.testing.assert_frame_equal(
                found[list(expected)],
                expected,
                check_names=False,
                check_index_type=False,
                rtol=1e-4,
                atol=1e-4,
            )
        assert Path(mark).exists()
    finally:
        spark.stop()
