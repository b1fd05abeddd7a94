import numpy as np
import pandas as pd
import pytest

import ddde
from tests.samples import BRIEF, expenses, shop


def fitted(rows, kind=ddde.DDDE, **options):
    return kind(random_state=0, method="mixture", critic=False, **options).fit(rows)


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


@pytest.mark.parametrize("share", [0.4, 1.0])
def test_an_id_is_made_up_only_where_it_applies(share):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"state": rng.choice(["open", "paid"], 800), "sum": rng.normal(size=800)})
    has_receipt = (rows["state"] == "paid") & (rng.random(800) < share)
    rows["receipt_id"] = ("R" + (rows.index + 1000).astype("str")).where(has_receipt)
    drawn = fitted(rows).sample(2000)
    present = drawn["receipt_id"].notna().groupby(drawn["state"]).mean()
    assert present["open"] == 0
    assert present["paid"] == pytest.approx(share, abs=0.07)


def test_categories_that_are_withheld_are_named_and_explain_no_normal_row(cli):
    rng = np.random.default_rng(0)
    patient = rng.integers(30, size=900)
    ward = np.where(patient < 15, "general", "ward " + (patient % 5).astype(str).astype(object))
    rows = pd.DataFrame(
        {"patient_id": 7000 + patient, "ward": ward, "pulse": rng.normal(70, 5, 900)}
    )
    rows.to_csv("rows.csv", index=False)
    assert "--kind 'patient_id=category'" in cli("fit", "rows.csv", "-o", "model", *BRIEF)
    assert "% in 'ward'" in cli("sample", "model", "-o", "drawn.csv")
    cli("score", "model", "rows.csv", "-o", "scored.csv")
    scored = pd.read_csv("scored.csv")
    assert scored["expected"][~scored["is_anomaly"]].isna().all()


def test_a_count_with_far_outliers_is_drawn_whole_and_has_no_cap():
    rng = np.random.default_rng(0)
    gross = rng.lognormal(10, 0.5, 600).round()
    gross[:4] = [3e6, 4e6, 5e6, 6e6]
    rows = pd.DataFrame({"gross": gross, "weeks": rng.normal(size=600)})
    rows.loc[10:15, "gross"] = np.nan
    model = fitted(rows.astype({"gross": "Int64"}))
    variable = model.model_.schema.variables[0]
    assert variable.cap is None and variable.atoms == [None]
    assert (model.sample(2000)["gross"].dropna() % 1 == 0).all()


@pytest.mark.parametrize("share", [0.3, 0.98])
def test_a_date_without_a_weekly_pattern_is_blank_as_often_as_it_was(share):
    rng = np.random.default_rng(0)
    mondays = pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * rng.integers(40, size=1000), "D")
    moved = pd.Series(mondays).mask(rng.random(1000) < share)
    rows = pd.DataFrame({"moved": moved, "weight": rng.normal(size=1000)})
    drawn = fitted(rows).sample(2000)
    assert drawn["moved"].isna().mean() == pytest.approx(moved.isna().mean(), abs=0.04)
