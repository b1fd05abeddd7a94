import numpy as np
import pandas as pd
import pytest
import torch

import ddde
from ddde.density import error_model
from tests.samples import expenses

pytestmark = pytest.mark.conditionals_steps(10)


def test_a_lone_row_scores_as_it_does_among_others(detector):
    rows = expenses(30, seed=3).assign(
        amount=lambda rows: rows["amount"] * np.where(rows.index % 3, 1, 100)
    )
    alone = pd.concat(detector.detect(rows[row : row + 1]) for row in range(30))
    pd.testing.assert_frame_equal(alone, detector.detect(rows), rtol=1e-4, atol=1e-4)


def test_screening_changes_only_odds_that_hardly_count(detector, monkeypatch):
    rows = expenses(300, seed=3)
    values = detector._values(rows.assign(age=rows["age"] * np.where(rows.index % 3, 1, 10)))
    screened = detector.model_.cell_log_odds(values)
    monkeypatch.setattr(error_model, "SUSPECT", -np.inf)
    full = detector.model_.cell_log_odds(values)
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
