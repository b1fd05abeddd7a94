"""The LightningModule that trains every method."""

import copy
import math
from dataclasses import asdict
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ddde.density import catalogue, sizing
from ddde.density.base import Density
from ddde.density.blocks import fast_arithmetic
from ddde.density.chain import ChainDensity
from ddde.density.conditionals import Conditionals
from ddde.density.features import Feature, Layout
from ddde.density.joint import JointDensity
from ddde.density.own import OwnDensity
from ddde.errors import InputError, check_choice, check_positive, check_shares
from ddde.model.fitted import FittedModel
from ddde.schema.schema import Schema
from ddde.training import conclusion, pacing
from ddde.training.batches import StepBatches
from ddde.training.conditionals import ConditionalsTraining, MaskedBatches
from ddde.training.evaluation import EvaluatedModule
from ddde.training.loaders import LoaderRows
from ddde.training.methods import METHODS
from ddde.training.objectives import Bound, Likelihood, Objective
from ddde.training.paired import PairedDataModule
from ddde.training.stepped import (
    MakeOptimizer,
    MakeScheduler,
    average_into,
    copy_buffers,
    trainable,
)

PATIENCE = 2
# The factor on the conditionals' usual steps, in a fit that also trains a density.
CONDITIONALS_EFFORT = 1.3


class DDDEModule(EvaluatedModule):
    """Holds the critic and the moving average of E_q[f] (the ``log_ema`` buffer).

    The density is built from the rows when training starts. The ``paper`` method keeps its last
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

    Attributes:
        data: The rows that it was last prepared on, which a module from a checkpoint lacks.
        earlier: The model that this fit updates.
    """

    log_ema: Tensor
    best_likelihood: Tensor
    stale_checks: Tensor
    earlier: FittedModel | None = None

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
        objects = {"objective": objective, "critic": critic, "density": density}
        objects |= {"optimizer": optimizer, "scheduler": scheduler}  # type: ignore[dict-item]
        super().__init__(**objects)
        self.save_hyperparameters(ignore=list(objects), logger=False)
        self.settings = self.hparams
        self.settings.critic = critic if isinstance(critic, str) else "own"
        self.settings.objective = objective if isinstance(objective, str) else "dv"
        check_choice("method", method, METHODS)
        check_choice("objective", self.settings.objective, ("dv", "nwj"))
        self.method = METHODS[method](self.settings)
        check_choice(f"The {method} method's critic", self.settings.critic, self.method.critics)
        for name, given, owner in (
            ("hidden", hidden, "critic"), ("hidden", hidden, "density"), ("critic", self.own.get("critic"), "density"),
            ("learning_rate", learning_rate, "optimizer"), ("weight_decay", weight_decay, "optimizer"),
        ):  # fmt: skip
            if given is not None and owner in self.own:
                raise InputError(
                    f"{name} has no effect beside your own {owner}; give only one of them."
                )
        check_positive(
            epsilon=epsilon,
            beta=beta,
            learning_rate=learning_rate,
            decay=decay,
            decay_epochs=decay_epochs,
            hidden=hidden,
        )
        check_shares(beta=beta, adam_betas=adam_betas)
        self.parts = nn.ModuleDict()
        self.register_buffer("log_ema", torch.full((1,), -math.inf))
        self.register_buffer("best_likelihood", torch.tensor(-math.inf))
        self.register_buffer("stale_checks", torch.tensor(0))
        self.conditionals: ConditionalsTraining | None = None
        self.schema: Schema | None = None
        # In a tuple, so that it stays out of the checkpoint's state.
        self.conclusion: tuple[Density, list[str]] | None = None
        self._stored: dict[str, Any] = {}
        self._steps: list[int | None] = []

    def part(self, name: str) -> Density:
        return self.parts[name]  # type: ignore[return-value]

    @property
    def density(self) -> Density:
        """The concluded density if there is one, otherwise the one that training stands at."""
        if self.conclusion:
            return self.conclusion[0]
        return self.part("averaged" if "averaged" in self.parts else "trained")

    @property
    def critic(self) -> nn.Module:
        """The network that is trained."""
        trained = self.part("trained")
        if isinstance(trained, OwnDensity):
            return trained.inner
        return trained.critic if isinstance(trained, JointDensity) else trained

    @property
    def own_network(self) -> nn.Module | None:
        """The user's critic or density, which a stored description cannot rebuild."""
        return self.own.get("critic", self.own.get("density"))

    @property
    def needs_training(self) -> bool:
        return not (
            isinstance(self.part("trained"), JointDensity) and self.settings.critic == "none"
        )

    def model(self) -> FittedModel:
        """The density with its schema: concluded, unless training is under way."""
        if self.schema is None:
            raise InputError(
                "This module has no schema: fit it, or give the DataModule of a checkpoint of format 1 or 2."
            )
        density, notes = (self.density, []) if self._fitting else self.conclude()
        conditionals = self.conditionals.chosen() if self.conditionals else None
        images = self._stored.get("images")
        return FittedModel(self.schema, density, conditionals, notes=notes, images=images)

    def forward(self, x: Tensor) -> Tensor:
        """log p(x) of rows (n, d) in the user's units, up to a constant if the density has a caveat."""
        return self.model().log_prob_up_to_constant(x.reshape(len(x), -1))

    def prepare(self, data: PairedDataModule) -> None:
        """Build the density for these rows, unless there is one already."""
        if not self.parts:
            if self.settings.critic == "own" and "critic" not in self.own:
                raise InputError("critic is 'own'; pass the network itself.")
            with fast_arithmetic(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(data.seed)
                given = self.own.get("density")
                self.adopt(
                    {"trained": OwnDensity(given)}
                    if given
                    else self.method.start(data, self.own.get("critic"))
                )
                if data.is_table:
                    self.conditionals = ConditionalsTraining.start(
                        data, self.settings.critic != "none"
                    )
        elif self.schema and data.schema != self.schema:
            data.follow(self.schema, self._stored.get("images"))
        self.data, self.schema, self.seed = data, data.schema, data.seed
        self._stored["images"] = data.image_source
        data.needs_uniforms = isinstance(self.part("trained"), JointDensity)
        self._size_steps()

    def _size_steps(self) -> None:
        rows, width = self.data.train.shape
        is_chain = isinstance(self.part("trained"), ChainDensity)
        density = (
            sizing.chain_steps(rows, width) if is_chain else sizing.schedule(rows, width).steps
        )
        conditionals = round(CONDITIONALS_EFFORT * sizing.conditionals_steps(rows, width))
        self.data.sized_steps = density, conditionals if self.conditionals else 0

    def adopt(self, parts: dict[str, Density]) -> None:
        trained = parts["trained"]
        for name in ("averaged", "best") if self.method.selects else ():
            parts.setdefault(name, copy.deepcopy(trained)).requires_grad_(False).eval()
        self.parts = nn.ModuleDict(parts)
        self.log_ema = torch.full((getattr(trained, "heads", 1),), -math.inf)
        bound = Bound(self.settings.beta or self.method.beta, self.settings.objective == "nwj")
        self.objective = self.own.get(
            "objective", bound if isinstance(trained, JointDensity) else Likelihood()
        )

    def setup(self, stage: str) -> None:
        if self.trainer.strategy.root_device.type == "mps":
            raise InputError(
                "MPS lacks the float64 that densities are scored in; set the accelerator to cpu."
            )
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        paired, self._run = isinstance(data, PairedDataModule), self.trainer.state
        if stage == "fit":
            self.conclusion, data = None, data if paired else LoaderRows(self.trainer)
        if self.conclusion and paired and self.schema:
            self.prepare(data)
        if self.conclusion or not (stage == "fit" or paired):
            return
        if self.trainer.is_global_zero:
            self.prepare(data)
        if self.trainer.world_size > 1:
            # One reference for all ranks: fitting it on each could round differently.
            first = self.trainer.is_global_zero
            shared = self.trainer.strategy.broadcast(
                (self.description(), self.state_dict()) if first else None
            )
            assert shared is not None
            self.rebuild(shared[0])
            self.load_state_dict(shared[1])
            self.prepare(data)

    def _chosen(self) -> tuple[Density, Density | None]:
        """The weights to keep, and the reference to blend them with."""
        name = "averaged" if self.method.selects else "trained"
        name = "best" if self.best_likelihood > -math.inf else name
        return self.part(name), self.part("reference") if "reference" in self.parts else None

    def _held_out(self) -> Tensor:
        # A checkpoint's hold until the weights change. A loader's rows may not be the held-out ones.
        if "held_out" in self._stored and (self.data is None or isinstance(self.data, LoaderRows)):
            return self._stored["held_out"]  # type: ignore[no-any-return]
        return conclusion.evidence(*self._chosen(), self.data.validation)

    def description(self) -> dict[str, Any]:
        assert self.schema is not None
        return self._stored | {
            "features": [asdict(feature) for feature in self.part("trained").layout.features],
            "parts": {name: catalogue.describe(self.part(name)) for name in self.parts},
            "schema": self.schema.to_json(),
            "held_out": self._held_out(),
            "conditionals": self.conditionals and self.conditionals.trained.settings,
        }

    def rebuild(self, description: dict[str, Any]) -> None:
        layout = Layout([Feature(**feature) for feature in description["features"]])
        own = self.own_network
        self.adopt(
            {
                name: catalogue.build(
                    part, layout, own if name == "trained" else copy.deepcopy(own)
                )
                for name, part in description["parts"].items()
            }
        )
        self.conclusion, self.conditionals = None, None
        if settings := description.get("conditionals"):
            self.conditionals = ConditionalsTraining(
                Conditionals(Layout(layout.features), **settings)
            )
        if hasattr(self.data, "train"):
            self._size_steps()
        # A checkpoint of format 1 or 2 leaves the schema to its DataModule.
        self.schema = self.data and self.data.schema
        if "schema" in description:
            self.schema = Schema.from_json(description["schema"])
            self._stored = {name: description[name] for name in ("images", "held_out")}
            if isinstance(self.data, LoaderRows) and self.data.schema != self.schema:
                self.data.follow(self.schema, None)

    def _networks(self) -> list[nn.Module]:
        return [self.part("trained"), *([self.conditionals.trained] if self.conditionals else [])]

    def configure_optimizers(self) -> Any:
        def built_in(parameters: list[list[Tensor]]) -> torch.optim.Optimizer:
            return self.method.optimiser(self, self.part("trained"), parameters)

        return self.optimisers(self._networks(), built_in)

    def learning_rates_now(self) -> list[float]:
        rates = self.method.rates(self.part("trained"), len(self.data.train))
        share = self.method.rate_share(self)
        return [rate * share for rate in rates[: len(self._networks())]]

    def _learning(self) -> tuple[bool, bool]:
        """Whether the density and the conditionals still improve, or the user has said when to stop."""
        told, streams = (
            pacing.must_go_on(self.trainer),
            getattr(self.data, "stream", None) is not None,
        )
        return (
            bool(trainable(self.part("trained")))
            and (told or streams or bool(self.stale_checks < PATIENCE)),
            self.conditionals is not None and (told or self.conditionals.improving),
        )

    def on_fit_start(self) -> None:
        self.trainer.should_stop = not any(self._learning())

    def on_train_start(self) -> None:
        inherited = type(self.data).train_dataloader is PairedDataModule.train_dataloader
        foreign = not isinstance(self.trainer.train_dataloader, StepBatches)
        if inherited and foreign and not isinstance(self.data, LoaderRows):
            raise InputError(
                "This Trainer still holds an earlier DataModule; use a new one for train_dataloaders."
            )
        if self.conditionals:
            network = self.conditionals.trained
            self._masked = MaskedBatches(network, self.data.train, self.seed, self.global_rank)

    def on_train_end(self) -> None:
        if self.conditionals:
            self.conditionals.finish(self.data.validation)

    @torch.inference_mode(False)
    def teardown(self, stage: str) -> None:
        if self.conclusion:
            # Lightning moves the module back, but does not know of this part.
            self.conclusion[0].cpu()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        trained, metrics, gains = self.part("trained"), {}, list[Tensor]()
        self._steps = pacing.turns(self.trainer, self.data.paces, self._learning())
        if self._steps[0] is not None:
            paired = isinstance(self.data, LoaderRows) and self.data.paired(batch, trained.layout)
            metrics = self.objective(self, trained, *(paired or batch))
            gains.append(next(iter(metrics.values())))
        if self.conditionals and self._steps[1] is not None:
            parts = self.trainer.accumulate_grad_batches
            masked = self._masked[self._steps[1] * parts + batch_idx % parts]
            gains.append(self.conditionals.objective(masked, len(self.data.train)))
            metrics = metrics | {"conditional_likelihood": gains[-1]}
        self.log_training(metrics)
        # DDP waits for a gradient from every parameter, so a resting network gives zeros.
        resting = [each for network in self._resting() for each in trainable(network)]
        gains += [0 * each.flatten()[0] for each in resting]
        return -sum(gains[1:], gains[0])

    def _resting(self) -> list[nn.Module]:
        return [
            net for net, step in zip(self._networks(), self._steps, strict=False) if step is None
        ]

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        resting = self._resting()
        for network in self._networks():
            if network in resting:
                network.zero_grad()
            elif self.method.clip and not self.trainer.gradient_clip_val:
                nn.utils.clip_grad_norm_(trainable(network), self.method.clip, foreach=True)

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self._stored.pop("held_out", None)
        # An average spans the last eighth of its steps so far.
        if self.method.selects and (step := self._steps[0]) is not None:
            averaged, trained = self.part("averaged"), self.part("trained")
            average_into(averaged, trained, min(1.0, 8 / (step + 1)))
            if self.own.keys() & {"critic", "density"}:
                copy_buffers(averaged, trained)
        if (both := self.conditionals) and (step := self._steps[1]) is not None:
            average_into(both.averaged, both.trained, min(1.0, 8 / (step + 1)))

    # Tensors made in inference mode, as under Trainer.test, could never give a gradient.
    @torch.inference_mode(False)
    def conclude(self) -> tuple[Density, list[str]]:
        """The final density, normalised afresh, and notes for its user."""
        if not self.parts and not self.conclusion:
            raise InputError("This module has no density yet; fit it, or give ckpt_path.")
        if self.conclusion is None:
            chosen, reference = (part and copy.deepcopy(part).eval() for part in self._chosen())
            assert chosen is not None
            self.conclusion = conclusion.conclude(
                chosen, reference, self._held_out(), self.needs_training
            )
        return self.conclusion

    def on_validation_epoch_end(self) -> None:
        likelihood = self._report("val").to(self.best_likelihood)
        if not self._fitting or self.trainer.sanity_checking:
            return
        if self.method.selects:
            improved = self.density.caveat is None and bool(likelihood > self.best_likelihood)
            if self.trainer.strategy.broadcast(improved):
                self.best_likelihood.copy_(likelihood)
                self.stale_checks.zero_()
                self.part("best").load_state_dict(self.density.state_dict())
            else:
                self.stale_checks += 1
        if self.conditionals:
            found = self.conditionals.check(self.data.validation, self.trainer.strategy.broadcast)
            self.log("val/conditional_nll", -found)
        self.trainer.should_stop |= not any(self._learning())
