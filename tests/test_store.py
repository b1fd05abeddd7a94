import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ddde
from ddde.model import manifest, store
from ddde.schema.inference import History
from tests.samples import BRIEF, expenses

FORMATS = Path(__file__).parent / "formats"
MODELS = sorted(path.parent for path in FORMATS.glob("*/*/expected.csv"))


def test_every_format_has_a_fixture():
    assert {path.parent.name for path in MODELS} == {
        str(version + 1) for version in range(store.FORMAT)
    }


@pytest.mark.parametrize("folder", MODELS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_released_models_give_their_released_results(cli, folder, monkeypatch, tmp_path):
    monkeypatch.chdir(folder.parent)
    out = tmp_path / "out.csv"
    cli("predict", folder, "photos" if folder.name == "images" else "rows.csv", "-o", out)
    expected = pd.read_csv(folder / "expected.csv")
    pd.testing.assert_frame_equal(pd.read_csv(out)[list(expected)], expected, rtol=1e-3, atol=1e-3)


def test_a_released_checkpoint_opens():
    for path in FORMATS.glob("*/last.ckpt"):
        module = ddde.DDDEModule.load_from_checkpoint(path, weights_only=True)
        stored = torch.load(path, weights_only=True)["state_dict"]
        torch.testing.assert_close(module.state_dict(), stored, check_dtype=False)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m, w: m.unlink(), "holds no model"),
        (lambda m, w: w.unlink(), "missing, cut short"),
        (lambda m, w: w.write_bytes(w.read_bytes()[:-9]), "missing, cut short"),
        (lambda m, w: m.write_text(m.read_text()[:99]), "damaged"),
        (lambda m, w: m.write_text('{"format": "layers-model"}'), "not a ddde model"),
        (lambda m, w: edit(m, ddde_format=99), "upgrade ddde"),
        (lambda m, w: edit(m, density={"kind": "os.system"}), "damaged"),
    ],
)
def test_a_bad_folder_gets_a_clear_error(damage, message):
    folder = Path(shutil.copytree(FORMATS / "1" / "auto", "model"))
    damage(folder / manifest.MANIFEST, folder / manifest.WEIGHTS)
    with pytest.raises(ddde.InputError, match=message):
        ddde.load(folder)


@pytest.mark.parametrize("deaths", [(0,), (1,), (2,), (2, 1), (2, 2), (2, 3)])
def test_a_save_that_dies_at_any_rename_leaves_a_whole_model(monkeypatch, deaths):
    folder, replace = Path("model"), Path.replace
    store.write(folder, {"value": 0}, {"value": torch.tensor(0)})
    for value, survived in enumerate(deaths, 1):
        chances = iter(range(survived))

        def dying(source, target, chances=chances):
            if next(chances, None) is None:
                raise OSError("No space left on device")
            return replace(source, target)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(Path, "replace", dying)
            store.write(folder, {"value": value}, {"value": torch.tensor(value)})
        with store.reading(folder) as (manifest, tensors):
            np.testing.assert_equal(manifest["value"], tensors["value"].item())


def copy_of(version, name):
    run = Path(shutil.copytree(FORMATS / version / name, "run"))
    for table in run.glob("*.csv"):
        shutil.copy(table, ".")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("FOLDER", str(Path.cwd())))
    return run


def test_a_run_of_format_1_keeps_reading_units_as_text(cli):
    """Its checkpoint has no units, and its model took such a column for a category."""
    run = copy_of("1", "run")
    assert float(cli("test", run).split()[1]) == pytest.approx(2.7516, abs=1e-3)
    for epochs in (3, 4):
        cli("fit", "-o", run, "--resume", f"--trainer.max_epochs={epochs}")
        assert ddde.load(run).schema_["kind"].tolist() == ["continuous", "category"]


def test_an_unfinished_run_of_format_2_keeps_the_kinds_that_it_had(cli):
    """It has no schema, and took measurements for ids and times by their names and order."""
    run = copy_of("2", "stopped")
    for epochs in (3, 4):
        cli("fit", "-o", run, "--resume", f"--trainer.max_epochs={epochs}")
        kinds = ddde.load(run).schema_["kind"].tolist()
        assert kinds == ["id", "id", "timestamp", "category", "timestamp", "continuous"]


def test_an_unfinished_classifier_of_format_2_keeps_its_merged_classes(cli):
    run = copy_of("2", "stopped-classifier")
    for epochs in (2, 3):
        cli("fit", "-o", run, "--resume", f"--trainer.max_epochs={epochs}")
        assert sorted(json.loads((run / manifest.MANIFEST).read_text())["classes"]) == [
            "Cat",
            "dog",
        ]
    assert cli("test", run).startswith("test/error")


def test_resuming_and_testing_load_the_schema(cli, monkeypatch):
    expenses(120, seed=0).to_csv("rows.csv", index=False)
    cli("fit", "rows.csv", "-o", "run", *BRIEF)
    before = ddde.load("run").model_.schema
    monkeypatch.delattr(History, "infer")
    monkeypatch.setattr(History, "schema", pytest.fail)
    cli("fit", "-o", "run", "--resume", "--trainer.max_epochs=3")
    assert ddde.load("run").model_.schema == before
    checkpoint = ("-c", "run/config.yaml", "--ckpt_path", "run/checkpoints/last.ckpt")
    assert cli("test", "run") == cli("test", *checkpoint)
    for row in range(8):
        rows = expenses(120, seed=0)
        rows.loc[row, "amount"] += 1
        rows.to_csv("rows.csv", index=False)
        assert "data has changed" in cli("test", "run", fails=True)


def test_an_earlier_model_without_its_checkpoint_refuses_other_rows(cli):
    run = copy_of("1", "run")
    shutil.rmtree(run / "checkpoints")
    assert cli("test", run).startswith("test/nll")
    pd.read_csv("weights.csv").assign(x=lambda rows: 10 * rows["x"]).to_csv(
        "weights.csv", index=False
    )
    assert "data has changed" in cli("test", run, fails=True)


def test_a_checkpoint_of_format_3_is_a_whole_density():
    rows = pd.read_csv(FORMATS / "3" / "rows.csv", sep=";")
    expected = pd.read_csv(FORMATS / "3" / "chain" / "expected.csv")["log_density"]
    np.testing.assert_allclose(
        ddde.load(FORMATS / "3" / "last.ckpt").score_samples(rows), expected, rtol=1e-3
    )


def test_format_4_keeps_its_conditionals(cli):
    folder = FORMATS / "4"
    cli(
        "fill", folder / "rows.csv", "--model", folder / "chain", "--interval", 0.9, "-o", "out.csv"
    )
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv(folder / "filled.csv"))
    rows = pd.read_csv(folder / "rows.csv", sep=";")
    saved, checkpointed = (
        ddde.load(folder / name).conditional(rows, "amount") for name in ("chain", "last.ckpt")
    )
    np.testing.assert_allclose(saved.mean(), checkpointed.mean(), rtol=1e-5)


def test_format_5_keeps_its_rules_its_styles_and_its_patches():
    for path in ("chain", "last.ckpt"):
        drawn = ddde.load(FORMATS / "5" / path).sample(50, random_state=0)
        np.testing.assert_allclose(drawn["dose"], drawn["day dose"] + drawn["night dose"])
        assert drawn["time"].str.fullmatch(r"\d\d\.00\.00").all() and drawn["patient"].is_unique
    model, expected = (
        ddde.load(FORMATS / "5/patches").model_,
        np.load(FORMATS / "5/patches/expected.npz"),
    )
    maps = np.array([*map(model.patches.surprises, expected["patches"])])
    np.testing.assert_allclose(maps, expected["surprises"], rtol=1e-3)
    score = model.evaluate(expected["whole"].astype(float), None, maps.max((1, 2))).score
    np.testing.assert_allclose(score, expected["score"], atol=1e-3)
