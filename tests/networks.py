"""A researcher's own parts, named by ``class_path`` and in scripts."""

import torch
from torch import nn

from ddde.density.base import Density
from ddde.density.features import Feature, Layout


class Critic(nn.Sequential):
    def __init__(self, width: int = 8):
        super().__init__(nn.Linear(2, width), nn.BatchNorm1d(width), nn.Tanh(), nn.Linear(width, 1))


class Normal(Density):
    def __init__(self):
        super().__init__(Layout([Feature()] * 2))
        self.whiten = nn.Linear(2, 2)

    def log_prob(self, x):
        base = torch.distributions.Normal(0, 1).log_prob(self.whiten(x)).sum(1)
        return base + self.whiten.weight.slogdet()[1]
