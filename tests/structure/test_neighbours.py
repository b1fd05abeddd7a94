import numpy as np

from ddde.structure.neighbours import Forest, Neighbours


def test_neighbours_share_the_key_and_leave_the_row_itself_out():
    rng = np.random.default_rng(0)
    key = rng.integers(20, size=600)
    features = np.column_stack([key, rng.normal(size=600)])
    neighbours = Neighbours(
        features, rng.normal(size=20)[key], True, False, Forest(32, 0.6, 2), rng
    )
    weights = neighbours.in_leaves(features, np.arange(600)).toarray()
    np.testing.assert_allclose(weights.sum(1), 1)
    assert not weights.diagonal().any()
    assert (weights * (key[:, None] == key)).sum(1).mean() > 0.85


def test_a_level_that_comes_in_turn_is_told_by_the_rows_beside_it():
    rng = np.random.default_rng(0)
    levels = np.arange(600.0) % 5
    rows = np.arange(3, 600, 7)
    holed = np.where(np.isin(np.arange(600), rows), np.nan, levels)
    features = rng.normal(size=(600, 2))
    weights = Neighbours(features, holed, False, True, Forest(32, 0.6, 2), rng).in_leaves(
        features[rows], rows
    )
    assert ((weights @ np.eye(5)[levels.astype(int)]).argmax(1) == levels[rows]).all()
