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
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, parameter.grad, group)
        return loss

    @torch.no_grad()
    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if parameter.dim() < 3:
            shape = (1, len(parameter), -1)
            parameter = parameter.view(shape)
            gradient = gradient.view(shape)
        matrix = parameter.shape[2] > 1
        if not state:
            state.update(
                count=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient)
            )
            for side, length in (("left", parameter.shape[1]), ("right", parameter.shape[2])):
                if matrix and group["refresh"] and length <= MAX_SIDE:
                    state[side] = gradient.new_zeros(len(gradient), length, length)
                    state[f"{side}_basis"] = state[side] + torch.eye(length, device=gradient.device)
        state["count"] = count = state["count"] + 1
        first, second = group["betas"]
        if count % 2 == 0:
            for side, factor in (("left", gradient), ("right", gradient.mT)):
                if side in state:
                    state[side].baddbmm_(factor, factor.mT, beta=0.97, alpha=0.03)
        if group["refresh"] and (count % group["refresh"] == 0 or count in (4, 12)):
            _refresh(state)
        rotated = _rotate(gradient, state)
        state["mean"].lerp_(rotated, 1 - first)
        state["square"].mul_(second).addcmul_(rotated, rotated, value=1 - second)
        direction = state["mean"] / (state["square"] + 1e-20).sqrt_().add_(1e-8)
        if matrix:
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
        rate = group["lr"] * (1 - second**count) ** 0.5 / (1 - first**count)
        parameter.sub_(_rotate(direction, state, back=True), alpha=rate)


def _rotate(x: Tensor, state: dict[str, Any], back: bool = False) -> Tensor:
    if "left" in state:
        x = (state["left_basis"] if back else state["left_basis"].mT) @ x
    if "right" in state:
        x = x @ (state["right_basis"].mT if back else state["right_basis"])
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
