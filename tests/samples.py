"""Small made-up data for the tests."""

import numpy as np
import pandas as pd
from PIL import Image

from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.schema.cells import Spelling
from ddde.schema.inference import Hints, History
from ddde.schema.reader import Reader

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


def history_of(frame, hints=None):
    return History.infer(table_of(frame).sample(10**9, 0)[0], hints or Hints())


def learned(frame, **kinds):
    history = history_of(frame, Hints(kinds))
    return history.schema(history.readable)


def values_of(schema, rows, **spelling):
    table = rows if isinstance(rows, Table) else table_of(rows)
    return Reader(schema, table, Spelling(**spelling)).values()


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
