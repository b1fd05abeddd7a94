"""How each method's density starts, and what is kept of it after training."""

import math
from typing import Any

import torch
from torch import Tensor

from ddde.density import em, sizing
from ddde.density.base import Density
from ddde.density.blend import blend
from ddde.density.blocks import in_blocks
from ddde.density.box import Box
from ddde.density.chain import ChainDensity
from ddde.density.features import Layout
from ddde.density.joint import JointDensity
from ddde.errors import InputError
from ddde.training.paired import PairedDataModule

METHODS = ("auto", "chain", "mixture", "paper")
INITIALISATION_ROWS = 50_000
# Under a chain the reference only has to catch the tables that a few Gaussians describe.
BLENDED_COMPONENTS = 16
# In a few dimensions, though, many Gaussians are cheap and often the better model.
FEW_NUMBERS = 6


def start(settings: Any, data: PairedDataModule) -> dict[str, Density]:
    """The density to train, under "trained", and for ``auto`` the "reference" to blend it with."""
    layout, train = Layout(data.layout.features), data.train
    method = settings.method
    if settings.conditional and not (method == "paper" and layout.features[-1].levels):
        raise InputError(
            "A conditional critic needs the paper method, and a category as the last column."
        )
    if method != "paper" and data.unit_cube and data.of_images:
        raise InputError(
            f"The {method} method needs held-out rows; add --data.paper_protocol false."
        )
    if method == "paper":
        if settings.critic == "conv" and data.image_shape is None:
            raise InputError("The convolutional critic needs images; use --model.critic mlp.")
        box = Box(layout)
        if not data.unit_cube:
            box.around(torch.cat([train, data.validation.float()]))
        shape = data.image_shape if settings.critic == "conv" else None
        hidden = settings.hidden or (512, 512)
        return {
            "trained": JointDensity(
                layout, box, hidden, settings.epsilon, shape, settings.conditional
            )
        }
    if method == "mixture" or (method == "auto" and not sizing.suits_chain(layout, len(train))):
        reference = em.fit_reference(layout, train, data.validation, data.seed)
        return {"trained": JointDensity(layout, reference, settings.hidden or (128, 128, 128))}
    generator = torch.Generator().manual_seed(data.seed)
    arguments = sizing.chain_settings(layout, len(train), generator)
    if settings.hidden:
        arguments |= {"width": settings.hidden[0], "blocks": len(settings.hidden)}
    chain = ChainDensity(
        layout, **arguments, knots=0 if settings.critic == "none" else sizing.KNOTS
    )
    chain.initialise(
        train[torch.randperm(len(train), generator=generator)[:INITIALISATION_ROWS]], generator
    )
    if method == "chain":
        return {"trained": chain}
    limit = 64 if len(layout.numeric) <= FEW_NUMBERS else BLENDED_COMPONENTS
    reference = em.fit_reference(layout, train, data.validation, data.seed, limit)
    return {"trained": chain, "reference": reference}


def conclude(
    trained: Density, reference: Density | None, validation: Tensor, use_critic: bool = True
) -> tuple[Density, list[str]]:
    """The density to keep, and what its user should know about it."""
    if not isinstance(trained, JointDensity):
        return (trained if reference is None else blend(trained, reference, validation)), []
    if not use_critic:
        return trained.reference, []
    if isinstance(trained.reference, Box):
        trained.normalise(validation)
        if trained.caveat is None:
            return trained, []
        return trained, [
            f"Scores are unnormalised, because {trained.caveat}. The auto method normalises."
        ]
    alone = "The model keeps the fitted reference alone, because {}."
    # A cheap estimate first: most critics that add nothing show it at once.
    for points in (4096, None):
        trained.normalise(validation, points)
        assert trained.normaliser is not None
        gain = in_blocks(trained.log_f, validation, trained.device) - trained.normaliser.log_value
        if not (len(gain) > 1 and gain.mean() > 2 * gain.std() / math.sqrt(len(gain))):
            return trained.reference, [
                alone.format("its critic did not improve held-out likelihood")
            ]
    if trained.caveat:
        return trained.reference, [alone.format(trained.caveat)]
    return trained, []
