"""A constraint is one object, so what one command finds, all five find, keep and cite."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import ddde
from ddde.constraints.base import KINDS, lower_bound

ROWS = 500


class Case(NamedTuple):
    """``keeps`` says which rows keep the constraint, and ``breach`` gives a value of ``target`` that does not."""

    kind: str
    rule: str
    make: Callable
    keeps: Callable
    target: str
    breach: Callable


def sums(rng):
    table = pd.DataFrame(rng.gamma(3, 9, (ROWS, 3)).round(2), columns=["fare", "tip", "tolls"])
    return table.assign(total=table.sum(axis=1).round(2))


def products(rng):
    table = pd.DataFrame(
        {"pieces": rng.integers(1, 9, ROWS), "price": rng.uniform(2, 60, ROWS).round(2)}
    )
    return table.assign(total=(table["pieces"] * table["price"]).round(2))


def zones(rng):
    zone = rng.integers(12, size=ROWS)
    return pd.DataFrame(
        {
            "zone": [f"zone {'abcdefghijkl'[z]}" for z in zone],
            "side": np.array(["east", "west", "north"])[zone % 3],
        }
    )


def tips(rng):
    payment = rng.choice(["card", "cash"], 2 * ROWS)
    return pd.DataFrame(
        {
            "payment": payment,
            "tip": np.where(payment == "cash", 0, 0.1 + rng.gamma(3, 1, 2 * ROWS)).round(2),
        }
    )


UNIT_PRICES = {"ink": 4.25, "pen": 1.5, "pad": 2.75, "box": 9.0}


def sales(rng):
    table = pd.DataFrame(
        {"product": rng.choice([*UNIT_PRICES], ROWS), "pieces": rng.integers(1, 30, ROWS)}
    )
    return table.assign(sale=table["pieces"] * table["product"].map(UNIT_PRICES))


def bills(rng):
    billed = rng.uniform(50, 500, ROWS).round(2)
    return pd.DataFrame({"billed": billed, "paid": (billed * rng.beta(4, 1, ROWS)).round(2)})


def stays(rng):
    arrived = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=ROWS), "D")
    left = arrived + pd.to_timedelta(rng.integers(20, size=ROWS), "D")
    return pd.DataFrame({"arrived": arrived, "left": left})


def colours(rng):
    return pd.get_dummies(rng.choice(["red", "green", "blue", "grey"], ROWS))


def staff(rng):
    status = rng.choice(["active", "left"], ROWS)
    return pd.DataFrame(
        {
            "status": status,
            "payoff": np.where(status == "left", rng.normal(900, 90, ROWS).round(), np.nan),
        }
    )


def close(left, right):
    return np.isclose(left, right, atol=0.0051)


SIDES = {
    f"zone {letter}": ["east", "west", "north"][i % 3] for i, letter in enumerate("abcdefghijkl")
}
ROW_WISE = [
    Case(
        "formula",
        "total = fare + tip + tolls",
        sums,
        lambda t: close(t["total"], t["fare"] + t["tip"] + t["tolls"]),
        "total",
        lambda t: t["total"] + 7,
    ),
    Case(
        "formula",
        "total = pieces x price",
        products,
        lambda t: close(t["total"], t["pieces"] * t["price"]),
        "total",
        lambda t: t["total"] + 7,
    ),
    Case(
        "functional dependency",
        "zone determines side",
        zones,
        lambda t: t["side"] == t["zone"].map(SIDES),
        "side",
        lambda t: t["side"].map({"east": "west", "west": "north", "north": "east"}),
    ),
    Case(
        "conditional dependency",
        "tip is 0 where payment is 'cash'",
        tips,
        lambda t: (t["payment"] != "cash") | (t["tip"] == 0),
        "tip",
        lambda t: t["tip"] + 3,
    ),
    Case(
        "constant ratio",
        "product determines sale / pieces",
        sales,
        lambda t: close(t["sale"], t["pieces"] * t["product"].map(UNIT_PRICES)),
        "sale",
        lambda t: t["sale"] + 7.1,
    ),
    Case(
        "inequality",
        "paid is at most billed",
        bills,
        lambda t: t["paid"] <= t["billed"],
        "paid",
        lambda t: t["billed"] + 40,
    ),
    Case(
        "inequality",
        "arrived is never after left",
        stays,
        lambda t: t["arrived"] <= t["left"],
        "left",
        lambda t: t["arrived"] - pd.Timedelta("9D"),
    ),
    Case(
        "one-hot",
        "exactly one of blue, green, grey, red is true",
        colours,
        lambda t: t[["blue", "green", "grey", "red"]].sum(axis=1) == 1,
        "red",
        lambda t: ~t["red"],
    ),
    Case(
        "presence",
        "payoff is blank exactly where status is 'active'",
        staff,
        lambda t: t["payoff"].isna() == (t["status"] == "active"),
        "payoff",
        lambda t: t["payoff"].fillna(900),
    ),
]


def orders(rng):
    return pd.DataFrame(
        {
            "order": [f"A{i}" for i in rng.permutation(ROWS) + 1000],
            "x": rng.normal(size=ROWS).round(3),
        }
    )


def meter(rng):
    return pd.DataFrame(
        {"reading": rng.gamma(2, 5, ROWS).cumsum().round(1), "x": rng.normal(size=ROWS).round(3)}
    )


ACROSS_ROWS = [
    Case(
        "unique key",
        "order is unique",
        orders,
        lambda t: ~t["order"].duplicated(),
        "order",
        lambda t: t["order"].shift(9),
    ),
    Case(
        "monotone",
        "reading only grows",
        meter,
        lambda t: t["reading"] == t["reading"].cummax(),
        "reading",
        lambda t: t["reading"].shift(40),
    ),
]


def test_every_kind_has_a_case():
    assert {case.kind for case in (*ROW_WISE, *ACROSS_ROWS)} == set(KINDS)


def breached(case, table):
    """Return a row that is made to violate the constraint, and the table with it."""
    changed = table.assign(**{case.target: case.breach(table)})
    row = 100 if case in ACROSS_ROWS else int(np.flatnonzero(~np.asarray(case.keeps(changed)))[20])
    dirty = table.copy()
    dirty.loc[row, case.target] = changed.loc[row, case.target]
    return row, dirty


@pytest.mark.parametrize("case", [*ROW_WISE, *ACROSS_ROWS], ids=lambda case: case.rule)
def test_all_five_commands_find_keep_and_cite_it(cli, case):
    rng = np.random.default_rng(len(case.rule))
    table = case.make(rng)
    row, dirty = breached(case, table)
    table.to_csv("clean.csv", index=False)
    dirty.to_csv("dirty.csv", index=False)
    dates = list(table.select_dtypes("datetime"))

    assert f"Rule: {case.rule}." in cli("fit", "clean.csv", "-o", "model", "--trainer.max_steps=60")

    said = cli("score", "model", "dirty.csv", "-o", "scored.csv")
    scored = pd.read_csv("scored.csv").iloc[row]
    if case in ROW_WISE:
        assert scored["is_anomaly"] and isinstance(scored["expected"], str)
        assert (
            f"breaks {case.rule}" in scored["expected"] or "never the earlier" in scored["expected"]
        )
    else:
        assert case.rule.replace(" is unique", " was unique") in said

    found = ddde.check(dirty, random_state=0)
    own = found[found["row"] == row]
    assert found["row"][0] == row
    by_count = own["reason"].str.match(r"\d+ (other )?rows with")
    assert (own["reason"].str.contains(case.rule, regex=False) | by_count).any()

    cli("sample", "model", "-n", 300, "--seed", 0, "-o", "drawn.csv")
    assert case.keeps(pd.read_csv("drawn.csv", parse_dates=dates)).all()

    if case.kind != "unique key":
        holed = table.astype({case.target: object})
        holed.loc[50::60, case.target] = None
        holed.to_csv("holed.csv", index=False)
        cli("fill", "holed.csv", "-o", "filled.csv")
        assert case.keeps(pd.read_csv("filled.csv", parse_dates=dates)).all()


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_columns_keep_no_constraint(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "kind": rng.choice([*"abcdef"], ROWS),
            "rare": rng.random(ROWS) < 0.02,
            "flag": rng.random(ROWS) < 0.5,
            "count": rng.poisson(3, ROWS),
            "size": rng.normal(500, 20, ROWS).round(1),
            "gappy": np.where(rng.random(ROWS) < 0.3, np.nan, rng.normal(size=ROWS)),
        }
    )
    model = ddde.DDDE(method="mixture", critic=False, random_state=0).fit(table).model_
    assert model.constraints.constraints == []


def test_wilsons_bound_is_the_share_at_which_the_count_lies_z_deviations_above():
    share = lower_bound(95, 100)
    assert (95 - 100 * share) / np.sqrt(100 * share * (1 - share)) == pytest.approx(1.645)
