"""The LightningModule of Deep Data Density Estimation (Park and Pardalos).

A critic f is trained on the Donsker-Varadhan bound between the data and a reference q, which in the
paper is uniform. At the optimum, p(x) = q(x) f(x) / E_q[f].
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ddde.density.base import Density
from ddde.density.bound import linearised_bound, log_mean, moving_average
from ddde.density.custom import OwnDensity
from ddde.density.joint import JointDensity
from ddde.model.fitted import FittedModel
from ddde.training import preparation, schedule
from ddde.training.base_module import BaseModule, MakeOptimizer, MakeScheduler
from ddde.training.data.custom_loaders import LoaderDataModule
from ddde.training.evaluation import Evaluation
from ddde.training.networks import Networks
from ddde.training.objectives import Objective
from ddde.training.paired import PairedDataModule


class DDDEModule(BaseModule):
    """Holds the critic and ``log_ema``, the logarithm of the moving average of E_q[f].

    The networks are built from the rows when training starts. The ``paper`` method keeps its last
    weights; the others keep the averaged weights with the best held-out likelihood. A table's
    conditionals are trained in the same steps.

    Args:
        method: The reference under the critic; see docs/method.md.
        objective: The Donsker-Varadhan bound, the f-divergence (NWJ) bound, or your own.
        critic: ``conv`` is the paper's critic for images; ``none`` keeps a fitted reference alone.
            Your own maps standardised rows, or images, to one number each.
        hidden: The critic's hidden widths; sized to the method and the data by default.
        conditional: One critic output and one moving average for each class in the last column.
        epsilon: The floor of the paper's critic.
        beta: The moving average's memory: 0.9999 for ``paper`` and 0.9 otherwise, by default.
        learning_rate: By default 0.001 for ``paper``, 0.004 for ``mixture`` and 0.015 for a chain.
        adam_betas: For ``paper``.
        weight_decay: By default none for ``paper``, and otherwise sized to the data.
        decay: For ``paper``, the factor on the rate after every ``decay_epochs``.
        decay_epochs: See ``decay``.
        separate_batches: For ``paper``, pass data and uniforms through the critic one after the other.
        density: Your own, over standardised rows, in place of the method's.
        optimizer: Makes your own from the parameters.
        scheduler: Makes your own from the optimiser. It steps after each epoch.
    """

    log_ema: Tensor
    monitored = "val/nll"

    def __init__(
        self,
        method: Literal["auto", "chain", "mixture", "paper"] = "auto",
        objective: Literal["dv", "nwj"] | Objective = "dv",
        critic: Literal["mlp", "conv", "none"] | nn.Module = "mlp",
        hidden: list[int] | None = None,
        conditional: bool = False,
        epsilon: float = 1e-20,
        beta: float | None = None,
        learning_rate: float | None = None,
        adam_betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float | None = None,
        decay: float = 10**-0.5,
        decay_epochs: int = 50,
        separate_batches: bool = False,
        density: Density | None = None,
        optimizer: MakeOptimizer | None = None,
        scheduler: MakeScheduler | None = None,
    ) -> None:
        super().__init__(
            objective=objective,
            critic=critic,
            density=density,
            optimizer=optimizer,
            scheduler=scheduler,
        )
        self.save_hyperparameters(
            ignore=["objective", "critic", "density", "optimizer", "scheduler"], logger=False
        )
        self.settings = self.hparams
        self.settings.critic = critic if isinstance(critic, str) else "own"
        self.settings.objective = objective if isinstance(objective, str) else "dv"
        self.networks = Networks(preparation.method_of(self.settings, self.own), self.own)
        self.register_buffer("log_ema", torch.full((1,), -math.inf))
        self.evaluation = Evaluation()
        self.run_state: Any = None

    @property
    def critic(self) -> nn.Module:
        """The network that is trained."""
        trained = self.networks.trained
        if isinstance(trained, OwnDensity):
            return trained.inner
        return trained.critic if isinstance(trained, JointDensity) else trained

    def bound(self, density: JointDensity, rows: Tensor, uniform: Tensor) -> dict[str, Tensor]:
        """Move the average a by Eq. 7, and return Eq. 6: mean(log f) - mean_q(f) / a - log a + 1.

        Args:
            rows: Standardised data, (N_D, d).
            uniform: Uniforms, (N_U, d + 1), which the reference turns into its samples.
        """
        log_f_data, log_f_reference = density.on_both(rows, density.reference.from_uniform(uniform))
        log_mean_f = log_mean(log_f_reference)

        over_ranks = log_mean_f.detach()
        if self.trainer.world_size > 1:
            over_ranks = log_mean(self.trainer.strategy.all_gather(over_ranks))
        beta = self.settings.beta or self.networks.method.beta
        self.log_ema.copy_(moving_average(self.log_ema, over_ranks, beta))
        # Keeping a at 1 gives the f-divergence bound.
        log_a = torch.zeros_like(over_ranks) if self.settings.objective == "nwj" else self.log_ema

        if density.heads > 1:
            # A conditional critic has one output and one average for each class.
            head = density.head(rows)
            log_f_data = log_f_data.gather(1, head[:, None])[:, 0]
            log_mean_f = log_mean_f[head]
            log_a = log_a[head]
        return {"bound": linearised_bound(log_f_data, log_mean_f, log_a), "log_ema": self.log_ema}

    def objective(self, rows: Tensor, uniform: Tensor) -> dict[str, Tensor]:
        """Return the values to log, the first of which is maximised."""
        density = self.networks.trained
        if "objective" in self.own:
            return dict(self.own["objective"](self, density, rows, uniform))
        if isinstance(density, JointDensity):
            return self.bound(density, rows, uniform)
        # A chain integrates E_q[f] exactly, one column at a time, so its bound is its likelihood.
        return {"standardised_likelihood": density.column_log_probs(rows).sum(1).mean()}

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        self.turn = schedule.Turn(self.trainer, self.networks)
        density_step, conditionals_step = self.turn.steps
        metrics = {}
        gains = []
        if density_step is not None:
            if isinstance(self.data, LoaderDataModule):
                batch = self.data.paired(batch, self.networks.trained.layout)
            metrics = self.objective(*batch)
            gains.append(next(iter(metrics.values())))
        if self.networks.conditionals and conditionals_step is not None:
            parts = self.trainer.accumulate_grad_batches
            number = conditionals_step * parts + batch_idx % parts
            gains.append(self.networks.conditionals.objective(number))
            metrics["conditional_likelihood"] = gains[-1]
        self.log_training(metrics)
        return self.turn.loss(gains)

    def forward(self, x: Tensor) -> Tensor:
        """Return log p(x) of rows (n, d) in the user's units, up to a constant if the density has a caveat."""
        return self.model().log_prob_up_to_constant(x.reshape(len(x), -1))

    def model(self) -> FittedModel:
        """Return the density with its schema: finalised, unless training is under way."""
        return self.networks.model(final=not self.is_fitting)

    @property
    def density(self) -> Density:
        """The finalised density if there is one, and otherwise the one that training stands at."""
        return self.networks.final[0] if self.networks.final else self.networks.averaged.current

    @property
    def data(self) -> Any:
        """The DataModule that it was last prepared on, which a module from a checkpoint lacks."""
        return self.networks.data

    @property
    def is_fitting(self) -> bool:
        state = self.run_state
        return bool(state and state.fn == "fit" and state.status == "running")

    # The rest hands Lightning's hooks to the helpers.

    def prepare(self, data: PairedDataModule) -> None:
        """Build the networks for these rows, unless there are some already."""
        self.networks.prepare(data)
        self.seed = data.seed
        self._size_ema()

    def _size_ema(self) -> None:
        heads = getattr(self.networks.trained, "heads", 1)
        if len(self.log_ema) != heads:
            self.log_ema = self.log_ema.new_full((heads,), -math.inf)

    def description(self) -> dict[str, Any]:
        return self.networks.describe()

    def rebuild(self, description: dict[str, Any]) -> None:
        self.networks.rebuild(description)
        self._size_ema()

    def setup(self, stage: str) -> None:
        self.run_state = self.trainer.state
        preparation.set_up(self, stage)

    def configure_optimizers(self) -> Any:
        def built_in(parameters: list[list[Tensor]]) -> torch.optim.Optimizer:
            return self.networks.method.optimiser(self, self.networks.trained, parameters)

        return self.optimisers([each.trained for each in self.networks.learners], built_in)

    def learning_rates_now(self) -> list[float]:
        method = self.networks.method
        rates = method.rates(self.networks.trained, len(self.data.train))
        share = method.rate_share(self) * (self.data.speed_up**0.5 if method.selects else 1)
        return [rate * share for rate in rates[: len(self.networks.learners)]]

    def on_fit_start(self) -> None:
        self.trainer.should_stop = not any(schedule.learning(self.trainer, self.networks))

    def on_train_start(self) -> None:
        preparation.start_training(self)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.turn.clip_gradients(
            None if self.trainer.gradient_clip_val else self.networks.method.clip
        )

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self.turn.average()

    def on_train_end(self) -> None:
        if self.networks.conditionals:
            self.networks.conditionals.finish(self.data.validation)

    def on_validation_start(self) -> None:
        self.evaluation.start(self)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.evaluation.add(self, batch)

    on_test_start = on_predict_start = on_validation_start
    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        likelihood = self.evaluation.report(self, "val").float()
        if self.is_fitting and not self.trainer.sanity_checking:
            schedule.stop_early(self, self.networks, likelihood)

    def on_test_epoch_end(self) -> None:
        self.evaluation.report(self, "test")

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        return self.evaluation.log_density(self, batch)

    @torch.inference_mode(False)
    def teardown(self, stage: str) -> None:
        if self.networks.final:
            # Lightning moves the module back, but does not know of this part.
            self.networks.final[0].cpu()
