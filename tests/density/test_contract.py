"""What every method promises, checked on one fit of each."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ddde

CENTRE, SCALE = np.array([1.7e9, -3e-6]), np.array([5e4, 1e-8])
METHODS = ["paper", "mixture", "chain", "auto"]


def banana(rows, seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, rows))
    truth = stats.norm.logpdf(x) + stats.norm.logpdf(noise) - np.log(0.5 * SCALE.prod())
    return CENTRE + SCALE * np.column_stack([x, 0.5 * x**2 + 0.5 * noise]), truth


@pytest.fixture(scope="module", autouse=True)
def _narrow_critic():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ddde.training.methods.Paper.hidden", (128, 128))
        patch.setattr("ddde.density.sizing.conditionals_steps", lambda rows, width: 10)
        yield


@pytest.fixture(scope="module", params=METHODS)
def model(request):
    return ddde.DDDE(request.param, random_state=0).fit(banana(900, 0)[0])


@pytest.fixture(scope="module")
def grid(model):
    """The model's mass in each cell of a grid in the user's units."""
    xs, ys = np.arange(-7, 7, 0.04), np.arange(-6, 14, 0.05)
    cells = np.stack(np.meshgrid(xs, ys, indexing="ij"), -1)
    density = np.exp(model.score_samples(CENTRE + SCALE * cells.reshape(-1, 2)))
    return xs + 0.02, ys + 0.025, density.reshape(len(xs), len(ys)) * 0.04 * 0.05 * SCALE.prod()


def test_integrates_to_one(grid):
    assert grid[2].sum() == pytest.approx(1, abs=0.01)


def test_is_near_the_truth_and_not_above_it(model):
    rows, truth = banana(4000, 1)
    gaps = truth - model.score_samples(rows)
    inside = gaps[np.isfinite(gaps)]
    assert len(inside) > 3980
    assert -0.01 < inside.mean() < 0.2


def test_samples_follow_the_density(model, grid):
    xs, ys, mass = grid
    drawn = (model.sample(20_000) - CENTRE) / SCALE
    joint = mass.cumsum(0).cumsum(1)
    for i in (140, 175, 200, 349):
        for j in (110, 128, 150, 399):
            assert np.mean((drawn[:, 0] < xs[i]) & (drawn[:, 1] < ys[j])) == pytest.approx(
                joint[i, j], abs=0.02
            )


def test_a_row_scores_the_same_alone(model):
    rows = banana(700, 2)[0]
    together = model.score_samples(rows)
    np.testing.assert_array_equal(model.score_samples(rows[[333, 0]]), together[[333, 0]])
    # A lone row is not padded to a block, so its products round differently.
    assert model.score_samples(rows[[699]])[0] == pytest.approx(together[699], abs=1e-5)


def test_far_rows(model):
    far = CENTRE + SCALE * np.outer([30, 1e3, 1e8, 1e100, 1e290], [1, -1])
    scores = model.score_samples(far)
    if model.method == "paper":
        assert np.isneginf(scores).all()
    else:
        assert np.isfinite(scores).all()
        assert (np.diff(scores) < 0).all()


def test_survives_saving_and_pickling(model, tmp_path):
    rows = banana(50, 3)[0]
    model.save(tmp_path / "model")
    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == [
        "model.json",
        "weights.safetensors",
    ]
    for copy in (ddde.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is ddde.DDDE
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(copy.score_samples(rows), model.score_samples(rows))
        np.testing.assert_array_equal(copy.sample(5), model.sample(5))


@pytest.mark.parametrize("method", METHODS)
def test_mixed_columns_sum_to_one_and_sample_validly(method):
    rng = np.random.default_rng(0)
    kind = rng.choice(["a", "b"], 400)
    amount = np.where(rng.random(400) < 0.4, 0, rng.normal(10 + 4 * (kind == "b"), 1.5))
    frame = pd.DataFrame({"kind": kind, "count": rng.poisson(1 + (kind == "b")), "amount": amount})
    frame.loc[:40, "amount"] = np.nan
    model = ddde.DDDE(method, random_state=0).fit(frame)

    amounts = [0, np.nan, *np.arange(-10.05, 35, 0.1)]
    cells = pd.MultiIndex.from_product(
        [["a", "b"], range(-6, 18), amounts], names=list(frame)
    ).to_frame(index=False)
    cells["mass"] = np.exp(model.score_samples(cells)) * np.where(
        cells["amount"].fillna(0) == 0, 1, 0.1
    )
    assert cells["mass"].sum() == pytest.approx(1, abs=0.015)

    drawn = model.sample(6000)
    assert set(drawn["kind"]) == {"a", "b"}
    assert drawn["count"].dtype == "int64"
    assert drawn[["count", "amount"]].min().min() >= 0
    for event in (
        "amount == 0",
        "amount != amount",
        "kind == 'b' and count == 2",
        "kind == 'a' and amount > 11",
    ):
        assert len(drawn.query(event)) / 6000 == pytest.approx(
            cells.query(event)["mass"].sum(), abs=0.025
        )
