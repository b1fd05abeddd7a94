"""Densities as plain data, and back. Only the classes listed here can be built from a file."""

from typing import Any

from ddde.density.base import OWN, Density
from ddde.density.blend import Blend
from ddde.density.box import Box
from ddde.density.chain import ChainDensity
from ddde.density.custom import OwnDensity
from ddde.density.features import Layout
from ddde.density.gaussians import GaussianMixture
from ddde.density.joint import JointDensity
from ddde.errors import InputError

KINDS: dict[str, type[Density]] = {
    "blend": Blend,
    "box": Box,
    "chain": ChainDensity,
    "gaussians": GaussianMixture,
    "joint": JointDensity,
}


def describe(density: Density) -> dict[str, Any]:
    """The density's kind and settings, without its tensors."""
    kind = next((name for name, cls in KINDS.items() if type(density) is cls), OWN)
    if kind == OWN:
        return {"kind": kind}
    settings = density.settings.items()
    return {"kind": kind} | {k: describe(v) if isinstance(v, Density) else v for k, v in settings}


def build(description: dict[str, Any], layout: Layout, own: Any = None) -> Density:
    """The inverse of :func:`describe`; the tensors are then loaded into the result.

    Args:
        own: The user's critic or density, if the description calls for one.
    """
    for name, key in (("density", "kind"), ("critic", "critic")):
        if description.get(key) == OWN and own is None:
            raise InputError(
                f"This model has your own {name}; pass one like it, as in ddde.load(path, {name}=...)."
            )
    if description["kind"] == OWN:
        return OwnDensity(own)
    settings: dict[str, Any] = {
        name: build(value, layout) if isinstance(value, dict) and "kind" in value else value
        for name, value in description.items()
    }
    settings |= {"critic": own} if settings.get("critic") else {}
    return KINDS[settings.pop("kind")](layout, **settings)
