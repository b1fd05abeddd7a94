"""Finding classes whose rows are often given one particular wrong label.

Rank the rows by how much likelier class c's density finds them than any other's. If a share t of c is
labelled y, the first n_c / (1 - t) rows are a plateau: they hold nearly all n_c labels c, evenly mixed
with y, and c is rare after them. Where clean classes merely overlap, the share of c falls gradually.
"""

import math

import numpy as np
from scipy import special

from ddde.arrays import Array

LEAST_SHARE = 0.1
LEAST_ROWS = 40
# The plateau holds at least this much of the class, and beyond it the label is this much rarer.
COVERAGE = 0.75
DROP = 0.15


def find(log_density: Array, labels: Array, fits: Array) -> tuple[Array, Array]:
    """t for each true class and given label (classes, classes), and the rows that it puts in doubt.

    Args:
        log_density: Out-of-fold log p(x | c), (n, classes).
    """
    classes = log_density.shape[1]
    shares = np.zeros((classes, classes))
    doubted = np.zeros(len(labels), bool)
    for true in range(classes):
        margin = log_density[:, true] - special.logsumexp(np.delete(log_density, true, 1), 1)
        ranked = np.flatnonzero(fits)[np.argsort(-margin[fits], kind="stable")]
        own = labels[ranked] == true
        if (surest := int(own.sum()) // 2) < LEAST_ROWS / 2:
            continue
        found = np.bincount(labels[ranked[:surest]], minlength=classes) / surest
        others = np.delete(found, true)
        # Labels that go astray evenly are the other model's.
        excess = found - (np.median(others) if classes > 3 else 0)
        excess[true] = 0
        excess *= excess > LEAST_SHARE + 2 * math.sqrt(LEAST_SHARE / surest)
        end = round(own.sum() / max(1 - excess.sum(), 0.1))
        if excess.any() and end < len(own):
            inside = own[:end]
            beyond = own[end:]
            if inside.sum() >= COVERAGE * own.sum() and beyond.mean() <= DROP * inside.mean():
                shares[true] = excess
                doubted[ranked[:end]] |= excess[labels[ranked[:end]]] > 0
    return shares, doubted
