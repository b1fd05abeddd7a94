"""``ddde benchmark defects``: flaws in photos of products, beside PatchCore."""

import os
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

from ddde.api.fitting import fit_quietly
from ddde.api.photo_fitting import fit_patches
from ddde.arrays import Array
from ddde.benchmarks import patchcore
from ddde.benchmarks.bench import Bench, median_seconds, timed
from ddde.benchmarks.one_class import CLASSES, SMALL_SIDE, cifar, source
from ddde.io.images import image_sets, inspection_sets
from ddde.io.images.backbone import DEFAULT_BACKBONE, Backbone
from ddde.io.images.image_files import ImageFolder
from ddde.io.images.patches import Seen, fast_precision, step_of
from ddde.model import folder
from ddde.model.fitted import FittedModel
from ddde.model.patch_model import worst
from ddde.preparation.images import MOST_PHOTOS, prepare_folder, prepare_images
from ddde.preparation.photo_features import Photos
from ddde.tasks.score.job import ScoreJob
from ddde.tasks.score.sources import ImageSource
from ddde.training.callbacks import auroc
from ddde.training.module import DDDEModule

FEW = 8
TURNS = 5
NOVEL = "novel-objects"
OBJECT_ROWS = (200, 60)


def _scoring_cost(model: FittedModel, good: Path, grid: tuple[int, ...]) -> float:
    """The time to read and score a folder with an empty cache, over the bare network's on as many untiled images."""
    import timm

    source = ImageSource(good, model.images or {})
    network = timm.create_model(
        source.backbone.name, pretrained=True, num_classes=0, dynamic_img_size=True
    ).eval()
    pixels = torch.zeros(
        len(source.folder.paths), 3, *(step_of(network) * cells for cells in grid[:2])
    )

    def ours() -> None:
        with TemporaryDirectory() as scratch, mock.patch.dict(os.environ, DDDE_CACHE=scratch):
            list(ScoreJob(model, source, None, None))

    def bare() -> None:
        with torch.inference_mode(), fast_precision(pixels.device):
            list(map(network, pixels.split(16)))

    scoring, alone = median_seconds([ours, bare], TURNS)
    return scoring / alone


def _signals(model: FittedModel, seen: list[Seen]) -> tuple[Array, Array]:
    """Return the photos' signals: of the whole image, (n,), and of each grid of patches, (n, grids)."""
    assert model.patches is not None
    whole = model.row_scores(np.array([each.whole for each in seen], float))[1]
    return whole, np.array([[*map(worst, model.patches.maps(each.grids))] for each in seen])


def _other_mappers(photos: Photos, seed: int) -> dict[str, Callable[[Array], Array]]:
    """Return the ways to map the finest grid's surprises that DDDE's is set beside."""
    apart = photos.owners[0] % 8 == 0
    critic = fit_patches(photos.patches[0][~apart], seed, photos.patches[0][apart])
    reference: Any = critic.density.reference
    grids = (each.grids[0] for each in photos.again(np.arange(len(photos.rows))))
    every = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
    return {
        "patches, with a critic": critic.surprises,
        "the same without it": replace(critic, density=reference).surprises,
        "PatchCore's scoring": patchcore.nearest_neighbour(every),
    }


def _product(root: Path, photos: int | None, seed: int) -> dict[str, Any]:
    backbone = Backbone.chosen(DEFAULT_BACKBONE, None, None)
    data = prepare_folder(root, backbone, None, 0.0, seed, most_photos=photos or MOST_PHOTOS)
    model, seconds = timed(fit_quietly, DDDEModule(), data)
    assert model.patches is not None and model.calibration is not None and data.photos is not None
    test = ImageFolder(inspection_sets.to_score(root))
    seen = [*backbone.seen(backbone.images(test), len(test.paths))]
    whole, local = _signals(model, seen)
    mappers = {"DDDE": model.patches.grids[0].surprises}
    result: dict[str, Any] = {"fit, s": seconds}
    if photos is None:
        mappers |= _other_mappers(data.photos, seed)
        cost = _scoring_cost(model, test.root / "good", seen[0].grids[-1].shape)
        result["scoring / the backbone alone"] = cost
    for name, mapper in mappers.items():
        maps = [mapper(each.grids[0]) for each in seen]
        worsts = np.array([*map(worst, maps)])
        scores = model.patches.joined(whole, local) if name == "DDDE" else worsts
        agreement = patchcore.agreement_of(test, scores, maps)
        for kind, value in agreement.measures().items():
            result[f"{name}: {kind} AUROC"] = 100 * value
        if name == "DDDE" and photos is None:
            bad = np.array(agreement.defective)
            result["the whole image alone: image AUROC"] = 100 * auroc(whole, bad)
            for rate in (0.01, 0.05):
                flagged = model.calibration.p_values(scores) <= rate
                result[f"good photos flagged at {rate:.0%}, %"] = 100 * flagged[~bad].mean()
                result[f"flawed photos flagged at {rate:.0%}, %"] = 100 * flagged[bad].mean()
    with TemporaryDirectory() as scratch:
        folder.save(model, Path(scratch))
        result["model, MB"] = sum(path.stat().st_size for path in Path(scratch).iterdir()) / 1e6
    return result


def _novel_objects(bench: Bench, digit: int, seed: int) -> dict[str, Any]:
    """One class of CIFAR-10 against the others: the default score, and the whole image's alone."""
    sets = image_sets.load(source(bench, cifar(bench)), bench.data_root)
    backbone = Backbone(side=SMALL_SIDE, tiled=SMALL_SIDE)
    seen = []
    labels = []
    for split, count, classes in zip(sets, OBJECT_ROWS, ([digit], CLASSES), strict=True):
        rows = np.concatenate([np.flatnonzero(split.labels == each)[-count:] for each in classes])
        pictures = (Image.fromarray(np.moveaxis(image, 0, -1)) for image in split.images[rows])
        seen.append([*backbone.seen(pictures, len(rows))])
        labels = split.labels[rows]
    photos = Photos.of(seen[0], len(seen[0]), lambda rows: (seen[0][row] for row in rows), seed)
    model = fit_quietly(
        DDDEModule("mixture", critic="none"),
        prepare_images(photos.rows, seed, calibrates=True, photos=photos),
    )
    assert model.patches is not None
    whole, local = _signals(model, seen[1])
    scores = {
        "DDDE": model.patches.joined(whole, local),
        "the whole image alone": whole,
        "patches alone": local[:, 0],
    }
    return {name: 100 * auroc(each, np.not_equal(labels, digit)) for name, each in scores.items()}


def run(bench: Bench) -> None:
    roots = {
        path.name: path
        for path in sorted((bench.data_root / "defects").glob("*"))
        if inspection_sets.is_set(path)
    }
    names = bench.sets([*roots, NOVEL])
    products = [name for name in names if name in roots]

    def measure(set: str, photos: int | None, seed: int) -> dict[str, Any]:
        return _product(roots[set], photos, seed)

    def peer(set: str, peer: str, seed: int) -> dict[str, Any]:
        return patchcore.by_anomalib(roots[set], bench.quick, seed)

    def novel(set: str, digit: int, seed: int) -> dict[str, Any]:
        return _novel_objects(bench, digit, seed)

    titles = {None: "Defects", FEW: f"Defects from {FEW} photos"} if products else {}
    for photos, title in titles.items():
        seeds = bench.seeds(3 if photos or not bench.quick else 1)
        cells = bench.grid(measure, set=products, photos=[photos], seed=seeds)
        bench.show(title, cells.groupby("set").mean().T)
    if products and find_spec("anomalib"):
        cells = bench.grid(peer, set=products, peer=["anomalib"], seed=bench.seeds(1))
        table = cells.groupby("set")[["image", "pixel"]].mean()
        bench.show("anomalib's PatchCore, AUROC", 100 * table)
    if NOVEL in names:
        cells = bench.grid(novel, set=[NOVEL], digit=CLASSES, seed=bench.seeds(1))
        bench.show("Novel objects, AUROC", cells.groupby("set").mean())
