import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import ddde
from ddde.cli.arguments import COMMANDS
from ddde.cli.main import main
from ddde.model import store
from ddde.training.configs import shipped_configs
from tests.samples import BRIEF, FORMATS, expenses, shop, write_image_set, write_photos

pytestmark = pytest.mark.conditionals_steps(10)

TOY = ("-c", "paper/gmm", "--model.hidden=[16]", *BRIEF)


@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_config_runs(cli, name, tmp_path):
    expenses(150, seed=0).to_csv("table.csv", index=False)
    images = f"--data.name={write_image_set(tmp_path / 'set.npz', colour='cifar' in name)}"
    arguments = BRIEF
    if name.startswith("paper/one-class"):
        arguments = (*BRIEF, images, "--data.batch_size=8", "--data.uniform_size=16")
    elif name.startswith("paper/classifier"):
        arguments = (BRIEF[0], images, "--weights.density_steps=20")
    elif name == "images":
        arguments = (
            *BRIEF,
            write_photos(tmp_path / "photos", 30, 0),
            "--backbone=pixels",
            "--data.side=8",
        )
    elif name == "classifier":
        arguments = (BRIEF[0], "table.csv", "--label=kind")
    elif name == "table":
        arguments = (*BRIEF, "table.csv")
    printed = cli("fit", "-c", name, "-o", "run", *arguments)
    assert json.loads(Path("run/model.json").read_text())["ddde_format"] == store.FORMAT
    # The folder's own config and model give the figure that the fit printed.
    shown, percent = re.search(r"Test [\w ]+: (-?[\d.]+)(%?)", printed).groups()
    tested = float(re.search(r"test/\w+: (\S+)", cli("test", "run"))[1])
    assert tested * (100 if percent else 1) == pytest.approx(float(shown), abs=0.006)


def test_fit_score_sample_and_plot(cli, points):
    cli("fit", points, "-o", "run", "--model.method=paper", "--model.hidden=[32]", *BRIEF)
    Path("new.csv").write_text("y,x\n-5,1000\n-5,1e6\n")
    cli("score", "run", "new.csv", "-o", "out.csv")
    scored = pd.read_csv("out.csv")
    assert scored["log_density"][1] == -np.inf
    assert scored["score"].tolist() == (-scored["log_density"]).tolist()
    assert scored["column"][1] == "x"
    assert len(cli("sample", "run", "-n", 7).splitlines()) == 8
    cli("plot", "run", points, "-o", "plot.png")
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


def test_marginals_and_pairs(cli, detector):
    detector.save("model")
    cli("plot", "model")
    assert Path("model/plots/density.png").stat().st_size > 20_000


def test_validate_and_predict_take_a_folder_or_a_checkpoint(cli):
    cli("fit", *TOY, "-o", "run")
    from_folder = cli("validate", "run")
    assert from_folder.startswith("val/nll")
    assert (
        cli("validate", "-c", "run/config.yaml", "--ckpt_path", "run/checkpoints/last.ckpt")
        == from_folder
    )
    cli("predict", "run", "-o", "out.csv")
    assert pd.read_csv("out.csv")["log_density"].shape == (10_000,)
    assert "already fitted" in cli("test", "run", "--model.hidden=[3]", fails=True)
    assert (
        ddde.DDDEModule.load_from_checkpoint("run/checkpoints/last.ckpt").log_ema.isfinite().all()
    )


def test_runs_are_never_replaced_unasked(cli):
    cli("fit", *TOY)
    cli("fit", *TOY)
    first, _ = Path("runs").iterdir()
    before = (first / "model.json").read_text()
    assert "already holds a run" in cli("fit", *TOY, "-o", first, fails=True)
    assert "differ" in cli("fit", *TOY, "-o", first, "--resume", "--model.beta=0.5", fails=True)
    assert "diverged" in cli(
        "fit", *TOY, "-o", first, "--overwrite", "--model.learning_rate=1e30", fails=True
    )
    assert (first / "model.json").read_text() == before
    cli("fit", *TOY, "-o", first, "--overwrite", "--seed_everything=1")
    assert (first / "model.json").read_text() != before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "no such file"),
        (["empty.csv"], "empty"),
        (["points.csv", "--ignore", "z"], "'z' is missing"),
        (["points.csv", "--kind", "x=colour"], "not a kind"),
        (["points.csv", "--contamination", "3"], "such as 0.03"),
        (["points.csv", "--trainer.precision=7"], "precision"),
        (["-c", "paper/gmm", "--model.colour=red"], "model.colour"),
        (["-c", "typo.yaml"], "methd"),
        (["-c", "paper/none"], "paper/gmm"),
        (["--resume"], "holds no run"),
        (["points.csv", "--contamnation", "1%"], "did you mean --contamination? (see ddde fit"),
        (
            ["points.csv", "--trainer.max_epochs=ten"],
            "Bad setting --trainer.max_epochs=ten",
        ),
        ([*TOY, "--model.learning_rate=-1"], "learning_rate must be above 0"),
        ([*TOY, "--model.conditional=true"], "category as the last column"),
        ([*TOY, "--trainer.accelerator=tpu"], "trainer setting"),
        ([*TOY, "--model.learning_rate=1e30"], "diverged"),
    ],
)
def test_mistakes_give_one_line_and_no_model(cli, points, arguments, message):
    Path("empty.csv").touch()
    Path("typo.yaml").write_text(
        "model:\n  methd: paper\ndata: ddde.training.paired.ToyDataModule\n"
    )
    assert message in cli("fit", *arguments, "-o", "run", fails=True)
    assert not Path("run/model.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["score", "rows.csv", "auto"], "the model's folder comes first"),
        (["score", "absent", "rows.csv"], "no such folder"),
        (["score", "stopped", "rows.csv"], "ddde fit -o stopped --resume"),
        (["score", "images", "rows.csv"], "fitted on images"),
        (["score", "auto", "rows.csv", "--report", "photos"], "is a folder"),
        (["score", "auto", "rows.csv", "--report", "report.pdf"], ".html"),
        (["score", "auto", "rows.csv", "--false-alarm-rate", "0.1%"], "has 99, enough for 1%"),
        (["fit", "rows.csv", "-o", "rows.csv"], "is a file"),
    ],
)
def test_mistaken_paths_and_rates_are_named(cli, arguments, message):
    shutil.copytree(FORMATS / "1", ".", dirs_exist_ok=True)
    Path("stopped").mkdir()
    Path("stopped/config.yaml").touch()
    assert message in cli(*arguments, fails=True)


def test_labels_without_a_normal_one_say_which_is_taken(cli, points):
    labels = np.where(np.arange(600) % 5, "Adelie", "Gentoo")
    pd.read_csv(points).assign(species=labels).to_csv("birds.csv", index=False)
    printed = cli("fit", "birds.csv", "--label", "species", *BRIEF)
    assert "the commonest does: 'Adelie'" in printed


def test_a_damaged_checkpoint_and_a_stray_rank_are_refused(cli, monkeypatch):
    cli("fit", *TOY, "-o", "run")
    Path("run/checkpoints/last.ckpt").write_bytes(b"PK cut short")
    assert "damaged" in cli("fit", "-o", "run", "--resume", fails=True)
    monkeypatch.setenv("RANK", "1")
    assert "first rank" in cli("fit", *TOY, "-o", "run", fails=True)


def test_names_are_not_read_as_config_syntax(cli, points):
    name = "${oc.env:HOME}: null"
    pd.read_csv(points).assign(**{name: np.arange(600) % 7}).to_csv("odd.csv", index=False)
    cli("fit", "odd.csv", "-o", "run", "--ignore", name, "--missing", "1.0", *BRIEF)
    assert ddde.load("run").schema_["kind"].tolist() == ["continuous", "continuous", "ignore"]
    assert cli("test", "run").startswith("test/nll")


def test_omegaconf_references_see_later_overrides(cli):
    Path("more.yaml").write_text(
        "data:\n  init_args:\n    uniform_size: ${data.init_args.batch_size}\n"
    )
    cli("fit", *TOY, "-c", "more.yaml", "--data.batch_size=7", "-o", "run")
    assert (
        yaml.safe_load(Path("run/config.yaml").read_text())["data"]["init_args"]["uniform_size"]
        == 7
    )


@pytest.mark.parametrize("method", ["paper", "mixture", "chain"])
def test_bf16(cli, points, method):
    printed = cli(
        "fit",
        points,
        f"--model.method={method}",
        "--model.hidden=[16]",
        "--trainer.precision=bf16-mixed",
        *BRIEF,
    )
    assert 3 < float(re.search(r"Test NLL: (\S+)", printed)[1]) < 5


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_screen(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert len(capsys.readouterr().out.splitlines()) <= 23


def test_version_needs_no_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ddde", "--version"],
        capture_output=True,
        text=True,
    )
    assert result.stdout.strip() == f"ddde {ddde.__version__}"
    assert "torch" not in result.stderr


def test_idle_threads_sleep_unless_the_user_has_chosen(cli, monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_WAIT_POLICY": "active"})
    cli("score", "no-model", "no.csv", fails=True)
    assert "GOMP_SPINCOUNT" not in os.environ
    os.environ.clear()
    cli("score", "no-model", "no.csv", fails=True)
    assert os.environ["GOMP_SPINCOUNT"] == "1000"


def test_the_example_never_writes_among_other_files(cli, tmp_path):
    cli("example")
    assert len(pd.read_csv("example/orders.csv")) == 1500
    (tmp_path / "example/orders.csv").write_text("mine")
    assert "not an empty folder" in cli("example", fails=True)
    assert (tmp_path / "example/orders.csv").read_text() == "mine"


def test_predict_on_a_file_gives_a_densitys_scores(cli, shop_model):
    shop().to_csv("shop.csv", index=False)
    scored, predicted = (cli(command, shop_model, "shop.csv") for command in ("score", "predict"))
    assert predicted == scored
