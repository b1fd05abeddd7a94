"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

# Longer sides stay unrotated: their eigenvectors would cost more than they save.
MAX_SIDE = 400


class Soap(torch.optim.Optimizer):
    """Matrices are (outputs, inputs), or a batch of them. Biases get plain Adam and no decay.

    Args:
        refresh: The steps between updates of the eigenbases. With 0 there are none, which is AdamW.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: float = 1e-2,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.99),
        refresh: int = 40,
    ) -> None:
        defaults = {"lr": lr, "weight_decay": weight_decay, "betas": betas, "refresh": refresh}
        super().__init__(parameters, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if parameters := [each for each in group["params"] if each.grad is not None]:
                self._update(parameters, group)
        return loss

    @torch.no_grad()
    def _update(self, parameters: list[Any], group: dict[str, Any]) -> None:
        """Update all of a group's tensors at once, since a GPU's time goes by the operation.

        The ``_foreach`` functions are documented in torch's manual, under Foreach Operations.
        """
        states = [self.state[each] for each in parameters]
        gradients = [_as_matrices(each.grad) for each in parameters]
        weights = [*map(_as_matrices, parameters)]
        for state, gradient in zip(states, gradients, strict=True):
            _observe(state, gradient, group["refresh"])

        first, second = group["betas"]
        rotated = [*map(_rotate, gradients, states)]
        means, squares = ([state[name] for state in states] for name in ("mean", "square"))
        torch._foreach_lerp_(means, rotated, 1 - first)
        torch._foreach_mul_(squares, second)
        torch._foreach_addcmul_(squares, rotated, rotated, 1 - second)
        scales = torch._foreach_add(squares, 1e-20)
        torch._foreach_sqrt_(scales)
        torch._foreach_add_(scales, 1e-8)
        directions = torch._foreach_div(means, scales)

        if matrices := [each for each in weights if each.shape[2] > 1]:
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
        # A network's tensors are always updated together, so they share one count.
        count = states[0]["count"]
        rate = group["lr"] * (1 - second**count) ** 0.5 / (1 - first**count)
        steps = [_rotate(*each, back=True) for each in zip(directions, states, strict=True)]
        torch._foreach_sub_(weights, steps, alpha=rate)


def _as_matrices(x: Tensor) -> Tensor:
    return x.view(1, len(x), -1) if x.dim() < 3 else x


def _observe(state: dict[str, Any], gradient: Tensor, refresh: int) -> None:
    """Count a step, add its gradient to the covariances, and refresh the eigenbases if that is due."""
    if not state:
        state.update(count=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        for side, length in (("left", gradient.shape[1]), ("right", gradient.shape[2])):
            if gradient.shape[2] > 1 and refresh and length <= MAX_SIDE:
                state[side] = gradient.new_zeros(len(gradient), length, length)
                state[f"{side}_basis"] = state[side] + torch.eye(length, device=gradient.device)
    state["count"] = count = state["count"] + 1
    if count % 2 == 0:
        for side, factor in (("left", gradient), ("right", gradient.mT)):
            if side in state:
                state[side].baddbmm_(factor, factor.mT, beta=0.97, alpha=0.03)
    if refresh and (count % refresh == 0 or count in (4, 12)):
        _refresh(state)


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
            state[name] = mix @ state[name] if side == "left" else state[name] @ mix.mT
        state[f"{side}_basis"] = new
