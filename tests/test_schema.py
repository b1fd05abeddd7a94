import numpy as np
import pandas as pd
import pytest

from ddde.data import inference, tables
from ddde.errors import InputError

ROWS = 600
RNG = np.random.default_rng(0)
ORDER, NOISE = np.arange(ROWS), RNG.normal(size=ROWS)
TIMES = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(ORDER * 2, "h"))


def schema_of(**columns):
    frame = tables.tidy(pd.DataFrame(columns).assign(noise=NOISE))
    return inference.fit_schema(frame, *inference.infer_kinds(frame, inference.Hints(), True))


def parse(schema, **columns):
    return schema.parse(tables.tidy(pd.DataFrame(columns).assign(noise=0.0)))[:, :-1]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("row", RNG.permutation(ROWS), "id"),
        ("sale", 536_000 + ORDER // 3, "id"),
        ("orderid", np.cumsum(RNG.integers(1, 2000, ROWS)), "id"),
        ("order_id", [f"{'C' * (i % 50 == 0)}{536_000 + i}" for i in range(ROWS)], "id"),
        ("batch_id", [f"B{i // 30}" for i in range(ROWS)], "id"),
        ("batch_id", [7] * ROWS, "id"),
        ("store_id", RNG.integers(5, size=ROWS), "category"),
        ("heat_index", RNG.integers(60, 120, ROWS), "count"),
        ("age", np.sort(RNG.integers(18, 90, ROWS)), "count"),
        ("rooms", RNG.choice(["1", "2", "3+"], ROWS, p=[0.5, 0.45, 0.05]), "category"),
        ("version", RNG.choice(["1.2.10", "2.0.15"], ROWS), "category"),
        ("zip", RNG.choice(["02134", "94110"], ROWS), "category"),
        ("ok", RNG.choice(["Yes", "no", ""], ROWS), "boolean"),
        ("remark", [f"called back about order {i}" for i in range(ROWS)], "text"),
        ("price", [f"USD {abs(x):.2f}{'-' * (x < 0)}" for x in NOISE.tolist()], "continuous"),
        ("weight", [f"{70 + x:.1f} kg" for x in NOISE], "continuous"),
        ("network", RNG.choice(["3G", "4G", "5G"], ROWS), "category"),
        ("street", [f"{4 + i % 17}th St" for i in ORDER], "category"),
        ("part", [f"{12_000 + 7 * i}A" for i in ORDER], "id"),
        ("fans", [f"{i + 100}{'K' * (i % 4 > 0)}" for i in range(ROWS)], "id"),
        ("seat", RNG.choice(["12A", "12B", "14A", "14C"], ROWS), "category"),
        ("place", RNG.choice(["1st", "2nd", "3rd", "4th"], ROWS), "category"),
        ("wait", pd.to_timedelta(NOISE, "h"), "continuous"),
        ("day", TIMES.dt.strftime("%Y%m%d").astype(int), "timestamp"),
        ("t", TIMES.astype("datetime64[ns]").astype("int64"), "timestamp"),
        ("t", TIMES.dt.strftime("%d/%b/%Y:%H:%M:%S +0000"), "timestamp"),
        ("t", TIMES.dt.strftime("%Y-%m-%d %H:%M:%S EST"), "timestamp"),
        ("t", TIMES.dt.date.astype("date32[pyarrow]"), "timestamp"),
        ("token", [RNG.bytes(16) for _ in ORDER], "id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_kinds(name, values, kind):
    assert schema_of(**{name: values}).kinds[name] == kind


def test_a_frequent_word_among_numbers_is_reported():
    with pytest.raises(InputError, match=r"'missing' is not a number.*--missing"):
        schema_of(weight=np.where(ORDER % 5, NOISE.astype(str), "missing"))


def test_the_training_files_decimal_mark_settles_a_later_one():
    german = schema_of(
        price=[f"{x:.2f}".replace(".", ",") for x in NOISE],
        sold=[f"1.{i % 90:03d}" for i in range(ROWS)],
    )
    assert parse(german, price=["5"], sold=["1.034"]).tolist() == [[5, 1034]]
    assert parse(german, price=["5.25"], sold=["1.034"]).tolist() == [[5.25, 1.034]]


def test_codes_and_constants_match_across_spellings():
    schema = schema_of(
        zip=RNG.choice(["02134", "94110"], ROWS),
        rate=np.float32(0.1),
        fee=["$1,000.00"] * (ROWS - 1) + [""],
    )
    values = schema.parse(
        pd.DataFrame({"zip": [2134], "rate": ["0.1"], "fee": [1000], "noise": 0.0})
    )
    assert not schema.encode(values).novelty.any()


def test_only_distances_that_keep_pace_are_modelled():
    born, joined = (
        pd.Timestamp(year) + pd.to_timedelta(RNG.integers(days, size=ROWS), "D")
        for year, days in (("1960", 9000), ("2023", 10))
    )
    schema = schema_of(
        born=born, start=TIMES, end=TIMES + pd.to_timedelta(abs(NOISE), "h"), joined=joined
    )
    assert schema.summary()["modelled as"][:4].tolist() == [
        "time since start",
        "hour, weekday",
        "time since start",
        "passes through",
    ]


def test_a_distance_spans_a_change_of_the_clocks():
    schema = schema_of(start=TIMES, end=TIMES + pd.to_timedelta(abs(NOISE), "h"))
    ride = {"start": ["2024-10-27T02:50:00+02:00"], "end": ["2024-10-27T02:10:00+01:00"]}
    typed = {
        name: pd.to_datetime(cell, utc=True).tz_convert("Europe/Paris")
        for name, cell in ride.items()
    }
    assert parse(schema, **ride).tolist() == parse(schema, **typed).tolist() == [[2, 6, 1200]]


@pytest.mark.parametrize(
    ("pattern", "cells", "values"),
    [
        ("{:.1f} kg", ["70.5 kg", "1,200.5KG", "3", ""], [70.5, 1200.5, 3, np.nan]),
        ("{:.1f}°C", ["-3.5 °C"], [-3.5]),
        ("{:.1f} years", ["1 year", "12 Years"], [1, 12]),
        ("{:.1f} inches", ["1 inch"], [1]),
        ("{:.1f} m²", ["52.5 m2"], [52.5]),
        ("{:.1f} km/h", ["88.5 km/h"], [88.5]),
        ("{:.0f}:05:00", ["25:54:00", "0:01:05"], [93_240, 65]),
    ],
)
def test_a_columns_unit_is_learnt(pattern, cells, values):
    schema = schema_of(size=[pattern.format(25 + 4 * x) for x in NOISE])
    np.testing.assert_array_equal(parse(schema, size=cells)[:, 0], values)


def test_another_unit_is_refused():
    weights = [f"{70 + x:.1f} kg" for x in NOISE]
    with pytest.raises(InputError, match="'154 lb' is not a number with the unit kg"):
        parse(schema_of(weight=weights), weight=["154 lb"])
    with pytest.raises(InputError, match="row 600: '500 g' is not a number with the unit kg"):
        schema_of(weight=[*weights[1:], "500 g"])


def test_a_stated_kind_makes_short_durations_numbers():
    frame = tables.tidy(pd.DataFrame({"lap": [f"0:{i:02d}:30" for i in range(9)]}))
    kinds, spelling = inference.infer_kinds(frame, inference.Hints({"lap": "continuous"}), True)
    assert inference.fit_schema(frame, kinds, spelling).parse(frame)[2, 0] == 150


@pytest.mark.parametrize("seed", range(5))
def test_a_negative_is_novel_only_past_the_lower_tail(seed):
    rng = np.random.default_rng(seed)
    lucky = rng.normal(size=ROWS)
    schema = schema_of(lucky=lucky - lucky.min(), price=rng.lognormal(3, 1, ROWS))
    novelty = schema.encode(np.array([[-1.0, -20.0, 0.0]])).novelty
    assert (novelty[0] > 0).tolist() == [False, True, False]


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("grid", [0.01, 0.05, 0.125, 250])
def test_samples_keep_the_recorded_grid(grid, precision):
    recorded = (np.arange(-2000, 2000) * grid).round(3)
    schema = schema_of(x=RNG.choice(recorded[1900:2100], ROWS).astype(precision))
    assert schema.decode(RNG.normal(size=(200, 2)), RNG)["x"].isin(recorded).all()
