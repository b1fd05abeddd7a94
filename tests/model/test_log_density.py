from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import ddde
from ddde.model import exporting
from tests.samples import ROOT, shop

pytestmark = pytest.mark.conditionals_steps(10)


def numbers(count, seed):
    """Make a column of each kind of number: far from 0, a count, often 0, often blank, and constant."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 3)).cumsum(1)
    columns = {
        "far": 1e6 + 100 * x[:, 0],
        "count": rng.poisson(3, count),
        "zero": np.where(rng.random(count) < 0.3, 0, x[:, 1]),
        "blank": np.where(rng.random(count) < 0.1, np.nan, x[:, 2]),
    }
    return pd.DataFrame(columns).assign(constant=2.5).astype(float)


@pytest.fixture
def odd_rows():
    rows = numbers(24, 1)
    rows.iloc[0, 0] = rows.iloc[1, 2] = rows.iloc[2, 4] = np.nan
    rows.iloc[3, 4] = 7.0
    rows.iloc[0, 3] = rows.iloc[1, 0] = np.inf
    return rows


@pytest.mark.parametrize("method", ["auto", "mixture"])
def test_the_module_scores_as_the_model_does_in_any_shape(few_steps, odd_rows, method):
    model = ddde.DDDE(method, 0).fit(numbers(400, 0))
    module, rows = model.to_module(), torch.tensor(odd_rows.to_numpy())
    expected = model.score_samples(odd_rows)
    np.testing.assert_allclose(module(rows.view(2, 3, 4, 5)).flatten(), expected, atol=1e-4)
    np.testing.assert_allclose(torch.func.vmap(module)(rows), expected, atol=1e-4)
    ordinary = rows[4:].clone().requires_grad_()
    (slope,) = torch.autograd.grad(model.log_prob(ordinary).sum(), ordinary)
    mapped = torch.func.vmap(torch.func.grad(module))(rows[4:])
    np.testing.assert_allclose(mapped, slope, atol=1e-3)


def test_a_distributions_draws_follow_it_and_torchs_seed(few_steps):
    rows = np.random.default_rng(0).normal([10, -3], [2, 0.1], (800, 2))
    distribution = ddde.DDDE("mixture", 0).fit(rows).distribution()
    torch.manual_seed(0)
    drawn = distribution.sample((100, 30))
    assert drawn.shape == (100, 30, 2) and distribution.sample().shape == (2,)
    entropy = np.log(2 * np.pi * np.e * 0.2)
    assert -distribution.log_prob(drawn).mean() == pytest.approx(entropy, abs=0.15)
    torch.manual_seed(0)
    assert torch.equal(distribution.sample((100, 30)), drawn)


@pytest.mark.parametrize("name", ["model.pt2", "model.onnx"])
def test_an_exported_file_scores_new_rows_and_names_no_path(cli, few_steps, odd_rows, name):
    model = ddde.DDDE(random_state=0).fit(numbers(400, 0))
    model.save("model")
    cli("export", "model", "-o", name)
    for rows in (odd_rows, odd_rows[5:6]):
        if name.endswith(".onnx"):
            [found] = onnxruntime.InferenceSession(name).run(None, {"rows": rows.to_numpy()})
        else:
            found = torch.export.load(name).module()(torch.tensor(rows.to_numpy()))
        np.testing.assert_allclose(found, model.score_samples(rows), atol=1e-3)
    assert str(ROOT).encode() not in Path(name).read_bytes()


def test_a_file_that_disagrees_is_not_written(cli, few_steps, monkeypatch):
    ddde.DDDE("mixture", 0).fit(np.random.default_rng(0).normal(size=(99, 2))).save("model")
    monkeypatch.setattr(exporting, "_as_pt2", lambda *_: lambda rows: rows[:, 0])
    assert "differs from the model" in cli("export", "model", "-o", "model.pt2", fails=True)
    assert not Path("model.pt2").exists()


def test_a_model_of_more_than_numbers_is_refused_with_the_column(cli, few_steps):
    ddde.DDDE("mixture", 0).fit(shop().assign(size=["S", "M"] * (len(shop()) // 2))).save("model")
    assert "is of the kind category" in cli("export", "model", "-o", "model.pt2", fails=True)
