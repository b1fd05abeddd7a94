"""Validating, testing and predicting: the half of ``DDDEModule`` that changes no weights."""

import math
from typing import Any

import torch
from torch import Tensor

from ddde.density.base import Density
from ddde.density.joint import JointDensity
from ddde.training import conclusion
from ddde.training.batches import Blocks
from ddde.training.loaders import gathered, rows_of
from ddde.training.stepped import SteppedModule


class EvaluatedModule(SteppedModule):
    """Logs ``val/nll`` and ``test/nll`` of :attr:`density`, each row counted once."""

    monitored = "val/nll"

    def __init__(self, **own: Any) -> None:
        super().__init__(**own)
        self.data: Any = None
        self._evaluated: list[Tensor] = []
        self._run: Any = None

    @property
    def density(self) -> Density:
        raise NotImplementedError

    def conclude(self) -> tuple[Density, list[str]]:
        raise NotImplementedError

    @property
    def _fitting(self) -> bool:
        return bool(self._run and self._run.fn == "fit" and self._run.status == "running")

    @property
    def _standardised(self) -> bool:
        """Whether the batches under evaluation come from a DataModule of this package."""
        return isinstance(self.evaluated_loader(), Blocks)

    @torch.inference_mode(False)
    def _start_evaluation(self) -> None:
        if not self._fitting:
            self.conclude()[0].to(self.device)
        elif isinstance(self.density, JointDensity):
            on_data = conclusion.evidence(self.density, None, self.data.validation[:2048])[0]
            self.density.normalise(on_data, max_points=4096)

    on_validation_start = on_test_start = on_predict_start = _start_evaluation

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        """Log-densities in the user's units; unnormalised scores if the density has a caveat."""
        if not self._standardised:
            return self.forward(rows_of(batch).double())  # type: ignore[no-any-return]
        x, log_correction = batch
        return self.density.log_prob(x).add(log_correction)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        # The rows of an own loader go along, since they are the ones to conclude on.
        rows = [] if self._standardised else [rows_of(batch).reshape(len(rows_of(batch)), -1)]
        self._evaluated.append(torch.column_stack([self.predict_step(batch), *rows]))

    test_step = validation_step

    def _report(self, stage: str) -> Tensor:
        found, self._evaluated = (
            gathered(self.trainer, torch.cat(self._evaluated), self.evaluated_loader()),
            [],
        )
        if self._fitting and not self._standardised and not self.trainer.sanity_checking:
            self.data.validate_on(found[:, 1:].cpu())
        if self._fitting and not (inside := found[:, 0] > -math.inf).all():
            # The paper's box is fixed, so the same rows are left out after every epoch.
            self.log("val/share_outside_box", 1 - inside.float().mean())
            found = found[inside]
        name = "unnormalised_score" if self.density.caveat else "nll"
        metrics: dict[str, Any] = {f"{stage}/{name}": -found[:, 0].mean()}
        if isinstance(self.density, JointDensity) and (estimate := self.density.normaliser):
            metrics["normaliser/log_value"] = estimate.log_value
            metrics["normaliser/stderr"] = estimate.stderr
            metrics["normaliser/effective_size"] = estimate.effective_size
        self.log_dict(metrics)
        return found[:, 0].mean()

    def on_test_epoch_end(self) -> None:
        self._report("test")
