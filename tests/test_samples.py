"""Drawn rows: the rules that they keep, and how they are written and steered."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ddde
from ddde.schema.rules.margins import Quantiles
from tests.samples import BRIEF, expenses, shop

ROWS = 1200


def fitted(rows, kind=ddde.DDDE, **options):
    return kind(random_state=0, method="mixture", critic=False, **options).fit(rows)


def invoices(count=ROWS):
    rng = np.random.default_rng(0)
    town, pieces = rng.integers(0, 40, count), rng.integers(1, 9, count)
    rows = pd.DataFrame({"town": [f"T{t}" for t in town], "region": [f"R{t % 7}" for t in town]})
    rows = rows.assign(pieces=pieces, price=rng.lognormal(3, 0.4, count).round(2))
    rows["goods"] = (rows["pieces"] * rows["price"]).round(2)
    rows["tax"] = (0.19 * rows["goods"]).round(2)
    rows["post"] = np.where(rng.random(count) < 0.9, 0, rng.uniform(3, 9, count).round(2))
    rows["rebate"] = rng.uniform(0, 5, count).round(2)
    fee = rng.choice([0.3, 0.8, 2.5], count)
    rows["total"] = (rows.eval("goods + tax + post - rebate") + fee).round(2)
    rows["paid"] = (rows["total"] * rng.beta(6, 1, count)).round(2)
    return rows


def assert_valid(rows):
    assert (rows["region"] == "R" + (rows["town"].str[1:].astype(int) % 7).astype(str)).all()
    np.testing.assert_allclose(rows["goods"], rows["pieces"] * rows["price"], atol=0.006)
    np.testing.assert_allclose(rows["tax"], 0.19 * rows["goods"], atol=0.006)
    assert set(rows.eval("total - goods - tax - post + rebate").round(2)) <= {0.3, 0.8, 2.5}
    assert (rows["paid"] <= rows["total"]).all() and rows["rebate"].between(0, 5.1).all()


@pytest.fixture(scope="module")
def billing():
    return fitted(invoices(), ddde.AnomalyDetector)


def test_rules_are_listed_kept_and_stored(billing):
    said = " ".join(billing.notes_)
    for rule in (
        "town decides region",
        "goods = pieces x price",
        "tax = 0.19 x goods",
        "paid is at most total",
    ):
        assert rule in said
    assert "total = goods + tax + post - rebate + one of 3 usual amounts" in said
    assert_valid(billing.sample(2000))
    billing.save("model")
    pd.testing.assert_frame_equal(ddde.load("model").sample(50), billing.sample(50))


def test_unrelated_columns_have_no_rules():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.poisson([0.1, 0.3, 1, 2, 5, 20], (ROWS, 6))).add_prefix("n")
    assert fitted(expenses(ROWS, 0).join(noise)).model_.schema.rules.relations == []


def test_a_rule_with_exceptions_has_about_as_many_in_samples():
    parts = pd.DataFrame(
        np.random.default_rng(0).lognormal(3, 0.5, (ROWS, 2)).round(2), columns=["a", "b"]
    )
    drawn = fitted(
        parts.assign(total=(parts.sum(axis=1) + (parts.index % 20 == 0) * parts["a"]).round(2))
    ).sample(4000)
    assert np.isclose(drawn["total"], drawn["a"] + drawn["b"]).mean() == pytest.approx(
        0.95, abs=0.015
    )


def test_score_and_check_cite_a_broken_rule(billing):
    rows = invoices()[:200]
    true = rows.loc[3, "total"]
    rows.loc[3, "total"] += 40
    result = billing.detect(rows).loc[3]
    assert result["is_anomaly"] and "(breaks total = goods + tax" in result["expected"]
    assert float(result["expected"].split()[0]) == pytest.approx(true, abs=2.3)
    reasons = ddde.check(rows, billing).query("row == 3")["reason"]
    assert reasons.str.contains("breaks total = goods").any()


def test_common_values_grids_bounds_and_sentinels_survive():
    rng = np.random.default_rng(0)
    rows = shop(ROWS).assign(
        hours=np.where(rng.random(ROWS) < 0.5, 40, rng.integers(10, 70, ROWS)),
        fare=np.where(
            rng.random(ROWS) < 0.9,
            rng.integers(6, 2000, ROWS) / 2,
            rng.uniform(3, 1000, ROWS).round(2),
        ),
        percent=(100 * rng.beta(2, 0.8, ROWS)).round(3),
        level=np.where(rng.random(ROWS) < 0.15, -200, rng.normal(110, 20, ROWS).round()),
    )
    drawn = fitted(rows).sample(5000)
    assert (drawn["hours"] == 40).mean() == pytest.approx((rows["hours"] == 40).mean(), abs=0.025)
    assert (drawn["fare"] % 0.5 == 0).mean() == pytest.approx(0.9, abs=0.03)
    assert drawn["percent"].between(0, 100).all()
    assert set(drawn["level"][drawn["level"] < 30]) == {-200}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(1, 30)), min_size=3, max_size=40))
def test_quantiles_give_common_values_their_exact_share(pairs):
    values = np.repeat(*np.array(pairs).T).astype(float)
    drawn = Quantiles.of(values)((np.arange(len(values)) + 0.5) / len(values))
    assert (
        np.diff(drawn) >= 0
    ).all() and values.min() <= drawn.min() <= drawn.max() <= values.max()
    for value, count in zip(*np.unique(values, return_counts=True), strict=True):
        assert count < 5 or count <= (drawn == value).sum() <= count + 2


def test_a_frame_comes_back_in_its_own_types_and_span():
    rows = expenses(600, 0).astype({"kind": "category", "items": "int16", "amount": "float32"})
    rows = rows.assign(
        booked=rows["booked"].dt.tz_localize("Europe/Berlin"),
        paid=rows["paid"].dt.tz_localize("Europe/Berlin"),
        month=rows["booked"].dt.month,
        whole=rows["items"] * 7.0 + 1,
        wait=pd.to_timedelta(rows["age"].round(), "min"),
        number=np.arange(600) + 1000,
    )
    drawn = fitted(rows).sample(1000)
    assert [kind.kind for kind in drawn.dtypes] == [kind.kind for kind in rows.dtypes]
    assert [str(drawn[name].dtype) for name in ("kind", "items", "amount")] == [
        "category",
        "int16",
        "float32",
    ]
    assert str(drawn["booked"].dt.tz) == "Europe/Berlin"
    assert drawn["booked"].between(rows["booked"].min(), rows["booked"].max()).all()
    assert (
        drawn["booked"].dt.date.nunique() > 50
        and (drawn["month"] == drawn["booked"].dt.month).all()
    )
    assert drawn["number"].is_unique and drawn["number"].min() > rows["number"].max()


def test_a_file_comes_back_in_its_date_formats(cli):
    rng, start = np.random.default_rng(0), expenses(500, 0)["booked"]
    end = (start + pd.to_timedelta(rng.integers(30, 99, 500), "D")).dt.strftime("%Y-%m-%d")
    born = pd.Timestamp("1960-01-01") + pd.to_timedelta(rng.integers(0, 14_000, 500), "D")
    shop(500).assign(
        day=start.dt.strftime("%d.%m.%Y"),
        clock=start.dt.strftime("%H:%M"),
        end=end.mask(end.index % 3 == 0, "9999-12-31"),
        born=born.strftime("%d.%m.%Y"),
    ).to_csv("rows.csv", index=False)
    cli("fit", "rows.csv", "-o", "model", *BRIEF)
    cli("sample", "model", "--seed=0", "-o", "drawn.csv")
    drawn = pd.read_csv("drawn.csv")
    assert drawn["day"].str.fullmatch(r"\d\d\.0[12]\.2024").all()
    assert drawn["clock"].str.fullmatch(r"\d\d:\d\d").all()
    assert drawn["born"].str.fullmatch(r"\d\d\.\d\d\.(19[5-9]\d|200\d)").all()
    assert (drawn["end"] == "9999-12-31").mean() == pytest.approx(1 / 3, abs=0.08)
    assert drawn["end"].str.fullmatch(r"2024-\d\d-\d\d|9999-12-31").all()
    cli(
        "sample",
        "model",
        "--seed=0",
        "--where",
        "day=2025-06-02..2025-06-03",
        "shop=north",
        "-o",
        "drawn.csv",
        "-n",
        100,
    )
    assert set(pd.read_csv("drawn.csv").eval("day + shop")) == {
        "02.06.2025north",
        "03.06.2025north",
    }
    cli("fill", "rows.csv", "--model", "model", "-o", "filled.csv")
    assert pd.read_csv("filled.csv")["end"].equals(pd.read_csv("rows.csv")["end"])


@pytest.fixture(scope="module")
def mixture():
    """Around (0, 0, 0), or in a twentieth of the rows (3, 3, 3); x and y have correlation 0.8 within each."""
    rng = np.random.default_rng(0)
    far = rng.random(106_000) < 0.05
    points = rng.multivariate_normal([0, 0, 0], [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]], len(far))
    rows = pd.DataFrame(points + 3 * far[:, None], columns=[*"xyz"]).assign(
        part=np.where(far, "far", "near")
    )
    return ddde.DDDE(random_state=0).fit(rows[:6000]), rows[6000:]


@pytest.mark.full_fit
@pytest.mark.parametrize(
    ("where", "event"),
    [
        ({"x": (0, None)}, "x >= 0"),
        ({"part": "far"}, "part == 'far'"),
        ({"x": 2.2}, "2.1 < x < 2.3"),
        ({"x": (4.5, 6)}, "4.5 <= x <= 6"),
        ({"x": (1.5, None), "z": (2, None)}, "x >= 1.5 and z >= 2"),
        ({"y": (None, -1), "x": (-1, 9), "part": ["near", "far"]}, "y <= -1 and x >= -1"),
    ],
)
def test_conditional_draws_match_the_true_conditional(mixture, where, event):
    model, rows = mixture
    drawn, true = model.sample(3000, where=where), rows.query(event)
    assert len(drawn.query(event)) == 3000
    assert (drawn["part"] == "far").mean() == pytest.approx(
        (true["part"] == "far").mean(), abs=0.07
    )
    for name in "yz":
        assert stats.ks_2samp(drawn[name], true[name]).statistic < 0.1


def test_one_cell_alone_gets_what_all_together_get(detector):
    network, x = (
        detector.model_.conditionals,
        detector.model_.schema.encode(detector._values(expenses(20, 1))).x,
    )
    x = torch.as_tensor(x).float()
    known = network.known(x) & (torch.rand(20, network.cells, generator=torch.manual_seed(0)) < 0.7)
    for cell in range(network.cells):
        together = network.parameters_of(network(x, known), cell, slice(None))
        torch.testing.assert_close(network.of_cell(x, known, cell), together, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "where",
    [{"region": "R3"}, {"town": "T5", "pieces": 2}, {"total": (200, 260)}, {"total": 99.99}],
)
def test_steered_rows_keep_the_rules(billing, where):
    drawn = billing.sample(100, where=where)
    assert_valid(drawn)
    for name, value in where.items():
        assert (
            drawn[name].between(*value) if isinstance(value, tuple) else drawn[name] == value
        ).all()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (["town=Atlantis"], "is never 'Atlantis'"),
        (["price=-9..-1"], "No row can have price"),
        (["pieces=2.5"], "whole numbers"),
        (["price=9..3"], "starts above its end"),
        (["price=cheap"], "cannot be read"),
        (["price="], "never blank"),
        (["colour=red"], "is missing"),
        (["price"], "write COLUMN=VALUE"),
        (["town=T1", "region=R2"], "breaks a rule"),
        (["paid=200..", "total=..50"], "breaks a rule"),
    ],
)
def test_an_impossible_condition_is_refused(cli, billing, where, message):
    billing.save("model")
    assert message in cli("sample", "model", "--where", *where, "-o", "drawn.csv", fails=True)
    assert not Path("drawn.csv").exists()


def test_given_rows_are_completed_and_their_cells_kept(cli, billing):
    billing.save("model")
    Path("some.csv").write_text("note,Town,price\nfirst,T8,20.50\nsecond,,7\nthird,T12,\n")
    cli("sample", "model", "--given", "some.csv", "-n", 20, "--seed=0", "-o", "drawn.csv")
    drawn = pd.read_csv("drawn.csv")
    assert_valid(drawn)
    assert drawn["note"].tolist() == ["first"] * 20 + ["second"] * 20 + ["third"] * 20
    assert set(drawn["town"][:20]) == {"T8"} and drawn["town"][20:40].nunique() > 5
    assert Path("drawn.csv").read_text().count(",20.50,") >= 20
    assert billing.sample(given=pd.DataFrame({"town": ["T8", "T9"]}))["region"].tolist() == [
        "R1",
        "R2",
    ]


@pytest.mark.parametrize("price", [0.5, 7.0, 500.0])
def test_a_given_cell_far_from_the_usual_still_keeps_the_rules(billing, price):
    drawn = billing.sample(given=pd.DataFrame({"price": [price] * 200}))
    assert_valid(drawn)
    assert (drawn["price"] == price).all() and drawn["pieces"].between(1, 9).all()


@pytest.mark.parametrize("goods", [5.0, 2000.0])
def test_a_given_product_far_from_the_usual_has_factors_that_make_it(billing, goods):
    drawn = billing.sample(given=pd.DataFrame({"goods": [goods] * 200}))
    np.testing.assert_allclose(drawn["price"], goods / drawn["pieces"], atol=0.006)


def test_the_report_sets_drawn_rows_beside_real_ones(cli):
    rows = invoices(600).rename(columns={"town": "<b>$town$"})
    fitted(rows).save("model")
    rows.to_csv("real.csv", index=False)
    rows[::-1].to_csv("other.csv", index=False)
    assert "nearer to a training row" in cli(
        "sample", "model", "--seed=0", "-o", "drawn.csv", "--report", "page.html", "real.csv"
    )
    page = Path("page.html").read_text()
    assert "&lt;b&gt;$town$ decides region" in page and page.count("<img") == 3
    assert "not measured" in cli(
        "sample", "model", "other.csv", "--seed=0", "-o", "drawn.csv", "--report", "page.html"
    )
    assert "does not hold" in cli("sample", "model", "--report", "page.html", fails=True)
    assert "also an input" in cli(
        "sample", "model", "real.csv", "-o", "real.csv", "--report", "page.html", fails=True
    )


def test_calendar_columns_and_other_dates_agree_with_the_date():
    rows = expenses(600, 0)[["booked", "paid", "amount"]]
    times = rows["booked"].dt
    model = fitted(rows.assign(day=times.day, weekday=times.day_name()))
    drawn = model.sample(200, where={"day": 15})
    assert (drawn["booked"].dt.day == 15).all() and (drawn["day"] == 15).all()
    assert (drawn["booked"].dt.day_name() == drawn["weekday"]).all()
    drawn = model.sample(given=rows[["paid"]])
    assert (drawn["paid"] - drawn["booked"]).dt.total_seconds().between(0, 1200).all()
    clock = fitted(shop(600).assign(start=times.strftime("%H:%M"))).sample(500)["start"]
    assert clock.str[:2].astype(int).between(8, 19).mean() > 0.95


def test_a_product_is_solved_for_a_factor():
    drawn = fitted(invoices()[["pieces", "price", "goods"]]).sample(50, where={"goods": 100})
    np.testing.assert_allclose(drawn["pieces"] * drawn["price"], 100, atol=0.006)
