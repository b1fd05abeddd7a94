import numpy as np
import pytest

from ddde.api import photo_fitting
from ddde.io.prefetch import in_order
from ddde.model.calibration import Calibration
from ddde.model.patch_model import view_scores


@pytest.mark.parametrize("view", range(3))
def test_any_one_view_flags_a_photo_and_the_rate_holds(view):
    rng = np.random.default_rng(0)
    shares = [0.2, 0.4, 0.4]
    rates = []
    for good in rng.normal(size=(30, 39, 3)):
        scores = photo_fitting._each_against_the_others(good, np.ones(39, bool), shares)
        new = np.vstack([8 * np.eye(3)[view], rng.normal(size=(300, 3))])
        flagged = Calibration.of(scores).p_values(view_scores(new, good, shares)) <= 0.05
        assert flagged[0]
        rates.append(flagged[1:].mean())
    assert np.mean(rates) == pytest.approx(0.05, abs=0.02)


def test_near_copies_stay_in_one_fold():
    rng = np.random.default_rng(0)
    rows = np.tile(rng.normal(size=(25, 50)), (4, 1)) + rng.normal(0, 0.3, (100, 50))
    folds = photo_fitting._folds(rows, 0).reshape(4, 25)
    assert (folds == folds[0]).all() and len(set(folds[0])) == photo_fitting.FOLDS


def test_threads_keep_the_order():
    assert list(in_order(abs, range(0, -50, -1))) == list(range(50))
