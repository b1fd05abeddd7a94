"""Stored models and checkpoints of every format, upgraded as they are loaded.

Nothing outside this package asks which format something came from.
"""

import copy
import re
from collections.abc import Mapping
from typing import Any

import torch

from ddde.errors import InputError
from ddde.model.migrations import early_series
from ddde.model.migrations.formats import RENAMED_STATE, RENAMED_TENSORS, STEPS, Record

FORMAT = max(STEPS)
KEY = "ddde_format"
CONTEXT = "context."


def stamped(record: Record) -> Record:
    """Mark a record as being in the current format."""
    return {KEY: FORMAT} | record


def upgraded(record: Record) -> Record:
    """Return a manifest, a checkpoint's description or a DataModule's state in the current format."""
    version = record.get(KEY, 1)
    if version > FORMAT:
        raise InputError(f"This was saved in format {version}, newer than {FORMAT}; upgrade ddde.")
    record = copy.deepcopy(record) if version < FORMAT else record
    for step in range(version + 1, FORMAT + 1):
        STEPS[step](record)
    return record | {KEY: FORMAT}


def _renamed(tensors: Mapping[str, Any], patterns: Mapping[str, str]) -> dict[str, Any]:
    def new_name(name: str) -> str:
        for pattern, replacement in patterns.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {new_name(name): tensor for name, tensor in tensors.items()}


def upgraded_weights(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Return a saved model's tensors under their current names, with any series in its current form."""
    tensors = _renamed(tensors, RENAMED_TENSORS)
    if not any(name.endswith(".step_unit") for name in tensors):
        return tensors
    names = [name for name in tensors if name.startswith(CONTEXT)]
    arrays = {name.removeprefix(CONTEXT): tensors.pop(name).numpy() for name in names}
    upgraded = early_series.upgraded(arrays)
    return tensors | {CONTEXT + name: torch.as_tensor(each) for name, each in upgraded.items()}


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Upgrade a Lightning checkpoint's description and state in place."""
    # A classifier's checkpoint of format 1 or 2 has its sizes at the top.
    description = checkpoint.get("ddde") or {"sizes": checkpoint.get("sizes")}
    if KEY not in description:
        checkpoint["state_dict"] = _renamed(checkpoint["state_dict"], RENAMED_STATE)
        if learned := description.get("learned"):
            description = description | {"learned": upgraded(learned)}
    checkpoint["ddde"] = upgraded(description)
