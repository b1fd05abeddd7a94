import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.samples import ROOT, shop


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(source, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    wanted = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", ROOT], check=True)
        [wanted] = tmp_path.glob("ddde-*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", "site", wanted], check=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = [sys.executable, "-c", "from ddde.training.configs import CONFIGS; print(CONFIGS)"]
    assert subprocess.check_output(where, env=environment, text=True).strip() == str(
        tmp_path / "site/ddde/configs"
    )
    subprocess.run(
        ["site/bin/ddde", "fit", "-c", "paper/gmm", "-o", "run", "--trainer.max_epochs=1"],
        env=environment,
        check=True,
    )
    assert Path("run/model.json").exists()
    shop().to_csv("rows.csv", index=False)
    for line in (
        "fit rows.csv -o model --wandb.enabled=false",
        "score model rows.csv -o out.csv --report score.html",
        "sample model rows.csv -o out.csv --report drawn.html",
        "update model rows.csv -o later",
        "check rows.csv --model model -o out.csv --report cells.html",
        "fill rows.csv --model model -o out.csv",
    ):
        subprocess.run(["site/bin/ddde", *line.split()], env=environment, check=True)
    assert Path("site/ddde/py.typed").exists()
    assert Path("site/ddde/reports/findings.js").exists()


def test_importing_the_package_changes_no_global_state():
    # What the libraries do when they are imported is theirs.
    program = """
import csv, importlib, logging, os, pkgutil, random, warnings
import lightning.pytorch.cli, matplotlib.figure, numpy, pandas, sklearn.mixture, torch, wandb
def state():
    return (dict(os.environ), list(warnings.filters), logging.root.level, logging.root.handlers[:],
        torch.get_num_threads(), torch.get_rng_state().tolist(), random.getstate(), numpy.geterr(),
        numpy.random.get_state()[1].tolist(), csv.field_size_limit())
before = state()
import ddde
for module in pkgutil.walk_packages(ddde.__path__, "ddde."):
    if not module.name.startswith(("ddde.benchmarks", "ddde.__main__", "ddde.training.dashboard")):
        importlib.import_module(module.name)
assert state() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
