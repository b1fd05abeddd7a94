"""Write the tasks of Czyż et al.'s "Beyond Normal", for ``ddde benchmark information``.

Their package needs an old JAX, so this runs in an environment of its own; see docs/experiments.md.
Each task becomes one file, with its rows, its true information, and the estimates of their KSG and CCA.
"""

import argparse
from pathlib import Path

import bmi
import numpy as np

ROWS = 10_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data_root", type=Path)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

folder = options.data_root / "beyond-normal"
folder.mkdir(parents=True, exist_ok=True)
for name, task in bmi.benchmark.BENCHMARK_TASKS.items():
    x, y = (np.asarray(side, float) for side in task.sample(ROWS, seed=options.seed))
    np.savez(
        folder / f"{name}.npz",
        x=x,
        y=y,
        truth=task.mutual_information,
        KSG=bmi.estimators.KSGEnsembleFirstEstimator(neighborhoods=(10,)).estimate(x, y),
        CCA=bmi.estimators.CCAMutualInformationEstimator().estimate(x, y),
    )
