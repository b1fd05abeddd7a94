"""Cells that are odd but right are left alone, and no repair rests on a guess."""

import numpy as np
import pandas as pd
import pytest

import ddde
from ddde.api.checking import check_table
from ddde.api.diagnosis import orders
from ddde.schema.inference import Hints
from ddde.tasks.errors import calibration
from tests.samples import table_of


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def parcels(rng, rows=500):
    weight = rng.normal(20, 3, rows).round(2)
    return pd.DataFrame({"weight": weight, "price": (2 * weight + rng.normal(0, 1, rows)).round(2)})


def checked(table):
    return check_table(table_of(table), None, Hints(), 0)


def test_a_short_code_is_not_repaired_on_its_looks_but_a_long_word_is(rng):
    table = parcels(rng).assign(
        fuel=rng.choice(["mpfi", "spdi", "idi"], 500),
        town=rng.choice(["Salzburg", "Innsbruck", "Bregenz"], 500),
    )
    table.loc[7, "fuel"] = "mfi"
    table.loc[9, "town"] = "Insbruck"
    assert [(each.row, each.proposal.value) for each in checked(table).repairs] == [
        (9, "Innsbruck")
    ]


def test_two_values_of_a_column_are_a_list_and_no_spill(rng):
    def rooms():
        return np.where(rng.random(500) < 0.5, rng.choice(["R1", "R2", "R3", "R4"], 500), "")

    table = parcels(rng).assign(morning=rooms(), evening=rooms())
    table.loc[[3, 30, 300], ["morning", "evening"]] = ["R1, R4", ""]
    result = checked(table)
    assert not result.repairs
    assert "in the neighbouring column" not in {each.proposal.cause for each in result.findings}


@pytest.mark.parametrize("word", ["At-Large", "**"])
def test_a_word_that_recurs_among_numbers_is_said_once(rng, word):
    table = parcels(rng).astype({"price": "str"})
    table.loc[[1, 50, 99, 400], "price"] = word
    table.loc[200, "price"] = "forty"
    result = checked(table)
    assert [each.row for each in result.findings if each.probability > 0.5] == [200]
    assert f"'{word}' stands in 4 rows of 'price'" in " ".join(result.notes)


def test_a_word_of_the_next_column_is_no_level(rng):
    table = parcels(rng).assign(city=rng.choice(["Paris", "Lyon"], 500)).astype("str")
    for row in table.index[table["city"] == "Paris"][:3]:
        table.loc[row, ["price", "city"]] = table.loc[row, ["city", "price"]].to_numpy()
    result = checked(table)
    unread = [each for each in result.findings if each.column == 1 and each.probability > 0.9]
    assert len(unread) == 3 and not result.notes


def test_a_second_instrument_is_neither_overruled_nor_missed(rng):
    zone = rng.integers(1, 6, 900)
    table = parcels(rng, 900).assign(used=zone, predicted=zone)
    table.loc[:7, "predicted"] = zone[:8] % 5 + 1
    table["camera"] = np.where(rng.random(900) < 0.5, zone, np.nan)
    result = checked(table)
    assert not result.repairs and result.likely <= 16


def test_a_narrow_clean_table_has_no_likely_error(rng):
    found = ddde.check(pd.DataFrame({"a": rng.normal(50, 10, 400).round(1)}), random_state=0)
    assert (found["probability"] < 0.5).all()


def test_an_error_value_is_repaired_only_by_arithmetic(rng):
    table = parcels(rng).assign(shop=rng.choice([*"abcdefgh"], 500))
    table["fee"] = table["shop"].map(
        dict(zip("abcdefgh", [0, 0, 0, 1.5, 2, 3.5, 4, 6.5], strict=True))
    )
    table["total"] = (table["price"] + table["weight"]).round(2)
    total = table["total"][8]
    table = table.astype({"fee": "str", "total": "str"})
    table.loc[4, "fee"] = table.loc[8, "total"] = "#VALUE!"
    result = checked(table)
    assert {4, 8} <= {each.row for each in result.findings}
    assert [(each.row, each.proposal.value) for each in result.repairs] == [(8, total)]


def test_one_wrong_value_in_many_rows_does_not_vouch_for_itself(rng):
    table = parcels(rng, 1000)
    rows = rng.choice(1000, 20, replace=False)
    table.loc[rows, "price"] = 21.5
    likely = ddde.check(table, random_state=0).query("probability >= 0.5")
    assert len(set(rows) & set(likely["row"])) >= 10


def test_a_run_of_rows_in_another_unit_is_listed_with_its_true_values():
    table = orders(2000, seed=1)
    true = table["weight"][:20].copy()
    table.loc[true.index, "weight"] *= 100
    found = ddde.check(table, random_state=0).query("column == 'weight'").set_index("row")
    assert found["suggestion"][true.index].tolist() == pytest.approx(true.tolist())


def test_the_shipped_model_has_a_coefficient_for_each_piece_of_evidence(rng):
    table = parcels(rng, 100)
    table.loc[3, "price"] *= 100
    evidence = checked(table).evidence
    assert {*evidence, calibration.INTERCEPT} == set(calibration.shipped())
    assert np.isfinite(evidence).all(axis=None)


def test_a_blank_that_its_row_explains_is_not_listed_however_well_determined(rng):
    table = pd.DataFrame({"x": rng.normal(50, 10, 2500).round(2)})
    table["kind"] = rng.choice(["some", "other", "none"], 2500, p=[0.45, 0.45, 0.1])
    table["y"] = (1.37 * table["x"] + 3).round(2).mask(table["kind"] == "none")
    found = ddde.check(table, model=ddde.Imputer(0).fit(table))
    assert "blank" not in set(found["cause"])


def test_of_two_cells_that_are_blank_together_the_present_one_is_blamed_only_if_odd(rng):
    table = parcels(rng, 2000).assign(
        listings=rng.integers(100, 900, 2000), months=rng.gamma(9, 1, 2000).round(1)
    )
    table.loc[rng.random(2000) < 0.2, ["listings", "months"]] = np.nan
    table.loc[[3, 500, 900], ["listings", "months"]] = [450, np.nan]
    table.loc[[40, 41], ["listings", "months"]] = [[-999, np.nan], [450_000, np.nan]]
    blamed = ddde.check(table).query("probability > 0.5").set_index("row")["column"]
    assert blamed[[3, 500, 900, 40, 41]].tolist() == ["months"] * 3 + ["listings"] * 2


def test_a_slip_in_a_total_is_not_repaired_in_its_narrowest_term(rng):
    table = pd.DataFrame({"goods": rng.lognormal(6, 0.8, 500), "fee": rng.gamma(6, 1.5, 500)})
    table = table.round(2).eval("total = goods + fee")
    table.loc[:3, "total"] += [1, -2, 0.3, 3]
    table.loc[4, "fee"] += 100
    result = checked(table.round(2))
    assert [(each.row, table.columns[each.column]) for each in result.repairs] == [(4, "fee")]
    listed = result.frame().query("column == 'total'")
    assert {0, 1, 2, 3} <= set(listed["row"])
