"""Finding the anomalies that a user says are in the rows to fit."""

import math

import torch

from ddde.arrays import Array
from ddde.density import em
from ddde.density.features import Layout
from ddde.density.row_blocks import in_blocks
from ddde.errors import InputError
from ddde.model.smoothed_mixtures import RIDGE, SmoothedMixtures

# Losing a few normal rows costs the fit little, while anomalies left in would be learnt as normal.
MARGIN = 1.5
MOST_CONTAMINATION = 0.3


def check_share(contamination: float) -> None:
    if not 0 <= contamination <= MOST_CONTAMINATION:
        raise InputError(
            f"contamination is a share up to {MOST_CONTAMINATION}, such as 0.03; got {contamination:g}."
        )


def likely_normal(layout: Layout, rows: Array, share: float, seed: int) -> Array:
    """The positions of the rows to keep.

    Mixtures grow from one component, each fitted without the rows that the last found strangest,
    so that a cluster of anomalies never gets a component of its own.
    """
    x = torch.as_tensor(rows)
    kept = torch.arange(len(x))
    for components in (1, 1, 4, 16):
        smoothed = SmoothedMixtures.fit(layout, x[kept], seed, components)
        reference = em.Clusters(layout, x[kept], components, seed, RIDGE).mixture(RIDGE)
        scores = in_blocks(smoothed, x, x.device) - in_blocks(reference.log_prob, x, x.device)
        kept = scores.argsort()[: len(x) - math.ceil(MARGIN * share * len(x))]
    return kept.sort().values.numpy()
