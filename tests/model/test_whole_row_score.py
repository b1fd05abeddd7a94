import torch

from ddde.model.whole_row_score import WholeRowScore


def fitted(x):
    return WholeRowScore.fit(range(x.shape[1]), x, torch.zeros(len(x)), False, 0)


def test_the_distance_ignores_a_monotone_change_of_units_and_keeps_growing():
    x = torch.randn(2000, 3, generator=torch.Generator().manual_seed(0))
    plain, warped = (fitted(rows)(rows, torch.zeros(2000)) for rows in (x, x.exp()))
    assert abs(plain.median()) < 0.01 and torch.stack([plain, warped]).corrcoef()[0, 1] > 0.4
    far = torch.tensor([[5.0, 0, 0], [50, 0, 0], [1e12, 0, 0]])
    scores = fitted(x)(far, torch.zeros(3))
    assert scores[0] > plain.quantile(0.95) and (scores.diff() > 0).all()


def test_a_lone_row_gets_no_centre_of_its_own():
    x = torch.randn(300, 6, generator=torch.Generator().manual_seed(0))
    x[0] = torch.tensor([1.0, -1] * 3) * 1e4
    assert fitted(x)(x, torch.zeros(300)).argmax() == 0
