"""What is kept of a density after training, decided on a few numbers from held-out rows.

Those numbers, and no rows, go into checkpoints, so that a checkpoint alone gives the finished model.
"""

import math

import torch
from torch import Tensor

from ddde.density.base import Density
from ddde.density.blend import blend
from ddde.density.box import Box
from ddde.density.joint import JointDensity
from ddde.density.row_blocks import in_blocks

# A rough estimate of a joint critic's normaliser takes this many points.
NORMALISER_POINTS = 4096


def evidence(trained: Density, reference: Density | None, validation: Tensor) -> Tensor:
    """log f of a joint critic (1, n), the log-densities of a chain and its reference (2, n), or nothing."""
    was_training = trained.training
    trained.eval()
    if isinstance(trained, JointDensity):
        parts = [trained.log_f]
    else:
        parts = [] if reference is None else [trained.log_prob, reference.log_prob]
    found = [in_blocks(part, validation, trained.device) for part in parts]
    trained.train(was_training)
    return torch.stack(found) if found else torch.empty(0, 0, dtype=torch.float64)


def finalise(
    trained: Density, reference: Density | None, held_out: Tensor, use_critic: bool = True
) -> tuple[Density, list[str]]:
    """The density to keep, and what its user should know about it."""
    if not isinstance(trained, JointDensity):
        return (trained if reference is None else blend(trained, reference, *held_out)), []
    if not use_critic:
        return trained.reference, []
    if isinstance(trained.reference, Box):
        trained.normalise(held_out[0])
        if trained.caveat is None:
            return trained, []
        return trained, [
            f"Scores are unnormalised, because {trained.caveat}. The auto method normalises."
        ]
    alone = "The model keeps the fitted reference alone, because {}."
    # A cheap estimate first: most critics that add nothing show it at once.
    for points in (NORMALISER_POINTS, None):
        trained.normalise(held_out[0], points)
        assert trained.normaliser is not None
        gain = held_out[0] - trained.normaliser.log_value
        if not (len(gain) > 1 and gain.mean() > 2 * gain.std() / math.sqrt(len(gain))):
            return trained.reference, [
                alone.format("its critic did not improve held-out likelihood")
            ]
    if trained.caveat:
        return trained.reference, [alone.format(trained.caveat)]
    return trained, []
