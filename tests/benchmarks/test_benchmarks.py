import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import wandb

from ddde.benchmarks import anomaly, bench, command_timing
from ddde.cli import sweep
from ddde.cli.arguments import BENCHMARKS, COMMANDS
from ddde.cli.main import main, run_command
from ddde.density import normaliser
from ddde.io.images import image_sets
from ddde.tasks.errors import calibration
from ddde.training import trainer
from tests.samples import BRIEF, claims, write_plates

pytestmark = pytest.mark.conditionals_steps(10)


def write_set(rows, anomalies):
    Path("data/adbench").mkdir(parents=True)
    labels = np.arange(rows) < anomalies
    np.savez(
        "data/adbench/1_blob.npz",
        X=np.random.default_rng(0).normal(size=(rows, 3)) + 6 * labels[:, None],
        y=labels.astype(int),
    )


def test_the_anomaly_protocol():
    write_set(30_000, 150)
    train, test, labels = anomaly.split(Path("data"), "1_blob", 0)
    assert (len(train), len(test), labels.sum()) == (4950, 5050, 100)
    assert train.mean(1).max() < 4


def test_a_benchmark_reports_logs_and_keeps_its_cells(cli):
    write_set(400, 20)
    printed = cli("benchmark", "anomaly", "--seeds", 0)
    folder = Path("runs/benchmarks/anomaly-quick")
    assert pd.read_csv(folder / "auroc.csv", index_col=0).loc["blob", ["DDDE", "kNN"]].min() > 99
    wandb.teardown()
    assert list(folder.glob("wandb/offline-run-*/files/media/table/AUROC*"))
    Path("data/adbench/1_blob.npz").write_text("no longer needed")
    assert cli("benchmark", "anomaly", "--seeds", 0) == printed


def write_collections(root, rng):
    for name in ("wild", "published", "oddbench", "series"):
        (root / name).mkdir()
    x = rng.normal(size=(400, 2)).round(2)
    faulty = np.arange(400) >= 390
    table = pd.DataFrame(
        {"rownames": range(400), "x": x[:, 0], "sign": np.where(x[:, 0] > 0, *"pn")}
    )
    table[:120].to_csv(root / "wild/signs.csv", index=False)
    table[:120].to_csv(root / "published/signs.csv", index=False)
    table[:120].assign(year=np.arange(120) // 4 + 1990).to_csv(root / "wild/years.csv", index=False)
    np.savez(root / "oddbench/blob.npz", train=x[:150], test=x + 6 * faulty[:, None], y=faulty)
    series = {
        "time": pd.date_range("2024-01-01", periods=400, freq="h"),
        "value": x[:, 0] + 9 * faulty,
        "part": np.where(np.arange(400) < 340, "history", "test"),
        "label": faulty.astype(int),
    }
    pd.DataFrame(series).to_csv(root / "series/noise.csv.gz", index=False)


def write_tables():
    """Stand-ins for every data set, with its columns."""
    rng, root = np.random.default_rng(0), Path("data")
    for name in ("tables", "regression", "adult", "dirty/hospital", "skab/valve1"):
        (root / name).mkdir(parents=True)
    write_collections(root, rng)
    fare, zone = rng.integers(8, 60, 420) / 2, rng.integers(4, size=420)
    start = pd.Timestamp("2019-03-01") + pd.to_timedelta(rng.integers(0, 10**6, 420), "s")
    rides = {
        "pickup": start,
        "dropoff": start + pd.to_timedelta(60 * fare, "s"),
        "passengers": 1 + zone % 2,
    }
    rides |= {"distance": fare / 3, "fare": fare, "tip": 0.0, "tolls": 0.0, "total": fare + 1}
    rides |= {"payment": rng.choice(["cash", "card"], 420)}
    for end in ("pickup", "dropoff"):
        rides |= {
            f"{end}_zone": np.array([*"abcd"])[zone],
            f"{end}_borough": np.where(zone, "Manhattan", "Queens"),
        }
    pd.DataFrame(rides).to_csv(root / "tables/taxis.csv", index=False)
    numbers = pd.DataFrame(rng.normal(size=(420, 3))).add_prefix("x")
    numbers[:150].assign(quality=numbers["x0"].round()).to_csv(
        root / "tables/winequality-white.csv", sep=";", index=False
    )
    numbers.assign(**{"subject#": np.arange(420) // 12}).to_csv(
        root / "tables/parkinsons.csv", index=False
    )
    numbers.assign(anomaly=numbers.index > 400).to_csv(
        root / "skab/valve1/1.csv", sep=";", index=False
    )
    np.savez(
        root / "regression/yacht.npz",
        X=numbers[:90].iloc[:, :2],
        y=numbers["x2"][:90],
        test=[range(9)],
    )
    for name in ("train", "test"):
        level = rng.integers(3, size=90)
        people = {
            "age": rng.integers(18, 80, 90),
            "education": np.array([*"abc"])[level],
            "education.num": level,
        }
        pd.DataFrame(people | {"income": rng.choice([">50K", "<=50K"], 90)}).to_csv(
            root / f"adult/{name}.csv.gz", index=False
        )


def write_task():
    Path("data/beyond-normal").mkdir()
    x, y = np.random.default_rng(0).normal(size=(2, 60, 1))
    np.savez("data/beyond-normal/apart.npz", x=x, y=y, truth=0, KSG=0.1, CCA=0.2)


def write_pictures(monkeypatch):
    def load(name, root):
        rng, shape = np.random.default_rng(0), (3, 32, 32) if "cifar" in name else (1, 12, 12)
        return [
            image_sets.Labelled(rng.integers(0, 255, (n, *shape), np.uint8), np.arange(n) % 10)
            for n in (150, 30)
        ]

    monkeypatch.setattr(image_sets, "load", load)
    write_plates(Path("data/defects/plate/train/good"), 9, 0)
    write_plates(Path("data/defects/plate/test/good"), 2, 1)
    write_plates(
        Path("data/defects/plate/test/spot"), 2, 2, Path("data/defects/plate/ground_truth/spot")
    )
    create = timm.create_model

    def tiny(name, pretrained=False, **options):
        torch.manual_seed(0)
        return create("test_vit", **options)

    monkeypatch.setattr(timm, "create_model", tiny)


# The arguments and the module's constants that make each benchmark tiny.
TINY = {
    "toys": ("--sets gaussian", {"GRIDS": {"KDE": np.array([0.1]), "finer": np.array([0.05])}}),
    "density": ("--sets wine", {}),
    "dimension": ("--sets mixture-2", {"ROWS": 150}),
    "anomaly": ("", {}),
    "planted": ("", {"EACH": 1, "HELD_OUT": 0.2}),
    "rotation": ("", {"QUICK_EPOCHS": 4}),
    "one-class": ("--sets mnist", {"QUICK_EPOCHS": 1, "CLASSES": range(2)}),
    "images": ("--sets pixels-mnist", {}),
    "classifier": (
        "",
        {
            "VALIDATION_ROWS": 30,
            "METHODS": {"DDDE, conditional": ("conditional", "weights.tempering", (1.0, 0.5))},
            "TABLES": ["1_blob"],
        },
    ),
    "label-noise": ("--sets mnist", {"QUICK_ROWS": 150, "NOISES": {"20% flipped": (0.2, None)}}),
    "regression": ("--sets yacht", {}),
    "imputation": ("--sets wine", {"QUICK_ROWS": 100, "ROUNDS": 1, "TREES": 3}),
    "conditionals": ("", {"ROWS": 150, "TEST_ROWS": 20}),
    "cleaning": ("--sets rides", {"RIDES": {"rides": 200}, "SIZES": ((50, 3),)}),
    "wild": ("", {}),
    "published": ("", {}),
    "weekly": ("", {"SOUND_LOADS": 1, "DAMAGED_LOADS": 1}),
    "people": ("", {}),
    "oddbench": ("", {}),
    "series": ("", {}),
    "skab": ("--sets valve1_1 parkinsons", {}),
    "synthetic": ("--sets adult-500", {}),
    "defects": ("--sets plate", {}),
    "information": ("", {"CASES": [("information", 2, 0.5, 150)]}),
    "scale": ("--sets 1m", {"MILLION": 150, "COLUMNS": 2}),
    "timings": ("", {"SHAPES": {"small": (150, 6)}}),
    "speed": ("", {"ROWS": 400, "COLUMNS": 2, "SEARCHED_ROWS": 20, "REPEATS": 1}),
}


def in_this_process(*words, **_):
    if words[:2] == ("-m", "ddde") and words[2] in COMMANDS:
        assert main([*map(str, words[2:]), *BRIEF * (words[2] == "fit")]) == 0
    return command_timing.Cost(1, 1)


def sweep_in_this_process(cells, options):
    for cell in cells:
        assert run_command(lambda cell=cell: sweep._start(cell, options, "cpu")) == 0


@pytest.mark.parametrize("name", [each for each in BENCHMARKS if each != "calibration"])
def test_every_benchmark_runs(cli, monkeypatch, name):
    write_set(200, 20)
    write_tables()
    write_task()
    write_pictures(monkeypatch)
    arguments, constants = TINY[name]
    for constant, value in constants.items():
        monkeypatch.setattr(f"ddde.benchmarks.{name.replace('-', '_')}.{constant}", value)
    monkeypatch.setattr("ddde.benchmarks.flow.STEPS", 2)
    monkeypatch.setattr("ddde.benchmarks.flow.CHECK_EVERY", 1)
    monkeypatch.setattr("ddde.benchmarks.step.REPEATS", 1)
    monkeypatch.setitem(trainer.TRAINER_DEFAULTS, "max_steps", 25 if name == "label-noise" else 2)
    monkeypatch.setattr(
        normaliser, "estimate", lambda *given, own=normaliser.estimate: own(*given[:-1], 1024)
    )
    monkeypatch.setenv("WANDB_MODE", "disabled")
    # Starting an interpreter is slow, so the commands run in this one.
    monkeypatch.setattr(command_timing, "python", in_this_process)
    monkeypatch.setattr(sweep, "_run", sweep_in_this_process)
    cli("benchmark", name, "--seeds", 0, *arguments.split())
    paths = {path.stem: path for path in Path(f"runs/benchmarks/{name}-quick").glob("*.csv")}
    assert "failures" not in paths
    del paths["measures"]
    tables = [pd.read_csv(path, index_col=0) for path in paths.values()]
    assert tables and all(table.notna().any(axis=None) for table in tables)


def test_the_calibration_is_fitted_again_in_its_shipped_form(cli, monkeypatch):
    for seed, folder in enumerate(("published", "wild")):
        Path("data", folder).mkdir(parents=True)
        claims().sample(200, random_state=seed).to_csv(f"data/{folder}/{folder}.csv", index=False)
    monkeypatch.setattr("ddde.benchmarks.calibration.REAL", ())
    monkeypatch.setenv("WANDB_MODE", "disabled")
    cli("benchmark", "calibration")
    fitted = json.loads(Path("runs/benchmarks/calibration-quick/calibration.json").read_text())
    assert list(fitted) == list(calibration.shipped())


def test_a_cell_is_dropped_when_the_code_changes(monkeypatch):
    run, values = bench.Bench(Path("cells")), iter(range(9))
    assert [run.cell(lambda seed: {"value": next(values)}, seed=0)["value"] for _ in "ab"] == [0, 0]
    monkeypatch.setattr(bench, "code_digest", lambda: "another")
    assert run.cell(lambda seed: {"value": next(values)}, seed=0)["value"] == 1
