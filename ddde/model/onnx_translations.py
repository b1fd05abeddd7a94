"""ONNX for the operations that a density uses, and that torch's exporter or ONNX Runtime lacks."""

from typing import Any

import torch
from onnxscript import opset18 as op

# A fit of log erfc(z) + z² - log t as a polynomial in t = 1 / (1 + z / 2), to 1.2e-7, highest power
# first. The coefficients are those of Press et al., Numerical Recipes.
ERFC = (
    0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807,
    -0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223,
)  # fmt: skip


def _number(value: float, like: Any) -> Any:
    constant: Any = op.Constant(value_float=value)
    return op.CastLike(constant, like)


def hypot(first: Any, second: Any) -> Any:
    return op.Sqrt(op.Add(op.Mul(first, first), op.Mul(second, second)))


def signbit(x: Any) -> Any:
    return op.Less(x, _number(0.0, x))


def log_ndtr(x: Any) -> Any:
    """The logarithm of the normal distribution function, which stays finite far into its tail."""
    one = _number(1.0, x)
    half = _number(0.5, x)
    z = op.Mul(op.Abs(x), op.Sqrt(half))
    t = op.Reciprocal(op.Add(one, op.Mul(half, z)))
    series = _number(0.0, x)
    for coefficient in ERFC:
        series = op.Add(op.Mul(series, t), _number(coefficient, x))
    log_tail = op.Add(op.Log(op.Mul(half, t)), op.Sub(series, op.Mul(z, z)))
    return op.Where(signbit(x), log_tail, op.Log(op.Sub(one, op.Exp(log_tail))))


TABLE: dict[Any, Any] = {
    torch.ops.aten.hypot.default: hypot,
    torch.ops.aten.special_log_ndtr.default: log_ndtr,
    torch.ops.prims.signbit.default: signbit,
}
