from pathlib import Path

import pytest

import ddde
from ddde.preparation import reading
from ddde.training.data import streaming
from ddde.training.table_data import TableDataModule
from tests.samples import BRIEF, shop

pytestmark = pytest.mark.conditionals_steps(10)


@pytest.fixture
def parts(monkeypatch):
    """3,000 rows in 12 row groups, of which memory holds 500."""
    rows = shop(3000).assign(price=lambda rows: rows["price"] + rows.index * 1e-6)
    Path("parts").mkdir()
    for number in range(3):
        rows[1000 * number :][:1000].to_parquet(
            f"parts/{number}.parquet", index=False, row_group_size=250
        )
    monkeypatch.setattr(reading, "MAX_CELLS", 5000)
    monkeypatch.setattr(streaming, "BUFFER_CELLS", 5000)


@pytest.mark.parametrize("world", [1, 2, 20])
def test_ranks_stream_every_row_that_is_not_held_out_and_share_none(parts, world):
    data = TableDataModule("parts", stream=True).prepared
    seen = []
    for rank in range(world):
        stream = streaming.Stream(*data.streamed, 0, 32, rank, world)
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
