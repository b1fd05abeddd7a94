import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import wandb
import yaml
from sklearn.metrics import roc_auc_score

from ddde.training import dashboard, tracking
from ddde.training.callbacks import auroc
from tests.samples import BRIEF, ROOT, expenses
from tests.wandb_server import Server

pytestmark = pytest.mark.conditionals_steps(10)

CANARY = "canary-5e1f"


def history(folder, key):
    [run] = Path(folder).glob("wandb/offline-run-*")
    command = [sys.executable, "-m", "wandb", "leet", "history", "--keys", key, str(run)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def logged_bytes(folder):
    # The client's background process finishes writing only when it is shut down.
    wandb.teardown()
    return b"".join(
        path.read_bytes() for path in Path(folder, "wandb").rglob("*") if path.is_file()
    )


def test_a_run_reads_back(cli, monkeypatch):
    # The client's background process starts in another folder than the run's.
    wandb.setup()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    settings = (
        "--trainer.check_val_every_n_epoch=1",
        "--trainer.log_every_n_steps=5",
        "--wandb.log_model=true",
    )
    printed = cli(
        "fit", "-c", "paper/gmm", "-o", "run", "--model.hidden=[16]", *BRIEF, *settings, wandb=True
    )
    keys = ["train/bound", "train/log_ema", "normaliser/log_value", "val/nll", "test/nll"]
    record = logged_bytes("run")
    logged = pd.DataFrame(history("run", ",".join(keys))["rows"])
    assert logged[keys].notna().sum().tolist() == [2, 2, 2, 2, 1]
    assert f"Test NLL: {logged['test/nll'].max():.3f}" in printed
    assert all(key.encode() in record for key in ["decay_epochs", "weights.safetensors"])
    assert len(list(Path("run").glob("wandb/offline-run-*/files/media/images/contour*.png"))) == 2
    assert len(list(Path("run/plots").glob("contour*.png"))) == 2


@pytest.mark.parametrize("config", ["table", "classifier"])
@pytest.mark.parametrize("share", [False, True])
def test_a_users_data_stays_out_unless_shared(cli, config, share):
    rows = expenses(200, seed=0).replace("rent", CANARY).rename(columns={"age": CANARY})
    rows.to_csv(f"{CANARY}.csv", index=False)
    options = (
        "--label=member",
        "--ignore",
        CANARY,
        "--trainer.max_epochs=1",
        f"--wandb.share_data={share}",
    )
    cli("fit", f"{CANARY}.csv", "-c", config, "-o", "run", *options, wandb=True)
    record = logged_bytes("run")
    assert (b"test/auroc" if config == "table" else b"weights/effective_size") in record
    assert (CANARY.encode() in record) == share
    assert bool(list(Path("run").glob("wandb/offline-run-*/files/media"))) == share


def test_a_private_run_records_no_path_or_host_and_marks_its_resumption(cli, tmp_path, monkeypatch):
    wandb.teardown()
    monkeypatch.setattr(socket, "gethostname", lambda: CANARY)
    expenses(100, seed=0).to_csv("rows.csv", index=False)
    cli("fit", "rows.csv", "-o", "run", "--label=member", *BRIEF, wandb=True)
    cli("fit", "-o", "run", "--resume", "--trainer.max_epochs=3", wandb=True)
    wandb.teardown()
    first, second = (
        path.read_bytes() for path in sorted(Path("run").glob("wandb/offline*/*.wandb"))
    )
    assert (b"resumed" in first, b"resumed" in second) == (False, True)
    assert b"test/density_auroc" in first
    for secret in (str(tmp_path), CANARY, sys.prefix):
        assert secret.encode() not in first + second


@pytest.fixture
def online(tmp_path):
    """A stand-in server, and a function that runs a command which is logged in to it."""
    settings = {
        "WANDB_MODE": "online",
        "WANDB_API_KEY": "a" * 40,
        "WANDB_X_STATS_SAMPLING_INTERVAL": "0.2",
        "HOME": str(tmp_path),
    }
    with Server() as server:

        def run(*arguments):
            environment = os.environ | settings | {"WANDB_BASE_URL": server.url}
            environment.pop("WANDB_SERVICE", None)
            command = [Path(sys.executable).with_name("ddde"), *arguments]
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=200
            )
            assert not done.returncode, done.stderr
            return done.stdout

        yield server, run
        server.shutdown()


def test_an_online_run_sends_its_curves_and_its_load_and_nothing_of_its_user(online, tmp_path):
    server, run = online
    expenses(100, seed=0).replace("rent", CANARY).rename(columns={"age": CANARY}).to_csv(
        f"{CANARY}.csv"
    )
    run("fit", f"{CANARY}.csv", "-o", CANARY, *BRIEF)
    sent = b"".join(path.encode() + body for path, body in server.received)
    assert b"val/nll" in sent and b"system.proc.memory" in sent
    for secret in (CANARY, str(tmp_path), sys.prefix, "requirements.txt"):
        assert secret.encode() not in sent


def test_the_dashboard_is_updated_and_not_added_again(online):
    server, run = online
    assert run("dashboard", "team") == run("dashboard", "team")
    assert len(server.views) == 1 and sum(b"upsertView" in body for _, body in server.received) == 2


def test_offline_unless_logged_in(monkeypatch):
    asked = []
    monkeypatch.delenv("WANDB_MODE")
    for logged_in, mode in ((False, "offline"), (True, "online")):
        monkeypatch.setattr(
            wandb, "login", lambda answer=logged_in, **how: asked.append(how) or answer
        )
        assert tracking.mode() == mode
    assert asked == [{"prompt": False, "verify": False}] * 2


def test_auroc_survives_large_scores_and_ties():
    rng = np.random.default_rng(0)
    labels = rng.random(500) < 0.3
    scores = (rng.normal(size=500) + labels).round(1) + 300
    assert auroc(scores, labels) == pytest.approx(roc_auc_score(labels, scores), abs=1e-6)
    assert np.isnan(auroc(scores, labels & False))


def test_the_cli_accepts_the_sweeps_arguments(cli):
    sweep = yaml.safe_load((ROOT / "docker" / "sweep.yaml").read_text())
    chosen = {
        key: space.get("values", [space.get("max")])[-1]
        for key, space in sweep["parameters"].items()
    }
    program, *fixed, placeholder = sweep["command"]
    assert (program, placeholder) == ("ddde", "${args}")
    cli(*fixed, *(f"--{key}={value}" for key, value in chosen.items()), "-o", "run", *BRIEF)
    config = pd.json_normalize(yaml.safe_load(Path("run/config.yaml").read_text())).iloc[0]
    assert {key: config[key.replace("data.", "data.init_args.")] for key in chosen} == chosen
    assert sweep["metric"]["name"] in cli("validate", "run")


def test_the_dashboard_plots_what_is_logged(cli):
    sections = dashboard.workspace("team", "ddde").sections
    source = "".join(
        path.read_text() for path in (ROOT / "ddde").rglob("*.py") if path.name != "dashboard.py"
    )
    curves = [
        panel.title for section in sections for panel in section.panels if hasattr(panel, "y")
    ]
    assert len(curves) > 8
    assert all(curve.split("/")[1] in source for curve in curves)
    assert "wandb login" in cli("dashboard", "team", fails=True)
