import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import is_outlier_detector
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ddde
from ddde.training.data import toys

pytestmark = pytest.mark.conditionals_steps(10)

NORMAL = -0.5 * np.log(2 * np.pi * np.e)


def normal(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def test_scikit_learn_checks(few_steps):
    results = check_estimator(ddde.DDDE(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.filterwarnings("ignore:More than 1% are false alarms")
def test_scikit_learns_checks_for_outlier_detectors(few_steps):
    by_design = {
        "check_outliers_train": "score_samples is the log-density, and not the anomaly score",
        "check_outliers_fit_predict": "predict flags at a false-alarm rate, and not a share of the rows",
    }
    detector = ddde.AnomalyDetector()
    results = check_estimator(detector, on_skip=None, expected_failed_checks=by_design)
    assert (
        is_outlier_detector(detector) and sum(each["status"] == "passed" for each in results) > 35
    )


def test_in_a_pipeline_and_a_search():
    pipeline = make_pipeline(StandardScaler(), ddde.DDDE(random_state=0))
    search = GridSearchCV(pipeline, {"ddde__critic": [True, False]}, cv=2).fit(normal(120, 2))
    assert search.best_score_ == pytest.approx(2 * NORMAL, abs=0.4)


def test_is_repeatable_and_quiet(tmp_path, capfd, recwarn):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    rows, before = normal(150, 2), states()
    first, second = (
        ddde.DDDE(random_state=3).fit(X) for X in (rows, torch.tensor(rows, requires_grad=True))
    )
    ddde.DDDE().fit(rows[:40]).sample(3)
    np.testing.assert_array_equal(first.score_samples(rows), second.score_samples(rows))
    assert states() == before
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list


def test_rescaling_shifts_by_the_jacobian():
    rows, scale = normal(300, 3), np.array([1e-8, 1, 1e12])
    plain = ddde.DDDE(random_state=0).fit(rows).score_samples(rows)
    scaled = ddde.DDDE(random_state=0).fit(rows * scale).score_samples(rows * scale)
    np.testing.assert_allclose(scaled + np.log(scale).sum(), plain, atol=0.02)


AWKWARD = {
    "heavy tails": lambda x: x / normal(*x.shape, seed=9),
    "a constant column": lambda x: x * [1, 1, 0] + 7,
    "a copied column": lambda x: x[:, [0, 1, 0]],
    "mostly duplicates": lambda x: np.where(np.arange(len(x))[:, None] % 10, x[0], x),
    "all the same": lambda x: 0 * x,
    "rounded": np.rint,
    "one column": lambda x: x[:, :1],
}


@pytest.mark.parametrize("change", AWKWARD.values(), ids=AWKWARD)
def test_awkward_data_gets_finite_bounded_densities(change):
    rows = change(normal(400, 3))
    model = ddde.DDDE(random_state=0).fit(rows[:300])
    scores = model.score_samples(rows[300:])
    assert np.isfinite(scores).all()
    # No column can be resolved more finely than 1e-4 of its scale.
    assert scores.max() < 10 * rows.shape[1]
    assert model.score(rows[300:] + 1e4) < scores.mean()
    assert np.isfinite(model.sample(100)).all()


def test_a_tightly_predicted_column_keeps_falling_with_distance():
    x, noise = normal(600, 2).T
    model = ddde.DDDE("chain", random_state=0).fit(np.column_stack([x, x + 1e-3 * noise]))
    assert (
        np.diff(model.score_samples([[0, 10.0**power] for power in range(2, 30, 3)])) < -1
    ).all()


def test_rounding_buys_no_likelihood():
    rows = np.rint(2 * normal(1500, 2))
    assert (
        ddde.DDDE(random_state=0).fit(rows[:500]).score(rows[500:])
        < 2 * (NORMAL - np.log(2)) + 0.15
    )


@pytest.mark.parametrize("rows", [30, 400])
def test_one_wild_training_row_costs_little(rows):
    train, test = normal(rows, 3), normal(1000, 3, seed=1)
    train[rows // 2, 1] = 1e15
    assert ddde.DDDE(random_state=0).fit(train).score(test) > 3 * NORMAL - (
        1.5 if rows == 30 else 0.2
    )


def test_fewer_rows_than_columns():
    model = ddde.DDDE(random_state=0).fit(normal(30, 200))
    assert 200 * (NORMAL - 0.45) < model.score(normal(200, 200, seed=1)) < 200 * NORMAL
    assert "reference alone" in model.notes_[0]


def test_the_joint_critic_is_kept_where_it_helps():
    rng = np.random.default_rng(0)
    model = ddde.DDDE("mixture", random_state=0).fit(rng.random((6000, 3)))
    assert not model.notes_
    assert model.model_.density.normaliser.stderr < 0.01
    assert -0.15 < model.score(rng.random((4000, 3))) < 0.01


def test_an_untrusted_normaliser_is_never_called_a_density(cli):
    rng = np.random.default_rng(0)
    np.save("wide.npy", toys.random_mixture(128, rng).sample(1000, rng))
    printed = cli(
        "fit",
        "wide.npy",
        "-o",
        "run",
        "--model.method=paper",
        "--model.hidden=[128,128]",
        "--trainer.max_epochs=12",
    )
    assert "unnormalised" in printed
    assert "NLL" not in printed + cli("test", "run").upper()
    cli("score", "run", "wide.npy", "-o", "out.csv")
    assert "log_density" not in pd.read_csv("out.csv")
    assert "unnormalised_log_score" in pd.read_csv("out.csv")
    with pytest.raises(ValueError, match="no log-density"):
        ddde.load("run").score_samples(pd.DataFrame(normal(2, 128)))


def test_scoring_a_saved_model_loads_neither_lightning_nor_wandb(detector):
    detector.save("model")
    program = (
        "import sys, ddde; model = ddde.load('model'); model.detect(model.sample(3));"
        "assert not {'lightning', 'wandb'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ["paper", "mixture", "chain"])
def test_a_model_trained_on_a_gpu_loads_on_a_cpu(method):
    torch.cuda.reset_peak_memory_stats()
    ddde.DDDE(method, random_state=0).fit(normal(1000, 2)).save("model")
    assert torch.cuda.max_memory_allocated() > 0
    model = ddde.load("model")
    assert model.model_.density.device.type == "cpu"
    assert np.median(model.score_samples(normal(500, 2, seed=1))) > 2 * NORMAL


@pytest.mark.parametrize("bad", ["rows.csv", np.zeros(9), [["a", "b"]] * 9])
def test_bad_arrays_raise_the_packages_error(bad):
    with pytest.raises(ddde.InputError):
        ddde.DDDE().fit(bad)


def test_pandas_own_missing_value_is_a_blank(few_steps):
    rows = normal(120, 2)
    model = ddde.DDDE(random_state=0).fit(rows)
    holed = pd.DataFrame({"a": pd.Series([pd.NA, 1.0], dtype=object), "b": [0.0, 0.0]})
    expected = model.score_samples([[np.nan, 0.0], [1.0, 0.0]])
    np.testing.assert_array_equal(model.score_samples(holed), expected)
    answer = model.conditional(rows[:2], 0)
    np.testing.assert_array_equal(answer.log_prob(holed["a"]), answer.log_prob([np.nan, 1.0]))


def test_measures_that_save_nothing_keep_columns_that_look_personal():
    rng = np.random.default_rng(0)
    who = rng.integers(4, size=400)
    people = pd.DataFrame(
        {"noise": rng.normal(size=400), "email": [f"{i}@example.org" for i in who]}
    )
    assert ddde.mutual_information(people, 5 * who + rng.normal(size=400), 0).value > 1
    labels = np.where(np.arange(400) == 0, (who + 1) % 4, who)
    letters = people.assign(email=np.array([*"abcd"])[who]).rename(columns={"email": "letter"})
    weights, expected = (ddde.density_weights(each, labels, 0) for each in (people, letters))
    np.testing.assert_allclose(weights, expected)
    assert weights[0] < 0.2
