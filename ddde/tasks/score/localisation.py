"""Where in each image the surprise lies, and how well that agrees with a set's labels and masks."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.stats import rankdata

from ddde.arrays import Array
from ddde.io.images import inspection_sets
from ddde.io.images.image_files import BROKEN, open_upright, upright_size

BINS = 20_000
REACH = 12.0
MAX_SIDE = 4096


def enlarged(surprises: Array, size: tuple[int, int]) -> Array:
    """The patches' surprises at each pixel of an image of this width and height, up to ``MAX_SIDE``."""
    shrink = min(MAX_SIDE / max(size), 1)
    width, height = (max(round(length * shrink), 1) for length in size)
    return np.asarray(
        Image.fromarray(surprises.astype(np.float32)).resize(
            (width, height), Image.Resampling.BILINEAR
        )
    )


@dataclass
class LabelAgreement:
    """With a test folder's labels. Pixels are counted in bins, so that memory does not grow with them.

    Attributes:
        usual: Surprises are binned by asinh of their distance from this.
    """

    folder: Path
    usual: float = 0.0
    scores: list[float] = field(default_factory=list)
    defective: list[bool] = field(default_factory=list)
    pixels: Array = field(default_factory=lambda: np.zeros((2, BINS)))

    def add(self, image: Path, score: float, surprises: Array) -> None:
        self.scores.append(score)
        self.defective.append(defective := inspection_sets.is_defective(self.folder, image))
        heat = enlarged(surprises, upright_size(image))
        mask = np.zeros(heat.shape, bool)
        if defective:
            if (path := inspection_sets.mask_of(self.folder, image)) is None:
                return
            try:
                drawn = open_upright(path, MAX_SIDE, (0, 1)).convert("L")
            except BROKEN:
                return
            mask = np.asarray(drawn.resize(heat.shape[::-1], Image.Resampling.NEAREST)) > 0
        bins = (
            ((np.arcsinh(heat - self.usual) / REACH + 1) * BINS / 2).clip(0, BINS - 1).astype(int)
        )
        self.pixels += np.bincount((bins + BINS * mask).ravel(), minlength=2 * BINS).reshape(
            2, BINS
        )

    def measures(self) -> dict[str, float]:
        """Image and pixel AUROC, as far as there are both kinds of each."""
        found = {}
        bad = np.array(self.defective, bool)
        if bad.any() and not bad.all():
            ranks = rankdata(self.scores)[bad].mean() - (bad.sum() + 1) / 2
            found["image"] = float(ranks / (~bad).sum())
        good, flawed = self.pixels
        if good.any() and flawed.any():
            found["pixel"] = float((good.cumsum() - good / 2) @ flawed / good.sum() / flawed.sum())
        return found

    def lines(self) -> list[str]:
        each = [f"{name} AUROC {value:.3f}" for name, value in self.measures().items()]
        return [f"Against the labels of {self.folder}: {', '.join(each)}."] * bool(each)
