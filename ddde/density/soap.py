"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

# Longer sides stay unrotated: their eigenvectors would cost more than they save.
MAX_SIDE = 400
# Adam's betas for a fit of a few hundred steps, which has no time to outlive its early gradients.
SHORT_MEMORY = (0.8, 0.96)
EARLY_REFRESHES = (4, 12)


class Soap(torch.optim.Optimizer):
    """Matrices are (outputs, inputs), or a batch of them. Biases get plain Adam and no decay.

    A step has three parts, of which a CUDA graph can replay the middle one: :meth:`advance`,
    :meth:`update` and :meth:`precondition`. No part ever replaces a tensor of the state.

    Args:
        refresh: The steps between updates of the eigenbases. With 0 there are none, which is AdamW.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-2,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.99),
        refresh: int = 40,
    ) -> None:
        defaults = {"lr": lr, "weight_decay": weight_decay, "betas": betas, "refresh": refresh}
        super().__init__([{"params": list(parameters), "count": 0}], defaults)
        self._factors: list[Tensor] = []

    @property
    def _stepped(self) -> list[Any]:
        return [each for each in self.param_groups[0]["params"] if each.grad is not None]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        if self._stepped:
            self.advance()
            self.update()
            self.precondition()
        return loss

    def advance(self) -> None:
        """Count a step, and put its bias-corrected rate and its weight decay on the device."""
        group = self.param_groups[0]
        group["count"] += 1
        first, second = group["betas"]
        correction = (1 - second ** group["count"]) ** 0.5 / (1 - first ** group["count"])
        self._factors = self._factors or [*group["params"][0].new_zeros(2).detach()]
        self._factors[0].fill_(group["lr"] * correction)
        self._factors[1].fill_(1 - group["lr"] * group["weight_decay"])

    @torch.no_grad()
    def update(self) -> None:
        """Update all tensors at once, since a GPU's time goes by the operation.

        The ``_foreach`` functions are documented in torch's manual, under Foreach Operations.
        """
        group = self.param_groups[0]
        parameters = self._stepped
        gradients = [_as_matrices(each.grad) for each in parameters]
        states = [self.state[each] for each in parameters]
        for state, gradient in zip(states, gradients, strict=True):
            if not state:
                state.update(_initial_state(gradient, group["refresh"] > 0))

        first, second = group["betas"]
        rotated = [*map(_rotate, gradients, states)]
        means = [state["mean"] for state in states]
        squares = [state["square"] for state in states]
        torch._foreach_lerp_(means, rotated, 1 - first)
        torch._foreach_mul_(squares, second)
        torch._foreach_addcmul_(squares, rotated, rotated, 1 - second)
        scales = torch._foreach_add(squares, 1e-20)
        torch._foreach_sqrt_(scales)
        torch._foreach_add_(scales, 1e-8)
        directions = torch._foreach_div(means, scales)

        rate, decay = self._factors
        torch._foreach_mul_(directions, rate)
        if matrices := [each for each in parameters if _as_matrices(each).shape[2] > 1]:
            torch._foreach_mul_(matrices, decay)
        steps = [
            _rotate(direction, state, back=True).reshape_as(parameter)
            for direction, state, parameter in zip(directions, states, parameters, strict=True)
        ]
        torch._foreach_sub_(parameters, steps)

    @torch.no_grad()
    def precondition(self) -> None:
        """Add every other gradient to the covariances, and refresh the eigenbases when that is due."""
        group = self.param_groups[0]
        count = group["count"]
        if not group["refresh"]:
            return
        is_due = count % group["refresh"] == 0 or count in EARLY_REFRESHES
        for parameter in self._stepped:
            if count % 2 == 0:
                _observe(self.state[parameter], _as_matrices(parameter.grad))
            if is_due:
                _refresh(self.state[parameter])


def _as_matrices(x: Tensor) -> Tensor:
    return x if x.dim() == 3 else x.reshape(1, x.shape[0] if x.dim() else 1, -1)


def _initial_state(gradient: Tensor, rotates: bool) -> dict[str, Tensor]:
    state = {"mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
    for side, length in (("left", gradient.shape[1]), ("right", gradient.shape[2])):
        if rotates and gradient.shape[2] > 1 and length <= MAX_SIDE:
            state[side] = gradient.new_zeros(len(gradient), length, length)
            state[f"{side}_basis"] = state[side] + torch.eye(length, device=gradient.device)
    return state


def _observe(state: dict[str, Any], gradient: Tensor) -> None:
    for side, factor in (("left", gradient), ("right", gradient.mT)):
        if side in state:
            state[side].baddbmm_(factor, factor.mT, beta=0.97, alpha=0.03)


def _rotate(x: Tensor, state: dict[str, Any], back: bool = False) -> Tensor:
    if "left" in state:
        x = (state["left_basis"] if back else state["left_basis"].mT).bmm(x)
    if "right" in state:
        x = x.bmm(state["right_basis"].mT if back else state["right_basis"])
    return x


def _refresh(state: dict[str, Any]) -> None:
    """Move each basis one power iteration on, and carry Adam's moments into the new one."""
    for side in ("left", "right"):
        if side not in state:
            continue
        old = state[f"{side}_basis"]
        covariance = state[side]
        scale = covariance.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] + 1e-30
        moved = covariance / scale @ old + 1e-5 * old
        order = (old * moved).sum(1, keepdim=True).argsort(dim=2, descending=True, stable=True)
        new = torch.linalg.qr(moved.gather(2, order.expand_as(moved))).Q
        change = new.mT @ old
        for name, mix in (("mean", change), ("square", change.square())):
            state[name].copy_(mix @ state[name] if side == "left" else state[name] @ mix.mT)
        old.copy_(new)
