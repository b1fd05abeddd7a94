from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddde
from ddde.tasks.errors import error_rates
from ddde.tasks.errors.finding import Finding, Proposal
from tests.samples import loans, quick_detector


@pytest.fixture(scope="module")
def model():
    return quick_detector(loans().drop(columns=["loan id", "total"]))


@pytest.fixture(params=[True, False], ids=["ids", "no ids"])
def rows(request):
    rows = loans(120, seed=1).drop(columns=["total", *([] if request.param else ["loan id"])])
    rows.loc[[5, 9], "amount"] = 9000.5
    return rows


def amounts(found):
    return set(found.query("column == 'amount' and probability > 0.5")["row"])


@pytest.mark.parametrize(
    "move",
    [
        lambda rows: rows[::-1],
        lambda rows: rows.iloc[3:, ::-1].assign(week=2),
        lambda rows: rows.astype({"amount": "str"}).replace("9000.5", "9000.50"),
    ],
)
def test_a_right_cell_stays_dismissed_and_its_twin_does_not(model, rows, move):
    decisions = ddde.check(rows, model).query("row == 5").assign(verdict="right")
    assert amounts(ddde.check(move(rows), model, decisions=decisions)) == {9}


def test_only_a_key_knows_a_row_whose_other_cells_have_changed(model, rows):
    decisions = ddde.check(rows, model).query("row == 5").assign(verdict="right")
    rows.loc[5, "status"] = "paused"
    found = ddde.check(rows, model, decisions=decisions)
    assert amounts(found) == ({9} if "loan id" in rows else {5, 9})
    assert ("did not apply" in found.attrs["notes"][-1]) == ("loan id" not in rows)


def timesheet(week, count, width=0):
    rng = np.random.default_rng(week)
    rows = pd.DataFrame({"staff_id": [f"E{100 + i}" for i in range(count)], "week": week})
    rows["hours"] = rng.integers(30, 45, count).astype(str)
    rows.loc[4, "hours"] = ""
    return rows.assign(**{f"note {i}": "none" for i in range(width)})


def review(cli, rows):
    Path("rules.yaml").write_text("columns: {hours: {required: true}}")
    rows.to_csv("rows.csv", index=False)
    cli("check", "rows.csv", "--rules", "rules.yaml", "-o", "cells.csv")
    found = pd.read_csv("cells.csv", dtype="str").query("column == 'hours' and row == '5'")
    return found.assign(verdict="wrong", suggestion="12")


def mended(cli, rows, decisions, **options):
    rows.to_csv("rows.csv", index=False)
    decisions.to_csv("decisions.csv", index=False)
    files = ("--decisions", "decisions.csv", "--repaired", "copy.csv", "-o", "out.csv")
    said = cli("check", "rows.csv", *files, **options)
    return said if options else pd.read_csv("copy.csv", dtype="str").fillna("")


@pytest.mark.conditionals_steps(10)
@pytest.mark.parametrize(("count", "width"), [(24, 0), (120, 0), (24, 40)])
def test_a_correction_follows_its_row_but_not_into_the_next_week(cli, count, width):
    first = timesheet(9, count, width)
    decisions = review(cli, first)
    assert mended(cli, first[::-1], decisions).at[count - 5, "hours"] == "12"
    assert mended(cli, timesheet(10, count, width), decisions).at[4, "hours"] == ""


@pytest.mark.parametrize("case", ["counts up", "ignored", "after another unique column"])
def test_a_correction_stays_with_its_own_id(cli, case):
    Path("rules.yaml").write_text("columns: {hours: {required: true}}")
    first = timesheet(9, 24).assign(
        staff_id=range(1, 25) if case == "counts up" else lambda t: t["staff_id"]
    )
    second = first.assign(hours=np.roll(first["hours"], 3))
    if case == "after another unique column":
        first.insert(0, "desk_id", [f"D{i:03}" for i in range(24)])
        second = first.assign(staff_id=[f"E{500 + i}" for i in range(24)])
    ignored = ("--ignore", "staff_id") if case == "ignored" else ()
    first.to_csv("first.csv", index=False)
    second.to_csv("second.csv", index=False)
    cli("check", "first.csv", "--rules", "rules.yaml", "-o", "cells.csv", *ignored)
    found = pd.read_csv("cells.csv", dtype="str").query("column == 'hours' and row == '5'")
    found.assign(verdict="wrong", suggestion="12").to_csv("decisions.csv", index=False)
    for name, count in (("first.csv", 1), ("second.csv", 0)):
        cli("check", name, "--decisions", "decisions.csv", "--repaired", "copy.csv", *ignored)
        assert (pd.read_csv("copy.csv")["hours"] == 12).sum() == count


def test_a_line_by_number_applies_only_to_the_table_that_was_reviewed(cli):
    rows = timesheet(9, 24)
    added = pd.DataFrame({"row": [7], "column": "hours", "suggestion": "20", "verdict": "wrong"})
    decisions = pd.concat([review(cli, rows).assign(verdict=""), added])
    assert mended(cli, rows, decisions).at[6, "hours"] == "20"
    assert "20" not in {*mended(cli, rows[::-1], decisions)["hours"]}
    assert "20" not in {*mended(cli, rows, added)["hours"]}
    assert mended(cli, rows, added.assign(value=rows.at[6, "hours"])).at[6, "hours"] == "20"


def test_a_copied_line_does_not_mend_the_row_that_it_came_from(cli):
    rows = timesheet(9, 24)
    found = review(cli, rows)
    decisions = pd.concat([found, found.assign(row="10", suggestion="20")])
    assert mended(cli, rows, decisions).at[4, "hours"] == "12"


@pytest.mark.parametrize(
    ("cells", "typed", "written", "refusal"),
    [
        (["41000", "38500"], "52,000", None, "write it like 1234.5"),
        (["41000", "38500"], "52.000", None, "write it like 1234.5"),
        (["41,000.50", "38,500.25"], "52,000", "52,000.00", None),
        (["41,5", "38,25"], "52.000", None, "write it like 1234,5"),
        (["41,5", "38,25"], "52.5", "52,5", None),
        (["01234", "02139"], "1234", "01234", None),
        (["2025-03-01", "2025-03-02"], "07/06/2025", None, "--date-order"),
    ],
)
def test_a_suggestion_is_read_in_its_columns_notation(cli, cells, typed, written, refusal):
    name = "zip" if cells[0] == "01234" else "x"
    rows = timesheet(9, 24).assign(**{name: cells * 12})
    line = {"row": [2], "column": name, "value": cells[1], "suggestion": typed, "verdict": "wrong"}
    if refusal:
        assert refusal in mended(cli, rows, pd.DataFrame(line), fails=True)
    else:
        assert mended(cli, rows, pd.DataFrame(line)).at[1, name] == written


def test_any_file_that_could_be_read_as_verdicts_is_kept(cli):
    found = review(cli, timesheet(9, 24))
    found.drop(columns="fingerprint").rename(columns=str.title).to_csv("cells.csv", sep=";")
    assert "would be lost" in cli("check", "rows.csv", "-o", "cells.csv", fails=True)


def test_a_cell_that_changes_is_listed_again(model, rows):
    decisions = ddde.check(rows, model).query("row == 5").assign(verdict="right")
    rows.loc[5, "amount"] = 9500.5
    assert amounts(ddde.check(rows, model, decisions=decisions)) == {5, 9}


def test_row_numbers_that_are_made_afresh_do_not_hide_a_row(model, rows):
    decisions = (
        ddde.check(rows.assign(n=range(120)), model).query("row == 5").assign(verdict="right")
    )
    assert amounts(ddde.check(rows[::-1].assign(n=range(120)), model, decisions=decisions)) == {9}


def test_a_wrong_cell_takes_the_reviewers_value_in_the_files_notation(cli, model, rows):
    model.save("model")
    rows.to_csv("rows.csv", index=False, sep=";", decimal=",")
    check = ("check", "rows.csv", "--model", "model", "--repaired", "mended.csv", "-o")
    cli(*check, "cells.csv")
    cells = (
        pd.read_csv("cells.csv").query("column == 'amount' and row in (6, 10)").sort_values("row")
    )
    cells = cells.assign(verdict=[" Wrong", "wrong"], suggestion=["61.25", None])
    added = pd.DataFrame({"row": [2], "column": "town", "verdict": "wrong", "suggestion": "=Nice"})
    pd.concat([cells, added]).to_csv("decisions.csv", index=False, sep=";", encoding="utf-8-sig")
    cli(*check, "again.csv", "--decisions", "decisions.csv")
    mended = pd.read_csv("mended.csv", sep=";", dtype="str")
    assert [*mended.loc[[5, 9], "amount"], mended.loc[1, "town"]] == ["61,25", "9000,5", "'=Nice"]
    assert "also an input" in cli(
        *check, "decisions.csv", "--decisions", "decisions.csv", fails=True
    )

    cells.assign(suggestion="sixty").to_csv("decisions.csv", index=False)
    assert "row 1, about row 6 of 'amount': 'sixty' cannot be read" in cli(
        *check, "x.csv", "--decisions", "decisions.csv", fails=True
    )
    cells.assign(verdict="maybe").to_csv("decisions.csv", index=False)
    assert "write right or wrong" in cli(
        *check, "x.csv", "--decisions", "decisions.csv", fails=True
    )


def test_a_breach_fails_the_gate_until_all_its_cells_are_marked_right(cli, model, rows):
    model.save("model")
    rows.to_csv("rows.csv", index=False)
    Path("rules.yaml").write_text("rules:\n  - amount + fee < 1000\n")
    check = ("check", "rows.csv", "--model", "model", "--rules", "rules.yaml", "--fail-on", "rule")
    cli(*check, "-o", "cells.csv", status=3)
    pd.read_csv("cells.csv").assign(verdict="right").to_csv("first.csv", index=False)
    cli(*check, "-o", "cells.csv", "--decisions", "first.csv", status=3)
    second = pd.read_csv("cells.csv").query("row in (6, 10)")
    assert set(second["column"]) == {"fee"}
    second.assign(verdict="right").to_csv("second.csv", index=False)
    cli(*check, "-o", "cells.csv", "--decisions", "first.csv", "--decisions", "second.csv")
    assert "verdicts, which would be lost" in cli(*check, "-o", "first.csv", fails=True)


@pytest.mark.parametrize(("typed", "written"), [("9,06", "9.06"), ("9.5", "9.5"), ("50", "99.5")])
def test_a_verdict_mends_its_own_row_and_not_its_twin(cli, typed, written):
    Path("rows.csv").write_text("id,shop,v\n1,a,5.125\n2,b,99.5\n3,a,4.5\n4,b,99.5\n")
    Path("rules.yaml").write_text("columns: {v: {maximum: 10}}")
    check = ("check", "rows.csv", "--rules", "rules.yaml", "-o", "cells.csv")
    cli(*check)
    cells = pd.read_csv("cells.csv").query("row == 2").assign(verdict="wrong", suggestion=typed)
    cells.to_csv("decisions.csv", index=False, sep=";", decimal=",")
    cli(*check, "--decisions", "decisions.csv", "--repaired", "mended.csv")
    assert pd.read_csv("mended.csv")["v"].tolist() == [5.125, float(written), 4.5, 99.5]


def test_verdicts_move_their_own_cause_and_column_most():
    def finding(column, cause):
        return Finding(0, column, 0.2, proposal=Proposal(cause, str))

    findings = [
        finding(0, "typo"),
        finding(1, "typo"),
        finding(0, "far"),
        finding(2, "rare"),
        finding(3, "odd"),
    ]
    error_rates.learn([(0, "typo", 0.2, True)] * 6 + [(2, "rare", 0.2, False)] * 6, findings)
    both, cause, column, dismissed, other = (each.probability for each in findings)
    assert both > cause > column > other > dismissed and both > 0.8 and np.isclose(other, 0.2)


def test_the_findings_of_a_clean_week_are_no_decisions(cli):
    loans(20).to_csv("rows.csv", index=False)
    cli("check", "rows.csv", "-o", "none.csv")
    assert pd.read_csv("none.csv").empty
    assert "0 suspect" in cli("check", "rows.csv", "--decisions", "none.csv", "-o", "again.csv")
