"""A user's image files, as upright RGB squares."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ddde.arrays import Array
from ddde.errors import InputError, counted

MAX_PIXELS = 120_000_000
SUFFIXES = {
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm",
}  # fmt: skip
# Pillow hands some other formats to outside programs, which a stray file should never start.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")


def open_upright(path: Path, side: int) -> Image.Image:
    """The picture in 8-bit RGB, transparency on white; JPEGs are decoded no larger than needed."""
    with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as file:
        if file.width * file.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        file.draft(None, (2 * side, 2 * side))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):
        levels = np.asarray(image, dtype=float)
        full = 65535 if image.mode != "F" else max(levels.max(), 1.0)
        image = Image.fromarray(np.rint(levels * 255 / full).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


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
        files = (
            sorted(path for path in self.root.rglob("*") if path.is_file())
            if self.root.is_dir()
            else [self.root]
        )
        self.paths = [
            p for p in files if p.suffix.lower() in SUFFIXES and not p.name.startswith(".")
        ]
        self.skipped = len(files) - len(self.paths)
        if not self.paths:
            raise InputError(f"{self.root}: there are no images ({', '.join(sorted(SUFFIXES))}).")

    @property
    def readable(self) -> list[Path]:
        return [path for path in self.paths if path not in self.unreadable]

    def images(self, side: int) -> Iterator[Image.Image]:
        for path in self.paths:
            try:
                yield open_upright(path, side)
            except Image.DecompressionBombError:
                self.unreadable[path] = f"over the limit of {MAX_PIXELS:,} pixels"
            except (OSError, ValueError, SyntaxError, EOFError):
                self.unreadable[path] = "corrupt or not an image"
        if not self.readable:
            raise InputError(f"{self.root}: none of its {len(self.paths)} images can be read.")

    @property
    def notes(self) -> list[str]:
        notes = [f"Skipped {counted(self.skipped, 'file')} other than images."] * bool(self.skipped)
        return notes + [f"Skipped {path}: {why}." for path, why in self.unreadable.items()]
