"""The LightningModule of Deep Data Density Estimation (Park and Pardalos).

A critic f is trained on the Donsker-Varadhan bound between the data and a reference q, which in the
paper is uniform. At the optimum, p(x) = q(x) f(x) / E_q[f].

This file has the training step. The base classes build the density from the rows, store it, and
evaluate it, and they call nothing here but :meth:`DDDEModule.training_step` and the optimiser.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ddde.density.base import Density
from ddde.density.bound import linearised_bound, log_mean, moving_average
from ddde.density.custom import OwnDensity
from ddde.density.joint import JointDensity
from ddde.training import schedules
from ddde.training.base_module import MakeOptimizer, MakeScheduler
from ddde.training.captured_step import Loss
from ddde.training.data.batches import Paired
from ddde.training.evaluation import EvaluatedDensityModule
from ddde.training.methods import method_of
from ddde.training.objectives import Objective


class DDDEModule(EvaluatedDensityModule):
    """Holds the critic and ``log_ema``, the logarithm of the moving average of E_q[f].

    ``self.network.trained`` is the density under training, which is built from the rows when a fit
    starts. Either kind has ``log_prob(x)``, which is differentiable in standardised rows x.

    - ``paper`` and ``mixture`` build a :class:`JointDensity`, with one critic ``log_f`` over all columns.
    - ``chain``, and ``auto`` unless the rows are very few or very wide, build a chain. It has a small
      critic for each column and no single ``log_f``, so a term on its slope takes ``log_prob``.

    The ``paper`` method keeps its last weights. For the others, the ``Averaging`` callback follows the
    weights in a frozen copy, and ``KeepBest`` keeps the average with the best held-out likelihood and
    stops when that no longer rises. Without a validation loader, the last average is kept.

    A plain loader of (n, d) tensors is standardised and paired with uniforms before it reaches the step.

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
        capture: Whether one GPU replays the step as a CUDA graph.
    """

    log_ema: Tensor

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
        capture: bool = True,
    ) -> None:
        super().__init__(
            capture,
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
        self.method = method_of(self.settings, self.own)
        self.clip = self.method.clip
        self.register_buffer("log_ema", torch.full((1,), -math.inf))

    @property
    def critic(self) -> nn.Module:
        """The network that is trained."""
        trained: nn.Module = self.network.trained
        if isinstance(trained, OwnDensity):
            return trained.inner
        return trained.critic if isinstance(trained, JointDensity) else trained

    def training_step(self, batch: Paired, batch_idx: int) -> Tensor:
        """Minimise :meth:`loss` on one batch, by the usual backward pass, clipping and update.

        On one GPU, ``run_step`` records all that once and replays it. So ``loss`` must not read a
        tensor's value into Python, or use a Python number that changes. A subclass is never recorded.
        """
        return self.run_step(self.loss, batch)

    def loss(self, batch: Paired) -> Loss:
        """Return the pair of the scalar to minimise, and the values to log under ``train/``.

        To add a term, override this and start from ``value, logged = super().loss(batch)``.
        """
        rows, uniform = batch
        density = self.network.trained
        if "objective" in self.own:
            logged = dict(self.own["objective"](self, density, rows, uniform))
            gain = next(iter(logged.values()))
        elif isinstance(density, JointDensity):
            logged = self.bound(density, rows, uniform)
            gain = logged["bound"]
        else:
            # A chain integrates E_q[f] exactly, one column at a time, so its bound is its likelihood.
            # Its terms are (column orders, d, N_D).
            gain = density.column_log_probs(rows).sum(1).mean()
            logged = {"standardised_likelihood": gain}
        return Loss(-gain, logged)

    def bound(self, density: JointDensity, rows: Tensor, uniform: Tensor) -> dict[str, Tensor]:
        """Move the average a by Eq. 7, and return Eq. 6 under "bound".

        Eq. 7 is a = beta a + (1 - beta) mean_q(f), and no gradient passes through it.
        Eq. 6 is mean_p(log f) - mean_q(f) / a - log a + 1.

        ``density.log_f(x)`` gives log f of any standardised rows, (n,). It is differentiable in their
        numbers, and a category's column, which holds the index of its level, gets no gradient.

        Args:
            rows: Standardised data, (N_D, d).
            uniform: Uniforms, (N_U, d + 1). The last one chooses a mixture's component.
        """
        drawn = density.reference.from_uniform(uniform)
        # These are (N_D, heads) and (N_U, heads). Only a conditional critic has several heads.
        log_f_data, log_f_drawn = density.on_both(rows, drawn)
        log_mean_f = log_mean(log_f_drawn)

        over_ranks = log_mean_f.detach()
        if self.trainer.world_size > 1:
            over_ranks = log_mean(self.trainer.strategy.all_gather(over_ranks))
        beta = self.settings.beta or self.method.beta
        self.log_ema.copy_(moving_average(self.log_ema, over_ranks, beta))
        # Keeping a at 1 gives the f-divergence bound.
        log_a = torch.zeros_like(over_ranks) if self.settings.objective == "nwj" else self.log_ema

        if density.heads > 1:
            # Each row takes the output and the average of its own class.
            head = density.head(rows)
            log_f_data = log_f_data.gather(1, head[:, None])[:, 0]
            log_mean_f = log_mean_f[head]
            log_a = log_a[head]
        return {"bound": linearised_bound(log_f_data, log_mean_f, log_a), "log_ema": self.log_ema}

    def configure_optimizers(self) -> Any:
        """The paper has Adam with a stepped rate. The others have SOAP, with a rate that falls to zero."""
        settings = self.settings
        density = self.network.trained
        rate = settings.learning_rate or self.method.rate(density)
        if settings.method == "paper":
            optimiser = self.adam(rate, settings.weight_decay or 0.0)
            schedule = schedules.staircase(self.trainer, settings.decay, settings.decay_epochs)
        else:
            # Several ranks take fewer steps on a larger batch, and so at a higher rate.
            rate *= math.sqrt(self.data.speed_up)
            optimiser = self.method.soap(density, self.trainable(), self.data.prepared, rate)
            schedule = schedules.trapezoid(self.trainer)
        return self.optimisation(optimiser, schedule)
