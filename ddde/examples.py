"""Made-up data to try the commands on. The manual's outputs come from it."""

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

# Each product's price, and its weight in kilograms.
PRODUCTS = {"chair": (59.0, 6.0), "desk": (189.0, 28.0), "lamp": (24.5, 1.2), "shelf": (79.0, 14.0)}
COUNTRIES = {
    "Lyon": "France",
    "Paris": "France",
    "Porto": "Portugal",
    "Turin": "Italy",
    "Milan": "Italy",
}
PHOTO_SIDE = 224


def orders(count: int, first_day: str, days: int, first_number: int, seed: int) -> pd.DataFrame:
    """Make a shop's orders. The total is a sum, a city has one country, and only a return has a reason."""
    rng = np.random.default_rng(seed)
    product = rng.choice([*PRODUCTS], count)
    price, weight = np.array([PRODUCTS[each] for each in product]).T
    pieces = 1 + rng.poisson(0.8, count)
    weight = (pieces * weight * rng.lognormal(0, 0.05, count)).round(1)
    shipping = (4 + 0.3 * weight * rng.lognormal(0, 0.1, count)).round(2)
    city = rng.choice([*COUNTRIES], count)
    ordered = pd.Timestamp(first_day) + pd.to_timedelta(
        np.sort(rng.integers(days, size=count)), "D"
    )
    is_returned = rng.random(count) < 0.15
    return pd.DataFrame(
        {
            "order_id": [f"A{first_number + number}" for number in range(count)],
            "ordered": ordered,
            "delivered": ordered + pd.to_timedelta(1 + rng.poisson(2, count), "D"),
            "city": city,
            "country": [COUNTRIES[each] for each in city],
            "product": product,
            "pieces": pieces,
            "weight": weight,
            "goods": pieces * price,
            "shipping": shipping,
            "total": (pieces * price + shipping).round(2),
            "status": np.where(is_returned, "returned", "kept"),
            "reason": pd.Series(rng.choice(["damaged", "late"], count)).where(is_returned),
        }
    )


def spoiled(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a copy with five wrong cells and three missing values."""
    rows = rows.copy()
    rows.loc[10, "weight"] *= 100
    rows.loc[20, "total"] += 100
    rows.loc[30, ["city", "country"]] = "Milan", "Itlay"
    rows.loc[40, "delivered"] -= pd.Timedelta(days=30)
    rows.loc[50, "order_id"] = rows.loc[49, "order_id"]
    for row, name in enumerate(("weight", "total", "product")):
        rows.loc[row, name] = None
    return rows


def pump(count: int = 3000) -> pd.DataFrame:
    """Make a pump's readings, one a minute. Near the end its pressure drops for half an hour."""
    rng = np.random.default_rng(0)
    flow = 30 + np.convolve(rng.normal(0, 0.3, count), np.ones(10), "same")
    pressure = flow / 10 + rng.normal(0, 0.03, count)
    pressure[-300:-270] -= 0.5
    time = pd.date_range("2025-06-02", periods=count, freq="min")
    return pd.DataFrame({"time": time, "flow": flow.round(2), "pressure": pressure.round(3)})


def washer(seed: int, is_scratched: bool = False) -> Image.Image:
    """Render a grainy photo of a washer."""
    rng = np.random.default_rng(seed)
    x, y = np.meshgrid(*(np.linspace(-1, 1, PHOTO_SIDE) + rng.normal(0, 0.03) for _ in "xy"))
    radius = np.hypot(x, y)
    levels = np.where((radius > 0.3) & (radius < 0.8), 170 + 25 * x, 40) + rng.normal(0, 4, x.shape)
    photo = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if is_scratched:
        ImageDraw.Draw(photo).line([(150, 70), (175, 120)], 70, 3)
    return photo
