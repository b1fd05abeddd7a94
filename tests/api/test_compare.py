import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_compare_shows_two_modes(cli, rng):
    long = rng.random(270) < 0.6
    frame = pd.DataFrame(
        {
            "duration": rng.normal(2 + 2.3 * long, 0.3),
            "waiting": rng.normal(54 + 26 * long, 6).round(),
            "kind": long,
        }
    )
    frame.to_csv("geyser.csv", index=False)
    rows = dict(
        re.findall(r"^([A-Za-z, ]+?) +(-\d\.\d+|-inf)", cli("compare", "geyser.csv"), re.MULTILINE)
    )
    assert {"DDDE", "KDE", "Histogram", "Exponential"} < set(rows)
    assert float(rows["DDDE"]) > float(rows["Gaussian"]) + 0.3
    assert Path("geyser-compare.png").exists()
