"""``model.json`` and ``weights.safetensors``: plain data and tensors, replaced as one."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from ddde.errors import InputError
from ddde.io.files import replacing
from ddde.model import migrations
from ddde.model.manifest import MANIFEST, PENDING, WEIGHTS, holds_model, require_model
from ddde.model.migrations import FORMAT


def write(folder: Path, manifest: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    for path in filter(
        Path.exists, () if holds_model(folder) else (folder / MANIFEST, folder / WEIGHTS)
    ):
        raise InputError(f"{path} is not part of a ddde model; move it, or choose another folder.")
    weights = safetensors.torch.save(
        {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    )
    header = {"ddde_format": FORMAT, "weights_sha256": hashlib.sha256(weights).hexdigest()}
    if (folder / PENDING).exists() and (folder / WEIGHTS).exists():
        _matching(folder, (folder / WEIGHTS).read_bytes(), settle=True)
    with replacing(folder / WEIGHTS) as new_weights:
        new_weights.write_bytes(weights)
        with replacing(folder / PENDING) as pending:
            pending.write_text(json.dumps(header | manifest, allow_nan=True), encoding="utf-8")
    (folder / PENDING).replace(folder / MANIFEST)


def _matching(folder: Path, weights: bytes, settle: bool = False) -> dict[str, Any] | None:
    digest = hashlib.sha256(weights).hexdigest()
    for path in filter(Path.exists, (folder / PENDING, folder / MANIFEST)):
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        if (version := manifest["ddde_format"]) > FORMAT:
            raise InputError(
                f"{folder} holds a model of format {version}, newer than {FORMAT}; upgrade ddde."
            )
        if manifest["weights_sha256"] == digest:
            if settle:
                path.replace(folder / MANIFEST)
            return manifest
    return None


@contextmanager
def opened(folder: Path) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    """Yield the manifest and the tensors; what does not fit them becomes one clear error."""
    require_model(folder)
    try:
        weights = (folder / WEIGHTS).read_bytes() if (folder / WEIGHTS).exists() else b""
        manifest = _matching(folder, weights)
        if manifest is None:
            raise InputError(f"{folder / WEIGHTS} is missing, cut short or from another model.")
        yield (
            migrations.upgraded(manifest),
            migrations.upgraded_weights(safetensors.torch.load(weights)),
        )
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{folder / MANIFEST} is damaged or not a ddde model ({error!r:.100})."
        ) from error


def prefixed(prefix: str, module: nn.Module) -> dict[str, Tensor]:
    return module.state_dict(prefix=f"{prefix}.")


def part(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {k.removeprefix(start): v for k, v in tensors.items() if k.startswith(start)}


def restore(module: nn.Module, prefix: str, tensors: dict[str, Tensor]) -> None:
    module.load_state_dict(part(prefix, tensors))
    module.eval().requires_grad_(False)


def kind(folder: Path) -> str:
    """What the folder holds: "density", "detector" or "classifier"."""
    with opened(folder) as (manifest, _):
        return str(manifest["kind"])
