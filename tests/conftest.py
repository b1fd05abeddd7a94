import gc
import os

# Set before torch and wandb are imported. Two test workers share two cores.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")

import numpy as np
import pandas as pd
import pytest

from ddde import AnomalyDetector
from ddde.cli.main import main
from ddde.density import sizing
from ddde.training import trainer
from tests.samples import expenses, shop


def pytest_collection_finish():
    # Otherwise every full collection walks through all the imported libraries.
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DDDE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def _conditionals_steps(request, monkeypatch):
    if marker := request.node.get_closest_marker("conditionals_steps"):
        monkeypatch.setattr(sizing, "conditionals_steps", lambda rows, width: marker.args[0])


@pytest.fixture
def few_steps(monkeypatch):
    """For tests of an interface, which fit many times and ask nothing of the fit."""
    monkeypatch.setitem(trainer.TRAINER_DEFAULTS, "max_steps", 2)


@pytest.fixture
def cli(capsys):
    """Runs the real command line, and returns what it printed."""

    def run(*arguments, fails=False, wandb=False, status=0):
        arguments = [str(argument) for argument in arguments]
        if arguments[0] == "fit" and not wandb:
            arguments.append("--wandb.enabled=false")
        capsys.readouterr()
        code = main(arguments)
        out, err = capsys.readouterr()
        assert code == (1 if fails else status), out + err
        if fails:
            assert err.splitlines()[-1].startswith("ddde: error: ")
            return err.splitlines()[-1]
        return out

    return run


@pytest.fixture(scope="session")
def detector():
    return AnomalyDetector(random_state=0).fit(expenses(2500, seed=0))


@pytest.fixture(scope="session")
def shop_model(tmp_path_factory):
    """The folder of a detector of ``shop`` rows."""
    folder = tmp_path_factory.mktemp("shop")
    AnomalyDetector(0, method="mixture", critic=False).fit(shop()).save(folder)
    return folder


@pytest.fixture
def points(tmp_path):
    """A small two-column file, far from unit scale."""
    rows = np.random.default_rng(0).normal((1000, -5), (200, 0.01), (600, 2))
    pd.DataFrame(rows, columns=["x", "y"]).to_csv(tmp_path / "points.csv", index=False)
    return tmp_path / "points.csv"
