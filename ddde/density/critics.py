"""The networks behind a joint critic. Each maps rows (n, inputs) to (n, outputs)."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import nn


def perceptron(
    sizes: Sequence[int], activation: Callable[[], nn.Module] = nn.ReLU
) -> nn.Sequential:
    """Linear layers of these sizes, with an activation between each two."""
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def convolutional(shape: Sequence[int], outputs: int) -> nn.Sequential:
    """The critic of the paper's Table 2, for flattened images of shape (channels, height, width)."""
    depth, height, width = shape
    channels = (1, 8, 4) if depth == 1 else (depth, 32, 64, 128)
    layers: list[nn.Module] = [nn.Unflatten(1, tuple(shape))]
    for before, after in pairwise(channels):
        layers += [
            nn.Conv2d(before, after, 5, padding=2, bias=False),
            nn.BatchNorm2d(after, affine=False),
            # Pooling first gives the same values as the recipe's order, for a quarter of the work.
            nn.MaxPool2d(2),
            nn.LeakyReLU(0.1),
        ]
        height = height // 2
        width = width // 2
    size = channels[-1] * height * width
    layers += [nn.Flatten(), nn.Linear(size, size), nn.Dropout(0.5), nn.Linear(size, outputs)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)
