"""All that differs between the methods: how a density starts, and how it is trained."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ddde.density import em, sizing
from ddde.density.base import Density
from ddde.density.box import Box
from ddde.density.chain import ChainDensity
from ddde.density.features import Layout
from ddde.density.joint import JointDensity
from ddde.density.soap import Soap
from ddde.errors import InputError
from ddde.training.paired import SIZED_EPOCHS, PairedDataModule

if TYPE_CHECKING:
    from ddde.training.module import DDDEModule

# Under a chain the reference only has to catch the tables that a few Gaussians describe.
BLENDED_COMPONENTS = 16
# In a few dimensions, though, many Gaussians are cheap and often the better model.
FEW_NUMBERS = 6
WARM_UP_STEPS = 8
# Adam's betas. A fit of a few hundred steps has no time to outlive its early gradients.
SHORT_MEMORY = (0.8, 0.96)
PATCH_COMPONENTS = 16
ROWS_A_PATCH_COMPONENT = 200


def _groups(
    parameters: list[list[Tensor]], rates: Sequence[float], options: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Make one parameter group for each network. Surplus rates and options are ignored."""
    return [
        {"params": own, "lr": rate} | more
        for own, rate, more in zip(parameters, rates, options, strict=False)
    ]


class Method:
    """A fitted reference under the critic, trained with SOAP until held-out likelihood stops rising.

    Attributes:
        selects: Whether weights are averaged, and the best on held-out rows are kept.
        scores: Whether a detector gets an anomaly score of its own, in place of -log p.
        clip: The largest norm of a gradient.
        conditionals_refresh: :class:`~ddde.density.soap.Soap`'s ``refresh`` for the conditionals.
    """

    epochs = SIZED_EPOCHS
    beta = 0.9
    selects = True
    scores = True
    clip: float | None = 5.0
    critics = ("mlp", "none", "own")
    conditionals_refresh = 20

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def start(self, data: PairedDataModule, critic: nn.Module | None) -> dict[str, Density]:
        """The density to train, under "trained", and any "reference" to blend it with."""
        if self.settings.conditional or self.settings.separate_batches:
            raise InputError(
                "separate_batches needs the paper method, and a conditional critic also a category as the last column."
            )
        if data.options.unit_cube and data.options.images:
            raise InputError(
                f"The {self.settings.method} method needs held-out rows; add --data.paper_protocol false."
            )
        return self._parts(Layout(data.layout.features), data, critic)

    def _parts(
        self, layout: Layout, data: PairedDataModule, critic: nn.Module | None
    ) -> dict[str, Density]:
        raise NotImplementedError

    def rates(self, density: Density, rows: int) -> tuple[float, float]:
        """The peak learning rates of the density and of the conditionals."""
        usual = {JointDensity: 4e-3, ChainDensity: 1.5e-2}.get(type(density), 1e-2)
        return self.settings.learning_rate or usual, sizing.conditionals_rate(rows)

    def optimiser(
        self, module: "DDDEModule", density: Density, parameters: list[list[Tensor]]
    ) -> torch.optim.Optimizer:
        """``parameters`` are the density's and, if there are any, the conditionals'."""
        rows = len(module.data.train)
        if isinstance(density, JointDensity):
            options: dict[str, Any] = {"weight_decay": 0.05}
        else:
            options = {"weight_decay": sizing.weight_decay(density.layout, rows)}
        if isinstance(density, ChainDensity):
            options |= {"betas": SHORT_MEMORY, "refresh": 20}
        if self.settings.weight_decay is not None:
            options["weight_decay"] = self.settings.weight_decay
        refresh = self.conditionals_refresh
        conditionals = {"weight_decay": 0.2, "betas": SHORT_MEMORY, "refresh": refresh}
        return Soap(_groups(parameters, self.rates(density, rows), [options, conditionals]))

    def rate_share(self, module: "DDDEModule") -> float:
        """A short warm-up, a plateau, and a linear fall over the last 70% of the steps."""
        # A run that an earlier version began may have gone past the steps that it gets now.
        left = max(1 - module.global_step / module.trainer.estimated_stepping_batches, 0.0)
        return min((module.global_step + 1) / WARM_UP_STEPS, 1.0, left / 0.7 + 0.01)


class Mixture(Method):
    def _parts(
        self, layout: Layout, data: PairedDataModule, critic: nn.Module | None
    ) -> dict[str, Density]:
        # A component of a wide table needs about as many rows as it has columns, and costs their cube.
        limit = (
            max(len(data.train) // (3 * len(layout.numeric)), 1) if sizing.is_wide(layout) else 64
        )
        reference = em.fit_reference(layout, data.train, data.validation, data.seed, limit)
        hidden = self.settings.hidden or (128, 128, 128)
        shape = critic is not None and data.image_shape
        return {
            "trained": JointDensity(
                layout, reference, hidden, image_shape=shape or None, critic=critic
            )
        }


class Chain(Method):
    critics = ("mlp", "none")  # type: ignore[assignment]

    def _parts(
        self, layout: Layout, data: PairedDataModule, critic: nn.Module | None
    ) -> dict[str, Density]:
        generator = torch.Generator().manual_seed(data.seed)
        hidden = self.settings.hidden
        arguments = sizing.chain_settings(layout, len(data.train), generator)
        if hidden:
            arguments |= {"width": hidden[0], "blocks": len(hidden)}
        chain = ChainDensity(
            layout, **arguments, knots=0 if self.settings.critic == "none" else sizing.KNOTS
        )
        chosen = torch.randperm(len(data.train), generator=generator)[: sizing.INITIALISATION_ROWS]
        chain.initialise(data.train[chosen], generator)
        return {"trained": chain}


class Auto(Method):
    """A chain beside a mixture where the rows suit one. An own critic is a joint one."""

    def _parts(
        self, layout: Layout, data: PairedDataModule, critic: nn.Module | None
    ) -> dict[str, Density]:
        if critic is None and data.options.calibrated and sizing.is_wide(layout):
            return {"trained": Mixture(self.settings).start(data, critic)["trained"].reference}  # type: ignore[dict-item]
        if critic is not None or not sizing.suits_chain(layout, len(data.train)):
            return Mixture(self.settings).start(data, critic)
        limit = 64 if len(layout.numeric) <= FEW_NUMBERS else BLENDED_COMPONENTS
        parts = Chain(self.settings).start(data, critic)
        return parts | {
            "reference": em.fit_reference(layout, data.train, data.validation, data.seed, limit)
        }


class ConditionalsOnly(Method):
    """For tasks that never ask for a row's density, which is left as one Gaussian."""

    epochs = 4
    # Rotating gradients sharpens predicted densities, but finds and fills no more cells.
    conditionals_refresh = 0

    def _parts(
        self, layout: Layout, data: PairedDataModule, critic: nn.Module | None
    ) -> dict[str, Density]:
        return {"trained": em.Clusters(layout, data.train, 1, data.seed).mixture(1e-3)}


class Patches(Method):
    """For the features of image patches: a set number of Gaussians, since likelihood is a poor guide to defects."""

    def _parts(
        self, layout: Layout, data: PairedDataModule, critic: nn.Module | None
    ) -> dict[str, Density]:
        count = min(max(len(data.train) // ROWS_A_PATCH_COMPONENT, 1), PATCH_COMPONENTS)
        reference = em.Clusters(layout, data.train, count, data.seed, rounds=10).mixture()
        return {"trained": JointDensity(layout, reference, (128, 128, 128))}


class Paper(Method):
    """A uniform reference, Adam with a stepped rate, and the last weights."""

    # It has no early stopping and learns slowly, so sized epochs run for longer.
    epochs = 60
    beta = 0.9999
    selects = False
    scores = False
    clip = None
    critics = ("mlp", "conv", "own")
    hidden = (512, 512)

    def start(self, data: PairedDataModule, critic: nn.Module | None) -> dict[str, Density]:
        settings = self.settings
        layout = Layout(data.layout.features)
        if settings.conditional and not layout.features[-1].levels:
            raise InputError("A conditional critic needs a category as the last column.")
        if settings.critic == "conv" and data.image_shape is None:
            raise InputError("The convolutional critic needs images; use --model.critic mlp.")
        box = Box(layout)
        if not data.options.unit_cube:
            box.around(torch.cat([data.train, data.validation.float()]))
        # Pixels stay in [0, 1], as the recipes have them.
        inputs = None if data.options.images else layout.numbers(box.to_unit(data.train))
        joint = JointDensity(
            layout,
            box,
            settings.hidden or self.hidden,
            settings.epsilon,
            None if settings.critic == "mlp" else data.image_shape,
            settings.conditional,
            critic=critic,
            standardises=inputs is not None and inputs.numel() > 0,
            separate_batches=settings.separate_batches,
        )
        if inputs is not None and inputs.numel():
            joint.input_centre = inputs.mean(0)
            joint.input_scale = inputs.std(0).clamp_min(0.01)
        return {"trained": joint}

    def rates(self, density: Density, rows: int) -> tuple[float, float]:
        return self.settings.learning_rate or 1e-3, 3e-3

    def optimiser(
        self, module: "DDDEModule", density: Density, parameters: list[list[Tensor]]
    ) -> torch.optim.Optimizer:
        rates = self.rates(density, len(module.data.train))
        options = [{"weight_decay": self.settings.weight_decay or 0.0}, {}]
        return module.adam(_groups(parameters, rates, options), rates[0])

    def rate_share(self, module: "DDDEModule") -> float:
        return module.decayed()


METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "chain": Chain,
    "mixture": Mixture,
    "paper": Paper,
}
