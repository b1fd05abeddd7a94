"""Validating, testing and predicting with a density."""

import math
from typing import Any

import torch
from torch import Tensor

from ddde.density.joint import JointDensity
from ddde.training import finalising
from ddde.training.data.batches import EVALUATED_ROWS, HeldOut
from ddde.training.data.custom_loaders import LoaderDataModule, gathered, rows_of
from ddde.training.density_module import DensityModule


class EvaluatedDensityModule(DensityModule):
    """Logs the mean log-density of held-out rows, each counted once, in the user's units.

    Attributes:
        held_out_likelihood: That mean in the last validation, or -inf if it was not normalised.
    """

    monitored = "val/nll"
    held_out_likelihood: Tensor
    _evaluated: list[Tensor]

    def forward(self, x: Tensor) -> Tensor:
        """Return log p(x) of rows (n, d) in the user's units, up to a constant if the density has a caveat."""
        return self.model().log_prob_up_to_constant(x.reshape(len(x), -1))

    @torch.inference_mode(False)
    def on_validation_start(self) -> None:
        """Normalise the density: roughly during a fit, and finally after it."""
        self._evaluated = []
        if not self.is_fitting:
            self.finalise().to(self.device)
        elif isinstance(self.density, JointDensity):
            rows = self.data.prepared.validation[:EVALUATED_ROWS]
            on_data = finalising.evidence(self.density, None, rows)[0]
            self.density.normalise(on_data, finalising.NORMALISER_POINTS)

    on_test_start = on_predict_start = on_validation_start

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        if isinstance(batch, HeldOut):
            return self.density.log_prob(batch.rows) + batch.log_correction
        return self.forward(rows_of(batch).double())

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        columns = [self.predict_step(batch)]
        if not isinstance(batch, HeldOut):
            # The rows of a user's loader go along, since the density is finalised on them.
            columns.append(rows_of(batch).reshape(len(columns[0]), -1))
        self._evaluated.append(torch.column_stack(columns))

    test_step = validation_step

    def _report(self, stage: str, log_density: Tensor) -> None:
        """Log ``STAGE/nll``, and a joint critic's normaliser."""
        density = self.density
        name = "unnormalised_score" if density.caveat else "nll"
        self.log(f"{stage}/{name}", -log_density.mean())
        if isinstance(density, JointDensity) and (estimate := density.normaliser):
            self.log("normaliser/log_value", estimate.log_value)
            self.log("normaliser/stderr", estimate.stderr)
            self.log("normaliser/effective_size", estimate.effective_size)

    def on_validation_epoch_end(self) -> None:
        found = gathered(self.trainer, torch.cat(self._evaluated))
        log_density = found[:, 0]
        if self.is_fitting:
            has_rows = isinstance(self.data, LoaderDataModule) and found.shape[1] > 1
            if has_rows and not self.trainer.sanity_checking:
                self.data.validate_on(found[:, 1:].cpu())
            inside = log_density > -math.inf
            if not inside.all():
                # The paper's box is fixed, so the same rows are left out after every epoch.
                self.log("val/share_outside_box", 1 - inside.float().mean())
                log_density = log_density[inside]
        self._report("val", log_density)
        self.held_out_likelihood = log_density.mean().float()
        if self.density.caveat:
            self.held_out_likelihood = torch.tensor(-math.inf)

    def on_test_epoch_end(self) -> None:
        self._report("test", gathered(self.trainer, torch.cat(self._evaluated))[:, 0])
