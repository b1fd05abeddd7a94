import numpy as np
import pytest

from ddde.structure.splits import Splitter


def parts(splitter):
    """Number each row's part, in each way of splitting."""
    rows = np.arange(splitter.rows)
    yield np.isin(rows, splitter.holdout(200)[1])
    yield np.isin(rows, splitter.validation()[1])
    yield splitter.folds(3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("by", ["duplicates", "entities"])
def test_related_rows_stay_together(seed, by):
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.arange(1000) // 4) + (by == "entities")
    for part in parts(Splitter(1000, rng, **{by: group})):
        assert len({*zip(group, part, strict=True)}) == 250
        assert np.bincount(part).min() >= 96


def test_the_latest_rows_are_held_out():
    rng = np.random.default_rng(0)
    times = rng.permutation(1000).astype(float)
    fitted, held_out = Splitter(1000, rng, times=times).holdout(200)
    assert times[fitted].max() == 799 and len(held_out) == 200
