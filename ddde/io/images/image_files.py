"""A user's image files, as upright RGB squares."""

import copy
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base

from ddde.arrays import Array
from ddde.errors import InputError, counted
from ddde.extras import with_extra
from ddde.io import parquet
from ddde.io.files import visible_files
from ddde.io.prefetch import in_order

MAX_PIXELS = 120_000_000
SUFFIXES = {
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm",
}  # fmt: skip
# Pillow hands some other formats to outside programs, which a stray file should never start.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
BROKEN = (OSError, ValueError, SyntaxError, EOFError, RuntimeError)
WINDOW_IMAGES = 200


def _deep_levels(file: Any, path: Path) -> Array | None:
    """The levels of an image of more than 8 bits, as stored. Pillow would cut colour down to 8."""
    if file.mode.startswith(("I", "F")):
        return np.asarray(file, dtype=float)
    tags = getattr(file, "tag_v2", {})
    is_png = file.format == "PNG"
    with path.open("rb") as stream:
        bits = stream.read(25)[24] if is_png else np.max(tags.get(Base.BitsPerSample, 8))
    if bits <= 8:
        return None
    imagecodecs = with_extra("images", "imagecodecs")
    levels = (imagecodecs.png_decode if is_png else imagecodecs.tiff_decode)(path.read_bytes())
    planar = tags.get(Base.PlanarConfiguration) == 2
    return np.asarray(np.moveaxis(levels, 0, -1) if planar else levels, float)


def _visible(levels: Array) -> Array:
    """Drop any alpha channel."""
    return (
        levels if levels.ndim == 2 else levels[..., :3] if levels.shape[2] > 2 else levels[..., 0]
    )


def _in_8_bits(levels: Array, window: Sequence[float]) -> Image.Image:
    low, high = window
    shown = np.nan_to_num(_visible(levels) - low) / (high - low)
    if levels.ndim == 3 and levels.shape[2] in (2, 4):
        shown = np.dstack([shown, levels[..., -1] / 65535])
    return Image.fromarray(np.rint(255 * shown).clip(0, 255).astype(np.uint8))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # A filter that is restored afterwards would not be safe among threads.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles it if it is turned.
    with path.open("rb") as stream, Image.open(stream, formats=FORMATS) as file:
        yield file


def open_upright(path: Path, side: int, window: Sequence[float] | None = None) -> Image.Image:
    """The picture in 8-bit RGB, transparency on white; JPEGs are decoded no larger than needed.

    Args:
        window: The levels of a deeper image that become black and white; its whole range by default.
    """
    with _opened(path) as file:
        if file.width * file.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        file.draft(None, (2 * side, 2 * side))
        image: Image.Image = file
        if (levels := _deep_levels(file, path)) is not None:
            top = 65535 if file.mode != "F" else levels[np.isfinite(levels)].max(initial=1.0)
            image = _in_8_bits(levels, window or (0, top))
            image.getexif().update({Base.Orientation: file.getexif().get(Base.Orientation, 1)})
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def upright_size(path: Path) -> tuple[int, int]:
    with _opened(path) as file:
        sideways = file.format != "TIFF" and file.getexif().get(Base.Orientation, 1) in (5, 6, 7, 8)
        return (file.height, file.width) if sideways else file.size


def square(image: Image.Image, side: int) -> Array:
    """The whole picture as (3, side, side). It is squeezed, not cropped, so that no edge is lost."""
    return np.asarray(
        image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
    ).transpose(2, 0, 1)


@dataclass
class ImageFolder:
    """The images under a folder, and what became of its other files."""

    root: Path
    paths: list[Path] = field(init=False)
    skipped: int = field(init=False)
    unreadable: dict[Path, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        files = visible_files(self.root) if self.root.is_dir() else [self.root]
        # A run that was left among its photos has pictures of its own.
        plots = {path.parent / "plots" for path in files if path.name == "config.yaml"}
        files = [path for path in files if path.parent not in plots]
        self.paths = [path for path in files if path.suffix.lower() in SUFFIXES]
        self.skipped = len(files) - len(self.paths)
        if not self.paths:
            raise InputError(f"{self.root}: there are no images ({', '.join(sorted(SUFFIXES))}).")

    @property
    def readable(self) -> list[Path]:
        return [path for path in self.paths if path not in self.unreadable]

    @property
    def names(self) -> list[str]:
        """The readable images' paths, as text."""
        return [*map(self.name, self.readable)]

    @staticmethod
    def name(path: Path) -> str:
        return os.fsencode(path).decode(errors="backslashreplace")

    def positions(self) -> Iterator[int]:
        """The positions of the readable images among ``paths``, as far as they are known so far."""
        return (row for row, path in enumerate(self.paths) if path not in self.unreadable)

    def only(self, paths: list[Path]) -> Self:
        some = copy.copy(self)
        some.paths = paths
        some.unreadable = {}
        return some

    def usual_pixels(self) -> float:
        sizes = []
        for path in self.paths[:: 1 + len(self.paths) // WINDOW_IMAGES]:
            with suppress(Image.DecompressionBombError, *BROKEN):
                sizes.append(math.prod(upright_size(path)))
        return float(np.median(sizes or [0]))

    def window(self) -> list[float] | None:
        """The levels that 16-bit or float images use, with a margin, unless that is most of 16 bits."""
        ranges = []
        for path in self.paths[:: 1 + len(self.paths) // WINDOW_IMAGES]:
            with suppress(Image.DecompressionBombError, *BROKEN), _opened(path) as file:
                small = file.width * file.height <= MAX_PIXELS
                if small and (levels := _deep_levels(file, path)) is not None:
                    ranges.append(np.nanquantile(_visible(levels), [0.001, 0.999]))
        if not ranges:
            return None
        lows, highs = np.transpose(ranges)
        low, high = float(np.nanquantile(lows, 0.05)), float(np.nanquantile(highs, 0.95))
        margin = 0.2 * (high - low)
        return [low - margin, high + margin] if 0 < high - low < 2**15 else None

    def images(self, side: int, window: Sequence[float] | None = None) -> Iterator[Image.Image]:
        """Yield the readable images, which are decoded on several threads."""

        def decoded(path: Path) -> Image.Image | str:
            try:
                return open_upright(path, side, window)
            except Image.DecompressionBombError:
                return f"over the limit of {MAX_PIXELS:,} pixels"
            except InputError:
                raise
            except BROKEN:
                return "corrupt or not an image"

        for path, found in zip(self.paths, in_order(decoded, self.paths), strict=True):
            if isinstance(found, str):
                self.unreadable[path] = found
            else:
                yield found
        if not self.readable:
            raise InputError(f"{self.root}: none of its {len(self.paths)} images can be read.")

    @property
    def notes(self) -> list[str]:
        notes = [f"Skipped {counted(self.skipped, 'file')} other than images."] * bool(self.skipped)
        return notes + [f"Skipped {path}: {why}." for path, why in self.unreadable.items()]


def holds_images(path: Path) -> bool:
    """Whether this is a folder, other than one of a table's Parquet files."""
    if not path.is_dir():
        return False
    images = sum(file.suffix.lower() in SUFFIXES for file in visible_files(path))
    return len(parquet.parts_of(path)) < max(images, 1)
