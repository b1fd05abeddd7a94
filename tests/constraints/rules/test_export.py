from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.constraints.rules.test_condition import breaking
from tests.constraints.test_kinds import ROW_WISE
from tests.samples import expenses, loans, quick_detector


def written(cli, rows):
    rows.to_csv("rows.csv", index=False)
    cli("rules", "rows.csv", "-o", "rules.yaml")
    return yaml.safe_load(Path("rules.yaml").read_text("utf-8"))


def test_the_rules_are_those_that_next_week_keeps_too(cli):
    rules = written(cli, loans())
    assert rules["columns"]["loan id"] == {"unique": True, "required": True, "pattern": "L[0-9]{5}"}
    assert rules["columns"]["status"] == {"required": True, "enum": ["repaid", "open"]}
    assert rules["columns"]["fee"]["minimum"] == 0 and "closed" not in rules["columns"]
    assert {"total = amount + fee", "opened <= closed", "status <> 'open' or closed is null"} <= {
        *rules["rules"]
    }
    assert rules["determines"] == {"town": ["country"]}
    assert "total = amount + fee  # all 500 rows" in Path("rules.yaml").read_text()
    assert breaking(loans(900, seed=1), "rules.yaml") == []
    assert "--overwrite" in cli("rules", "rows.csv", "-o", "rules.yaml", fails=True)


@pytest.mark.parametrize(
    "case", [c for c in ROW_WISE if c.kind != "constant ratio"], ids=lambda c: c.rule
)
def test_each_kind_of_constraint_is_written_as_a_rule_that_catches_its_breach(cli, case):
    rows = case.make(np.random.default_rng(0))
    written(cli, rows)
    later = case.make(np.random.default_rng(1))
    assert breaking(later, "rules.yaml") == []
    spoiled = later.assign(**{case.target: case.breach(later)})
    row = int(np.flatnonzero(~case.keeps(spoiled))[0])
    later.loc[row, case.target] = spoiled.loc[row, case.target]
    assert breaking(later, "rules.yaml") == [row]


def test_the_limits_of_percentages_are_written_as_percentages(cli):
    rows = loans()
    rows["rate"] = [f"{each:.1f}%" for each in np.random.default_rng(1).uniform(5, 60, len(rows))]
    assert written(cli, rows)["columns"]["rate"]["maximum"] == "200%"
    assert breaking(rows, "rules.yaml") == []
    with pytest.raises(ValueError, match="write '50%'"):
        quick_detector(rows).detect(rows, rules={"columns": {"rate": {"maximum": 50}}})


def test_any_name_and_level_survives_the_file(cli):
    names = {"amount": 'net "sum": #1', "fee": "select", "status": "état\tnow", "town": "- a.b"}
    rows = loans().replace({"open": "it's: open, #1", "repaid": "no"}).rename(columns=names)
    assert len(written(cli, rows)["rules"]) >= 4
    assert breaking(rows, "rules.yaml") == []


def test_the_rules_hold_no_personal_value(cli):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "patient": [f"Ada {c}ström" for c in "BCDFGHJKLMNP"],
            "income": rng.integers(20_000, 90_000, 12),
        }
    )
    people["title"] = ["surgeon", *["clerk"] * 11]
    written(cli, people.sample(480, replace=True, random_state=0).assign(cost=rng.gamma(3, 9, 480)))
    text = Path("rules.yaml").read_text("utf-8")
    assert not [value for value in ("ström", "surgeon", *people["income"]) if str(value) in text]


def test_a_model_has_rules_too_and_shows_them_in_a_notebook(cli):
    detector = quick_detector(expenses(600, seed=0).rename(columns={"kind": "<i>kind"}))
    detector.save("model")
    assert cli("rules", "model") == detector.rules_.text
    page = detector._repr_mimebundle_()["text/html"]
    assert "booked &lt;= paid" in page and "&lt;i&gt;kind" in page and "<i>kind" not in page


@pytest.mark.parametrize("order", [1, -1])
def test_a_sum_of_unrounded_numbers_is_written_with_its_tolerance(cli, order):
    height = np.random.default_rng(0).integers(400, 530, 403)
    rows = pd.DataFrame({"height": height, "centred": height - height.mean()}).iloc[:, ::order]
    assert written(cli, rows)["rules"]
    assert breaking(rows, "rules.yaml") == []
    rows.loc[7, "height"] += 1
    assert breaking(rows, "rules.yaml")


def test_a_product_that_is_not_rounded_to_its_tolerance_keeps_its_own_rule(cli):
    rng = np.random.default_rng(0)
    tax = (rng.uniform(10, 100, 500).round(2) * rng.integers(1, 11, 500) / 20).round(4)
    pd.DataFrame({"tax": tax, "total": (21 * tax).round(4)}).to_csv("rows.csv", index=False)
    cli("rules", "rows.csv", "-o", "rules.yaml")
    assert "21" in Path("rules.yaml").read_text() or "0.0476" in Path("rules.yaml").read_text()
    cli("check", "rows.csv", "--rules", "rules.yaml", "--fail-on", "rule", "-o", "cells.csv")
