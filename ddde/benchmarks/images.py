"""``ddde benchmark images``: one-class AUROC of the default model, on pixels and on features."""

from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image

from ddde.api.fitting import fit_quietly
from ddde.arrays import Array
from ddde.benchmarks.bench import Bench
from ddde.benchmarks.one_class import CLASSES, SMALL_SIDE, cifar, knn_scores, source
from ddde.density.joint import JointDensity
from ddde.io.images import image_sets
from ddde.io.images.backbone import Backbone
from ddde.model.fitted import FittedModel
from ddde.model.image_score import softened
from ddde.preparation.images import prepare_images
from ddde.training.callbacks import auroc
from ddde.training.module import DDDEModule

FEATURE_ROWS = (1000, 300)


def run(bench: Bench) -> None:
    @cache
    def inputs(name: str) -> tuple[list[Array], list[image_sets.Labelled]]:
        kind, _, data_set = name.partition("-")
        splits = list(image_sets.load(source(bench, data_set), bench.data_root))
        if kind == "pixels":
            return [image_sets.unit_pixels(split.images) for split in splits], splits
        splits = [split.first(count) for split, count in zip(splits, FEATURE_ROWS, strict=True)]
        backbone = Backbone(side=SMALL_SIDE) if bench.quick else Backbone()
        pictures = [
            [Image.fromarray(np.moveaxis(image, 0, -1).squeeze()) for image in split.images]
            for split in splits
        ]
        return [backbone.rows(each, len(each)) for each in pictures], splits

    def measure(set: str, digit: int, seed: int) -> dict[str, Any]:
        (train_rows, rows), (train, test) = inputs(set)
        shape = train.images.shape[1:] if set.startswith("pixels") else None
        normal = train_rows[train.labels == digit]
        data = prepare_images(normal, seed, image_shape=shape)
        model = fit_quietly(DDDEModule(), data)
        log_density, score = model.evaluate(rows)[:2]
        alone = log_density
        if isinstance(model.density, JointDensity):
            reference = FittedModel(model.schema, model.density.reference)
            alone = reference.log_density_up_to_constant(rows)
        scores = {
            "DDDE score": score,
            "density": -log_density,
            "density, no critic": -alone,
            "kNN": knn_scores(normal, rows),
        }
        if shape := data.image_shape:
            scores["kNN, softened"] = knn_scores(
                *(softened(torch.as_tensor(part), shape).numpy() for part in (normal, rows))
            )
        return {name: 100 * auroc(values, test.labels != digit) for name, values in scores.items()}

    pixels = ["pixels-mnist", "pixels-fashion-mnist"]
    features = [f"features-{cifar(bench)}", "features-fashion-mnist"]
    seeds = bench.seeds(1 if bench.quick else 3)
    for name in bench.sets(pixels + features):
        table = bench.grid(measure, set=[name], digit=CLASSES, seed=seeds).groupby("digit").mean()
        table.loc["mean"] = table.mean()
        bench.show(f"{name} AUROC, %", table.rename_axis("class"), 1)
