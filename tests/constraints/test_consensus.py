import numpy as np

from ddde.constraints.consensus import consensus


def test_one_column_is_a_vote_by_squared_counts():
    keys = np.array([0, 0, 0, 0, 1, 1, -1])
    (found,) = consensus(keys, np.array([[5, 5, 7, np.nan, 1, 2, 3]]).T)
    np.testing.assert_allclose(found.right, [0.8, 0.8, 0.2, 0, 0.5, 0.5, 0])
    assert found.source.tolist() == [0, 0, 0, 0, -1, -1, -1]
    assert np.flatnonzero(found.outvoted).tolist() == [2, 4, 5]


def test_rows_that_are_right_elsewhere_outweigh_more_rows_that_are_not():
    values = np.array([[1, 1, 1], [1, 1, 1], [9, 2, 5], [9, 3, 6], [9, 4, 7]], float)
    assert consensus(np.zeros(5, int), values)[0].outvoted.tolist() == [
        False,
        False,
        True,
        True,
        True,
    ]
