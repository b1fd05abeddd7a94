import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ddde
from ddde.model import manifest, migrations, store
from tests.samples import FORMATS, sensors

pytestmark = pytest.mark.conditionals_steps(10)


MODELS = sorted(path.parent for path in FORMATS.glob("*/*/expected.csv"))


def test_every_format_has_a_fixture():
    assert {path.parent.name for path in MODELS} == {
        str(version + 1) for version in range(store.FORMAT)
    }


@pytest.mark.parametrize("folder", MODELS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_released_models_keep_their_log_densities_and_their_calibration(
    cli, folder, monkeypatch, tmp_path
):
    monkeypatch.chdir(folder.parent)
    out = tmp_path / "out.csv"
    cli("predict", folder, "photos" if folder.name == "images" else "rows.csv", "-o", out)
    expected = pd.read_csv(folder / "expected.csv")
    has_commas = folder.parent.name in "34678"
    found = pd.read_csv(out, decimal="," if has_commas else ".")[list(expected)]
    # Scores and reasons may improve, as long as the p-values still mean what they did.
    free = ["score", "p_value", "column", "expected"] if "column" in expected else []
    kept = found.columns.difference(free)
    pd.testing.assert_frame_equal(found[kept], expected[kept], rtol=1e-3, atol=1e-3)
    if free:
        # Format 5's series is scored anew, and has a test of its own.
        if folder.parent.name != "5":
            np.testing.assert_allclose(found["p_value"], expected["p_value"], atol=0.02)
        assert found["column"].isna().equals(expected["column"].isna())


def test_a_released_checkpoint_opens():
    for path in FORMATS.glob("*/last.ckpt"):
        module = ddde.DDDEModule.load_from_checkpoint(path, weights_only=True)
        stored = torch.load(path, weights_only=True)
        names = list(stored["state_dict"])
        migrations.upgrade_checkpoint(stored)
        conditionals = sum(
            name.startswith(("conditionals.", "networks.conditionals.")) for name in names
        )
        assert len(module.state_dict()) == len(names) - conditionals
        assert (module.finished.conditionals is not None) == (int(path.parent.name) >= 4)
        torch.testing.assert_close(module.state_dict(), stored["state_dict"], check_dtype=False)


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
    pd.testing.assert_frame_equal(
        pd.read_csv("out.csv", sep=";"), pd.read_csv(folder / "filled.csv")
    )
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
    maps = np.array([*map(model.patches.grids[0].surprises, expected["patches"])])
    np.testing.assert_allclose(maps, expected["surprises"], rtol=1e-3)
    score = model.evaluate(expected["whole"].astype(float), None, maps.max((1, 2))).score
    np.testing.assert_allclose(score, expected["score"], atol=1e-3)


def test_format_6_keeps_its_constraints_and_its_notation(cli):
    kinds = {each.kind for each in ddde.load(FORMATS / "6" / "last.ckpt").model_.constraints}
    assert kinds >= {"formula", "functional dependency", "presence", "unique key", "inequality"}
    cli("sample", FORMATS / "6" / "chain", "-n", 50, "--seed", 0, "-o", "drawn.csv")
    drawn = pd.read_csv("drawn.csv", dtype=str, keep_default_na=False)
    assert drawn["total"].str.fullmatch(r"\d+,\d\d €").all()
    assert (drawn["reason"] == "").equals(drawn["status"] == "paid")
    assert set(drawn["region"]) == {"EU", "NA"}


def test_a_series_of_format_5_is_still_a_calibrated_detector():
    model = ddde.load(FORMATS / "5" / "series")
    new = sensors(3000)[1800:]
    result = model.detect(new)
    assert result["is_anomaly"].mean() < 0.02 and 0.02 < (result["p_value"] < 0.2).mean() < 0.3
    new.loc[2000, "heat"] += 0.5
    new.loc[2300:2400, "flow"] += 4
    result = model.detect(new)
    assert result["column"][2000] == "heat" and result["is_anomaly"].loc[2316:2350].all()
    model.save("again")
    pd.testing.assert_frame_equal(ddde.load("again").detect(new), result)


@pytest.mark.parametrize("version", "678")
def test_an_earlier_profile_still_tells_drift(version):
    model = ddde.load(FORMATS / version / "chain")
    rows = model.sample(300, random_state=0)
    drifts = [n for n in model.detect(rows).attrs["notes"] if n.startswith("Drift")]
    assert not [note for note in drifts if "items" in note]
    notes = " ".join(model.detect(rows.assign(items=rows["items"] + 3, town=None)).attrs["notes"])
    assert "items is higher" in notes and "town is blank in 100%" in notes
