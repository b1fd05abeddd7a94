"""``ddde doctor``."""

import platform
from argparse import Namespace
from importlib.metadata import version

import pandas as pd
import torch

from ddde import __version__, devices
from ddde.api import diagnosis
from ddde.cli.options import FOUND

LIBRARIES = ("torch", "lightning", "wandb", "numpy", "pandas", "pyarrow", "scikit-learn")


def _devices() -> tuple[list[torch.device], list[str]]:
    """Return the devices that work, the CPU first, and the faults of any that do not."""
    if devices.is_chosen():
        return list(dict.fromkeys([devices.CPU, devices.current()])), []
    cards = [torch.device("cuda", index) for index in range(devices.gpu_count())]
    faults = {card: fault for card in cards if (fault := devices.fault_of(card.index))}
    working = [card for card in cards if card not in faults]
    return [devices.CPU, *working], [
        f"{card} cannot be used: {why}" for card, why in faults.items()
    ]


def doctor(options: Namespace) -> int:
    print(f"ddde {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(f"{name} {version(name)}" for name in LIBRARIES))
    working, faults = _devices()
    print(*(f"Device: {devices.describe(each)}" for each in working), *faults, sep="\n")
    outcomes = []
    for outcome in diagnosis.run(working):
        print(f"  {outcome.job} on {outcome.where}: {outcome.fault or 'passed'}", flush=True)
        outcomes.append(outcome)
    table = pd.DataFrame(outcomes).drop(columns="fault")
    print(table.to_string(index=False, float_format="{:.3g}".format, na_rep=""))
    failed = len(faults) + sum(outcome.fault is not None for outcome in outcomes)
    print(f"{failed} of the checks failed." if failed else "This host passes every check.")
    return FOUND * bool(failed)
