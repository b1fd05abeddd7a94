import numpy as np
import pytest
from scipy import stats

from ddde.structure import marks
from ddde.structure.loads import ROWS
from ddde.structure.marks import Mark


def test_a_marks_moments_are_those_of_its_stretches():
    rng = np.random.default_rng(0)
    chances = rng.beta(2, 6, 4000).repeat(64)
    mark = Mark(ROWS, "blank").fitted(rng.random(len(chances)) < chances)
    assert mark.usual(16) == pytest.approx((2 / 8, 1 / 9), rel=0.06)
    assert mark.usual(1024)[1] == pytest.approx(1 / 9 / 16, rel=0.3)


@pytest.mark.parametrize("count", [0, 3, 30, 50])
def test_a_p_value_is_a_beta_binomial_tail(count):
    mark = Mark(ROWS, "blank", rows=999, shares=[0.2], correlations=[0.01])
    share = mark.usual(50)[0]
    concentration = 1 / (marks.CAUTION * 0.01 + 1 / 1000)
    counts = stats.betabinom(50, concentration * share, concentration * (1 - share))
    tail = range(count + 1) if count < 10 else range(count, 51)
    assert mark.p_value(count, 50) == pytest.approx(counts.pmf(tail).sum())


def test_only_a_correlation_beyond_chance_exceeds_the_typical_one():
    rng = np.random.default_rng(0)
    typical = np.zeros(5)
    independent = [Mark(ROWS, "blank").fitted(rng.random(2000) < 0.2) for _ in range(100)]
    assert np.mean([each.correlations[-1] > 0 for each in independent]) > 0.3
    kept = [each.beyond_chance(typical, 0.01).correlations[-1] > 0 for each in independent]
    assert np.mean(kept) <= 0.03
    in_runs = Mark(ROWS, "blank").fitted(np.repeat(rng.random(10) < 0.5, 200))
    assert in_runs.beyond_chance(typical, 0.01) == in_runs
