"""Validating, testing and predicting with a density: the work of ``DDDEModule`` that changes no weights."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ddde.density.joint import JointDensity
from ddde.training import finalising
from ddde.training.data.batches import Blocks
from ddde.training.data.custom_loaders import gathered, rows_of

if TYPE_CHECKING:
    from ddde.training.module import DDDEModule


class Evaluation:
    """Collects the log-densities of held-out rows, each counted once, and logs their mean."""

    def __init__(self) -> None:
        self._batches: list[Tensor] = []

    @staticmethod
    def _is_standardised(module: "DDDEModule") -> bool:
        """Say whether the batches come from a DataModule of this package."""
        return isinstance(module.evaluated_loader(), Blocks)

    @torch.inference_mode(False)
    def start(self, module: "DDDEModule") -> None:
        """Normalise the density: roughly during a fit, and finally after it."""
        if not module.is_fitting:
            module.networks.finalise()[0].to(module.device)
        elif isinstance(module.density, JointDensity):
            on_data = finalising.evidence(module.density, None, module.data.validation[:2048])[0]
            module.density.normalise(on_data, max_points=4096)

    def log_density(self, module: "DDDEModule", batch: Any) -> Tensor:
        """Return log p in the user's units, up to a constant if the density has a caveat, (n,)."""
        if not self._is_standardised(module):
            return module.forward(rows_of(batch).double())
        x, log_correction = batch
        return module.density.log_prob(x).add(log_correction)

    def add(self, module: "DDDEModule", batch: Any) -> None:
        # The rows of a user's loader go along, since the density is finalised on them.
        rows = (
            []
            if self._is_standardised(module)
            else [rows_of(batch).reshape(len(rows_of(batch)), -1)]
        )
        self._batches.append(torch.column_stack([self.log_density(module, batch), *rows]))

    def report(self, module: "DDDEModule", stage: str) -> Tensor:
        """Log ``STAGE/nll`` and the normaliser's estimate, and return the mean log-density."""
        found = gathered(module.trainer, torch.cat(self._batches), module.evaluated_loader())
        self._batches = []
        if module.is_fitting:
            if not self._is_standardised(module) and not module.trainer.sanity_checking:
                module.data.validate_on(found[:, 1:].cpu())
            inside = found[:, 0] > -math.inf
            if not inside.all():
                # The paper's box is fixed, so the same rows are left out after every epoch.
                module.log("val/share_outside_box", 1 - inside.float().mean())
                found = found[inside]
        density = module.density
        name = "unnormalised_score" if density.caveat else "nll"
        metrics: dict[str, Any] = {f"{stage}/{name}": -found[:, 0].mean()}
        if isinstance(density, JointDensity) and (estimate := density.normaliser):
            metrics["normaliser/log_value"] = estimate.log_value
            metrics["normaliser/stderr"] = estimate.stderr
            metrics["normaliser/effective_size"] = estimate.effective_size
        module.log_dict(metrics)
        return found[:, 0].mean()
