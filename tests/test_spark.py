import os
import signal
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import ddde
from tests.samples import expenses, quick_detector
from tests.structure.test_series import sensors

pytestmark = pytest.mark.conditionals_steps(10)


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
            (quick_detector(machines[:1800]), machines[1800:].sample(frac=1, random_state=0)),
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


@pytest.mark.slow
def test_any_names_and_an_empty_frame_are_scored(detector, monkeypatch):
    sql = pytest.importorskip("pyspark.sql")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    rows = expenses(50, seed=1).assign(**{"No.": 1, "a`b": 2, "Score": 3})
    rows.to_parquet("rows.parquet", coerce_timestamps="us")
    detector.save("model")
    spark = (
        sql.SparkSession.builder.master("local[1]").config("spark.ui.enabled", False).getOrCreate()
    )
    try:
        frame = spark.read.parquet(str(Path("rows.parquet").resolve()))
        scored, empty = (ddde.spark.score(each, "model") for each in (frame, frame.limit(0)))
        assert scored.columns[-9:-5] == ["No.", "a`b", "input_Score", "log_density"]
        assert [row[0] for row in scored.select("score").collect()] == pytest.approx(
            detector.anomaly_score(rows)
        )
        assert (empty.schema, empty.count()) == (scored.schema, 0)
    finally:
        spark.stop()
