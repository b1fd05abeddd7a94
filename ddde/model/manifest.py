"""The files that make a folder a model's. Nothing here imports torch."""

from pathlib import Path

from ddde.errors import InputError

MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"
# Two files cannot be replaced at once. The new manifest waits under this name while the weights
# are replaced, so that whenever a save is killed, one of the two manifests matches the weights.
PENDING = "model.json.new"
# What is known of single entities, and the digests of texts and rows.
# Only its owner may read it, and a model works without it.
ENTITIES = "entities.safetensors"
PENDING_ENTITIES = "entities.safetensors.new"


def holds_model(folder: Path) -> bool:
    manifests = filter(Path.is_file, (folder / PENDING, folder / MANIFEST))
    return any(b'"ddde_format"' in path.read_bytes() for path in manifests)


def _why_empty(folder: Path) -> str:
    if folder.is_file():
        return "it is a file, and the model's folder comes first"
    if (folder / "config.yaml").exists():
        return f"its run did not finish. Carry on with ddde fit -o {folder} --resume"
    return f"there is no {MANIFEST}" if folder.exists() else "there is no such folder"


def require_model(folder: Path) -> None:
    if not (folder / MANIFEST).is_file() and not (folder / PENDING).is_file():
        raise InputError(f"{folder} holds no model: {_why_empty(folder)}.")
