"""``model.json`` and ``weights.safetensors``: plain data and tensors, replaced as one.

The manifest holds the digests of the weights and of ``entities.safetensors``, if there is such a file.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ddde.errors import InputError
from ddde.io.files import replacing
from ddde.model import migrations
from ddde.model.manifest import (
    ENTITIES,
    MANIFEST,
    PENDING,
    PENDING_ENTITIES,
    WEIGHTS,
    holds_model,
    require_model,
)
from ddde.model.migrations import FORMAT


def _packed(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save(
        {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write(
    folder: Path,
    manifest: dict[str, Any],
    tensors: dict[str, Tensor],
    private: Mapping[str, Tensor] | None = None,
) -> None:
    """Replace the folder's model. The ``private`` tensors go to a file that only its owner can read."""
    own = () if holds_model(folder) else (folder / MANIFEST, folder / WEIGHTS, folder / ENTITIES)
    for path in filter(Path.exists, own):
        raise InputError(f"{path} is not part of a ddde model; move it, or choose another folder.")
    if (folder / ENTITIES).exists() and not os.access(folder / ENTITIES, os.R_OK):
        raise InputError(
            f"{folder / ENTITIES} is another user's, and would be lost; choose another folder."
        )
    weights = _packed(tensors)
    entities = _packed(private) if private else None
    digests = {
        "weights_sha256": _digest(weights),
        "entities_sha256": entities and _digest(entities),
    }
    text = json.dumps(migrations.stamped(digests | manifest))
    is_unsettled = (folder / PENDING).exists() or (folder / PENDING_ENTITIES).exists()
    if (
        is_unsettled
        and (folder / WEIGHTS).exists()
        and (earlier := _matching(folder, (folder / WEIGHTS).read_bytes(), settle=True))
    ):
        _settle_entities(folder, earlier.get("entities_sha256"))
    with replacing(folder / WEIGHTS) as new_weights:
        new_weights.write_bytes(weights)
        if entities:
            with replacing(folder / PENDING_ENTITIES) as pending:
                pending.touch(0o600)
                pending.write_bytes(entities)
        with replacing(folder / PENDING) as pending:
            pending.write_text(text, encoding="utf-8")
    (folder / PENDING).replace(folder / MANIFEST)
    if entities:
        (folder / PENDING_ENTITIES).replace(folder / ENTITIES)
    else:
        (folder / ENTITIES).unlink(missing_ok=True)


def _settle_entities(folder: Path, digest: str | None) -> None:
    """Finish or undo what a killed save left of the entities' file."""
    pending = folder / PENDING_ENTITIES
    if pending.exists() and _digest(pending.read_bytes()) == digest:
        pending.replace(folder / ENTITIES)
    pending.unlink(missing_ok=True)


def _entities(folder: Path, digest: str | None) -> dict[str, Tensor]:
    """Return the model's private tensors, or none if their file is absent, another model's or another user's."""
    for name in (ENTITIES, PENDING_ENTITIES) if digest else ():
        with suppress(FileNotFoundError, PermissionError):
            if _digest(content := (folder / name).read_bytes()) == digest:
                return safetensors.torch.load(content)
    return {}


def _matching(folder: Path, weights: bytes, settle: bool = False) -> dict[str, Any] | None:
    digest = _digest(weights)
    for path in filter(Path.exists, (folder / PENDING, folder / MANIFEST)):
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        if (version := manifest[migrations.KEY]) > FORMAT:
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
        private = _entities(folder, manifest.get("entities_sha256"))
        tensors = migrations.upgraded_weights(safetensors.torch.load(weights)) | private
        # Building a network draws its initial weights, which must not move the caller's random state.
        with torch.random.fork_rng(devices=[]):
            yield migrations.upgraded(manifest), tensors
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
