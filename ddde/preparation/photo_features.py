"""What a fit keeps of a folder's photos: each one's features, and a sample of all their patches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ddde.arrays import Array
from ddde.io.images.image_files import ImageFolder
from ddde.io.images.patches import Seen

MAX_PATCHES = 25_000


@dataclass
class Photos:
    """``owners`` has each patch's photo. ``again`` gives the features of some photos once more."""

    rows: Array
    patches: Array
    owners: Array
    again: Callable[[Array], Iterator[Seen]]
    folder: ImageFolder | None = None

    @classmethod
    def of(
        cls, seen: Iterable[Seen], count: int, again: Callable[[Array], Iterator[Seen]], seed: int
    ) -> Self:
        """Each of about ``count`` photos gives an equal share of the patches."""
        rng = np.random.default_rng([seed, 3])
        rows = []
        patches = []
        for whole, grid in seen:
            own = grid.reshape(-1, grid.shape[2])
            rows.append(whole.copy())
            patches.append(own[rng.permutation(len(own))[: -(-MAX_PATCHES // count)]])
        owners = np.repeat(np.arange(len(rows)), [*map(len, patches)])
        return cls(np.array(rows), np.concatenate(patches), owners, again)
