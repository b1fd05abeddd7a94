"""Saving and loading a fitted density or detector. Loading runs no code from the folder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ddde.constraints.collection import ConstraintSet
from ddde.density import catalogue
from ddde.density.conditionals import Conditionals
from ddde.errors import InputError
from ddde.model import store
from ddde.model.anomaly_score import AnomalyScore
from ddde.model.calibration import Calibration, ContextCalibration
from ddde.model.density_score import DensityScore
from ddde.model.fitted import FittedModel, Scorer, layout_of
from ddde.model.image_score import ImageScore
from ddde.model.patch_model import PatchDensity, PatchModel, patch_schema
from ddde.model.sample_critic import SampleCritic
from ddde.model.smoothed_mixtures import SmoothedMixtures
from ddde.model.whole_row_score import WholeRowScore
from ddde.model.wide_score import WideScore
from ddde.schema.schema import Schema
from ddde.structure.context_score import Context
from ddde.structure.profile import Profile

PATCH_FIELDS = ("shares", "references", "origin", "weights", "outline", "usual")
PLAIN_FIELDS = ("notes", "from_array", "images", "parameters", "fingerprint")


def save(model: FittedModel, folder: Path) -> None:
    tensors = store.prefixed("density", model.density)
    if model.conditionals:
        tensors |= store.prefixed("conditionals", model.conditionals)
    if model.scorer:
        tensors |= store.prefixed("scorer", model.scorer)
    if model.calibration:
        tensors["calibration"] = torch.as_tensor(model.calibration.scores)
    private = {}
    if context := model.context:
        whole = context.arrays()
        public = context.without_entities(model.schema).arrays()
        tensors |= {f"context.{name}": torch.as_tensor(array) for name, array in public.items()}
        private = {
            f"context.{name}": torch.as_tensor(array)
            for name, array in whole.items()
            if name not in public or array.shape != public[name].shape
        }
    if model.profile:
        digests = model.profile.private_arrays()
        private |= {f"seen.{name}": torch.as_tensor(each) for name, each in digests.items()}
    if model.roles is not None:
        tensors["roles"] = torch.as_tensor(model.roles)
    patches = model.patches
    for place, grid in enumerate(patches.grids if patches else ()):
        tensors |= store.prefixed(f"patches.{place}.density", grid.density)
        tensors |= {f"patches.{place}.centre": grid.centre, f"patches.{place}.basis": grid.basis}
    manifest = {
        "patches": patches
        and {"densities": [catalogue.describe(grid.density) for grid in patches.grids]}
        | {name: getattr(patches, name) for name in PATCH_FIELDS},
        "kind": "detector" if model.calibration else "density",
        "schema": model.schema.to_json(),
        "constraints": model.constraints.to_json(),
        "density": catalogue.describe(model.density),
        "conditionals": model.conditionals and model.conditionals.settings,
        "sample_critic": model.sample_critic and asdict(model.sample_critic),
        "scorer": model.scorer and model.scorer.settings,
        "profile": model.profile and model.profile.to_json(),
    }
    store.write(
        folder, manifest | {name: getattr(model, name) for name in PLAIN_FIELDS}, tensors, private
    )


def _scorer(settings: dict[str, Any], width: int) -> Scorer:
    if settings["kind"] == "wide":
        return WideScore(settings["columns"], settings["shapes"])
    if settings["kind"] == "image":
        return ImageScore(settings["width"], settings["components"], settings["shape"])
    smoothed = SmoothedMixtures(**settings["smoothed"])
    if settings["kind"] == "density":
        return DensityScore(smoothed, settings["orders"], width)
    whole_row = settings["whole_row"] and WholeRowScore(**settings["whole_row"])
    return AnomalyScore(smoothed, settings["by_density"], whole_row, settings["violation_prior"])


def _patch_density(description: dict[str, Any], tensors: dict[str, torch.Tensor]) -> PatchDensity:
    density = catalogue.build(description, layout_of(patch_schema(tensors["basis"].shape[1])))
    store.restore(density, "density", tensors)
    return PatchDensity(density, tensors["centre"], tensors["basis"])


def load(folder: Path, own: torch.nn.Module | None = None) -> FittedModel:
    """``own`` takes the weights of a user's own critic or density."""
    with store.opened(folder) as (manifest, tensors):
        if manifest["kind"] == "classifier":
            raise InputError(f"{folder} holds a classifier; use ddde predict.")
        schema = Schema.from_json(manifest["schema"])
        density = catalogue.build(manifest["density"], layout_of(schema), own)
        store.restore(density, "density", tensors)
        model = FittedModel(schema, density, **{name: manifest[name] for name in PLAIN_FIELDS})
        if settings := manifest["conditionals"]:
            model.conditionals = Conditionals(layout_of(schema), **settings)
            store.restore(model.conditionals, "conditionals", tensors)
        model.constraints = ConstraintSet.from_json(manifest["constraints"])
        if stored := manifest["sample_critic"]:
            model.sample_critic = SampleCritic(**stored)
        if settings := manifest["scorer"]:
            model.scorer = _scorer(settings, len(density.layout))
            store.restore(model.scorer, "scorer", tensors)
        if context := {name: t.numpy() for name, t in store.part("context", tensors).items()}:
            model.context = Context.from_arrays(context)
        model.roles = tensors["roles"].numpy() if "roles" in tensors else None
        if stored := manifest["patches"]:
            grids = [
                _patch_density(description, store.part(f"patches.{place}", tensors))
                for place, description in enumerate(stored["densities"])
            ]
            model.patches = PatchModel(grids, **{name: stored[name] for name in PATCH_FIELDS})
        if profile := manifest["profile"]:
            digests = {name: each.numpy() for name, each in store.part("seen", tensors).items()}
            model.profile = Profile.from_json(profile, digests)
        if manifest["kind"] == "detector":
            model.calibration = (ContextCalibration if context else Calibration)(
                tensors["calibration"].numpy()
            )
        return model
