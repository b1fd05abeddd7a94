"""All that differs between the methods: how a density starts, and the settings of its training."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ddde.density import em, sizing
from ddde.density.base import Density
from ddde.density.box import Box
from ddde.density.chain import ChainDensity
from ddde.density.joint import JointDensity
from ddde.density.soap import SHORT_MEMORY, Soap
from ddde.errors import InputError, check_choice, check_positive, check_shares
from ddde.preparation.prepared import PreparedTable

MOST_COMPONENTS = 64
# Under a chain the reference only has to catch the tables that a few Gaussians describe.
BLENDED_COMPONENTS = 16
# In a few dimensions, though, many Gaussians are cheap and often the better model.
FEW_NUMBERS = 6


class Start(NamedTuple):
    """The density to train, any reference to blend it with, and whether its critic is to be used."""

    trained: Density
    reference: Density | None = None
    needs_training: bool = True


class Method:
    """A fitted reference under the critic, trained with SOAP until held-out likelihood stops rising.

    Attributes:
        beta: The memory of the moving average of E_q[f].
        selects: Whether weights are averaged, and the best on held-out rows are kept.
        scores: Whether a detector gets an anomaly score of its own, in place of -log p.
        clip: The largest norm of a gradient.
    """

    epochs = sizing.EPOCHS
    beta = 0.9
    selects = True
    scores = True
    clip: float | None = 5.0
    critics: tuple[str, ...] = ("mlp", "none", "own")

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def start(self, prepared: PreparedTable, critic: nn.Module | None) -> Start:
        if self.settings.conditional or self.settings.separate_batches:
            raise InputError(
                "separate_batches needs the paper method, and a conditional critic also a category as the last column."
            )
        if prepared.unit_cube and prepared.source == "images":
            raise InputError(
                f"The {self.settings.method} method needs held-out rows; add --data.paper_protocol false."
            )
        return self._start(prepared, critic)

    def _start(self, prepared: PreparedTable, critic: nn.Module | None) -> Start:
        raise NotImplementedError

    def rate(self, density: Density) -> float:
        """Return the usual peak learning rate."""
        return {JointDensity: 4e-3, ChainDensity: 1.5e-2}.get(type(density), 1e-2)

    def soap(
        self, density: Density, parameters: list[Tensor], prepared: PreparedTable, rate: float
    ) -> Soap:
        decay = self.settings.weight_decay
        if decay is None and isinstance(density, JointDensity):
            decay = 0.05
        elif decay is None:
            decay = sizing.weight_decay(density.layout, len(prepared.train))
        if isinstance(density, ChainDensity):
            return Soap(parameters, rate, decay, SHORT_MEMORY, refresh=20)
        return Soap(parameters, rate, decay)


def _mixture(prepared: PreparedTable, limit: int) -> Any:
    return em.fit_reference(
        prepared.layout, prepared.train, prepared.validation, prepared.seed, limit
    )


class Mixture(Method):
    def _start(self, prepared: PreparedTable, critic: nn.Module | None) -> Start:
        layout = prepared.layout
        limit = MOST_COMPONENTS
        if sizing.is_wide(layout):
            # A component needs about as many rows as there are columns, and costs their cube.
            limit = min(max(len(prepared.train) // (3 * len(layout.numeric)), 1), limit)
        reference = _mixture(prepared, limit)
        joint = JointDensity(
            reference.layout,
            reference,
            self.settings.hidden or sizing.JOINT_HIDDEN,
            image_shape=None if critic is None else prepared.image_shape,
            critic=critic,
        )
        return Start(joint, needs_training=self.settings.critic != "none")


class Chain(Method):
    critics = ("mlp", "none")

    def _start(self, prepared: PreparedTable, critic: nn.Module | None) -> Start:
        layout = prepared.layout
        rows = len(prepared.train)
        generator = torch.Generator().manual_seed(prepared.seed)
        arguments = sizing.chain_settings(layout, rows, generator)
        if hidden := self.settings.hidden:
            arguments |= {"width": hidden[0], "blocks": len(hidden)}
        knots = 0 if self.settings.critic == "none" else sizing.KNOTS
        chain = ChainDensity(layout, **arguments, knots=knots)
        chosen = torch.randperm(rows, generator=generator)[: sizing.INITIALISATION_ROWS]
        chain.initialise(prepared.train[chosen], generator)
        return Start(chain)


class Auto(Method):
    """A chain beside a mixture where the rows suit one. An own critic is a joint one."""

    def _start(self, prepared: PreparedTable, critic: nn.Module | None) -> Start:
        layout = prepared.layout
        if critic is None and sizing.suits_chain(layout, len(prepared.train)):
            limit = MOST_COMPONENTS if len(layout.numeric) <= FEW_NUMBERS else BLENDED_COMPONENTS
            chain = Chain(self.settings).start(prepared, critic).trained
            return Start(chain, _mixture(prepared, limit))
        start = Mixture(self.settings).start(prepared, critic)
        # The score of a wide table's detector is made of distances, which no critic improves.
        is_wide_table = prepared.source == "table" and sizing.is_wide(layout)
        if critic is None and prepared.calibrates and is_wide_table:
            return start._replace(needs_training=False)
        return start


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

    def start(self, prepared: PreparedTable, critic: nn.Module | None) -> Start:
        settings = self.settings
        layout = prepared.layout
        if settings.conditional and not layout.features[-1].levels:
            raise InputError("A conditional critic needs a category as the last column.")
        if settings.critic == "conv" and prepared.image_shape is None:
            raise InputError("The convolutional critic needs images; use --model.critic mlp.")
        box = Box(layout)
        if not prepared.unit_cube:
            box.around(torch.cat([prepared.train, prepared.validation.float()]))
        # Pixels stay in [0, 1], as the recipes have them.
        standardises = prepared.source != "images" and len(layout.numeric) > 0
        joint = JointDensity(
            layout,
            box,
            settings.hidden or self.hidden,
            settings.epsilon,
            None if settings.critic == "mlp" else prepared.image_shape,
            settings.conditional,
            critic=critic,
            standardises=standardises,
            separate_batches=settings.separate_batches,
        )
        if standardises:
            inputs = layout.numbers(box.to_unit(prepared.train))
            joint.input_centre = inputs.mean(0)
            joint.input_scale = inputs.std(0).clamp_min(0.01)
        return Start(joint)

    def rate(self, density: Density) -> float:
        return 1e-3


METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "chain": Chain,
    "mixture": Mixture,
    "paper": Paper,
}


def method_of(settings: Any, own: dict[str, Any]) -> Method:
    """Return the method that the settings name, and refuse settings that are invalid or have no effect."""
    check_choice("method", settings.method, METHODS)
    check_choice("objective", settings.objective, ("dv", "nwj"))
    method = METHODS[settings.method](settings)
    check_choice(f"The {settings.method} method's critic", settings.critic, method.critics)
    for name, given, owner in (
        ("hidden", settings.hidden, "critic"),
        ("hidden", settings.hidden, "density"),
        ("critic", own.get("critic"), "density"),
        ("learning_rate", settings.learning_rate, "optimizer"),
        ("weight_decay", settings.weight_decay, "optimizer"),
    ):
        if given is not None and owner in own:
            raise InputError(
                f"{name} has no effect beside your own {owner}; give only one of them."
            )
    positive = ("epsilon", "beta", "learning_rate", "decay", "decay_epochs", "hidden")
    check_positive(**{name: settings[name] for name in positive})
    check_shares(beta=settings.beta, adam_betas=settings.adam_betas)
    return method
