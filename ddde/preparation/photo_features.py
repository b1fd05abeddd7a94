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
    """The photos to fit.

    Attributes:
        patches, owners: For each grid of a photo, some patches, and the photo of each.
        again: Gives the features of some photos once more.
    """

    rows: Array
    patches: list[Array]
    owners: list[Array]
    again: Callable[[Array], Iterator[Seen]]
    folder: ImageFolder | None = None

    @classmethod
    def of(
        cls, seen: Iterable[Seen], count: int, again: Callable[[Array], Iterator[Seen]], seed: int
    ) -> Self:
        """Each of about ``count`` photos gives an equal share of the patches."""
        rng = np.random.default_rng([seed, 3])
        rows = []
        samples = []
        for whole, grids in seen:
            flat = (grid.reshape(-1, grid.shape[2]) for grid in grids)
            rows.append(whole)
            samples.append(
                [own[rng.permutation(len(own))[: -(-MAX_PATCHES // count)]] for own in flat]
            )
        by_grid = list(zip(*samples, strict=True))
        owners = [np.repeat(np.arange(len(rows)), [*map(len, each)]) for each in by_grid]
        return cls(np.array(rows), [*map(np.concatenate, by_grid)], owners, again)
