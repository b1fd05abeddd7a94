"""``paper`` and ``mixture``: one critic over all columns, above a fixed reference."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from ddde.density import critics, normaliser
from ddde.density.base import OWN, Density, Reference
from ddde.density.bound import log_elu_plus_one
from ddde.density.box import Box
from ddde.density.features import Layout
from ddde.density.row_blocks import in_blocks
from ddde.errors import InputError

# Above a fitted reference |log f| stays under this, which keeps E_q[f] easy to estimate.
LOG_CRITIC_BOUND = 5.0
# What a fitted reference leaves over is fine detail, which a network finds sooner among waves.
FREQUENCIES = (2.0, 5.0)
MAX_WAVY_NUMBERS = 40

PROPOSALS = 4096
# The envelope lies this many times above the largest f that was met.
HEADROOM = 1.1
LEAST_ACCEPTANCE = 1e-4


class JointDensity(Density):
    """log p(x) = log q(x) + log f(x) - log E_q[f].

    On a box f is the paper's ELU + 1 + epsilon. On a fitted reference it starts at 1 and is bounded.

    Args:
        image_shape: (channels, height, width) for the convolutional critic.
        conditional: Give the critic one output for each level of the last feature, a class label,
            rather than taking the label as an input.
        estimate: A stored :class:`~ddde.density.normaliser.Normaliser`.
        critic: A user's own network, in place of the built-in one.
        standardises: Whether a box's coordinates are centred and scaled before the critic.
        separate_batches: Whether training passes data and reference rows through it apart.
    """

    input_centre: Tensor
    input_scale: Tensor

    def __init__(
        self,
        layout: Layout,
        reference: Reference,
        hidden: Sequence[int] = (512, 512),
        epsilon: float = 1e-20,
        image_shape: Sequence[int] | None = None,
        conditional: bool = False,
        estimate: dict[str, Any] | None = None,
        critic: nn.Module | None = None,
        standardises: bool = False,
        separate_batches: bool = False,
    ) -> None:
        super().__init__(
            layout,
            reference=reference,
            hidden=list(hidden),
            epsilon=epsilon,
            image_shape=image_shape and list(image_shape),
            conditional=conditional,
            estimate=estimate,
            critic=None if critic is None else OWN,
            standardises=standardises,
            separate_batches=separate_batches,
        )
        self.reference = reference
        self.epsilon = epsilon
        self.heads = layout.features[-1].levels if conditional else 1
        numbers = len(layout.numeric)
        is_wavy = critic is None and not isinstance(reference, Box) and numbers <= MAX_WAVY_NUMBERS
        self.frequencies = FREQUENCIES if is_wavy else ()
        self.inputs = (
            numbers * (1 + 2 * len(self.frequencies))
            + layout.total_levels
            - conditional * self.heads
        )
        sizes = [self.inputs, *hidden, self.heads]
        if standardises:
            self.register_buffer("input_centre", torch.zeros(numbers))
            self.register_buffer("input_scale", torch.ones(numbers))
        if critic is not None:
            self.critic: Any = critic
        elif image_shape:
            self.critic = critics.convolutional(image_shape, self.heads)
        elif isinstance(reference, Box):
            self.critic = critics.perceptron(sizes)
        else:
            self.critic = critics.perceptron(sizes, nn.SiLU)
            for parameter in self.critic[-1].parameters():
                nn.init.zeros_(parameter)

    @property
    def normaliser(self) -> normaliser.Normaliser | None:
        stored = self.settings["estimate"]
        return normaliser.Normaliser(**stored) if stored else None

    @property
    def caveat(self) -> str | None:
        if self.heads > 1:
            return "the normalisers of a class-conditional critic are not estimated"
        if self.settings["separate_batches"]:
            return "data and uniform images passed through the critic as separate batches"
        return self.normaliser.caveat if self.normaliser else "the normaliser was never estimated"

    def log_critics(self, x: Tensor) -> Tensor:
        """log f from every output of the critic, (n, heads)."""
        if isinstance(self.reference, Box):
            inputs = self.layout.numbers(self.reference.to_unit(x))
            if self.settings["standardises"]:
                inputs = (inputs - self.input_centre) / self.input_scale
        else:
            inputs = self.layout.numbers(x).asinh()
            waves = [
                wave(frequency * inputs)
                for frequency in self.frequencies
                for wave in (torch.sin, torch.cos)
            ]
            inputs = torch.cat([inputs, *waves], 1)
        if self.layout.total_levels:
            inputs = torch.cat([inputs, self.layout.one_hot(x)], 1)[:, : self.inputs]
        if self.settings["critic"] and (shape := self.settings["image_shape"]):
            inputs = inputs.view(-1, *shape)
        y = self.critic(inputs).float()
        if self.settings["critic"]:
            if y.numel() != x.shape[0] * self.heads:
                raise InputError(
                    f"critic must give {self.heads} output a row; it gave {tuple(y.shape)}."
                )
            y = y.reshape(x.shape[0], self.heads)
        if isinstance(self.reference, Box):
            return log_elu_plus_one(y, self.epsilon)
        return LOG_CRITIC_BOUND * (y / LOG_CRITIC_BOUND).tanh()  # type: ignore[no-any-return]

    def on_both(self, rows: Tensor, drawn: Tensor) -> Sequence[Tensor]:
        """:meth:`log_critics` of a training step's data and reference rows.

        Apart, BatchNorm's statistics make the critic another function for each, and so no density.
        """
        if self.settings["separate_batches"]:
            return self.log_critics(rows), self.log_critics(drawn)
        return [*self.log_critics(torch.cat([rows, drawn])).split([len(rows), len(drawn)])]

    def head(self, x: Tensor) -> Tensor:
        """The critic's output that belongs to each row, (n,)."""
        return x[:, -1].long() if self.heads > 1 else x.new_zeros(x.shape[0], dtype=torch.long)

    def log_f(self, x: Tensor) -> Tensor:
        return self.log_critics(x).gather(1, self.head(x)[:, None])[:, 0]

    def normalise(self, on_data: Tensor, max_points: int | None = None) -> None:
        """Estimate E_q[f] afresh and keep it with the model. ``on_data`` is log f on held-out rows."""
        # In hundreds of dimensions more points cost minutes and hardly ever change the verdict.
        max_points = max_points or (2**18 if len(self.layout) <= 64 else 2**13)

        def log_f_at(uniform: Tensor) -> Tensor:
            return in_blocks(
                lambda u: self.log_f(self.reference.from_uniform(u)), uniform, self.device
            )

        result = normaliser.estimate(log_f_at, len(self.layout) + 1, on_data[:2048], max_points)
        self.settings["estimate"] = asdict(result)

    def column_log_probs(self, x: Tensor) -> Tensor:
        """The reference's: a joint critic does not split by column."""
        return self.reference.column_log_probs(x)

    def log_prob(self, x: Tensor) -> Tensor:
        log_mean_f = self.normaliser.log_value if self.normaliser and not self.caveat else 0.0
        return self.reference.log_prob(x) + self.log_f(x) - log_mean_f

    @property
    def acceptance(self) -> float:
        """The share of the reference's draws that :meth:`sample` keeps."""
        if self.normaliser is None:
            return 0.0
        return math.exp(self.normaliser.log_value - self.normaliser.log_peak) / HEADROOM

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Rejection from the reference, under the largest f that the normaliser met."""
        if self.caveat or self.normaliser is None:
            raise InputError(f"This model cannot be sampled: {self.caveat}.")
        envelope = self.normaliser.log_peak + math.log(HEADROOM)
        rounds = 0
        if self.acceptance >= LEAST_ACCEPTANCE:
            rounds = math.ceil((2 * count + 50) / (self.acceptance * PROPOSALS))
        kept = []
        for _ in range(rounds):
            proposals = self.reference.sample(PROPOSALS, generator)
            uniform = self.rand(generator, PROPOSALS)
            kept.append(proposals[uniform.log() < self.log_f(proposals) - envelope])
            if sum(map(len, kept)) >= count:
                return torch.cat(kept)[:count]
        raise InputError(
            "This model cannot be sampled: its critic rejects nearly every draw. Fit with the chain method."
        )
