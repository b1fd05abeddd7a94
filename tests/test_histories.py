"""Histories with an order, entities or a past: what is found in them, and the rate on what comes next."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import ddde
from ddde.cli.main import main
from ddde.density import growth
from ddde.density.chain import ChainDensity
from ddde.density.conditionals import Conditionals
from ddde.density.features import Feature, Layout
from ddde.history.places import times_of
from ddde.history.tail import Tail
from ddde.io import tables
from ddde.schema.cells import Reading
from ddde.training.table_data import TableDataModule
from tests.samples import shop, table_of

ROWS = 2400
PAST, NEXT = slice(1800), slice(1800, None)


def fitted(rows, /, **options):
    return ddde.AnomalyDetector(0, method="mixture", critic=False, **options).fit(rows)


def loaded(rows, /, **options):
    data = TableDataModule(**options)
    data.table = table_of(rows)
    data.setup()
    return data


def found(rows, /, **options):
    return loaded(rows, **options).schema.structure


def hours(count=ROWS):
    return pd.date_range("2024-03-10 18:00", periods=count, freq="h")


def sensors(count=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    flow = rng.normal(30, 1, count)
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-05-01", periods=count, freq="min"),
            "flow": flow.round(2),
            "pressure": (flow / 10 + rng.normal(0, 0.2, count)).round(3),
            "heat": (60 + rng.normal(0.004, 0.02, count).cumsum()).round(3),
        }
    )


def visits(first, count, each=20):
    rng = np.random.default_rng(first)
    own = rng.normal(size=(count, 3)).repeat(each, 0) + rng.normal(0, 0.15, (each * count, 3))
    rows = pd.DataFrame((100 + 10 * own).round(1), columns=["pulse", "pressure", "sugar"])
    return rows.assign(patient=[f"P{n}" for n in np.arange(first, first + count).repeat(each)])


@pytest.fixture(scope="module")
def series():
    return fitted(sensors()[PAST])


ADVANCING = {
    "month": np.arange(ROWS) // 300 + 1,
    "Month": np.array(["Oct", "Nov", "Dec", "Jan", "Feb", "Mar", "Apr", "May"]).repeat(300),
    "fiscal month": (np.arange(ROWS) // 300 + 9) % 12 + 1,
    "year": np.arange(ROWS) // 1900 + 2024,
    "km": np.random.default_rng(0).exponential(30, ROWS).cumsum().round(1),
    "left": 1e5 - np.random.default_rng(0).exponential(30, ROWS).cumsum().round(1),
    "lot": [f"L{number // 50}" for number in range(ROWS)],
    "build": [f"v{number // 300}" for number in range(ROWS)],
}


@pytest.mark.parametrize("name", ADVANCING)
def test_a_column_that_advances_raises_no_alarm(name):
    rows = shop(ROWS).assign(**{name: ADVANCING[name]})
    model, wrong = fitted(rows[PAST]), rows[NEXT][::30]
    result = model.detect(rows[NEXT])
    assert result["is_anomaly"].mean() < 0.03 and result.attrs["notes"] == []
    assert model.detect(wrong.assign(price=wrong["price"] * 10))["is_anomaly"].all()
    assert model.detect(wrong.assign(shop="west"))["is_anomaly"].all()
    assert name not in ddde.check(rows[NEXT], model)["column"].tolist()
    assert repr(name) in " ".join(model.notes_)


@pytest.mark.parametrize("by", ["price", "shop", "state", "x"])
def test_a_table_that_is_merely_sorted_has_no_order(by):
    rng = np.random.default_rng(0)
    rows = shop(ROWS).assign(state=rng.choice([a + b for a in "ABCDE" for b in "KLMN"], ROWS))
    rows = rows.assign(x=rng.random(ROWS), y=lambda rows: np.sin(6 * rows["x"]) + rng.random(ROWS))
    structure = found(rows.sort_values(by))
    assert (structure.split, structure.advancing, structure.series) == ("random", [], None)


def test_a_date_of_birth_is_no_clock():
    born = pd.Timestamp("2015-01-01") + pd.to_timedelta(
        np.random.default_rng(0).integers(0, 3000, 400), "D"
    )
    assert found(shop().assign(born=born)).clock == {}


@pytest.mark.parametrize("step", [1, -1, None], ids=["oldest first", "latest first", "shuffled"])
def test_the_latest_rows_calibrate(step):
    rows = shop(1000).assign(at=hours(1000))
    data = loaded(rows.sample(frac=1, random_state=0) if step is None else rows[::step])
    assert data.schema.structure.series is None
    assert sorted(data.test_values[:, 2]) == sorted(rows["price"][800:])


def test_options_overrule_what_is_found():
    assert found(sensors(), rows="independent").split == "random"
    assert found(sensors(), rows="ordered").series is None
    assert found(sensors().drop(columns="time"), rows="series").series == []
    assert found(shop().assign(n=np.arange(400) * 7 % 400), time_split="n").split == "later"
    assert (
        found(visits(0, 30).rename(columns={"patient": "x"}).sample(frac=1), entity="x").split
        == "entities"
    )
    with pytest.raises(ddde.InputError, match="rows is 'daily'"):
        found(shop(), rows="daily")


def test_a_shop_that_opened_lately_is_learned_and_dulls_nothing():
    rows = shop(ROWS).assign(at=hours())
    rows.loc[(rows.index > 1500) & (rows.index % 3 == 0), "shop"] = "west"
    model, wrong = fitted(rows[PAST]), rows[NEXT][::30]
    assert model.detect(rows[NEXT])["is_anomaly"].mean() < 0.03
    assert model.detect(wrong.assign(price=wrong["price"] + 10))["is_anomaly"].all()


@pytest.mark.parametrize("clock", ["%H.%M.%S", "%H:%M:%S", "%I:%M %p"])
def test_a_date_and_a_time_are_one_timestamp(clock):
    rows = shop(ROWS).assign(Date=hours().strftime("%d/%m/%Y"), Time=hours().strftime(clock))
    apart, joined = loaded(rows), loaded(shop(ROWS).assign(Time=hours()))
    assert apart.schema.variables == joined.schema.variables
    np.testing.assert_array_equal(apart.test_values, joined.test_values)


def test_calendar_columns_are_a_clock():
    times = hours()
    rows = (
        sensors()
        .drop(columns="time")
        .assign(year=times.year, month=times.month, day=times.day, hour=times.hour)
    )
    structure = found(rows)
    assert list(structure.clock) == ["year", "month", "day", "hour"] and structure.series == []


@pytest.mark.parametrize("year", [91, 1500, 2024])
def test_a_year_of_any_size_orders_the_rows(year):
    clock = {"y": "year", "m": "month", "d": "day"}
    parts = {"y": [year, year + 1, year, year], "m": [12, 1, 2, 13], "d": [31, 1, 30, 1]}
    times = times_of(clock, {name: Reading(np.array(each, float)) for name, each in parts.items()})
    assert (
        times[1] == np.datetime64(f"{year + 1:04d}-01-01", "s").astype(float) == times[0] + 86_400
    )
    assert np.isnan(times[2:]).all()
    assert found(shop(300).assign(year=year + np.arange(300) // 100)).clock == {"year": "year"}


def test_a_column_that_is_mostly_empty_names_no_entities():
    lots = pd.Series(np.arange(600) % 60).map("lot-{}".format)
    assert found(shop(600).assign(lot_id=lots)).entity == "lot_id"
    assert found(shop(600).assign(lot_id=lots.where(lots.index < 180))).entity is None


def test_an_update_adds_no_critic_to_a_model_without_one(cli):
    shop(150).to_csv("shop.csv", index=False)
    cli("fit", "shop.csv", "-o", "model", "--model.method=mixture", "--model.critic=none")
    cli("update", "model", "shop.csv", "-o", "newer")
    newer = ddde.load("newer")
    assert newer.critic is False
    assert not any("critic" in note for note in newer.notes_)


def test_new_patients_pass_and_known_ones_are_held_to_their_habits():
    past = visits(0, 80)
    model, known = fitted(past), past.groupby("patient").head(1)
    assert model.detect(visits(100, 200))["is_anomaly"].mean() < 0.025
    assert model.detect(known)["is_anomaly"].mean() < 0.05
    moved = known.assign(sugar=known["sugar"] - 12 * np.sign(known["sugar"] - 100))
    result = model.detect(moved)
    assert result["is_anomaly"].mean() > 0.9
    assert result["expected"].dropna().str.contains("usual for this patient").mean() > 0.9
    assert model.detect(moved.assign(patient="P999"))["is_anomaly"].mean() < 0.05
    assert model.detect(moved.drop(columns="patient"))["is_anomaly"].mean() < 0.05


def test_no_copy_of_a_fitted_row_calibrates():
    data = loaded(pd.concat([shop(500)] * 4).sample(frac=1, random_state=0))
    assert len(data.train) + len(data.validation) + len(data.test_values) < 520
    prices = pd.DataFrame({"item": np.arange(30) % 7, "price": np.arange(30) + 0.99})
    data = loaded(prices.sample(3000, replace=True, random_state=0, weights=1 / np.arange(1, 31)))
    assert len(data.train) + len(data.validation) + len(data.test_values) == 3000


@pytest.mark.parametrize("each", [1, 40])
def test_a_tail_holds_its_rate_however_few_rows_are_independent(each):
    rng, rates = np.random.default_rng(0), []
    grid = stats.expon.isf((np.arange(4000) + 0.5) / 4000)
    for _ in range(300):
        tail = Tail.of(rng.exponential(size=400 // each).repeat(each))
        rates.append(np.mean(tail.surprise(grid) > -np.log(0.01)))
    assert 0.004 < np.mean(rates) < 0.016


def test_wander_passes_and_a_lone_row_is_calibrated(series):
    new = sensors()[NEXT]
    assert series.detect(new)["is_anomaly"].mean() < 0.025
    assert series.detect(new.drop(columns="time"))["is_anomaly"].mean() < 0.025
    alone = np.array(
        [series.detect(new.iloc[[row]])["p_value"].iloc[0] for row in range(0, 600, 10)]
    )
    assert stats.kstest(alone, "uniform").statistic < 0.25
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
    structure = found(pd.DataFrame({name: times, "level": wave}))
    assert (list(structure.clock), structure.sensors) == ([name], ["level"])
    assert not found(pd.DataFrame({"ticket": np.arange(300), "level": wave})).clock


def test_each_machine_is_its_own_series():
    each = [sensors(900, seed).assign(machine=name) for seed, name in enumerate(["a", "b", "c"])]
    rows = pd.concat(
        [part.assign(heat=(part["heat"] + 5 * n) * 3**n) for n, part in enumerate(each)]
    )
    rows = rows.sort_values("time", kind="stable", ignore_index=True)
    model, new = fitted(rows[PAST]), rows[NEXT].copy()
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
    assert 201 <= event["first_row"] < 215 and event["last_row"] in range(351, 362)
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


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weight": lambda r: r["weight"] + 2}, "weight is higher"),
        ({"weight": lambda r: 20 + (r["weight"] - 20) * 2}, "weight varies more"),
        ({"price": lambda r: r["price"].where(r.index % 3 > 0)}, "price is blank in 33%"),
        ({"shop": "north"}, "shop is '"),
        ({"shop": lambda r: r["shop"].where(r.index % 4 > 0, "West")}, "such as 'West', in 25%"),
    ],
)
def test_drift_names_the_column_and_how_it_moved(shop_model, change, words):
    model, rows = ddde.load(shop_model), shop(900, seed=1)
    assert model.detect(rows).attrs["notes"] == []
    [note] = [
        n for n in model.detect(rows.assign(**change)).attrs["notes"] if n.startswith("Drift")
    ]
    assert words in note


@pytest.mark.parametrize(("was", "now"), [("v1", "v2"), (19, 21), (None, "x")])
def test_a_changed_constant_is_one_finding(cli, was, now):
    fitted(shop(1000).assign(setting=was)).save("model")
    new = shop(300, seed=1).assign(setting=now)
    new.loc[7, "price"] *= 10
    new.to_csv("new.csv", index=False)
    said = cli("score", "model", "new.csv", "-o", "out.csv", "--report", "page.html")
    result = pd.read_csv("out.csv")
    assert said.count("Drift: ") == 1 and "Drift: setting" in Path("page.html").read_text()
    assert result["is_anomaly"].mean() < 0.04 and result["column"][7] == "price"
    assert main(["score", "model", "new.csv", "--fail-on", "drift"]) == 3


def month(number, count=1500):
    rows = shop(count, seed=number)
    days = np.sort(np.random.default_rng(number).integers(0, 28, count))
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(28 * number + days, "D")
    return rows.assign(price=rows["price"] + 0.4 * (number + days / 28), day=day)


@pytest.mark.full_fit
def test_the_rate_holds_through_twelve_months_of_updates():
    model = ddde.AnomalyDetector(0).fit(month(0))
    model.save("first")
    for number in range(1, 13):
        rows = month(number)
        assert model.detect(rows)["is_anomaly"].mean() < 0.025, number
        model.partial_fit(rows)
    rows = month(13)
    assert ddde.load("first").detect(rows)["is_anomaly"].mean() > 0.3
    assert model.detect(rows[:40].assign(price=rows["price"] - 8))["is_anomaly"].mean() > 0.9


def test_an_update_takes_in_what_is_new_and_leaves_the_earlier_model(cli):
    ddde.AnomalyDetector(0).fit(shop(600).assign(tax=19)).save("old")
    before = {path: path.read_bytes() for path in Path("old").iterdir()}
    new = shop(600, seed=1).assign(tax=21, shop=lambda rows: rows["shop"].replace("north", "west"))
    new.to_csv("grown.csv", index=False)
    new.assign(price=new["price"].where(new.index % 5 > 0)).to_csv("blank.csv", index=False)
    for name in ("grown", "blank"):
        said = cli("update", "old", f"{name}.csv", "-o", name)
        model = ddde.load(name)
        assert ("afresh" in said) == (name == "blank")
        assert model.detect(pd.read_csv(f"{name}.csv")[:45])["is_anomaly"].mean() < 0.1
        assert set(model.sample(200)["shop"]) == {"north", "west", "far south"}
    assert "leaves old as it is" in cli("update", "old", "grown.csv", "-o", "old/.", fails=True)
    assert "--overwrite" in cli("update", "old", "grown.csv", "-o", "grown", fails=True)
    assert before == {path: path.read_bytes() for path in Path("old").iterdir()}


def test_an_update_follows_a_series_and_learns_new_habits():
    rows = sensors(3600)
    model = fitted(rows[:1200]).partial_fit(rows[1200:2400])
    assert model.detect(rows[2400:])["is_anomaly"].mean() < 0.025
    later = visits(100, 30)
    model = fitted(visits(0, 60)).partial_fit(later)
    moved = later.assign(sugar=later["sugar"] - 12 * np.sign(later["sugar"] - 100))
    assert model.detect(moved)["is_anomaly"].mean() > 0.8


def test_grown_networks_say_what_they_said_of_the_earlier_levels():
    def layout(extra):
        gated = [Feature(levels=2), Feature(gate=1, fills=(0.0,))]
        return Layout([Feature(levels=3 + extra), *gated, Feature(levels=5), Feature()])

    generator = torch.manual_seed(0)
    x = torch.randn(50, 5) * torch.tensor([0, 0, 1, 0, 1]) + torch.randint(
        3, (50, 1)
    ) * torch.tensor([1, 0, 0, 1, 0])
    chains = [ChainDensity(layout(extra), [[0, 1, 2, 3, 4]], width=16) for extra in (0, 9)]
    cells = [Conditionals(layout(extra), [-1] * 5) for extra in (0, 9)]
    for network in (*chains, *cells):
        network.initialise(x, generator.manual_seed(0))
    for parameter in (*chains[0].parameters(), *cells[0].parameters()):
        parameter.data.normal_(0, 0.1)
    chains[1].edges, cells[1].edges = chains[0].edges, cells[0].edges
    growth.carry_chain(*chains)
    growth.carry_conditionals(*cells)
    torch.testing.assert_close(*(chain.column_log_probs(x)[:, 1:] for chain in chains))
    for cell in (1, 2, 3):
        both = (n.parameters_of(n(x, n.known(x)), cell, slice(None)) for n in cells)
        torch.testing.assert_close(*both)
