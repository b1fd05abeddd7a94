import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import ddde

WIDTH = 200


@pytest.fixture(scope="module")
def embeddings():
    """A detector of rows near a plane, with such rows and rows as long that lie off the plane."""
    rng = np.random.default_rng(0)
    plane, other = rng.normal(size=(2, 10, WIDTH))

    def drawn(count, basis):
        return rng.normal(size=(count, 10)) @ basis + 0.5 * rng.normal(size=(count, WIDTH))

    model = ddde.AnomalyDetector(0).fit(drawn(900, plane))
    return model, drawn(1000, plane), drawn(100, 0.97 * plane + 0.2 * other)


def test_a_wide_detector_finds_rows_off_the_plane_at_its_stated_rate(embeddings):
    model, normal, odd = embeddings
    scores = model.anomaly_score(np.concatenate([normal, odd]))
    assert roc_auc_score(np.arange(1100) >= 1000, scores) > 0.98
    assert (model.predict(normal) == -1).mean() < 0.04


def test_a_wide_detector_names_a_wild_cell_and_survives_saving(embeddings):
    model, normal, _ = embeddings
    rows = normal[:5].copy()
    rows[0, 17] = 1000
    model.save("model")
    found = ddde.load("model").detect(rows)
    assert found["is_anomaly"][0] and str(found["column"][0]) == "17"
    np.testing.assert_allclose(found["score"], model.anomaly_score(rows), rtol=1e-5)
