"""What fewer than five individuals share is neither stored nor drawn."""

import os
import re
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import ddde
from ddde.schema.quantiles import Quantiles, shared_quantiles, smoothed
from tests.samples import quick_detector, seeded, shop


@seeded
@given(st.lists(st.integers(-20, 20), min_size=1, max_size=80))
def test_smoothing_keeps_the_order_and_the_common_values(numbers):
    ordered = np.sort(np.array(numbers, float))
    found = smoothed(ordered)
    common = (ordered[:, None] == ordered).sum(1) >= 5
    assert (np.diff(found) >= -1e-12).all()
    np.testing.assert_array_equal(found[common], ordered[common])


@pytest.mark.parametrize("count", [6, 50, 3000])
def test_no_quantile_is_one_rows_own(count):
    values = np.random.default_rng(count).lognormal(size=count)
    assert not np.isin(shared_quantiles(values, np.linspace(0, 1, 50)), values).any()
    assert not np.isin(Quantiles.of(values).values, values).any()
    assert not len(Quantiles.of(values).common)


@pytest.fixture(scope="module")
def staff():
    """Six payslips each. One person has a title of their own, and a salary far from all others."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "employee_id": [f"E{n:04}" for n in range(150)],
            "title": ["founder", *rng.choice(["clerk", "engineer"], 149)],
            "salary": [871_233.5, *rng.normal(50_000, 9000, 149).round(2)],
            "born": pd.Timestamp("1960")
            + pd.to_timedelta(rng.choice(14_000, 150, replace=False), "D"),
        }
    )
    return pd.concat([people.assign(hours=rng.normal(160, 8, 150).round(1)) for _ in range(6)])


def test_no_ones_own_values_are_stored_or_drawn(staff):
    model = ddde.DDDE(random_state=0).fit(staff)
    model.save("model")
    quick_detector(staff).partial_fit(staff).save("detector")
    quick_detector(staff).save("first")
    stored = "".join(path.read_text() for path in Path().glob("*/model.json"))
    assert "founder" not in stored
    assert not [each for each in {*staff["salary"]} if str(each) in stored]
    drawn = model.sample(3000)
    assert set(drawn["title"]) == {"clerk", "engineer"} and drawn["salary"].max() < 150_000
    assert drawn["born"].isin(staff["born"]).mean() < 0.04
    assert drawn["salary"].isin(staff["salary"]).mean() < 0.002
    assert drawn["salary"].std() == pytest.approx(9000, rel=0.2)


def test_baselines_lie_in_a_private_file_that_a_model_can_do_without(staff):
    quick_detector(staff).save("model")
    private = Path("model/entities.safetensors")
    assert os.name != "posix" or stat.S_IMODE(private.stat().st_mode) == 0o600
    own = staff[1:150]
    swapped = own.assign(salary=np.roll(own["salary"], 1))
    assert ddde.load("model").detect(swapped)["is_anomaly"].mean() > 0.3

    private.unlink()
    model = ddde.load("model")
    result = model.detect(swapped)
    strangers = swapped.assign(employee_id="X" + swapped["employee_id"])
    np.testing.assert_array_equal(result["score"], model.anomaly_score(strangers))
    assert result["is_anomaly"].mean() < 0.04
    assert any("entities.safetensors" in note for note in result.attrs["notes"])


def test_a_model_with_nothing_private_removes_the_earlier_ones_file(staff):
    quick_detector(staff).save("model")
    ddde.DDDE("mixture", 0, critic=False).fit(staff[["title", "hours"]]).save("model")
    assert not Path("model/entities.safetensors").exists()


def test_a_rare_level_is_drawn_with_its_own_values():
    rng = np.random.default_rng(3)
    grade = np.where(np.arange(1500) % 200, rng.choice(["a", "b"], 1500), "top")
    pay = pd.Series(grade).map({"a": 30, "b": 60, "top": 400}) * rng.lognormal(0, 0.1, 1500)
    model = ddde.DDDE(random_state=0).fit(pd.DataFrame({"grade": grade, "pay": pay.round(2)}))
    for drawn in (
        model.sample(200, where={"grade": "top"}),
        model.sample(200, given=pd.DataFrame({"grade": ["top"]})),
    ):
        assert 330 < drawn["pay"].median() < 470


def test_a_lone_value_and_a_column_of_rare_levels_are_left_out_and_scoring_goes_on():
    rows = shop(1000).assign(
        settlement=[48_250.5, *[np.nan] * 999],
        tag=[f"odd {chr(97 + n % 25)}" if n < 50 else "usual" for n in range(1000)],
    )
    model = quick_detector(rows)
    model.save("model")
    assert "48250" not in Path("model/model.json").read_text()
    assert any("'settlement'" in note for note in model.notes_)
    assert model.detect(shop(1000, 1).assign(settlement=np.nan, tag="usual")).attrs["notes"] == []


DAY = pd.Timestamp("1987-06-05")
# Each kind of column: what everyone else has, and one individual's own value.
PLANTED = {
    "among zeros": (lambda rng, n: np.zeros(n), 76_543.21),
    "among blanks": (lambda rng, n: np.full(n, np.nan), 31_337.57),
    "between two prices": (lambda rng, n: rng.choice([0.0, 1462.38], n), 731.19),
    "far out": (lambda rng, n: rng.normal(50, 9, n).round(2), 88_123.25),
    "below": (lambda rng, n: rng.lognormal(3, 1, n).round(2), -54_321.75),
    "count": (lambda rng, n: rng.poisson(2, n), 48_271),
    "level": (lambda rng, n: rng.choice(["red", "blue"], n), "zq-mauve"),
    "date among blanks": (lambda rng, n: np.full(n, pd.NaT), DAY),
    "date among one": (lambda rng, n: np.full(n, pd.Timestamp("1985-01-01")), DAY),
    "late date": (
        lambda rng, n: pd.Timestamp("1950") + pd.to_timedelta(rng.integers(0, 99, n), "D"),
        DAY,
    ),
}


def planted(rng, kinds, rows, as_entities, with_own):
    """Make a table in which one individual has a value of their own in each of some columns."""
    who = rng.permutation(np.arange(rows) // (6 if as_entities else 1))
    table = pd.DataFrame({"customer_id": [f"C{1000 + each}" for each in who]})
    table["spend"] = rng.normal(50, 9, rows).round(2)
    table["shop"] = rng.choice(["north", "south"], rows)
    for number, kind in enumerate(kinds):
        others, own = PLANTED[kind]
        column = pd.Series(others(rng, rows), dtype=object)
        table[f"x{number}"] = column.mask((who == number) & with_own, own).infer_objects()
    return table


def numbers_in(folder):
    """Gather every number that a model's shared files hold."""
    text = Path(folder, "model.json").read_text()
    written = re.findall(r"-?\d+\.?\d*(?:e[-+]?\d+)?", text)
    tensors = safetensors.numpy.load_file(Path(folder, "weights.safetensors")).values()
    return np.concatenate([np.array(written, float), *(each.ravel() for each in tensors)]), text


@pytest.mark.conditionals_steps(10)
@pytest.mark.parametrize("seed", range(8))
def test_one_individuals_value_is_in_no_file_and_no_drawn_row(seed, few_steps):
    rng = np.random.default_rng(seed)
    kinds = rng.permutation([*PLANTED])[: 4 if seed % 2 else None]
    as_entities, at_first = seed // 2 % 2, seed < 4
    model = ddde.AnomalyDetector(seed).fit(planted(rng, kinds, 360, as_entities, at_first))
    model.save("fitted")
    model.partial_fit(planted(rng, kinds, 360, as_entities, True)).save("updated")
    for folder in ("fitted", "updated"):
        numbers, text = numbers_in(folder)
        drawn = ddde.load(folder).sample(1000)
        for number, own in enumerate(PLANTED[kind][1] for kind in kinds):
            assert own not in {*drawn[f"x{number}"]}
            if isinstance(own, str):
                assert own not in text
                continue
            # A mean with four zeros, or with four of one date, would tell it too.
            value = own.timestamp() if own is DAY else own
            usual = pd.Timestamp("1985-01-01").timestamp() if own is DAY else 0
            for telling in (value, (value + 4 * usual) / 5):
                assert not np.isclose(numbers, telling, rtol=2e-7, atol=0).any(), (folder, own)


@seeded
@given(
    st.lists(st.integers(0, 3), min_size=40, max_size=80), st.integers(0, 4), st.floats(1e3, 1e9)
)
def test_exposed_values_have_no_effect_on_the_smoothed_ones(numbers, count, own):
    usual = np.sort(np.array([*numbers, *[0, 1, 2, 3] * 5], float))
    found = smoothed(np.append(usual, own + np.arange(count)))
    np.testing.assert_array_equal(found, np.append(usual, [3] * count))


@pytest.mark.parametrize("others", ["two prices", "spread"])
def test_an_individual_does_not_hide_among_their_own_rows(others, few_steps):
    rng = np.random.default_rng(0)
    table = planted(rng, [], 600, True, False)
    table["fee"] = (
        rng.choice([0.0, 10.0], 600) if others == "two prices" else table["spend"][::-1].values
    )
    table.loc[table["customer_id"] == "C1009", "fee"] = 7101.5 + np.arange(6)
    for seed in range(3):
        ddde.AnomalyDetector(seed, entity="customer_id").fit(table).save("model")
        numbers = numbers_in("model")[0]
        assert not ((numbers > 7101) & (numbers < 7107)).any()
        assert not ddde.load("model").sample(2000)["fee"].between(7000, 7200).any()
