from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddde
from tests.samples import assert_valid, expenses, invoices

ROWS = 1200


def fitted(rows, kind=ddde.DDDE, **options):
    return kind(random_state=0, method="mixture", critic=False, **options).fit(rows)


@pytest.fixture(scope="module")
def billing():
    return fitted(invoices(), ddde.AnomalyDetector)


def test_rules_are_listed_kept_and_stored(billing):
    said = " ".join(billing.notes_)
    for rule in (
        "town determines region",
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
    assert {
        each.kind
        for each in fitted(expenses(ROWS, 0).drop(columns="paid").join(noise)).model_.constraints
    } == {"unique key"}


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
    assert reasons.str.contains("breaks the rule that total = goods").any()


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


@pytest.mark.parametrize("total", [12.0, 15.0, 450.0])
def test_the_terms_of_a_given_total_stay_within_their_bounds(billing, total):
    drawn = billing.sample(given=pd.DataFrame({"total": [total] * 100}))
    assert_valid(drawn)
    for marginal in billing.model_.constraints.marginals:
        values = drawn[marginal.field]
        assert values[values != 0].between(marginal.low, marginal.high).all(), marginal.field


@pytest.mark.parametrize("given", [{"total": 3.0}, {"total": 900.0}, {"paid": 600.0}])
def test_a_given_value_that_the_bounds_cannot_make_breaks_no_rule_and_no_floor(billing, given):
    drawn = billing.sample(given=pd.DataFrame([given] * 50))
    assert_valid(drawn)
    assert drawn.select_dtypes("number").min().min() >= 0


def test_a_product_is_solved_for_a_factor():
    drawn = fitted(invoices()[["pieces", "price", "goods"]]).sample(50, where={"goods": 100})
    np.testing.assert_allclose(drawn["pieces"] * drawn["price"], 100, atol=0.006)


def test_the_search_for_a_given_total_leaves_unrelated_numbers_as_they_were_drawn(monkeypatch):
    terms = np.random.default_rng(0).lognormal(3, 0.5, (400, 4)).round(2)
    table = pd.DataFrame(terms, columns=list("abcd")).eval("total = a + b").eval("other = c + d")
    model = ddde.DDDE(random_state=0, method="mixture", critic=False).fit(table.round(2))
    given = pd.DataFrame({"total": [400.0] * 50})
    searched = model.sample(given=given, random_state=0)
    monkeypatch.setattr("ddde.tasks.sampling.completion.SEARCH_STEPS", 0)
    drawn = model.sample(given=given, random_state=0)
    assert (searched["c"] == drawn["c"]).mean() > 0.9
