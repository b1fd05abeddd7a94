"""Small made-up data for the tests."""

from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, Phase, settings
from PIL import Image

import ddde
from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.preparation.table import prepare_table
from ddde.schema.cells import ParseOptions
from ddde.schema.inference import Hints, ParsedTable
from ddde.schema.reader import Reader
from ddde.training import TableDataModule

ROOT = Path(__file__).parents[1]
FORMATS = ROOT / "tests" / "formats"
seeded = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
BRIEF = ("--trainer.max_epochs=2", "--data.steps_per_epoch=5")


def expenses(rows, seed, start="2024-01-01"):
    """A table with every kind of column. Rent is near 600 and groceries near 50."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(["groceries", "rent", "travel"], rows, p=[0.6, 0.2, 0.2])
    typical = pd.Series(kind).map({"groceries": 50, "rent": 600, "travel": 150}).to_numpy()
    seconds = rng.integers(56, size=rows) * 86_400 + rng.integers(8 * 3600, 20 * 3600, rows)
    booked = pd.Timestamp(start) + pd.to_timedelta(seconds, "s")
    return pd.DataFrame(
        {
            "order id": [f"{seed * rows + i:07d}" for i in range(rows)],
            "booked": booked,
            "paid": booked + pd.to_timedelta(rng.integers(60, 900, rows), "s"),
            "kind": kind,
            "amount": (typical * rng.lognormal(0, 0.15, rows)).round(2),
            "items": rng.poisson(2, rows),
            "tip": np.where(
                rng.random(rows) < 0.6, 0, rng.gamma(3, 1, rows).round(2).clip(0.01, 6)
            ),
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(40, 8, rows).round(1)),
            "member": rng.random(rows) < 0.3,
            "currency": "EUR",
        }
    )


def squares(count, seed, side=12):
    """uint8 images: class 0 is bright on the left and class 1 on the right."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    lit = (np.arange(side) >= side // 2) == labels[:, None, None]
    return (rng.integers(0, 60, (count, side, side)) + 180 * lit).astype(np.uint8), labels


def write_image_set(path, colour=False):
    (x_train, y_train), (x_test, y_test) = squares(120, 0), squares(40, 1)
    if colour:
        x_train, x_test = (np.repeat(x[..., None], 3, -1) for x in (x_train, x_test))
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return path


def write_photos(folder, count, label, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    images, labels = squares(2 * count, seed)
    for number, image in enumerate(images[labels == label]):
        Image.fromarray(image).save(folder / f"{label}-{number:03d}.png")
    return folder


def shop(rows=400, seed=0):
    """A small table whose price is twice its weight."""
    rng = np.random.default_rng(seed)
    weight = rng.normal(20, 3, rows).round(2)
    price = (2 * weight + rng.normal(0, 1, rows)).round(2)
    return pd.DataFrame(
        {"shop": rng.choice(["north", "far south"], rows), "weight": weight, "price": price}
    )


def table_of(frame):
    return Table.of(from_frame(frame))


def parse_table(frame, hints=None):
    return ParsedTable.infer(table_of(frame).sample(10**9, 0)[0], hints or Hints())


def learned(frame, **kinds):
    history = parse_table(frame, Hints(kinds))
    return history.schema(history.readable)


def values_of(schema, rows, **spelling):
    table = rows if isinstance(rows, Table) else table_of(rows)
    return Reader(schema, table, ParseOptions(**spelling)).values()


def write_plates(folder, count, seed, masks=None):
    """Grainy plates, 96 by 48. With a folder for ``masks``, each has a bright flaw."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        plate, mask = rng.normal(110, 6, (48, 96)), np.zeros((48, 96), bool)
        top, left = rng.integers(4, 36), rng.integers(4, 84)
        mask[top : top + 8, left : left + 8] = masks is not None
        for place, name, pixels in (
            (folder, "", np.where(mask, 255, plate)),
            (masks, "_mask", 255 * mask),
        ):
            if place:
                place.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels.astype(np.uint8)).save(place / f"{number:03d}{name}.png")


def invoices(count=1200):
    rng = np.random.default_rng(0)
    town, pieces = rng.integers(0, 40, count), rng.integers(1, 9, count)
    rows = pd.DataFrame({"town": [f"T{t}" for t in town], "region": [f"R{t % 7}" for t in town]})
    rows = rows.assign(pieces=pieces, price=rng.lognormal(3, 0.4, count).round(2))
    rows["goods"] = (rows["pieces"] * rows["price"]).round(2)
    rows["tax"] = (0.19 * rows["goods"]).round(2)
    rows["post"] = np.where(rng.random(count) < 0.9, 0, rng.uniform(3, 9, count).round(2))
    rows["rebate"] = rng.uniform(0, 5, count).round(2)
    fee = rng.choice([0.3, 0.8, 2.5], count)
    rows["total"] = (rows.eval("goods + tax + post - rebate") + fee).round(2)
    rows["paid"] = (rows["total"] * rng.beta(6, 1, count)).round(2)
    return rows


def assert_valid(rows):
    assert (rows["region"] == "R" + (rows["town"].str[1:].astype(int) % 7).astype(str)).all()
    np.testing.assert_allclose(rows["goods"], rows["pieces"] * rows["price"], atol=0.006)
    np.testing.assert_allclose(rows["tax"], 0.19 * rows["goods"], atol=0.006)
    assert set(rows.eval("total - goods - tax - post + rebate").round(2)) <= {0.3, 0.8, 2.5}
    assert (rows["paid"] <= rows["total"]).all() and rows["rebate"].between(0, 5.1).all()


TOWNS = {
    "Lyon": "France",
    "Paris": "France",
    "Porto": "Portugal",
    "Turin": "Italy",
    "Milan": "Italy",
}


def claims(rows=900):
    """Meals cost about 25. One kind is rare, and right."""
    rng = np.random.default_rng(0)
    kind = np.where(
        np.arange(rows) % 150 == 149, "visa", rng.choice(["meal", "taxi", "hotel", "flight"], rows)
    )
    typical = pd.Series(kind).map({"meal": 25, "taxi": 40, "hotel": 220, "flight": 600, "visa": 80})
    amount = (typical * rng.lognormal(0, 0.3, rows)).round(2)
    town = pd.Series(rng.choice(list(TOWNS), rows))
    return pd.DataFrame(
        {
            "claim": [f"EX-{i:05d}" for i in range(rows)],
            "kind": kind,
            "amount": amount,
            "tax": (amount / 5).round(2),
            "town": town,
            "country": town.map(TOWNS),
        }
    ).set_axis(range(1000, 1000 + rows))


def quick_detector(rows, /, **options):
    return ddde.AnomalyDetector(0, method="mixture", critic=False, **options).fit(rows)


def loaded(rows, /, **options):
    return prepare_table(table_of(rows), TableDataModule(**options).options)


def structure_of(rows, /, **options):
    return loaded(rows, **options).schema.structure


def sensors(count=2400, seed=0):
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


def holed(rows=60):
    table = expenses(rows, seed=2).astype(
        {"kind": "category", "items": "Int64", "member": "boolean"}
    )
    table["booked"], table["paid"] = (
        table[name].dt.tz_localize("Asia/Tokyo") for name in ("booked", "paid")
    )
    return table.mask(np.random.default_rng(0).random(table.shape) < 0.15).set_axis(
        range(rows, 0, -1)
    )


def loans(rows=500, seed=0):
    """A loan has a closing date exactly if it is repaid, and its total is its amount and its fee."""
    rng = np.random.default_rng(seed)
    opened = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D")
    repaid = rng.random(rows) < 0.6
    town = pd.Series(rng.choice(list(TOWNS), rows))
    table = pd.DataFrame(
        {
            "loan id": [f"L{10_000 + 1000 * seed + i}" for i in range(rows)],
            "town": town,
            "country": town.map(TOWNS),
            "status": np.where(repaid, "repaid", "open"),
            "amount": rng.lognormal(4, 0.3, rows).round(2),
            "fee": rng.gamma(4, 1, rows).round(2),
            "opened": opened,
            "closed": pd.Series(opened + pd.to_timedelta(rng.integers(1, 60, rows), "D")).where(
                repaid
            ),
        }
    )
    return table.assign(total=(table["amount"] + table["fee"]).round(2))
