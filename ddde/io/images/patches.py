"""Images as grids of patch features, in their own proportions, and in tiles if they are large."""

import io
import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize

from ddde.arrays import Array

# A tile has the area of a square of this side. Small images are enlarged to the lesser one.
TILE_SIDE = 308
LEAST_SIDE = 224
# A large image is shrunk by about this much and then tiled, up to this many tiles along a square's side.
SHRINK = 2
MOST_ACROSS = 4
LONGEST = 20


class Seen(NamedTuple):
    """An image's unit-length features.

    Attributes:
        whole: Those of the whole image, (d,).
        grids: Those of its tiles' patches, if it has tiles, and of its own, each (rows, columns, d').
    """

    whole: Array
    grids: list[Array]

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        np.savez(stream, self.whole, *self.grids)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Seen":
        whole, *grids = np.load(io.BytesIO(stored)).values()
        return cls(whole, grids)


def sides_for(pixels: float) -> tuple[int, int]:
    """Return the sides of two squares, as large as the whole image's view and as all its tiles."""
    own = math.sqrt(pixels)
    side = int(np.clip(own, LEAST_SIDE, TILE_SIDE))
    across = int(np.clip(round(own / SHRINK / TILE_SIDE), 1, MOST_ACROSS))
    return side, side * across


def tiles(image: Image.Image, side: int, tiled: int, step: int) -> Array:
    """(rows, columns, 3, height, width), of about ``tiled`` squared pixels in all, in multiples of ``step``."""
    stretch = math.sqrt(np.clip(image.width / image.height, 1 / LONGEST, LONGEST))
    lengths = tiled * stretch, tiled / stretch
    across, down = (max(round(length / side), 1) if tiled > side else 1 for length in lengths)
    width, height = (
        max(round(length / count / step), 1) * step
        for length, count in zip(lengths, (across, down), strict=True)
    )
    pixels = np.asarray(
        image.convert("RGB").resize((across * width, down * height), Image.Resampling.BICUBIC)
    )
    return pixels.reshape(down, height, across, width, 3).transpose(0, 2, 4, 1, 3)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


def fast_precision(device: torch.device) -> torch.autocast:
    """bfloat16 is much faster where the processor has it, and several times slower where not."""
    return torch.autocast(device.type, torch.bfloat16, has_bfloat16(device))


def _layers(network: Any) -> list[int]:
    """A transformer's blocks a third and two thirds in, or else the stages that shrink by 8 and by 16."""
    shrinks = [each["reduction"] for each in network.feature_info]
    if len(set(shrinks)) == 1:
        return [len(shrinks) // 3, max(2 * len(shrinks) // 3 - 1, 0)]
    return [int(np.abs(np.log2(shrinks) - power).argmin()) for power in (3, 4)]


def step_of(network: Any) -> int:
    return int(network.feature_info[-1]["reduction"])


def _features(network: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    with fast_precision(x.device):
        final, maps = network.forward_intermediates(x, sorted({*_layers(network)}), norm=True)
        whole = network.forward_head(final)
    maps = [normalize(each.float()) for each in maps]
    if maps[0].shape == maps[-1].shape:
        patches = maps[0] + maps[-1]
    else:
        # A convolution's features are local, and steadier when taken with their neighbours'.
        patches = torch.cat(
            [
                interpolate(avg_pool2d(each, 3, 1, 1), maps[0].shape[2:], mode="bilinear")
                for each in maps
            ],
            1,
        )
    return normalize(whole.float()), normalize(patches).permute(0, 2, 3, 1).half()


def seen(network: Any, inputs: Any, views: Iterable[list[Array]]) -> Iterator[Seen]:
    """Each image comes as the :func:`tiles` of its whole and, if it has several, of its parts.

    Args:
        inputs: Makes the network's inputs from pixels (n, 3, height, width).
    """
    for _, group in groupby(views, lambda view: [each.shape for each in view]):
        alike = list(group)
        whole, patches = _features(network, inputs(np.stack([view[0][0, 0] for view in alike])))
        for view, own, grid in zip(alike, whole, patches, strict=True):
            grids = [grid]
            if len(view) > 1:
                parts = _features(network, inputs(view[1].reshape(-1, *view[1].shape[2:])))[1]
                by_tile = parts.unflatten(0, view[1].shape[:2]).transpose(1, 2)
                grids.insert(0, by_tile.flatten(2, 3).flatten(0, 1))
            yield Seen(own.cpu().numpy(), [each.cpu().numpy() for each in grids])
