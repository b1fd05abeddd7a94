"""Every command keeps a stated rule."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddde
from tests.samples import BRIEF, loans, quick_detector, shop

RULES = """\
columns:
  loan id: {unique: true, pattern: "L[0-9]{5}"}
  amount: {maximum: 70}
  country: {enum: [France, Italy]}
rules:
  - status <> 'open' or fee < 5
  - closed - opened <= 30
"""


def keeps(rows):
    days = (pd.to_datetime(rows["closed"]) - pd.to_datetime(rows["opened"])).dt.days
    cheap = (rows["status"] != "open") | ~(rows["fee"] >= 5)
    return ~(rows["amount"] > 70) & (rows["country"] != "Portugal") & cheap & ~(days > 30)


@pytest.fixture(scope="module")
def detector():
    return quick_detector(loans())


@pytest.fixture(autouse=True)
def _files(_own_folder, detector):
    detector.save("model")
    Path("rules.yaml").write_text(RULES)
    loans(200, seed=1).to_csv("loans.csv", index=False)


@pytest.mark.parametrize("count", [3, 200])
@pytest.mark.parametrize("model", [(), ("--model", "model")])
def test_check_lists_every_row_that_breaks_a_rule(cli, model, count):
    rows = loans(200, seed=1)[:count]
    rows.to_csv("loans.csv", index=False)
    gate = ("--rules", "rules.yaml", "--fail-on", "rule", "--summary", "summary.json")
    cli("check", "loans.csv", *model, *gate, "-o", "cells.csv", status=3)
    assert set(rows.index[~keeps(rows)] + 1) <= set(pd.read_csv("cells.csv")["row"])
    broken = json.loads(Path("summary.json").read_text())["broken_rules"]
    assert {each["rule"]: each["rows"] for each in broken}.get("amount is at most 70", 0) == sum(
        rows["amount"] > 70
    )


def test_check_passes_a_file_that_keeps_the_rules_and_fails_on_a_likely_finding(cli):
    rows = loans(400, seed=1).loc[keeps]
    rows.to_csv("loans.csv", index=False)
    gate = ("--model", "model", "--fail-on", "rule", "--fail-on", "finding", "-o", "cells.csv")
    assert "Every row keeps the 6 stated rules" in cli(
        "check", "loans.csv", "--rules", "rules.yaml", *gate
    )
    rows.assign(total=np.r_[-1, rows["total"][1:]]).to_csv("loans.csv", index=False)
    cli("check", "loans.csv", "--rules", "rules.yaml", *gate, status=3)
    assert "needs stated rules" in cli("check", "loans.csv", *gate, fails=True)


def test_score_flags_exactly_the_rows_that_break_a_rule_as_broken(cli):
    cli(
        "score",
        "model",
        "loans.csv",
        "--rules",
        "rules.yaml",
        "--fail-on",
        "rule",
        "-o",
        "out.csv",
        "--report",
        "r.html",
        status=3,
    )
    scored = pd.read_csv("out.csv")
    assert (scored["broken_rules"].isna() == keeps(scored)).all()
    assert scored.loc[~keeps(scored), "is_anomaly"].all()
    only = scored[scored["broken_rules"] == "amount is at most 70"]
    assert set(only["column"]) == {"amount"} and only["expected"].str.contains("at most 70").all()


def test_sample_keeps_the_rules_without_piling_up_on_a_limit(cli):
    said = cli("sample", "model", "--rules", "rules.yaml", "--seed", "0", "-o", "drawn.csv")
    drawn = pd.read_csv("drawn.csv")
    assert len(drawn) == 1000 and keeps(drawn).all() and "do not keep" not in said
    assert drawn["amount"].value_counts().max() < 10
    np.testing.assert_allclose(drawn["total"], drawn["amount"] + drawn["fee"])


def test_sample_keeps_a_formula_a_dependency_and_a_key_that_the_table_did_not(detector):
    rules = {
        "rules": ["total = amount + 2 * fee"],
        "determines": {"town": "status"},
        "columns": {"fee": {"unique": True}},
    }
    drawn = detector.sample(150, rules=rules)
    np.testing.assert_allclose(drawn["total"], drawn["amount"] + 2 * drawn["fee"])
    assert drawn.groupby("town")["status"].nunique().max() == 1 and drawn["fee"].is_unique


@pytest.mark.parametrize(("places", "size"), [(2, 1), (3, 0.01), (4, 1), (2, 10_000)])
def test_sample_keeps_a_stored_product_to_its_last_digit(cli, places, size):
    a, b = (size * np.random.default_rng(0).lognormal(3, 0.5, (2, 400))).round(places)
    rows = pd.DataFrame({"a": a, "b": b, "c": a * b})
    quick_detector(rows, rules={"rules": ["a * b = c"]}).save("product")
    assert "do not keep" not in cli("sample", "product", "--seed", "0", "-o", "drawn.csv")
    drawn = pd.read_csv("drawn.csv")
    np.testing.assert_allclose(drawn["c"], drawn["a"] * drawn["b"], rtol=1e-12)


def test_sample_keeps_a_stored_product_that_is_a_count():
    rng = np.random.default_rng(0)
    b, c = rng.lognormal(3, 0.5, 400).round(2), rng.integers(1, 9, 400)
    model = quick_detector(
        pd.DataFrame({"a": c / b, "b": b, "c": c}), rules={"rules": ["a * b = c"]}
    )
    drawn = model.sample(200)
    np.testing.assert_allclose(drawn["c"], drawn["a"] * drawn["b"], rtol=1e-12)


def test_sample_refuses_formulas_that_no_row_can_keep_together(detector):
    with pytest.raises(ValueError, match="too few rows"):
        detector.sample(5, rules={"rules": ["total = amount + fee", "total = amount + fee + 1"]})


def test_sample_says_which_rule_is_beyond_it(cli):
    Path("rules.yaml").write_text("columns:\n  loan id: {pattern: 'X+'}\n")
    assert "do not keep the rule that loan id matches" in cli(
        "sample", "model", "--rules", "rules.yaml", "-o", "d.csv"
    )
    Path("rules.yaml").write_text("rules:\n  - amount < 0\n")
    assert "too few rows" in cli("sample", "model", "--rules", "rules.yaml", fails=True)


@pytest.mark.parametrize("model", [(), ("--model", "model")])
def test_fill_writes_nothing_that_breaks_a_rule(cli, model):
    rows = loans(300, seed=1).drop(columns="total")
    rows.loc[:99, ["amount", "fee", "country"]] = np.nan
    rows.loc[100:119, "closed"] = pd.NaT
    rows.to_csv("loans.csv", index=False)
    Path("rules.yaml").write_text(
        RULES.replace("70", "50").replace("< 5", "< 3").replace("30", "10")
    )
    cli("fill", "loans.csv", *model, "--rules", "rules.yaml", "-o", "filled.csv")
    filled = pd.read_csv("filled.csv", parse_dates=["opened", "closed"])
    new = filled[:100]
    assert new["amount"].le(50).all() and new.query("status == 'open'")["fee"].lt(3).all()
    assert set(new["country"].dropna()) == {"France", "Italy"}
    dated = filled[100:120].query("status == 'repaid'")
    assert (dated["closed"] - dated["opened"]).dt.days.le(10).all()


def test_a_stated_formula_overrules_the_one_that_was_found(detector):
    rows = loans(500, seed=2)
    rows["total"] = (rows["amount"] + rows["fee"] + 0.05).round(2)
    rules = {"rules": ["total = amount + fee + 0.05"]}
    assert detector.detect(rows)["is_anomaly"].mean() > 0.9
    assert detector.detect(rows, rules=rules)["is_anomaly"].mean() < 0.04
    filled = detector.impute(rows.assign(fee=np.nan), rules=rules)
    np.testing.assert_allclose(filled["fee"], rows["fee"])
    right = rows.loc[7, "total"]
    rows.loc[7, "total"] *= 10
    found = ddde.check(rows, detector, rules=rules).query("probability > 0.5")
    assert found[["row", "column", "suggestion"]].to_numpy().tolist() == [[7, "total", right]]


def test_no_repair_breaks_a_stated_rule(cli):
    rows = loans(300, seed=1)
    rows.loc[rows.index[rows["town"] == "Porto"][0], "country"] = "Portugl"
    rows.to_csv("loans.csv", index=False)
    cli(
        "check",
        "loans.csv",
        "--model",
        "model",
        "--rules",
        "rules.yaml",
        "-o",
        "c.csv",
        "--repaired",
        "r.csv",
    )
    assert "Portugl" in Path("r.csv").read_text()


def test_a_fit_keeps_its_rules_for_every_later_command(cli):
    loans(700).to_csv("history.csv", index=False)
    Path("rules.yaml").write_text("columns:\n  amount: {maximum: 70}\n")
    shutil.rmtree("model")
    assert "that a stated rule excludes" in cli(
        "fit", "history.csv", "--rules", "rules.yaml", "-o", "model", *BRIEF
    )
    Path("rules.yaml").unlink()
    cli("score", "model", "loans.csv", "--fail-on", "rule", "-o", "out.csv", status=3)
    cli("test", "model")
    cli("update", "model", "loans.csv", "-o", "later")
    later = ddde.load("later")
    assert later.rules_.text == "columns:\n  amount: {maximum: 70}\n"
    assert later.sample(300)["amount"].max() <= 70


def test_a_rule_holds_on_a_column_that_is_ignored_or_all_blank():
    rows = pd.DataFrame({"a": [1, 2, 9], "b": [0, 2, 3], "c": None, "d": [True, False, True]})
    found = ddde.check(
        rows, ignore=["a"], rules={"columns": {"a": {"maximum": 5}, "c": {"required": True}}}
    )
    assert sorted(found[["column", "row"]].to_numpy().tolist()) == [
        ["a", 2],
        ["c", 0],
        ["c", 1],
        ["c", 2],
    ]


@pytest.mark.parametrize("rules", ["zip: city", "zip: city, city: zip"])
def test_a_dependency_repairs_a_stray_value_but_not_one_whose_key_may_be_wrong(cli, rules):
    Path("rows.csv").write_text("zip,city\n" + "Z1,Ely\nZ2,Rye\n" * 9 + "Z1,Rye\nZ2,Perth\n")
    Path("rules.yaml").write_text(f"determines: {{{rules}}}")
    cli("check", "rows.csv", "--rules", "rules.yaml", "-o", "cells.csv", "--repaired", "mended.csv")
    assert Path("mended.csv").read_text().split()[-2:] == ["Z1,Rye", "Z2,Rye"]


def test_fill_follows_a_dependency_whose_key_the_model_has_never_seen(cli):
    rows = loans(20, seed=1).assign(
        town="Graz", country=[None, *["Austria"] * 19], amount=[*[40] * 19, None]
    )
    rows.drop(columns="total").to_csv("loans.csv", index=False)
    Path("rules.yaml").write_text("determines: {town: country}\nrules: [amount <= 50]\n")
    cli(
        "fill",
        "loans.csv",
        "--model",
        "model",
        "--rules",
        "rules.yaml",
        "--interval",
        "0.9",
        "-o",
        "filled.csv",
    )
    filled = pd.read_csv("filled.csv")
    assert set(filled["country"]) == {"Austria"} and filled["amount_high"].max() == 50


def test_a_rule_that_is_commented_out_is_not_cited(cli):
    cli("rules", "model", "-o", "found.yaml")
    rows = loans(200, seed=1)
    rows.loc[7, "total"] += 0.5
    text = Path("found.yaml").read_text()
    for rules, is_cited in ((text, True), (text.replace("- total =", "# - total ="), False)):
        Path("rules.yaml").write_text(rules)
        reasons = ddde.check(rows, "model", rules="rules.yaml")["reason"]
        assert reasons.str.contains("total = amount + fee", regex=False).any() == is_cited


def test_a_rule_on_a_time_of_day_is_not_set_against_its_date(cli):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01 10:00") + pd.to_timedelta(rng.integers(90, size=300), "D")
    times += pd.to_timedelta(rng.integers(600, size=300), "min")
    rows = shop(300).assign(Date=times.strftime("%Y-%m-%d"), Time=times.strftime("%H:%M"))
    rows.to_csv("rows.csv", index=False)
    Path("rules.yaml").write_text("rules:\n  - Time between '10:00' and '21:00'\n")
    cli("fit", "rows.csv", "--rules", "rules.yaml", "-o", "run", *BRIEF)
    cli("check", "rows.csv", "--model", "run", "-o", "cells.csv")
    assert "between" not in Path("cells.csv").read_text()
