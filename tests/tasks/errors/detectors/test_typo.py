import numpy as np
import pytest

from ddde.tasks.errors.detectors.typo import typos_among


@pytest.mark.parametrize(
    ("rare", "is_typo"),
    [
        ("heigths south", True),
        ("heights north", False),
        ("route 13", False),
        ("heightsville", False),
    ],
)
def test_a_typo_is_told_from_another_value(rare, is_typo):
    texts = ["heights south", "village north", "route 12", "park slope", "old town", rare]
    found = typos_among(texts, np.array([200, 200, 200, 200, 1, 1]))
    assert (found.odds[-1] > 9, found.odds[-1] < 0.2) == (is_typo, not is_typo)
