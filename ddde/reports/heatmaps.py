"""An image under its patches' surprise, on the model's one colour scale."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageFilter
from PIL.PngImagePlugin import PngInfo

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.files import replacing
from ddde.io.images.image_files import ImageFolder, open_upright, upright_size
from ddde.model.fitted import FittedModel
from ddde.tasks.score.localisation import enlarged

OVERLAY_SIDE = 1600
OPACITY = 0.6
OUTLINE = (0, 255, 255)
SIGNATURE = b"Software\0ddde"


def overlay(
    model: FittedModel, path: Path, surprises: Array, outlined: bool, side: int
) -> Image.Image:
    """Colour runs from a good patch's surprise to twice as far as the outline."""
    assert model.patches is not None and model.images is not None
    patches = model.patches
    image = open_upright(path, side, model.images.get("window"))
    image.thumbnail((side, side))
    heat = enlarged(surprises, image.size)
    reach = 2 * max(patches.outline - patches.usual, 1e-6)
    level = ((heat - patches.usual) / reach).clip(0, 1)
    opacity = OPACITY * level[..., None] ** 1.5
    pixels = (
        np.asarray(image) * (1 - opacity)
        + 255 * colormaps["inferno"](0.25 + 0.7 * level)[..., :3] * opacity
    )
    inside = Image.fromarray(((heat > patches.outline) & outlined).astype(np.uint8))
    grown = inside.filter(ImageFilter.MaxFilter(3 + 2 * (max(image.size) // 500)))
    pixels[np.asarray(grown) > np.asarray(inside)] = OUTLINE
    return Image.fromarray(pixels.astype(np.uint8))


def sheet(images: Sequence[Image.Image]) -> Image.Image:
    """Put images side by side."""
    *starts, width = accumulate((each.width + 4 for each in images), initial=0)
    whole = Image.new("RGB", (width, max(each.height for each in images)), "white")
    for start, image in zip(starts, images, strict=True):
        whole.paste(image, (start, 0))
    return whole


@dataclass
class Heatmaps:
    """Writes an overlay and the raw map for each image, under its name within ``folder``."""

    root: Path
    model: FittedModel
    folder: ImageFolder
    _names: dict[Path, Path] = field(init=False)

    def __post_init__(self) -> None:
        source = self.folder.root
        home = source if source.is_dir() else source.parent
        names = [path.relative_to(home) for path in self.folder.paths]
        taken = set[str]()
        counts = Counter(str(name.with_suffix("")).casefold() for name in names)
        self._names = {}
        for path, name in zip(self.folder.paths, names, strict=True):
            # a.jpg and a.png keep their suffixes, to stay apart.
            bare = str(name.with_suffix(""))
            own = str(name) if counts[bare.casefold()] > 1 else bare
            while own.casefold() in taken:
                own += "_"
            taken.add(own.casefold())
            self._names[path] = self.root / own
        if self.root.is_file() or (
            source.is_dir() and self.root.resolve().is_relative_to(source.resolve())
        ):
            raise InputError(
                f"{self.root}: name a folder for the heatmaps, outside that of the images."
            )
        for name in self._names.values():
            picture = Path(f"{name}.png")
            raw = Path(f"{name}.npy")
            if (picture.exists() or raw.exists()) and not _is_overlay(picture):
                found = picture if picture.exists() else raw
                raise InputError(
                    f"{found} is no heatmap, and would be replaced; choose another folder."
                )

    def __call__(self, path: Path, surprises: Array, outlined: bool) -> None:
        signed = PngInfo()
        signed.add_text("Software", "ddde")
        with replacing(Path(f"{self._names[path]}.png")) as scratch:
            overlay(self.model, path, surprises, outlined, OVERLAY_SIDE).save(
                scratch, "PNG", compress_level=1, pnginfo=signed
            )
        with replacing(Path(f"{self._names[path]}.npy")) as scratch:
            np.save(scratch, enlarged(surprises, upright_size(path)))


def _is_overlay(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return SIGNATURE in file.read(200)
    return False
