import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import ddde
from ddde.model import manifest, store
from ddde.schema.inference import ParsedTable
from tests.samples import BRIEF, FORMATS, expenses

pytestmark = pytest.mark.conditionals_steps(10)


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
        with store.opened(folder) as (manifest, tensors):
            np.testing.assert_equal(manifest["value"], tensors["value"].item())


def test_resuming_and_testing_load_the_schema(cli, monkeypatch):
    expenses(120, seed=0).to_csv("rows.csv", index=False)
    cli("fit", "rows.csv", "-o", "run", *BRIEF)
    before = ddde.load("run").model_.schema
    monkeypatch.delattr(ParsedTable, "infer")
    monkeypatch.setattr(ParsedTable, "schema", pytest.fail)
    cli("fit", "-o", "run", "--resume", "--trainer.max_epochs=3")
    assert ddde.load("run").model_.schema == before
    checkpoint = ("-c", "run/config.yaml", "--ckpt_path", "run/checkpoints/last.ckpt")
    assert cli("test", "run") == cli("test", *checkpoint)
    for row in range(8):
        rows = expenses(120, seed=0)
        rows.loc[row, "amount"] += 1
        rows.to_csv("rows.csv", index=False)
        assert "data has changed" in cli("test", "run", fails=True)
