"""Images as rows: unit-length features from a frozen timm model, or raw pixels."""

import hashlib
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm.auto import tqdm

from ddde import devices
from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.images import feature_cache, patches
from ddde.io.images.image_files import ImageFolder, square
from ddde.io.prefetch import ahead, in_order

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
PIXELS = "pixels"
MAX_PIXEL_SIDE = 40
SIDES = range(16, 2049)
BATCH_PIXELS = 32 * 224**2
MAX_BATCH = 32


@dataclass
class Backbone:
    """How images become rows.

    Attributes:
        name: A timm model's name, or "pixels".
        weights: A local weights file for that model, in place of the download.
        side: An image is seen at the area of a square of this side, or without ``tiled`` squeezed to it.
        digest: Of the weights that a model was fitted with. Other weights are refused.
        window: The levels of 16-bit and float images that count as black and as white.
        tiled: For a model of patches, the side of the square as large as an image's tiles.
    """

    name: str = DEFAULT_BACKBONE
    weights: str | None = None
    side: int = 224
    digest: str | None = None
    window: list[float] | None = None
    tiled: int | None = None

    @classmethod
    def chosen(cls, name: str, weights: str | None, side: int | None) -> "Backbone":
        sides = range(1, MAX_PIXEL_SIDE + 1) if name == PIXELS else SIDES
        if side is not None and side not in sides:
            raise InputError(f"side is {side}, but {name} takes {sides[0]} to {sides[-1]} pixels.")
        side = side or (32 if name == PIXELS else 224)
        return cls(name, weights and str(Path(weights).resolve()), side)

    @property
    def _has_fixed_size(self) -> bool:
        """Transformers are built for one input size; convolutional networks take any."""
        import timm

        return bool(
            getattr(timm.get_pretrained_cfg(self.name.split(".")[0]), "fixed_input_size", False)
        )

    @property
    def gives_patches(self) -> bool:
        """Whether the network takes any shape of image, and shows its inner layers."""
        import timm

        if self.name == PIXELS or not timm.is_model(name := self.name.split(".")[0]):
            return False
        options: dict[str, Any] = {"dynamic_img_size": True} if self._has_fixed_size else {}
        with suppress(TypeError, NotImplementedError), torch.device("meta"):
            network = timm.create_model(name, **options)
            flexible = not options or getattr(network, "dynamic_img_size", False)
            return flexible and hasattr(network, "forward_intermediates")
        return False

    def _weights_file(self) -> str:
        """Find the weights where they were, or by the longest end of that path that leads to a file from here.

        A container sees the host's data/net.pt as /workspace/data/net.pt. The digest tells whether it is the same.
        """
        parts = Path(str(self.weights)).parts
        ends = (Path(*parts[start:]) for start in range(len(parts)))
        if found := next((path for path in ends if os.access(path, os.R_OK)), None):
            return str(found)
        raise InputError(
            f"The backbone's weights were at {self.weights}. Put {parts[-1]} there, or in the working folder."
        )

    @cached_property
    def _network(self) -> Any:
        import timm

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        local = {"pretrained_cfg_overlay": {"file": self._weights_file()}} if self.weights else {}
        fixed = self._has_fixed_size
        size: dict[str, Any] = {"img_size": self.side} if fixed else {}
        size = {"dynamic_img_size": True} if fixed and self.tiled else size
        try:
            with torch.random.fork_rng(devices=[]):
                network = timm.create_model(
                    self.name, pretrained=True, num_classes=0, **local | size
                )
        except Exception as error:
            raise InputError(
                f"The backbone {self.name!r} cannot be loaded ({error!s:.150}). Use another "
                "timm model with --backbone NAME, a local file with --weights FILE, or --backbone pixels."
            ) from error
        digest = hashlib.sha256(f"{self.name} {self.side}".encode())
        for name, tensor in network.state_dict().items():
            # Resized position embeddings can round differently on another machine.
            if "pos_embed" not in name:
                digest.update(tensor.contiguous().numpy().tobytes())
        if self.digest not in (None, digest.hexdigest()):
            raise InputError(
                f"The weights of {self.name!r} differ from those the model was fitted with."
            )
        self.digest = digest.hexdigest()
        return network.eval().to(devices.current())

    def _inputs(self, pixels: Array) -> torch.Tensor:
        network = self._network
        device = next(network.parameters()).device
        mean, std = (
            torch.tensor(network.pretrained_cfg[key], device=device)[:, None, None]
            for key in ("mean", "std")
        )
        return (torch.tensor(pixels, device=device) / 255 - mean) / std

    @torch.inference_mode()
    def _embed(self, views: list[list[Array]]) -> list[bytes]:
        if self.tiled:
            return [each.to_bytes() for each in patches.seen(self._network, self._inputs, views)]
        try:
            features = self._network(self._inputs(np.stack([view[0] for view in views])))
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"{self.name} cannot take a side of {self.side} ({error!s:.100})."
            ) from error
        return [
            row.tobytes() for row in torch.nn.functional.normalize(features.float()).cpu().numpy()
        ]

    def _cached(
        self, images: Iterable[Image.Image], count: int, view: Callable[[Image.Image], list[Array]]
    ) -> Iterator[bytes]:
        """The cache is keyed by the pixels, so it is never stale."""
        assert self._network is not None
        # Patches are computed in bfloat16 where that is fast, and then differ a little.
        device = next(self._network.parameters()).device
        precision = " bfloat16" if self.tiled and patches.has_bfloat16(device) else " float32"
        pause = 0.3 if sys.stderr.isatty() else 15
        bar = tqdm(images, "Reading images", count, False, unit="image", mininterval=pause, delay=1)
        views = in_order(view, bar)
        size = min(max(BATCH_PIXELS // (self.tiled or self.side) ** 2, 1), MAX_BATCH)
        # The next batch is decoded and resized while the network has this one.
        for batch in ahead(iter(lambda: list(islice(views, size)), [])):
            keys = []
            for own in batch:
                shapes = [each.shape for each in own]
                digest = hashlib.sha256(f"npz {self.digest} {shapes}{precision}".encode())
                digest.update(own[-1].tobytes())
                keys.append(digest.digest())
            found = feature_cache.get(keys)
            new = {key: own for key, own in zip(keys, batch, strict=True) if key not in found}
            fresh = dict(zip(new, self._embed([*new.values()]) if new else (), strict=True))
            feature_cache.put(fresh)
            yield from ((found | fresh)[key] for key in keys)

    def seen(self, images: Iterable[Image.Image], count: int) -> Iterator[patches.Seen]:
        """Each image's features and its patches'. This needs ``tiled``."""
        step = patches.step_of(self._network)
        sides = sorted({self.side, self.tiled or self.side})
        each = self._cached(
            images, count, lambda image: [patches.tiles(image, self.side, s, step) for s in sides]
        )
        return map(patches.Seen.from_bytes, each)

    def images(self, folder: ImageFolder) -> Iterator[Image.Image]:
        return folder.images(self.tiled or self.side, self.window)

    def share_out(self, folder: ImageFolder) -> None:
        """Under torchrun, embed this rank's share of the images first. Its neighbours' are then in the cache."""
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
        if ranks > 1 and self.name != PIXELS and feature_cache.is_on():
            own = folder.paths[int(os.environ.get("LOCAL_RANK") or 0) :: ranks]
            # Any fault is met again, and reported, when the whole folder is read.
            with suppress(InputError):
                self.rows(self.images(folder.only(own)), len(own))

    def read(self, folder: ImageFolder) -> Array:
        """One row for each of the folder's readable images."""
        return self.rows(self.images(folder), len(folder.paths))

    def rows(self, images: Iterable[Image.Image], count: int) -> Array:
        """One row an image, (n, features)."""
        if self.name == PIXELS:
            return (
                np.array([square(image, self.side).ravel() for image in images], np.float32) / 255
            )
        if self.tiled:
            return np.array([each.whole for each in self.seen(images, count)])
        found = self._cached(images, count, lambda image: [square(image, self.side)])
        return np.array([np.frombuffer(each, np.float32) for each in found])
