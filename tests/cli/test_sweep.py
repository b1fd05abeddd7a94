import json
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ddde.cli import argument_types
from ddde.cli.sweep import _cells

TOY = ("-c", "paper/gaussian", "--trainer.max_epochs=1", "--wandb.enabled=false")


def test_a_sweep_gives_the_means_of_the_fits_that_it_stands_for_and_carries_on(cli):
    sweep = ("sweep", *TOY, "--vary", "model.hidden=[8,8],[4]", "-o", "runs")
    cli(*sweep, "--seeds", 1)
    [first] = Path("runs").glob("*4*/seed-0/weights.safetensors")
    written = first.stat().st_mtime_ns
    assert "test/nll" in cli(*sweep, "--seeds", 2)
    assert first.stat().st_mtime_ns == written

    alone = []
    for seed in (0, 1):
        cli("fit", *TOY, "--model.hidden=[4]", "--seed_everything", seed, "-o", f"alone-{seed}")
        alone.append(json.loads(Path(f"alone-{seed}/metrics.json").read_text()))
    row = pd.read_csv("runs/summary.csv").set_index("model.hidden").loc["[4]"]
    nll = [each["test/nll"] for each in alone]
    assert row["seeds"] == 2
    fits = pd.read_csv("runs/fits.csv").set_index(["model.hidden", "seed"])
    assert fits["test/nll"]["[4]"].tolist() == pytest.approx(nll, abs=1e-4)
    assert Path("runs", fits["folder"]["[4]", 0]) == first.parent
    assert row["test/nll"] == pytest.approx(np.mean(nll), abs=1e-4)
    assert row["test/nll_stderr"] == pytest.approx(abs(nll[0] - nll[1]) / 2, abs=1e-4)
    # The entropy of two independent normals of standard deviation 0.1.
    assert row["test/true_nll"] == pytest.approx(np.log(2 * np.pi * np.e * 0.01), abs=0.03)
    assert row["test/kl"] == pytest.approx(row["test/nll"] - row["test/true_nll"])
    assert "other settings" in cli(*sweep, "--seeds", 2, "--model.beta=0.5", fails=True)


def test_fits_of_other_settings_are_never_averaged(cli):
    config = Path("own.yaml")
    config.write_text("model: {hidden: [4], learning_rate: 0.001}")
    sweep = ("sweep", *TOY, "-c", config, "-o", "runs")
    cli(*sweep, "--seeds", 2)
    config.write_text("model: {hidden: [4], learning_rate: 0.05}")
    assert "other settings" in cli(*sweep, "--seeds", 2, fails=True)
    cli(*sweep, "--seeds", 1, "--overwrite")
    cli(*sweep, "--seeds", 2)
    assert "learning_rate: 0.05" in Path("runs/seed-1/config.yaml").read_text()


def test_varied_values_may_nest_and_a_key_may_come_twice():
    varied = ["data.kinds={a: id, b: id},{a: count}", "data.kinds={}"]
    options = Namespace(vary=[*map(argument_types.varied, varied)], seeds=[0], out=Path("runs"))
    values = [cell.values["data.kinds"] for cell in _cells(options)]
    assert values == ["{a: id, b: id}", "{a: count}", "{}"]


def test_a_failed_cell_takes_no_other_with_it(cli):
    varied = ("--vary", "model.objective=donsker,nwj", "--model.hidden=[4]")
    said = cli("sweep", *TOY, *varied, "--seeds", "7,", "-o", "runs", fails=True)
    assert "1 fit of 2 failed" in said and "donsker" in said
    assert pd.read_csv("runs/summary.csv")["model.objective"].tolist() == ["nwj"]
    assert pd.read_csv("runs/fits.csv")["seed"].tolist() == [7]


@pytest.mark.parametrize(
    ("more", "named"),
    [
        (["--seeds", 0], "seeds"),
        (["--seeds", "00"], "seeds"),
        (["--seeds", 2, "--vary", "objective"], "KEY=A,B"),
        (["--seeds", 2, "--seed_everything", 3], "--seeds decides"),
        (["--seeds", 2, "--trainer.devices", 2], "one device"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_fit(cli, more, named):
    assert named in cli("sweep", *TOY, *more, "-o", "runs", fails=True)
    assert not Path("runs").exists()
