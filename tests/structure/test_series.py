import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ddde
from ddde.cli.main import main
from ddde.io import tables
from tests.samples import quick_detector, sensors, structure_of

PAST, NEXT = slice(1800), slice(1800, None)


@pytest.fixture(scope="module")
def series():
    return quick_detector(sensors()[PAST])


def test_wander_passes_and_a_lone_row_is_calibrated(series):
    new = sensors()[NEXT]
    assert series.detect(new)["is_anomaly"].mean() < 0.025
    assert series.detect(new.drop(columns="time"))["is_anomaly"].mean() < 0.025
    alone = np.array(
        [series.detect(new.iloc[[row]])["p_value"].iloc[0] for row in range(0, 600, 10)]
    )
    # The row's score and the series both judge a lone row, and share one rate, so p errs on the high side.
    assert stats.kstest(alone, "uniform", alternative="greater").statistic < 0.1
    assert 0.2 < np.mean(alone < 0.5) < 0.6
    assert series.detect(new[:1].assign(heat=650))["column"].tolist() == ["heat"]


@pytest.mark.parametrize(
    ("column", "rows", "change", "seen", "reason"),
    [
        ("heat", slice(2000, 2000), lambda x: x + 0.3, slice(2000, 2000), "spike"),
        ("flow", slice(2000, 2000), lambda x: x * 10, slice(2000, 2000), "about"),
        ("flow", slice(2000, 2150), lambda x: x + 2, slice(2015, 2150), "shifted"),
        ("pressure", slice(2000, 2150), lambda x: 0 * x + 3, slice(2015, 2150), "frozen"),
    ],
)
def test_faults_are_caught_and_leave_no_echo(series, column, rows, change, seen, reason):
    new = sensors()[NEXT].copy()
    new.loc[rows, column] = change(new.loc[rows, column])
    result = series.detect(new)
    assert result.loc[seen, "is_anomaly"].mean() > 0.9
    assert result.loc[seen, "column"].mode()[0] == column
    assert result.loc[seen, "expected"].dropna().str.contains(reason).mean() > 0.7
    after = rows.stop + (1 if rows.start == rows.stop else 10)
    assert result.loc[after : after + 8, "is_anomaly"].sum() <= 1


def test_a_series_scores_alike_in_any_order_and_any_chunks(series, monkeypatch):
    new = sensors()[NEXT]
    expected = series.detect(new)
    series.save("model")
    monkeypatch.setattr(tables, "CHUNK_CELLS", 700)
    shuffled = ddde.load("model").detect(new.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(shuffled.sort_index(), expected)


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("YEAR", 1700 + np.arange(300)),
        ("step", np.arange(300)[::-1]),
        ("date", pd.date_range("1995", periods=300, freq="MS").strftime("%b-%d-%Y")),
    ],
)
def test_a_count_of_time_or_a_spelt_month_orders_a_series(name, times):
    wave = np.sin(np.arange(300) / 2) + np.random.default_rng(0).normal(0, 0.1, 300)
    structure = structure_of(pd.DataFrame({name: times, "level": wave}))
    assert (list(structure.clock), structure.sensors) == ([name], ["level"])
    assert not structure_of(pd.DataFrame({"ticket": np.arange(300), "level": wave})).clock


def test_each_machine_is_its_own_series():
    each = [sensors(900, seed).assign(machine=name) for seed, name in enumerate(["a", "b", "c"])]
    rows = pd.concat(
        [part.assign(heat=(part["heat"] + 5 * n) * 3**n) for n, part in enumerate(each)]
    )
    rows = rows.sort_values("time", kind="stable", ignore_index=True)
    model, new = quick_detector(rows[PAST]), rows[NEXT].copy()
    assert model.model_.schema.structure.series == ["machine"]
    new.loc[2100, "heat"] += 0.3
    result = model.detect(new)
    assert result.loc[2100, "column"] == "heat" and result["is_anomaly"].mean() < 0.025


def test_events_a_summary_and_a_status_for_cron(cli, series, capsys):
    series.save("model")
    new = sensors()[NEXT].copy()
    new.loc[2000:2150, "pressure"] = 3.0
    new.to_csv("new.csv", index=False)
    scoring = ["score", "model", "new.csv", "-o", "out.csv"]
    cli(*scoring, "--events", "events.csv", "--summary", "summary.json", "--report", "page.html")
    events, summary = pd.read_csv("events.csv"), json.loads(Path("summary.json").read_text())
    event = events.loc[events["rows"].idxmax()]
    assert 201 <= event["first_row"] <= 201 + 16 and event["last_row"] in range(351, 362)
    assert event["start"] == str(new["time"].iloc[event["first_row"] - 1])
    assert event["columns"].startswith("pressure")
    assert summary["flagged"] == events["rows"].sum() == pd.read_csv("out.csv")["is_anomaly"].sum()
    assert summary["events"] == len(events) and summary["rows"] == len(new)
    assert 'id="series"' in Path("page.html").read_text()
    assert main([*scoring, "--fail-on", "anomaly"]) == 3
    new[:40].to_csv("new.csv", index=False)
    cli(
        *scoring,
        "--fail-on",
        "drift",
        "--fail-on",
        "anomaly",
        "--false-alarm-rate",
        0.003,
        "--events",
        "events.csv",
        "--report",
        "page.html",
    )
    assert pd.read_csv("events.csv").empty
    assert "name it with .json" in cli(*scoring, "--summary", "out.txt", fails=True)
    assert "choose another" in cli(*scoring, "--summary", "model/model.json", fails=True)


def requests(days, start="2025-01-06", seed=0):
    """Hourly counts with a daily cycle, quiet weekends, and a job at two each night."""
    rng = np.random.default_rng(seed)
    time = pd.date_range(start, periods=24 * days, freq="h")
    rate = (550 - 450 * np.cos(2 * np.pi * (time.hour - 4) / 24)) * np.where(
        time.day_of_week < 5, 1, 0.6
    )
    return pd.DataFrame({"time": time, "requests": rng.poisson(rate + 400 * (time.hour == 2))})


@pytest.fixture(scope="module")
def server():
    return quick_detector(requests(56))


@pytest.mark.parametrize(
    ("row", "value", "usual", "way"),
    [(24 + 2, 160, 560, "down"), (48 + 5, 700, 115, "up"), (5 * 24 + 16, 1000, 600, "up")],
    ids=["the job fails", "day traffic at night", "a weekday's traffic on Saturday"],
)
def test_a_usual_value_at_the_wrong_time_is_flagged_with_what_was_expected(
    server, row, value, usual, way
):
    new = requests(7, "2025-03-03", 1)
    new.loc[row, "requests"] = value
    result = server.detect(new)
    assert result["is_anomaly"].sum() <= 4 and result.attrs["notes"] == []
    for found in (result.loc[row], server.detect(new.loc[[row]]).loc[row]):
        assert found["is_anomaly"] and found["column"] == "requests"
        assert float(found["expected"].split()[1]) == pytest.approx(usual, rel=0.3)
        assert f"it is {value}" in found["expected"] and way in found["expected"]


def test_the_end_of_the_month_is_learned_whatever_its_length():
    day = pd.date_range("2021-01-01", "2024-12-31")
    rows = pd.DataFrame(
        {"day": day, "paid": np.random.default_rng(0).poisson(200 + 800 * day.is_month_end)}
    )
    new = rows[day.year == 2024].set_index("day", drop=False)
    new.loc["2024-02-29", "paid"] = 200
    flagged = quick_detector(rows[day.year < 2024]).detect(new)["is_anomaly"]
    assert flagged["2024-02-29"] and flagged.sum() <= 5


def test_no_row_is_judged_by_a_later_one(series):
    new = sensors()[NEXT]
    changed = new.assign(
        flow=new["flow"].mask(new.index >= 2100, 50), heat=new["heat"].mask(new.index >= 2100)
    )
    np.testing.assert_array_equal(
        series.anomaly_score(changed)[:300], series.anomaly_score(new)[:300]
    )
    np.testing.assert_allclose(
        series.anomaly_score(new[:203]), series.anomaly_score(new)[:203], atol=1e-4
    )


def test_a_trend_is_drift_only_once_it_outruns_its_history(series):
    new = sensors()[NEXT]
    assert series.detect(new).attrs["notes"] == []
    notes = series.detect(new.assign(heat=new["heat"] + 10)).attrs["notes"]
    assert [note[:20] for note in notes if note.startswith("Drift")] == ["Drift: heat is above"]


def test_a_lasting_change_is_one_event_that_goes_on_until_an_update(cli, series):
    series.save("model")
    new = sensors(4000)[1800:]
    new.loc[2000:, ["flow", "pressure"]] += [1.5, 0.15]
    new[:1700].to_csv("new.csv", index=False)
    new[1700:].to_csv("next.csv", index=False)
    cli("score", "model", "new.csv", "-o", "out.csv", "--events", "events.csv")
    events = pd.read_csv("events.csv")
    [event] = events[events["last_row"] > 300].itertuples()
    assert event.first_row < 270 and event.ongoing and events["ongoing"].sum() == 1
    cli("update", "model", "new.csv", "-o", "newer")
    cli("score", "newer", "next.csv", "-o", "out.csv")
    assert pd.read_csv("out.csv")["is_anomaly"].mean() < 0.05


@pytest.mark.parametrize(
    ("zone", "start"), [("America/Chicago", "09-20"), ("Europe/Oslo", "02-10")]
)
def test_habits_that_follow_summer_time_raise_alarms_for_a_day_at_most(zone, start):
    local = pd.date_range(f"2025-{start}", periods=24 * 64, freq="h", tz=zone)
    calls = np.random.default_rng(0).poisson(
        np.where((local.hour >= 9) & (local.hour < 17), 300, 40)
    )
    rows = pd.DataFrame({"time": local.tz_convert("UTC"), "calls": calls})
    flagged = quick_detector(rows[: 24 * 40]).detect(rows[24 * 40 :])["is_anomaly"]
    assert flagged[-24 * 13 :].mean() < 0.025


@pytest.mark.parametrize(("day", "is_gap"), [("2025-03-09", False), ("2025-03-12", True)])
def test_only_the_hour_that_summer_time_skips_is_no_gap(day, is_gap):
    rows = sensors(3000).assign(time=pd.date_range("2025-02-23", periods=3000, freq="10min"))
    rows = rows[~rows["time"].between(f"{day} 02:00", f"{day} 02:59")]
    notes = quick_detector(rows[:1800]).detect(rows[1800:]).attrs["notes"]
    assert any("has a gap" in note for note in notes) == is_gap
