import numpy as np

from ddde.structure.neighbours import Forest


def test_neighbours_share_the_key_and_leave_the_row_itself_out():
    rng = np.random.default_rng(0)
    key = rng.integers(20, size=600)
    features = np.column_stack([key, rng.normal(size=600)]).astype(np.float32)
    forest = Forest(features, np.ones(600, bool), rng.normal(size=20)[key, None], 32, 0.6, 2, rng)
    weights = forest.weights(forest.leaves, np.arange(600)).toarray()
    np.testing.assert_allclose(weights.sum(1), 1)
    assert not weights.diagonal().any()
    assert (weights * (key[:, None] == key)).sum(1).mean() > 0.85
