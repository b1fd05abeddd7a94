import json

import numpy as np
import pandas as pd
import pytest

from ddde.errors import InputError
from ddde.schema.notation.number_format import NumberFormat
from ddde.schema.schema import Schema
from tests.samples import learned, parse_table, values_of

ROWS = 600
RNG = np.random.default_rng(0)
ORDER, NOISE = np.arange(ROWS), RNG.normal(size=ROWS)
TIMES = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(ORDER * 2, "h"))


def schema_of(**columns):
    return learned(pd.DataFrame(columns).assign(noise=NOISE))


def parse(schema, **columns):
    return values_of(schema, pd.DataFrame(columns).assign(noise=0.0))[:, :-1]


def slipped(values, *slips):
    cells = pd.Series(values).astype(str)
    cells.iloc[50 : 50 * len(slips) + 1 : 50] = slips
    return cells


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
        ("ok", np.resize(["Yes", "No", "N", "true", "false"], ROWS), "boolean"),
        ("answer", np.resize(["T", "F", "N"], ROWS), "category"),
        ("answer", np.resize(["Y", "N", "F"], ROWS), "category"),
        ("Postal Code", 10_000 + (ORDER % 60) ** 2, "category"),
        ("Postal Code", 10_000 + (ORDER % (ROWS // 2)) ** 2, "id"),
        ("status_code", np.resize([200, 404, 500], ROWS), "category"),
        ("lines of code", 10 + (ORDER % 200) ** 2, "count"),
        ("rep", np.resize(["R1", "R2", "R3"], ROWS), "category"),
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
        ("t", 1_700_000_000 + np.sort(RNG.integers(10**7, size=ROWS)), "timestamp"),
        ("created", 1_700_000_000 + RNG.integers(10**7, size=ROWS), "timestamp"),
        ("due_date", 45_000 + RNG.integers(400, size=ROWS), "timestamp"),
        ("customer_id", RNG.integers(10**5, 10**6, 200)[ORDER % 200], "id"),
        ("invoice", [f"{'C' * (i % 20 == 0)}{536_000 + i // 2}" for i in range(ROWS)], "id"),
        ("order_no", np.cumsum(RNG.integers(1, 2000, ROWS)), "id"),
        ("sample number", ORDER % 150, "id"),
        # Neither a name nor an order makes an id or a time of a measurement.
        ("pay", np.sort(RNG.integers(30_000, 60_000, ROWS)), "count"),
        ("pressure", np.sort(101_325 + 20 * NOISE).round(), "count"),
        ("price_per_ticket", np.sort(RNG.integers(20, 900, ROWS)), "count"),
        ("bid", RNG.integers(20, 900, ROWS), "count"),
        ("year", np.sort(RNG.integers(1950, 2020, ROWS)), "count"),
        ("bytes", np.sort(RNG.integers(1.55e9, 1.65e9, ROWS)), "count"),
        ("lipid", (200 + 40 * NOISE).round(), "count"),
        ("pipe_id", (500 + 40 * NOISE).round(), "count"),
        ("people", np.sort(RNG.integers(1.1e9, 2e9, ROWS)), "count"),
        ("spent_to_date", RNG.integers(1.1e9, 2e9, ROWS), "count"),
        ("spent_to_date", (1.5e9 + 1e7 * NOISE).round(), "count"),
        ("paid_to_date", RNG.integers(33_000, 54_000, ROWS), "count"),
        # Nor do a few slips change a kind.
        ("n", slipped(RNG.integers(100, 900, ROWS), "0150"), "count"),
        ("n", slipped(RNG.integers(1, 6, ROWS), "l", "two", "12,5", "inf"), "count"),
        ("n", slipped(ORDER, "7", "x9", "99999999"), "id"),
        ("n", slipped(RNG.integers(2, size=ROWS), "l"), "boolean"),
        ("ok", slipped(RNG.choice(["yes", "no"], ROWS), "yse", "n\0"), "boolean"),
        ("t", slipped(TIMES, "soon", "2024-13-45", "04/13/2024"), "timestamp"),
        ("t", slipped(TIMES.dt.time, "25:00:00"), "timestamp"),
        ("t", slipped(TIMES.dt.strftime("%Y%m%d"), "20241399"), "timestamp"),
        ("band", pd.cut(NOISE, 3), "category"),
        ("name", RNG.choice(["ann\0", "bo\0\0"], ROWS).astype(object) + "\0", "category"),
        ("token", [RNG.bytes(16) for _ in ORDER], "id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_kinds(name, values, kind):
    assert schema_of(**{name: values}).kinds[name] == kind


def test_a_frequent_word_among_many_numbers_is_a_blank():
    weights = np.where(ORDER % 5, NOISE.astype(str), "missing")
    assert parse_table(pd.DataFrame({"weight": weights})).notes == [
        "Took 'missing' for a blank in 'weight'."
    ]
    np.testing.assert_array_equal(
        parse(schema_of(weight=weights), weight=["Missing", "gone"])[:, 0], [np.nan, np.inf]
    )


@pytest.mark.parametrize("word", ["infinity", "-infinity"])
@pytest.mark.parametrize("dated", [ORDER % 100 > 0, ORDER % 60 == 0], ids=["few", "most"])
@pytest.mark.parametrize("offset", ["", "+00"])
def test_infinite_dates_are_open_ends(word, dated, offset):
    ends = (TIMES + pd.to_timedelta(1 + ORDER % 7, "D")).astype(str) + offset
    columns = {"start": TIMES, "until": ends.where(dated, word)}
    assert len(parse_table(pd.DataFrame(columns)).readable) == ROWS
    schema = schema_of(**columns)
    assert schema.by_name["until"].open_end is not None
    np.testing.assert_array_equal(np.isnan(parse(schema, **columns)[:, -1]), ~dated)


def test_rows_with_slips_are_named_and_not_fitted():
    history = parse_table(pd.DataFrame({"x": slipped(NOISE, "1O.5", "inf")}))
    assert "2 cells of 'x' (first in row 51)" in history.notes[0]
    assert set(ORDER) - set(history.readable) == {50, 100}


def test_a_stated_kind_that_most_cells_are_not_is_refused():
    with pytest.raises(InputError, match="Most of column 'x'"):
        learned(pd.DataFrame({"x": RNG.choice(["red", "green"], ROWS)}), x="continuous")


def test_a_schema_survives_json():
    schema = schema_of(
        t=TIMES.dt.tz_localize("Asia/Tokyo"), kg=[f"{x:.1f} kg" for x in NOISE], ok=NOISE > 0
    )
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema


@pytest.mark.parametrize("slips", [["12,5"], ["12,5", "7,25"]])
def test_slips_do_not_overrule_a_decimal_mark(slips):
    amounts = [f"{1000 + i % 99:,}" for i in ORDER]
    thousands = schema_of(n=amounts, x=NOISE.astype(str))
    read = parse(thousands, n=slipped(amounts, *slips), x="1")[:, 0]
    np.testing.assert_array_equal(
        read, np.where(np.isin(ORDER, [50, 100][: len(slips)]), np.inf, 1000 + ORDER % 99)
    )
    assert parse(schema_of(n=NOISE), n=slipped(["1.234"] * ROWS, *slips))[0, 0] == 1.234


def test_the_date_order_is_the_files_and_never_one_cells():
    schema = schema_of(day=TIMES.dt.strftime("%d/%m/%Y"))
    thursday, tuesday = 3, 1
    assert parse(schema, day=["01/02/2024", "04/13/2024"])[:, 0].tolist() == [thursday, np.inf]
    american = ["01/02/2024", "04/13/2024", "04/14/2024"]
    assert parse(schema, day=american)[0, 0] == tuesday
    told = values_of(schema, pd.DataFrame({"day": american, "noise": 0.0}), date_order="dmy")
    assert told[:, 0].tolist() == [thursday, np.inf, np.inf]


@pytest.mark.parametrize(
    ("history", "cells", "values"),
    [
        (
            "{:.2f}",
            ["(1,200.50)", "($3.00)", "4.50-", "$ -", "7.25 CR", "DR 8.00"],
            [-1200.5, -3, -4.5, 0, -7.25, 8],
        ),
        ("{:.2f} DR", ["1.50 DR", "2.50 CR"], [1.5, -2.5]),
    ],
)
def test_accountants_signs(history, cells, values):
    assert (
        parse(schema_of(x=[history.format(abs(x)) for x in NOISE]), x=cells)[:, 0].tolist()
        == values
    )


def test_debits_marked_among_plain_amounts_are_negative():
    schema = schema_of(x=[f"{abs(x):.2f}{' Dr' * (x < 0)}" for x in NOISE.tolist()])
    assert parse(schema, x=["1.50 Dr", "2.50"])[:, 0].tolist() == [-1.5, 2.5]


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/New_York", "UTC"])
@pytest.mark.parametrize("typed", [True, False])
def test_instants_are_read_on_the_historys_clock(zone, typed):
    year = pd.Series(pd.date_range("2024-01-01", periods=ROWS, freq="13h", tz="UTC")).dt.tz_convert(
        zone
    )
    schema, later = schema_of(t=year if typed else year.astype(str)), year + pd.Timedelta(days=400)
    abroad, unix = later.dt.tz_convert("Australia/Sydney"), later.dt.as_unit("s").astype("int64")
    for written in (later, abroad, abroad.astype(str), later.dt.tz_localize(None), unix):
        assert parse(schema, t=written)[:, 0].tolist() == later.dt.hour.tolist()


def test_a_winters_history_follows_the_change_of_the_clocks():
    schema = schema_of(t=TIMES.astype(str) + "+01:00")
    assert parse(schema, t=["2024-07-01 09:00+02:00"])[0, 0] == 9
    assert parse(schema, t=["2024-02-01 09:00+02:00"])[0, 0] == 8
    assert parse(schema, t=["2024-02-01 9:00 AM EST"])[0, 0] == 15


def test_the_training_files_decimal_mark_settles_a_later_one():
    german = schema_of(
        price=[f"{x:.2f}".replace(".", ",") for x in NOISE],
        sold=[f"1.{i % 90:03d}" for i in range(ROWS)],
    )
    assert parse(german, price=["5"], sold=["1.034"]).tolist() == [[5, 1034]]
    assert parse(german, price=["5.25"] * 2, sold=["1.034"] * 2)[0].tolist() == [5.25, 1.034]


def test_codes_and_constants_match_across_spellings():
    schema = schema_of(
        zip=RNG.choice(["02134", "94110"], ROWS),
        rate=np.float32(0.1),
        fee=["$1,000.00"] * (ROWS - 1) + [""],
    )
    values = values_of(
        schema, pd.DataFrame({"zip": [2134], "rate": ["0.1"], "fee": [1000], "noise": 0.0})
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
        "not modelled",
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


def test_another_unit_is_unreadable():
    schema = schema_of(weight=[f"{70 + x:.1f} kg" for x in NOISE])
    assert parse(schema, weight=["154 lb", "70 kg"])[:, 0].tolist() == [np.inf, 70]


def test_a_stated_kind_makes_short_durations_numbers():
    frame = pd.DataFrame({"lap": [f"0:{i:02d}:30" for i in range(9)]})
    assert values_of(learned(frame, lap="continuous"), frame)[2, 0] == 150


def test_a_negative_duration_is_written_with_its_sign():
    assert NumberFormat(duration=True).format(-3725) == "-1:02:05"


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
    schema = schema_of(x=recorded[1900 + ORDER % 200].astype(precision))
    assert np.isin(schema.decode(RNG.normal(size=(200, 2)))[:, 0], recorded).all()


def test_a_third_answer_keeps_its_own_level():
    schema = schema_of(answer=np.resize(["T", "F", "N"], ROWS))
    assert len({*parse(schema, answer=["T", "F", "N"])[:, 0]}) == 3
