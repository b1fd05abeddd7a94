"""Images as rows: unit-length features from a frozen timm model, or raw pixels."""

import hashlib
import logging
import os
import sqlite3
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm.auto import tqdm

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.image_files import ImageFolder, square

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
PIXELS = "pixels"
MAX_PIXEL_SIDE = 40
BATCH = 32


def cache_file() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ddde"
    return Path(os.environ.get("DDDE_CACHE") or default) / "features.sqlite"


@dataclass
class Backbone:
    """How images become rows.

    Attributes:
        name: A timm model's name, or "pixels".
        weights: A local weights file for that model, in place of the download.
        side: Images are resized to this many pixels square.
        digest: Of the weights that a model was fitted with. Other weights are refused.
        window: The levels of 16-bit and float images that count as black and as white.
    """

    name: str = DEFAULT_BACKBONE
    weights: str | None = None
    side: int = 224
    digest: str | None = None
    window: list[float] | None = None

    @classmethod
    def chosen(cls, name: str, weights: str | None, side: int | None) -> "Backbone":
        side = side or (32 if name == PIXELS else 224)
        if name == PIXELS and side > MAX_PIXEL_SIDE:
            raise InputError(
                f"Raw pixels are limited to a side of {MAX_PIXEL_SIDE}; use a backbone."
            )
        return cls(name, weights and str(Path(weights).resolve()), side)

    @cached_property
    def _network(self) -> Any:
        import timm

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        local = {"pretrained_cfg_overlay": {"file": self.weights}} if self.weights else {}
        # Transformers are built for one input size; convolutional networks take any.
        fixed = getattr(timm.get_pretrained_cfg(self.name.split(".")[0]), "fixed_input_size", False)
        size: dict[str, Any] = {"img_size": self.side} if fixed else {}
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
        return network.eval().to("cuda" if torch.cuda.is_available() else "cpu")

    @torch.inference_mode()
    def _embed(self, squares: Array) -> Array:
        network, device = self._network, next(self._network.parameters()).device
        mean, std = (
            torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
        )
        features = network(((torch.as_tensor(squares) / 255 - mean) / std).to(device))
        return torch.nn.functional.normalize(features.float()).cpu().numpy()

    def read(self, folder: ImageFolder) -> Array:
        """One row for each of the folder's readable images."""
        return self.rows(folder.images(self.side, self.window), len(folder.paths))

    def rows(self, images: Iterable[Image.Image], count: int) -> Array:
        """One row an image, (n, features). The cache is keyed by the pixels, so it is never stale."""
        if self.name == PIXELS:
            return (
                np.array([square(image, self.side).ravel() for image in images], np.float32) / 255
            )
        assert self._network is not None
        progress = tqdm(
            images,
            "Reading images",
            count,
            unit="image",
            leave=False,
            mininterval=0.3 if sys.stderr.isatty() else 15,
        )
        squares = (square(image, self.side) for image in progress)
        cache_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        rows: list[Array] = []
        with closing(sqlite3.connect(cache_file(), timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, row BLOB)")
            while batch := list(islice(squares, BATCH)):
                rows += self._cached(batch, cache)
        return np.array(rows)

    def _cached(self, squares: list[Array], cache: sqlite3.Connection) -> list[Array]:
        keys = [
            hashlib.sha256(f"{self.digest}".encode() + each.tobytes()).digest() for each in squares
        ]
        found = dict(
            cache.execute(
                f"SELECT * FROM features WHERE key IN ({','.join('?' * len(keys))})", keys
            )
        )
        if new := {key: each for key, each in zip(keys, squares, strict=True) if key not in found}:
            fresh = dict(
                zip(
                    new,
                    (row.tobytes() for row in self._embed(np.stack([*new.values()]))),
                    strict=True,
                )
            )
            with cache:
                cache.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", fresh.items())
            found |= fresh
        return [np.frombuffer(found[key], np.float32) for key in keys]
