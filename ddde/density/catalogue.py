"""Densities as plain data, and back. Only the classes listed here can be built from a file."""

from typing import Any

from ddde.density.base import Density
from ddde.density.blend import Blend
from ddde.density.box import Box
from ddde.density.chain import ChainDensity
from ddde.density.features import Layout
from ddde.density.gaussians import GaussianMixture
from ddde.density.joint import JointDensity

KINDS: dict[str, type[Density]] = {
    "blend": Blend,
    "box": Box,
    "chain": ChainDensity,
    "gaussians": GaussianMixture,
    "joint": JointDensity,
}


def describe(density: Density) -> dict[str, Any]:
    """The density's kind and settings, without its tensors."""
    kind = next(name for name, cls in KINDS.items() if type(density) is cls)
    settings = density.settings.items()
    return {"kind": kind} | {k: describe(v) if isinstance(v, Density) else v for k, v in settings}


def build(description: dict[str, Any], layout: Layout) -> Density:
    """The inverse of :func:`describe`; the tensors are then loaded into the result."""
    settings: dict[str, Any] = {
        name: build(value, layout) if isinstance(value, dict) and "kind" in value else value
        for name, value in description.items()
    }
    return KINDS[settings.pop("kind")](layout, **settings)
