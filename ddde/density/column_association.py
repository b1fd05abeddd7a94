"""How strongly each pair of columns depends on each other, as a start for the conditionals' links."""

import math

import torch
from torch import Tensor

MAX_ROWS = 2000
MAX_BINS = 12
MAX_CODES = 64
# No link starts at zero, because columns that are independent in pairs may still matter together.
LEAST_LINK = 0.1
MOST_LINK = 2.0


def discretised(numbers: Tensor, levels: Tensor, known: Tensor) -> Tensor:
    """Small whole codes (n, cells): a number's quantile bin, a category's level, and 0 if unknown.

    Args:
        numbers, levels: (n, numbers) and (n, categories).
        known: (n, cells), with the numbers first.
    """
    bins = min(max(int(math.sqrt(len(numbers) / 8)), 3), MAX_BINS)
    ordered = numbers.T.contiguous().sort().values
    smaller = torch.searchsorted(ordered, numbers.T.contiguous()).T
    # Levels past the limit share codes, which weakens a dependence but does not hide it.
    codes = [smaller * bins // len(numbers), levels.nan_to_num().long() % (MAX_CODES - 1)]
    return (torch.cat(codes, 1) + 1) * known


def _joint_entropies(first: Tensor, second: Tensor) -> Tensor:
    """H(first_i, second_j) in nats for every two columns of codes, (cells, cells)."""
    rows, cells = second.shape
    size = int(second.max()) + 1
    entropies = []
    for column in first.T:
        pairs = (int(column.max()) + 1) * size
        pair = column[:, None] * size + second + torch.arange(cells) * pairs
        shares = pair.flatten().bincount(minlength=cells * pairs).view(cells, pairs) / rows
        entropies.append(torch.special.entr(shares).sum(1))
    return torch.stack(entropies)


def starting_links(codes: Tensor, generator: torch.Generator) -> Tensor:
    """A weight for every two columns of codes (n, cells), which grows with their mutual information.

    The information is the joint entropy with one column shuffled, less the joint entropy, so
    sparse counts bias both terms alike. Two columns that each tell of a third are linked half as
    strongly: given a product, its independent factors determine each other.
    """
    shuffled = codes[torch.randperm(len(codes), generator=generator)]
    information = _joint_entropies(codes, shuffled) - _joint_entropies(codes, codes)
    direct = (2 * information.clamp_min(0).sqrt()).tanh().fill_diagonal_(0)
    through_third = torch.minimum(direct[:, :, None], direct[None]).amax(1)
    return LEAST_LINK + MOST_LINK * torch.maximum(direct, through_third / 2)
