import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ddde
from ddde.schema.cells import Parsed
from ddde.structure.row_index import times_of
from ddde.structure.tail_probability import Tail
from tests.samples import loaded, quick_detector, sensors, shop, structure_of

ROWS = 2400


PAST, NEXT = slice(1800), slice(1800, None)


def hours(count=ROWS):
    return pd.date_range("2024-03-10 18:00", periods=count, freq="h")


def visits(first, count, each=20):
    rng = np.random.default_rng(first)
    own = rng.normal(size=(count, 3)).repeat(each, 0) + rng.normal(0, 0.15, (each * count, 3))
    rows = pd.DataFrame((100 + 10 * own).round(1), columns=["pulse", "pressure", "sugar"])
    return rows.assign(patient=[f"P{n}" for n in np.arange(first, first + count).repeat(each)])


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
    model, wrong = quick_detector(rows[PAST]), rows[NEXT][::30]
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
    structure = structure_of(rows.sort_values(by))
    assert (structure.split, structure.advancing, structure.series) == ("random", [], None)


def test_a_date_of_birth_is_no_clock():
    born = pd.Timestamp("2015-01-01") + pd.to_timedelta(
        np.random.default_rng(0).integers(0, 3000, 400), "D"
    )
    assert structure_of(shop().assign(born=born)).clock == {}


@pytest.mark.parametrize("step", [1, -1, None], ids=["oldest first", "latest first", "shuffled"])
def test_the_latest_rows_calibrate(step):
    rows = shop(1000).assign(at=hours(1000))
    data = loaded(rows.sample(frac=1, random_state=0) if step is None else rows[::step])
    assert data.schema.structure.series is None
    assert sorted(data.test_values[:, 2]) == sorted(rows["price"][800:])


def test_options_overrule_what_is_found():
    assert structure_of(sensors(), rows="independent").split == "random"
    assert structure_of(sensors(), rows="ordered").series is None
    assert structure_of(sensors().drop(columns="time"), rows="series").series == []
    assert structure_of(shop().assign(n=np.arange(400) * 7 % 400), time_split="n").split == "later"
    assert (
        structure_of(
            visits(0, 30).rename(columns={"patient": "x"}).sample(frac=1), entity="x"
        ).split
        == "entities"
    )
    with pytest.raises(ddde.InputError, match="rows is 'daily'"):
        structure_of(shop(), rows="daily")


def test_a_shop_that_opened_lately_is_learned_and_dulls_nothing():
    rows = shop(ROWS).assign(at=hours())
    rows.loc[(rows.index > 1500) & (rows.index % 3 == 0), "shop"] = "west"
    model, wrong = quick_detector(rows[PAST]), rows[NEXT][::30]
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
    structure = structure_of(rows)
    assert list(structure.clock) == ["year", "month", "day", "hour"] and structure.series == []


@pytest.mark.parametrize("name", ["day_of_week", "WeekDay", "day of year"])
def test_a_day_of_the_week_or_year_is_no_day_of_the_month(name):
    days = pd.date_range("2020-01-01", periods=900)
    rows = shop(900).assign(year=days.year, month=days.month, **{name: days.dayofweek + 1})
    assert list(structure_of(rows).clock) == ["year", "month"]


@pytest.mark.parametrize("year", [91, 1500, 2024])
def test_a_year_of_any_size_orders_the_rows(year):
    clock = {"y": "year", "m": "month", "d": "day"}
    parts = {"y": [year, year + 1, year, year], "m": [12, 1, 2, 13], "d": [31, 1, 30, 1]}
    times = times_of(clock, {name: Parsed(np.array(each, float)) for name, each in parts.items()})
    assert (
        times[1] == np.datetime64(f"{year + 1:04d}-01-01", "s").astype(float) == times[0] + 86_400
    )
    assert np.isnan(times[2:]).all()
    assert structure_of(shop(300).assign(year=year + np.arange(300) // 100)).clock == {
        "year": "year"
    }


def test_a_column_that_is_mostly_empty_names_no_entities():
    lots = pd.Series(np.arange(600) % 60).map("lot-{}".format)
    assert structure_of(shop(600).assign(lot_id=lots)).entity == "lot_id"
    assert structure_of(shop(600).assign(lot_id=lots.where(lots.index < 180))).entity is None


def test_new_patients_pass_and_known_ones_are_held_to_their_habits():
    past = visits(0, 80)
    model, known = quick_detector(past), past.groupby("patient").head(1)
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
