"""``ddde benchmark planted``: ten kinds of error, planted in held-out taxi rides."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ddde.api.estimators import AnomalyDetector
from ddde.arrays import Array
from ddde.benchmarks import data_sets
from ddde.benchmarks.bench import Bench
from ddde.benchmarks.detectors import PEERS, peer_scores
from ddde.model.calibration import DEFAULT_RATE, Calibration
from ddde.structure.splits import calibration_size

EACH = 20
HELD_OUT = 0.25


class Error(NamedTuple):
    """The columns involved, the new cells for some rides, and the rides it can be planted in."""

    columns: tuple[str, ...]
    change: Callable[[pd.DataFrame], dict[str, Any]]
    where: str = "fare > 0"


def _other_borough(rides: pd.DataFrame) -> dict[str, Any]:
    in_manhattan = rides["pickup_borough"] == "Manhattan"
    return {"pickup_borough": np.where(in_manhattan, "Queens", "Manhattan")}


ERRORS = {
    "fare x 100": Error(("fare", "total"), lambda r: {"fare": r["fare"] * 100}),
    "total + 20": Error(("total", "fare", "tip", "tolls"), lambda r: {"total": r["total"] + 20}),
    "distance x 10": Error(
        ("distance",), lambda r: {"distance": r["distance"] * 10}, "distance > 0"
    ),
    "negative fare": Error(("fare", "total"), lambda r: {"fare": -r["fare"]}),
    "15 passengers": Error(("passengers",), lambda r: {"passengers": 15}),
    "blank fare": Error(("fare",), lambda r: {"fare": np.nan}),
    "wrong borough": Error(
        ("pickup_zone", "pickup_borough"), _other_borough, "pickup_zone.notna()"
    ),
    "unseen payment": Error(("payment",), lambda r: {"payment": "voucher"}),
    "tip on cash": Error(
        ("tip", "payment", "total"),
        lambda r: {"tip": 3.0, "total": r["total"] + 3},
        "payment == 'cash'",
    ),
    "times swapped": Error(
        ("pickup", "dropoff"),
        lambda r: {"pickup": r["dropoff"], "dropoff": r["pickup"]},
        "pickup < dropoff",
    ),
}


def plant(rides: pd.DataFrame, each: int) -> tuple[pd.DataFrame, pd.Series]:
    """A copy with every error in ``each`` rides, and each ride's error or "none"."""
    rides, planted = rides.copy(), pd.Series("none", index=rides.index)
    for name, error in ERRORS.items():
        chosen = rides[planted == "none"].query(error.where).head(each)
        rides.loc[chosen.index] = chosen.assign(**error.change(chosen))
        planted[chosen.index] = name
    return rides, planted


def split(root: Path, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """Rides to fit; held-out rides, some with an error; and each held-out ride's error or "none"."""
    rides = data_sets.table(root, "taxis").sample(frac=1, random_state=seed)
    cut = round(HELD_OUT * len(rides))
    return rides[cut:], *plant(rides[:cut], EACH)


def for_peers(*frames: pd.DataFrame) -> list[Array]:
    """What a careful user would hand PyOD: durations, indicators for blanks and levels, and medians.

    A zone gives how common it is in the first frame, its mean fare there, and how often it had this borough.
    """
    rides = pd.concat(frames, ignore_index=True)
    pickup, dropoff = (pd.to_datetime(rides.pop(name)) for name in ("pickup", "dropoff"))
    rides = rides.assign(
        seconds=(dropoff - pickup).dt.total_seconds(),
        hour=pickup.dt.hour,
        blank=rides.isna().any(axis=1),
    )
    known = rides[: len(frames[0])]
    for end in ("pickup", "dropoff"):
        zone = f"{end}_zone"
        borough = f"{end}_borough"
        counts = known[zone].value_counts()
        pairs = known.value_counts([zone, borough])
        together = pairs.reindex(
            pd.MultiIndex.from_frame(rides[[zone, borough]]), fill_value=0
        ).to_numpy()
        rides[f"{zone} rides"] = np.log1p(rides[zone].map(counts).fillna(0))
        rides[f"{zone} fare"] = rides[zone].map(known.groupby(zone)["fare"].mean())
        rides[f"{zone} agrees"] = together / rides[zone].map(counts)
    rides = pd.get_dummies(rides.drop(columns=["pickup_zone", "dropoff_zone"])).astype(float)
    rows = rides.fillna(rides[: len(frames[0])].median()).to_numpy()
    return np.split(rows, np.cumsum([len(frame) for frame in frames[:-1]]))


def run(bench: Bench) -> None:
    def measure(method: str, seed: int) -> dict[str, Any]:
        train, test, planted = split(bench.data_root, seed)
        result = {}
        if method == "DDDE":
            detector = AnomalyDetector(np.random.default_rng(seed)).fit(train)
            found = detector.detect(test, DEFAULT_RATE)
            flagged = found["is_anomaly"]
            hit = flagged & (planted != "none")
            named = [
                column in ERRORS[error].columns
                for column, error in zip(found["column"][hit], planted[hit], strict=True)
            ]
            result["flagged with an involved column named"] = np.mean(named)
        else:
            # Peers get the same conformal threshold, from the same share of held-out rows.
            size = calibration_size(len(train))
            fitted, held_out, rows = for_peers(train[size:], train[:size], test)
            scores = peer_scores(method, fitted, np.concatenate([held_out, rows]), seed)
            p_values = Calibration.of(scores[:size]).p_values(scores[size:])
            flagged = pd.Series(p_values <= DEFAULT_RATE, test.index)
        shares = {name: flagged[planted == name].mean() for name in ERRORS}
        totals = {
            "all errors": flagged[planted != "none"].mean(),
            "normal rows": flagged[planted == "none"].mean(),
        }
        return shares | totals | result

    cells = bench.grid(measure, method=["DDDE", *PEERS], seed=bench.seeds(3))
    table = 100 * cells.groupby("method", sort=False).mean().T
    bench.show("Flagged at 1%, % of rows", table, 1)
