import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ddde


@pytest.fixture(scope="module")
def mixture():
    """Around (0, 0, 0), or in a twentieth of the rows (3, 3, 3); x and y have correlation 0.8 within each."""
    rng = np.random.default_rng(0)
    far = rng.random(106_000) < 0.05
    points = rng.multivariate_normal([0, 0, 0], [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]], len(far))
    rows = pd.DataFrame(points + 3 * far[:, None], columns=[*"xyz"]).assign(
        part=np.where(far, "far", "near")
    )
    return ddde.DDDE(random_state=0).fit(rows[:6000]), rows[6000:]


@pytest.mark.parametrize(
    ("where", "event"),
    [
        ({"x": (0, None)}, "x >= 0"),
        ({"part": "far"}, "part == 'far'"),
        ({"x": 2.2}, "2.1 < x < 2.3"),
        ({"x": (4.5, 6)}, "4.5 <= x <= 6"),
        ({"x": (1.5, None), "z": (2, None)}, "x >= 1.5 and z >= 2"),
        ({"y": (None, -1), "x": (-1, 9), "part": ["near", "far"]}, "y <= -1 and x >= -1"),
    ],
)
def test_conditional_draws_match_the_true_conditional(mixture, where, event):
    model, rows = mixture
    drawn, true = model.sample(3000, where=where), rows.query(event)
    assert len(drawn.query(event)) == 3000
    assert (drawn["part"] == "far").mean() == pytest.approx(
        (true["part"] == "far").mean(), abs=0.07
    )
    for name in "yz":
        assert stats.ks_2samp(drawn[name], true[name]).statistic < 0.1
