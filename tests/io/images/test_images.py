import json
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import ddde
from ddde.io.images import feature_cache, image_files, image_sets, patches
from ddde.io.images.backbone import Backbone
from ddde.io.images.image_files import ImageFolder, open_upright
from tests.samples import BRIEF, squares, write_image_set, write_photos, write_plates


@pytest.fixture
def tiny_backbone(tmp_path):
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "tiny.safetensors")
    return Backbone("test_resnet", str(tmp_path / "tiny.safetensors"), 32)


def test_every_kind_of_file_gives_the_same_picture():
    levels = squares(1, 0)[0][0][:8]
    grey = Image.fromarray(levels)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    grey.convert("RGBA").save("rgba.png")
    grey.convert("CMYK").save("cmyk.tiff")
    grey.convert("P").save("palette.gif")
    Image.fromarray(levels.astype(np.uint16) * 257).save("deep.png")
    grey.rotate(90, expand=True).save("turned.png", exif=sideways)
    for path in ImageFolder(Path()).paths:
        np.testing.assert_array_equal(
            open_upright(path, 32), grey.convert("RGB"), err_msg=path.name
        )


def test_a_folder_of_photos(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(image_files, "MAX_PIXELS", 5000)
    write_photos(tmp_path / "photos", 120, 0)
    new = write_photos(write_photos(tmp_path / "new", 20, 0, seed=1), 3, 1)
    (new / "notes.txt").write_text("not a picture")
    (new / "broken.jpg").write_bytes(b"\xff\xd8 cut short")
    Image.new("L", (100, 100)).save(new / "huge.png")
    cli("fit", "photos", "-o", "model", "--backbone", "pixels", "--data.side=8")
    printed = cli(
        "score",
        "model",
        "new",
        "-o",
        "out.csv",
        "--false-alarm-rate",
        0.05,
        "--report",
        "report.html",
    )
    assert all(
        text in printed
        for text in (
            "1 file other than images",
            "broken.jpg: corrupt",
            "huge.png: over the limit",
        )
    )
    scored = pd.read_csv("out.csv")
    assert list(scored)[:2] == ["path", "log_density"]
    assert scored["is_anomaly"][20:].all()
    assert scored["is_anomaly"][:20].sum() <= 4
    assert Path("report.html").read_text().count("data:image/jpeg") == 23


def test_features_are_cached_but_never_stale(tiny_backbone, tmp_path, monkeypatch):
    folder = ImageFolder(write_photos(tmp_path / "photos", 4, 0))
    first, embedded, embed = tiny_backbone.read(folder), [], tiny_backbone._embed
    monkeypatch.setattr(
        tiny_backbone, "_embed", lambda batch: embedded.append(len(batch)) or embed(batch)
    )
    Image.new("L", (12, 12), 200).save(folder.paths[2])
    second = tiny_backbone.read(folder)
    assert embedded == [1]
    assert (first == second).all(1).tolist() == [True, True, False, True]
    np.testing.assert_allclose(np.linalg.norm(second, axis=1), 1, rtol=1e-5)


def test_local_weights_must_stay_the_same(cli, tiny_backbone, tmp_path):
    write_photos(tmp_path / "photos", 20, 0)
    cli(
        "fit",
        "photos",
        "-o",
        "model",
        "--backbone=test_resnet",
        "--weights",
        tiny_backbone.weights,
        "--data.side=32",
        *BRIEF,
    )
    assert len(cli("score", "model", "photos").splitlines()) == 21
    save_file(
        timm.create_model("test_resnet")
        .apply(lambda m: getattr(m, "reset_parameters", int)())
        .state_dict(),
        tiny_backbone.weights,
    )
    assert "differ from those" in cli("score", "model", "photos", fails=True)


def test_a_missing_backbone_names_the_alternatives(cli, tmp_path):
    message = cli(
        "fit", write_photos(tmp_path / "photos", 6, 0), "--backbone=no_such_model", fails=True
    )
    assert all(
        option in message for option in ("--backbone NAME", "--weights FILE", "--backbone pixels")
    )


def test_an_existing_torchvision_root_is_read(tmp_path):
    images, labels = squares(6, 0, side=28)
    raw = tmp_path / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for split in ("train", "t10k"):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 6, 28, 28) + images.tobytes()
        )
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, 6) + bytes(labels.tolist())
        )
    train, _ = image_sets.load("mnist", tmp_path)
    np.testing.assert_array_equal(train.images[:, 0], images)
    np.testing.assert_array_equal(train.labels, labels)


def test_the_one_class_callback_draws_its_pictures(cli, tmp_path):
    settings = ("--data.paper_protocol=false", "--model.method=auto", "--model.critic=mlp", *BRIEF)
    printed = cli(
        "fit",
        "-c",
        "paper/one-class-mnist",
        f"--data.name={write_image_set(tmp_path / 's.npz')}",
        "-o",
        "run",
        *settings,
    )
    assert "Test AUROC: 1.000" in printed
    assert {path.stem for path in Path("run/plots").iterdir()} == {"roc", "scores", "extremes"}


@pytest.mark.slow
def test_the_default_backbone_downloads_and_separates(cli, tmp_path):
    write_photos(tmp_path / "photos", 40, 0)
    write_photos(write_photos(tmp_path / "new", 5, 0, seed=1), 5, 1)
    cli("fit", "photos", "-o", "model")
    cli("score", "model", "new", "-o", "out.csv")
    scores = pd.read_csv("out.csv")["score"]
    assert scores[5:].mean() > scores[:5].mean()


def test_deep_images_are_shown_in_the_levels_that_the_history_used(cli):
    Path("scans").mkdir()
    for number, image in enumerate(squares(40, 0)[0]):
        Image.fromarray(image.astype(np.uint16) + 7000).save(f"scans/{number}.png")
    cli("fit", "scans", "-o", "model", "--backbone=pixels", "--data.side=4", *BRIEF)
    window = json.loads(Path("model/model.json").read_text())["images"]["window"]
    assert np.ptp(open_upright(Path("scans/0.png"), 12, window)) > 150
    assert cli("test", "model").startswith("test/nll")


def test_links_are_followed_once_and_hidden_folders_never(tmp_path):
    for folder in ("photos/own", "photos/.cache", "elsewhere"):
        write_photos(tmp_path / folder, 2, 0)
    for name, target in {"more": "elsewhere", "again": "photos/own", "up": "."}.items():
        Path("photos", name).symlink_to(tmp_path / target)
    assert [path.parent.name for path in ImageFolder(Path("photos")).paths] == ["more"] * 2 + [
        "own"
    ] * 2


@pytest.mark.parametrize("network", ["test_resnet", "test_vit"])
def test_flaws_are_found_and_shown_where_they_are(cli, network):
    torch.manual_seed(0)
    save_file(timm.create_model(network).state_dict(), "tiny.safetensors")
    write_plates(Path("set/train/good"), 100, 0)
    write_plates(Path("set/test/good"), 30, 1)
    write_plates(Path("set/test/spot"), 6, 2, Path("set/ground_truth/spot"))
    Path("set/test/good/005.png").write_text("broken")
    options = ("--backbone", network, "--weights=tiny.safetensors", "--data.side=96", *BRIEF)
    assert "image AUROC 1.000, pixel AUROC 0.9" in cli("fit", "set", "-o", "model", *options)
    cli("score", "model", "set", "-o", "out.csv", "--heatmaps", "maps", "--report", "page.html")
    scored = pd.read_csv("out.csv")
    flawed = scored["path"].str.contains("spot")
    assert len(scored) == 35 and "set/test/good/005.png" not in set(scored["path"])
    # These 29 plates hold a few odd ones: over fits of other plates, none to four are flagged.
    assert scored["is_anomaly"][flawed].all() and scored["is_anomaly"][~flawed].sum() <= 5
    assert 0.3 < scored["p_value"][~flawed].mean() < 0.7
    for number in range(6):
        heat = np.load(f"maps/spot/{number:03d}.npy")
        mask = np.argwhere(Image.open(f"set/ground_truth/spot/{number:03d}_mask.png"))
        assert heat.shape == (48, 96)
        assert np.abs(np.unravel_index(heat.argmax(), heat.shape) - mask.mean(0)).max() < 14
        assert (np.array(Image.open(f"maps/spot/{number:03d}.png")) == (0, 255, 255)).all(2).any()
    assert Path("page.html").read_text().count("data:image/jpeg") == 35
    assert Path("model/plots/overlays.png").exists()
    for maps in ("set/test/maps", "set/ground_truth/../train"):
        assert "folder" in cli("score", "model", "set", "--heatmaps", maps, fails=True)
    Image.new("L", (9, 9)).save("maps/spot/000.png")
    assert "is no heatmap" in cli("score", "model", "set", "--heatmaps", "maps", fails=True)
    assert cli("test", "model").startswith("test/nll")


def test_few_photos_say_what_they_support_and_contamination_is_left_out(cli, tiny_backbone):
    write_plates(Path("few"), 8, 0)
    options = (
        "--backbone=test_resnet",
        "--weights",
        tiny_backbone.weights,
        "--data.side=64",
        *BRIEF,
    )
    assert "this model has 8, enough for 11.12%" in cli("fit", "few", "-o", "model", *options)
    write_plates(Path("mixed/a"), 36, 0)
    write_plates(Path("mixed/b"), 4, 1, Path("masks"))
    cli("fit", "mixed", "-o", "cleaned", "--contamination=0.1", *options)
    cli("score", "cleaned", "mixed/b", "-o", "out.csv", "--false-alarm-rate=0.03")
    assert (
        pd.read_csv("out.csv")["is_anomaly"].all()
        and len(ddde.load("cleaned").model_.calibration.scores) == 36
    )


def test_tiles_keep_proportions_and_patches_keep_their_places(tiny_backbone):
    assert patches.sides_for(32 * 32) == (224, 224) and patches.sides_for(4000 * 3000) == (
        308,
        1232,
    )
    pixels = np.full((100, 400, 3), 100, np.uint8)
    rows, columns, _, height, width = patches.tiles(Image.fromarray(pixels), 64, 256, 16).shape
    assert (rows, columns, height, width) == (2, 8, 64, 64)
    tiny_backbone.side, tiny_backbone.tiled, flawed = 64, 256, pixels.copy()
    flawed[70:76, 310:316] = 255
    before, after = (
        each.grids[0].astype(float)
        for each in tiny_backbone.seen(map(Image.fromarray, (pixels, flawed)), 2)
    )
    change = np.abs(after - before).sum(2)
    np.testing.assert_allclose(
        np.array(np.unravel_index(change.argmax(), change.shape)) / change.shape,
        (0.7, 0.78),
        atol=0.1,
    )


def test_processors_with_and_without_bfloat16_see_alike(tiny_backbone, monkeypatch):
    monkeypatch.setenv("DDDE_CACHE_GB", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    tiny_backbone.tiled, seen = 32, []
    for capabilities in ({}, {"avx512_bf16": True}):
        monkeypatch.setattr(torch.cpu, "get_capabilities", capabilities.copy)
        seen += tiny_backbone.seen([Image.fromarray(squares(1, 0)[0][0])], 1)
    for full, half in zip(*([each.whole, *each.grids] for each in seen), strict=True):
        assert 0 < np.linalg.norm(full - half) < 0.03 * np.linalg.norm(full)


@pytest.mark.parametrize("side", [0, -5, 3, 100_000])
def test_an_impossible_side_is_refused(cli, side):
    assert "side is" in cli(
        "fit", write_photos(Path("photos"), 6, 0), f"--data.side={side}", fails=True
    )


def test_the_cache_keeps_to_its_limit_and_survives_damage(monkeypatch):
    monkeypatch.setenv("DDDE_CACHE_GB", "0.001")
    for number in range(40):
        feature_cache.put({bytes([number]): bytes([number]) * 100_000})
        assert feature_cache.get([b"\0"])
    assert feature_cache.cache_file().stat().st_size < 1.3e6 and not feature_cache.get([b"\5"])
    stored = feature_cache.cache_file().read_bytes()
    for damaged in (stored.replace(b"\x27" * 9, b"\x28" * 9), stored[:5000], b"no database" * 99):
        feature_cache.cache_file().write_bytes(damaged)
        assert feature_cache.get([b"\x27"]) == {}
        feature_cache.put({b"new": b"value"})
        assert feature_cache.get([b"new"]) == {b"new": b"value"}


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_twelve_bit_colour_keeps_its_contrast(suffix):
    levels = np.random.default_rng(0).integers(1000, 1400, (12, 16, 3)).astype(np.uint16)
    Path(f"deep.{suffix}").write_bytes(getattr(imagecodecs, f"{suffix}_encode")(levels))
    shown = np.array(open_upright(Path(f"deep.{suffix}"), 32, ImageFolder(Path()).window()))
    assert np.corrcoef(shown.ravel(), levels.ravel())[0, 1] > 0.999 and np.ptp(shown) > 150


@pytest.mark.parametrize("kind", ["grey", "deep colour"])
def test_a_turned_tiff_is_set_upright(kind):
    levels = np.random.default_rng(0).integers(0, 255, (20, 30), np.uint8)
    if kind == "grey":
        Image.fromarray(levels).save("turned.tiff", tiffinfo={274: 6})
    else:
        deep = bytearray(imagecodecs.tiff_encode(np.dstack([257 * levels.astype(np.uint16)] * 3)))
        # The writer sets no orientation, so the tag for the unit of resolution gives way to one.
        place = deep.index(struct.pack("<HHI", 296, 3, 1))
        deep[place : place + 12] = struct.pack("<HHII", 274, 3, 1, 6)
        Path("turned.tiff").write_bytes(deep)
    np.testing.assert_array_equal(
        np.array(open_upright(Path("turned.tiff"), 32))[..., 0], np.rot90(levels, -1)
    )
    assert image_files.upright_size(Path("turned.tiff")) == (20, 30)


def test_one_image_is_not_taken_for_a_table(cli):
    Image.new("RGB", (8, 8)).save("one.png")
    assert "give a folder" in cli("fit", "one.png", "-o", "run", fails=True)


def test_a_tiled_photo_has_three_views_which_are_saved(cli, tiny_backbone, monkeypatch):
    monkeypatch.setattr(patches, "sides_for", lambda pixels: (48, 96))
    write_plates(Path("good"), 20, 0)
    write_plates(Path("new"), 3, 1, Path("masks"))
    cli(
        "fit",
        "good",
        "-o",
        "model",
        "--backbone=test_resnet",
        "--weights",
        tiny_backbone.weights,
        *BRIEF,
    )
    assert ddde.load("model").model_.patches.shares == pytest.approx([0.2, 0.4, 0.4])
    cli("score", "model", "new", "-o", "out.csv", "--false-alarm-rate=0.1")
    assert pd.read_csv("out.csv")["is_anomaly"].all()
