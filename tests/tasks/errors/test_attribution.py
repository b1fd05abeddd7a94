import numpy as np
import pytest

from ddde.tasks.errors.attribution import attribute


@pytest.mark.parametrize(
    ("alone", "chances"), [((9.0, 0.01), {0: 1.0}), ((0.02, 0.02), {0: 0.5, 1: 0.5})]
)
def test_blame_goes_by_what_each_cell_looks_like_without_the_other(alone, chances):
    def odds_of(rows, hidden):
        return np.where(hidden.any(1, keepdims=True), alone, (1e4, 1e6)) * ~hidden

    rows, hidden = np.arange(1), np.zeros((1, 2), bool)
    [(winner, rivals)] = attribute(
        odds_of, lambda _, h: 0.0 * h, rows, hidden, odds_of(rows, hidden), 0.2, 1
    )
    assert {f.column: f.probability for f in (winner, *rivals)} == pytest.approx(chances, abs=0.01)
