"""A critic of the dependence between two blocks of columns, with the marginal of y as its reference.

    log f(x, y) = b(y) - |g(x) - h(y)|^2s / 2,    p(y | x) / p(y) = f(x, y) / E_y'[f(x, y')].

The mean log of that ratio is a lower bound on the mutual information (InfoNCE; van den Oord et al.).
Each side is embedded once, so that every row serves as a reference for every other. g and h start
as the canonical variates of a Gaussian copula, and a network on each side learns what those miss.
The power s starts at 1, and moves up for noise with an edge, or down for noise with heavy tails.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ddde.density.bound import log_mix

WIDTH = 64
FREE_DIMENSIONS = 16
# The share of each conditional that is left to the marginal, so that no one row can cost much.
STRAY_SHARE = 1e-3
MOST_CORRELATION = 0.9999

Pairs = tuple[Tensor, Tensor]


def _whitening(rows: Tensor) -> Tensor:
    """Return W (d, rank) such that the centred rows (n, d) times W have the identity as covariance."""
    variances, directions = torch.linalg.eigh(torch.atleast_2d(rows.double().T.cov()))
    varies = variances > 1e-6
    whitening: Tensor = directions[:, varies] / variances[varies].sqrt()
    return whitening.float()


def canonical_pairs(train: Pairs, held_out: Pairs) -> tuple[Tensor, Tensor, Tensor]:
    """Return the canonical directions of x (dx, k) and of y (dy, k), and their correlations (k,).

    Training rows show correlations of up to (√dx + √dy) / √n between any two blocks. So a pair's
    correlation is that of the held-out rows if those show one, and otherwise must pass that edge.
    """
    x, y = (side - side.mean(0) for side in train)
    x_white, y_white = _whitening(x), _whitening(y)
    products = (x @ x_white).T @ (y @ y_white) / (len(x) - 1)
    left, in_training, right = torch.linalg.svd(products, full_matrices=False)
    x_directions = x_white @ left
    y_directions = y_white @ right.T
    u = held_out[0] @ x_directions
    v = held_out[1] @ y_directions
    shown = torch.cosine_similarity(u, v, dim=0)
    is_shown = shown > 2 / math.sqrt(len(u))
    edge = sum(map(math.sqrt, products.shape)) / math.sqrt(len(x))
    kept = is_shown | (in_training > edge + 1 / math.sqrt(len(x)))
    correlations = shown.where(is_shown, in_training).clamp_max(MOST_CORRELATION)
    return x_directions[:, kept], y_directions[:, kept], correlations[kept]


class Embedding(nn.Module):
    """Fixed ``directions`` (d, k) with a learned scale, and a network with ``extra`` further outputs."""

    directions: Tensor

    def __init__(self, directions: Tensor, extra: int) -> None:
        super().__init__()
        columns, variates = directions.shape
        self.register_buffer("directions", directions)
        self.log_scale = nn.Parameter(torch.zeros(variates))
        self.relevance = nn.Parameter(torch.ones(columns))
        # Large first weights put bends all over the data's range, so that fine detail is soon learned.
        first = nn.Linear(columns, WIDTH)
        for tensor in first.parameters():
            nn.init.normal_(tensor, std=2.5 / math.sqrt(columns))
        last = nn.Linear(WIDTH, variates + extra)
        nn.init.normal_(last.weight, std=0.01)
        nn.init.zeros_(last.bias)
        self.network = nn.Sequential(
            first,
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.SiLU(),
            last,
        )

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scaled variates (n, k), and the whole embedding (n, k + extra)."""
        variates = rows @ self.directions * self.log_scale.exp()
        learned = self.network(rows * self.relevance)
        return variates, learned + pad(variates, (0, learned.shape[1] - variates.shape[1]))


class DependenceCritic(nn.Module):
    """It starts as the Gaussian's log-ratio, Σ_k v_k² / 2 - (v_k - r_k u_k)² / (2 (1 - r_k²)).

    Args:
        train, held_out: Centred rows of x (n, dx) and of y (n, dy).
    """

    noise: Tensor

    def __init__(self, train: Pairs, held_out: Pairs) -> None:
        super().__init__()
        x_directions, y_directions, correlations = canonical_pairs(train, held_out)
        self.register_buffer("noise", (1 - correlations.square()).sqrt())
        self.g = Embedding(x_directions * correlations / self.noise, FREE_DIMENSIONS)
        self.log_power = nn.Parameter(torch.zeros(()))
        # The last output is b.
        self.h = Embedding(y_directions / self.noise, FREE_DIMENSIONS + 1)

    def log_ratios(self, x: Tensor, y: Tensor) -> Tensor:
        """Return log p(y_i | x_i) / p(y_i), (n,). The first n rows of y are x's own, and all are the reference."""
        _, g = self.g(x)
        variates, outputs = self.h(y)
        h = outputs[:, :-1]
        b = outputs[:, -1] + (variates * self.noise).square().sum(1) / 2
        norms = g.square().sum(1, keepdim=True) + h.square().sum(1)
        squared_distances = torch.addmm(norms, g, h.T, alpha=-2).clamp_min(1e-6)
        log_f = b - (squared_distances.log() * self.log_power.exp()).exp() / 2
        log_ratios: Tensor = log_f.diagonal() - log_f.logsumexp(1) + math.log(len(y))
        return log_ratios

    def guarded_log_ratios(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the same with ``STRAY_SHARE``. Training goes without, or a row that it lost would stay lost."""
        log_ratios = self.log_ratios(x, y)
        return log_mix(torch.zeros_like(log_ratios), log_ratios, STRAY_SHARE)

    def complexity(self) -> Tensor:
        """Return the sum of the columns' relevance. Its price makes unrelated columns drop out."""
        return self.g.relevance.abs().sum() + self.h.relevance.abs().sum()
