import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ddde
from ddde.api import example_weights
from ddde.preparation import class_labels
from ddde.tasks.label_noise import asymmetric
from ddde.training.data.vicinity import Vicinity
from ddde.training.labelled_data import ImageSetDataModule, LabelledFilesDataModule
from ddde.training.trainer import quiet_trainer, train_quietly
from tests.samples import write_image_set, write_photos


def blobs(sizes, noise, seed=0):
    rng = np.random.default_rng(seed)
    true = np.repeat(np.arange(len(sizes)), sizes)
    flipped = (rng.random(len(true)) < noise) & (true < 3)
    given = np.where(flipped, (true + rng.integers(1, 3, len(true))) % 3, true)
    rows = rng.normal(size=(len(true), 4)) + 4 * np.eye(4)[true]
    names = np.array(["cat", "dog", "owl", "yak"])
    return rows, names[given], flipped, names[true]


def test_equation_10_by_hand():
    # Predicted chances 1/2 and 1/4; densities 0.3 and 0.1 become weights 1.5 and 0.5.
    logits = torch.tensor([[0.0, 0.0], [math.log(3), 0.0]])
    weights = torch.tensor(example_weights.normalised(np.log([0.3, 0.1])))
    risk = ddde.WeightedClassifierModule().risk(logits, torch.tensor([0, 1]), weights)
    assert risk.item() == pytest.approx((0.3 * math.log(2) + 0.1 * math.log(4)) / 0.4)


def test_uniform_weights_reproduce_erm_exactly(tmp_path):
    data = ImageSetDataModule(str(write_image_set(tmp_path / "set.npz")), batch_size=16)
    network, plain = nn.Linear(144, 2), nn.Linear(144, 2)
    plain.load_state_dict(network.state_dict())
    train_quietly(ddde.WeightedClassifierModule(network), data, 1)
    optimiser, batches = (
        torch.optim.Adam(plain.parameters(), float(np.float32(1e-3)), fused=True),
        data.train_dataloader(),
    )
    for step in range(len(batches)):
        inputs, labels, _ = batches.batch(step)
        optimiser.zero_grad()
        nn.functional.cross_entropy(plain(inputs), labels).backward()
        optimiser.step()
    assert torch.equal(network.weight, plain.weight)


def test_weights_find_flipped_labels_and_keep_every_class():
    rows, labels, flipped, _ = blobs([900, 400, 200, 3], noise=0.3)
    weights = ddde.density_weights(rows, labels, random_state=0)
    assert roc_auc_score(flipped, -weights) > 0.98
    np.testing.assert_allclose(pd.Series(weights).groupby(labels).mean(), 1)
    np.testing.assert_allclose(weights[labels == "yak"], 1)


def test_clean_labels_keep_their_weight():
    rows, labels, _, _ = blobs([300, 300, 30], noise=0)
    assert np.mean(ddde.density_weights(pd.DataFrame(rows), labels, random_state=0) > 0.9) > 0.99


@pytest.mark.parametrize("kind", ["conditional", "unconditional"])
def test_the_papers_densities_are_frozen_and_reusable(tmp_path, kind):
    data = ImageSetDataModule(str(write_image_set(tmp_path / "set.npz"))).prepared
    settings = example_weights.Weighting(kind, density_steps=20)
    check = example_weights.log_weights(settings, data, keep=tmp_path / "density")
    np.testing.assert_array_equal(
        example_weights.log_weights(settings, data, tmp_path / "density").log_right, check.log_right
    )
    weights = example_weights.weights_of(settings, check, data)
    assert weights.mean().item() == pytest.approx(1)
    assert weights.std() > 0
    if kind == "conditional":
        assert weights[data.train[1] == 0].mean().item() == pytest.approx(1)


def test_no_entity_and_no_copy_is_on_both_sides_of_the_test_split():
    rng = np.random.default_rng(0)
    patient = rng.integers(150, size=900)
    rows = pd.DataFrame({"patient_id": [f"P{each:04}" for each in patient], "ill": patient % 2})
    rows["reading"] = (patient + rng.normal(size=900)).round(3)
    for frame, key in ((rows, "patient_id"), (pd.concat([rows.iloc[:, 1:]] * 2), "reading")):
        frame.to_csv("rows.csv", index=False)
        trains = LabelledFilesDataModule("rows.csv", "ill").prepared.trains
        assert 0.85 < trains.mean() < 0.95
        sides = frame.assign(trains=trains).groupby([key, "ill"])["trains"].nunique()
        assert (sides == 1).all()


@pytest.mark.parametrize("seed", range(4))
def test_classes_of_few_entities_are_both_trained_and_tested(seed):
    rng = np.random.default_rng(seed)
    patient = np.arange(800) // 20
    label = np.select([patient == 0, patient < 3], [4, 5], patient % 4)
    rows = pd.DataFrame({"patient_id": [f"P{each:04}" for each in patient], "label": label})
    rows.assign(x=rng.normal(3 * label), y=rng.normal(size=800)).to_csv("rows.csv", index=False)
    data = LabelledFilesDataModule("rows.csv", "label", seed=seed).prepared
    assert {*data.labels[data.trains]} == {*data.labels[~data.trains]} == {*range(6)}
    assert data.trains.mean() > 0.8
    check = example_weights.log_weights(example_weights.Weighting(), data)
    assert np.exp(check.log_right).mean() > 0.8


@pytest.mark.parametrize("kind", ["conditional", "unconditional"])
def test_the_papers_weights_fall_with_the_distance_from_a_class(kind):
    rows, labels, _, _ = blobs([200, 200], noise=0)
    weights = ddde.density_weights(rows, labels, 0, kind=kind, density_steps=200)
    distance = np.linalg.norm(rows - 4 * np.eye(4)[(labels == "dog") * 1], axis=1)
    assert weights.mean() == pytest.approx(1)
    assert spearmanr(weights, distance).statistic < -0.6


@pytest.mark.parametrize(
    ("attempt", "named"),
    [
        (lambda: ddde.density_weights(np.eye(9), range(9), kind="joint"), "kind"),
        (lambda: ddde.density_weights([[1, 2], [3]], [0, 1]), "equal length"),
        (lambda: ddde.density_weights(None, None), "equal length"),
        (lambda: ddde.WeightedClassifierModule(nn.Linear(1, 2)).loss({"x": 0, "y": 1}), "batch"),
        (lambda: ddde.WeightedClassifierModule(local_spread=-1), "local_spread"),
    ],
)
def test_bad_input_is_refused_by_name(attempt, named):
    with pytest.raises(ddde.InputError, match=named):
        attempt()


def test_vicinal_draws_have_the_covariance_of_their_formula():
    torch.manual_seed(0)
    pool = torch.randn(60, 3) * torch.tensor([3.0, 1.0, 0.0])
    labels = torch.arange(60) % 2
    vicinity = Vicinity(pool, labels, 0.8, 0.5)
    [near] = vicinity.neighbours(pool[:1], labels[:1])
    assert near.tolist() == (2 * (pool[::2] - pool[0]).norm(dim=1).argsort()[1:17]).tolist()
    drawn = vicinity.drawn(pool[:1].repeat(40_000, 1), near.repeat(40_000, 1))
    steps = pool[near] - pool[0]
    expected = 0.8**2 * steps.T @ steps / 16 + 0.5**2 * torch.eye(3)
    torch.testing.assert_close(drawn.T.cov(), expected, rtol=0.05, atol=0.05)
    torch.testing.assert_close(drawn.mean(0), pool[0], rtol=0, atol=0.05)


@pytest.mark.parametrize("own_loader", [False, True])
def test_only_training_sees_vicinal_draws(tmp_path, own_loader):
    data = ImageSetDataModule(str(write_image_set(tmp_path / "set.npz")), validation_rows=8)
    network = nn.Linear(144, 2)
    seen = {True: [], False: []}
    network.register_forward_pre_hook(lambda net, inputs: seen[net.training].append(inputs[0]))
    module = ddde.WeightedClassifierModule(network, local_spread=0.8, isotropic_spread=0.5)
    splits = data.prepared.train, data.prepared.validation
    loaders = [DataLoader(TensorDataset(*each), 16) for each in splits] if own_loader else [data]
    quiet_trainer(1).fit(module, *loaders)
    assert torch.cat(seen[True]).abs().max() > 1.5
    assert torch.equal(torch.cat(seen[False]), splits[1][0])


@pytest.mark.parametrize("labels", [torch.eye(2)[[0, 1] * 20], torch.tensor([0, 1] * 20).byte()])
def test_draws_take_any_labels_that_the_loss_does(labels):
    network = nn.Linear(4, 2)
    before = network.weight.clone()
    module = ddde.WeightedClassifierModule(network, local_spread=0.5)
    quiet_trainer(1).fit(module, DataLoader(TensorDataset(torch.randn(40, 4), labels), 8))
    assert not torch.equal(network.weight, before)


def test_a_noisy_table_from_the_command_line(cli):
    rows, labels, flipped, true = blobs([300, 200, 100, 3], noise=0.25)
    frame = pd.DataFrame(rows, columns=list("abcd")).assign(animal=labels)
    frame.to_csv("animals.csv", index=False)
    common = (
        "fit",
        "animals.csv",
        "-c",
        "classifier",
        "--label",
        "animal",
        "--trainer.max_epochs=4",
    )
    cli(*common, "-o", "run")
    suspects = pd.read_csv("run/suspects.csv").head(100)
    assert flipped[suspects["row"] - 1].mean() > 0.95
    assert (suspects["likeliest_label"] == true[suspects["row"] - 1]).mean() > 0.95
    frame.drop(columns="animal").to_csv("new.csv", index=False)
    cli("predict", "run", "new.csv", "-o", "out.csv")
    assert (pd.read_csv("out.csv")["prediction"] == true).mean() > 0.96
    assert "Reusing" in cli(*common, "-o", "again", "--weights.reuse=run")
    assert (
        Path("again/weights.safetensors").read_bytes()
        == Path("run/weights.safetensors").read_bytes()
    )


def test_class_folders(cli, tmp_path):
    write_photos(tmp_path / "photos" / "left", 30, 0)
    write_photos(tmp_path / "photos" / "right", 30, 1)
    write_photos(tmp_path / "photos" / "left", 1, 1, seed=5)
    cli(
        "fit",
        "photos",
        "-c",
        "classifier",
        "--backbone=pixels",
        "--data.side=8",
        "--trainer.max_epochs=2",
        "-o",
        "run",
    )
    assert pd.read_csv("run/suspects.csv")["path"][0].endswith("left/1-000.png")
    cli("predict", "run", "photos/right", "-o", "out.csv")
    assert set(pd.read_csv("out.csv")["prediction"]) == {"right"}


def test_classes_are_kept_as_written(cli):
    rows, labels, _, _ = blobs([60, 60, 60, 60], noise=0)
    written = pd.Series(labels).map({"cat": "NA", "dog": "na", "owl": "01", "yak": "-"})
    pd.DataFrame(3 * rows).add_prefix("x").assign(code=written).to_csv("codes.csv", index=False)
    cli(
        "fit",
        "codes.csv",
        "-c",
        "classifier",
        "--label=code",
        "--trainer.max_epochs=3",
        "-o",
        "run",
    )
    cli("predict", "run", "codes.csv", "-o", "out.csv")
    assert (
        pd.read_csv("out.csv", dtype=str, na_filter=False)["prediction"] == written
    ).mean() > 0.95
    assert float(cli("test", "run").split()[1]) < 0.1


@pytest.mark.parametrize(
    "names", [np.float32([0.1, 0.5]), pd.date_range("2024-03-01", periods=2), [True, False]]
)
def test_typed_labels_lose_no_class(names):
    labels = pd.Series(names).repeat(3)
    assert sorted(class_labels.positions(labels, class_labels.found_in(labels, ()), ())) == [
        0,
        0,
        0,
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("sizes", [[600, 600], [500, 400, 300, 300]])
def test_labels_that_go_one_way_are_found(sizes):
    rows, labels, _, _ = blobs(sizes, noise=0)
    flipped = (labels == "dog") & (np.random.default_rng(1).random(len(labels)) < 0.4)
    weights = ddde.density_weights(rows, np.where(flipped, "cat", labels), random_state=0)
    assert roc_auc_score(flipped, -weights) > 0.98
    assert weights[flipped].mean() < 0.2


@pytest.mark.parametrize("share", [0.03, 0.1, 0.5])
@pytest.mark.parametrize("distance", [0.0, 0.5, 1.0, 1.5, 2.0, 3.0])
def test_overlap_is_not_taken_for_one_way_noise(share, distance):
    rng = np.random.default_rng(0)
    labels = (rng.random(3000) < share).astype(int)
    x = rng.normal(distance * labels)
    log_density = -0.5 * (x[:, None] - [0, distance]) ** 2 + 1e-9 * rng.random((3000, 2))
    assert not asymmetric.find(log_density, labels, np.ones(3000, bool))[0].any()
