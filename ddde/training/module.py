"""The LightningModule that trains every method."""

import copy
import math
from dataclasses import asdict
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ddde.density import bound, catalogue, sizing
from ddde.density.base import Density
from ddde.density.blocks import fast_arithmetic
from ddde.density.features import Feature, Layout
from ddde.density.joint import JointDensity
from ddde.density.soap import Soap
from ddde.errors import InputError, check_positive, check_shares
from ddde.training import methods
from ddde.training.paired import PairedDataModule
from ddde.training.stepped import SteppedModule, average_into

PATIENCE = 2
WARM_UP_STEPS = 20


class DDDEModule(SteppedModule):
    """Holds the critic and the moving average of E_q[f] (the ``log_ema`` buffer).

    The density is built from the DataModule's rows when training starts. The ``paper`` method keeps
    its last weights; the others keep the averaged weights with the best held-out likelihood.

    Args:
        method: The reference under the critic; see docs/method.md.
        objective: The Donsker-Varadhan bound, or the f-divergence (NWJ) bound.
        critic: ``conv`` is the paper's critic for images; ``none`` keeps a fitted reference alone.
        hidden: The critic's hidden widths; sized to the method and the data by default.
        conditional: One critic output and one moving average for each class in the last column.
        epsilon: The floor of the paper's critic.
        beta: The moving average's memory: 0.9999 for ``paper`` and 0.9 otherwise, by default.
        learning_rate: By default 0.001 for ``paper``, 0.004 for ``mixture`` and 0.01 for a chain.
        adam_betas: For ``paper``.
        weight_decay: By default none for ``paper``, and otherwise sized to the data.
        decay: For ``paper``, the factor on the rate after every ``decay_epochs``.
        decay_epochs: See ``decay``.
    """

    log_ema: Tensor
    best_likelihood: Tensor
    stale_checks: Tensor

    def __init__(
        self,
        method: Literal["auto", "chain", "mixture", "paper"] = "auto",
        objective: Literal["dv", "nwj"] = "dv",
        critic: Literal["mlp", "conv", "none"] = "mlp",
        hidden: list[int] | None = None,
        conditional: bool = False,
        epsilon: float = 1e-20,
        beta: float | None = None,
        learning_rate: float | None = None,
        adam_betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float | None = None,
        decay: float = 10**-0.5,
        decay_epochs: int = 50,
    ) -> None:
        super().__init__()
        if method not in methods.METHODS:
            raise InputError(f"method is {method!r}; use one of {', '.join(methods.METHODS)}.")
        if critic == ("none" if method == "paper" else "conv"):
            raise InputError(f"The {method} method cannot run with critic {critic!r}.")
        check_positive(
            epsilon=epsilon,
            beta=beta,
            learning_rate=learning_rate,
            decay=decay,
            decay_epochs=decay_epochs,
            hidden=hidden,
        )
        check_shares(beta=beta, adam_betas=adam_betas)
        self.save_hyperparameters(logger=False)
        self.settings: Any = self.hparams
        self.parts = nn.ModuleDict()
        self.register_buffer("log_ema", torch.full((1,), -math.inf))
        self.register_buffer("best_likelihood", torch.tensor(-math.inf, dtype=torch.float64))
        self.register_buffer("stale_checks", torch.tensor(0))
        self._log_densities: list[Tensor] = []
        # In a tuple, so that it stays out of the checkpoint's state.
        self.conclusion: tuple[Density, list[str]] | None = None

    def part(self, name: str) -> Density:
        return self.parts[name]  # type: ignore[return-value]

    @property
    def density(self) -> Density:
        """The concluded density if there is one, otherwise the one that training stands at."""
        if self.conclusion:
            return self.conclusion[0]
        return self.part("averaged" if "averaged" in self.parts else "trained")

    @property
    def _joint(self) -> bool:
        return isinstance(self.part("trained"), JointDensity)

    @property
    def needs_training(self) -> bool:
        return not (self._joint and self.settings.critic == "none")

    def prepare(self, data: PairedDataModule) -> None:
        """Build the density for these rows, unless there is one already."""
        if not self.parts:
            with fast_arithmetic(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(data.seed)
                self.adopt(methods.start(self.settings, data))
        data.needs_uniforms = self._joint

    def adopt(self, parts: dict[str, Density]) -> None:
        trained = parts["trained"]
        if self.settings.method != "paper":
            for name in ("averaged", "best"):
                parts.setdefault(name, copy.deepcopy(trained)).requires_grad_(False).eval()
        self.parts = nn.ModuleDict(parts)
        self.log_ema = torch.full((getattr(trained, "heads", 1),), -math.inf)

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.conclusion = None
        if self.conclusion:
            return
        if self.trainer.is_global_zero:
            self.prepare(self.data)
        if self.trainer.world_size > 1:
            # One reference for all ranks: fitting it on each could round differently.
            shared = self._description() | {"state": self.state_dict()} if self.parts else None
            shared = self.trainer.strategy.broadcast(shared)
            assert shared is not None
            self._rebuild(shared)
            self.load_state_dict(shared["state"])
            self.prepare(self.data)

    def _description(self) -> dict[str, Any]:
        return {
            "features": [asdict(feature) for feature in self.part("trained").layout.features],
            "parts": {name: catalogue.describe(self.part(name)) for name in self.parts},
        }

    def _rebuild(self, description: dict[str, Any]) -> None:
        layout = Layout([Feature(**feature) for feature in description["features"]])
        self.adopt(
            {name: catalogue.build(part, layout) for name, part in description["parts"].items()}
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["ddde"] = self._description()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._rebuild(checkpoint["ddde"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained, decay = self.part("trained"), self.settings.weight_decay
        if self.settings.method == "paper":
            return self.adam(trained, self.settings.adam_betas, decay or 0.0)
        parameters = [parameter for parameter in trained.parameters() if parameter.requires_grad]
        sized = 0.05 if self._joint else sizing.weight_decay(trained.layout)
        return Soap(parameters, lr=0.0, weight_decay=sized if decay is None else decay)

    def learning_rate_now(self) -> float:
        rate = float(
            self.settings.learning_rate
            or (1e-3 if self.settings.method == "paper" else 4e-3 if self._joint else 1e-2)
        )
        if self.settings.method == "paper":
            return self.decayed(rate, self.settings.decay, self.settings.decay_epochs)
        left = 1 - self.global_step / self.trainer.estimated_stepping_batches
        return rate * min((self.global_step + 1) / WARM_UP_STEPS, 1.0, left / 0.7 + 0.01)

    def on_fit_start(self) -> None:
        self.trainer.should_stop = bool(self.stale_checks >= PATIENCE)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        rows, uniform = batch
        trained = self.part("trained")
        if not isinstance(trained, JointDensity):
            likelihood = trained.column_log_probs(rows).sum(1).mean()
            if self.should_log():
                self.log("train/standardised_likelihood", likelihood)
            return -likelihood
        value = self._bound(trained, rows, uniform)
        if self.should_log():
            self.log_dict({"train/bound": value, "train/log_ema": self.log_ema.mean()})
        return -value

    def _bound(self, joint: JointDensity, rows: Tensor, uniform: Tensor) -> Tensor:
        # One pass for both batches: apart, BatchNorm's statistics would tell them apart.
        log_f = joint.log_critics(torch.cat([rows, joint.reference.from_uniform(uniform)]))
        on_rows, on_reference = log_f.split([len(rows), len(uniform)])
        log_mean_f = bound.log_mean(on_reference)
        shared = log_mean_f.detach()
        if self.trainer.world_size > 1:
            shared = bound.log_mean(self.trainer.strategy.all_gather(shared))
        beta = self.settings.beta or (0.9999 if self.settings.method == "paper" else 0.9)
        self.log_ema.copy_(bound.moving_average(self.log_ema, shared, beta))
        log_a = self.log_ema if self.settings.objective == "dv" else torch.zeros_like(shared)
        if joint.heads == 1:
            return bound.linearised_bound(on_rows, log_mean_f, log_a)
        head = joint.head(rows)
        return bound.linearised_bound(
            on_rows.gather(1, head[:, None])[:, 0], log_mean_f[head], log_a[head]
        )

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.settings.method != "paper":
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 5.0, foreach=True)

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        if "averaged" in self.parts:
            # The average spans the last eighth of the steps so far.
            average_into(
                self.part("averaged"), self.part("trained"), min(1.0, 8 / (self.global_step + 1))
            )

    def conclude(self, data: PairedDataModule) -> tuple[Density, list[str]]:
        """The final density, normalised afresh, and notes for its user."""
        if self.conclusion is None:
            self.eval()
            chosen = copy.deepcopy(
                self.part("best") if self.best_likelihood > -math.inf else self.density
            )
            reference = self.part("reference") if "reference" in self.parts else None
            self.conclusion = methods.conclude(
                chosen, reference, data.validation, self.needs_training
            )
        return self.conclusion

    def _start_evaluation(self) -> None:
        if self.trainer.state.fn != "fit":
            self.conclude(self.data)[0].to(self.device)
        elif isinstance(self.density, JointDensity):
            self.density.normalise(self.data.validation, max_points=4096)

    on_validation_start = on_test_start = on_predict_start = _start_evaluation

    def predict_step(self, batch: tuple[Tensor, Tensor], batch_idx: int = 0) -> Tensor:
        """Log-densities in the user's units; unnormalised scores if the density has a caveat."""
        return self.density.log_prob(batch[0]) + batch[1]

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        self._log_densities.append(self.predict_step(batch))

    test_step = validation_step

    def _report(self, stage: str) -> Tensor:
        values, self._log_densities = torch.cat(self._log_densities), []
        name = "unnormalised_score" if self.density.caveat else "nll"
        metrics: dict[str, Any] = {f"{stage}/{name}": -values.mean()}
        if isinstance(self.density, JointDensity) and (estimate := self.density.normaliser):
            metrics["normaliser/log_value"] = estimate.log_value
            metrics["normaliser/stderr"] = estimate.stderr
            metrics["normaliser/effective_size"] = estimate.effective_size
        self.log_dict(metrics)
        return values.mean()

    def on_validation_epoch_end(self) -> None:
        likelihood = self._report("val")
        if (
            "best" not in self.parts
            or self.trainer.state.fn != "fit"
            or self.trainer.sanity_checking
        ):
            return
        improved = self.density.caveat is None and bool(likelihood > self.best_likelihood)
        if self.trainer.strategy.broadcast(improved):
            self.best_likelihood.copy_(likelihood)
            self.stale_checks.zero_()
            self.part("best").load_state_dict(self.density.state_dict())
        else:
            self.stale_checks += 1
        self.trainer.should_stop |= bool(self.stale_checks >= PATIENCE)

    def on_test_epoch_end(self) -> None:
        self._report("test")
