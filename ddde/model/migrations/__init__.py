"""Stored models and checkpoints of every format, upgraded as they are loaded.

Nothing outside this package asks which format something came from.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch

from ddde.errors import InputError
from ddde.model.migrations import checkpoints, early_series
from ddde.model.migrations.formats import NO_CONSTRAINTS, RENAMED_TENSORS, STEPS, Record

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


def upgraded_weights(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Return a saved model's tensors under their current names, with any series in its current form."""
    tensors = checkpoints.renamed(tensors, RENAMED_TENSORS)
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
    version = description.get(KEY, 1)
    # Before format 7, a classifier kept what it had learned of its rows in a record of its own.
    description = description | (description.get("learned") or {})
    if version == 6:
        description.setdefault("schema", None)
        description.setdefault("constraints", NO_CONSTRAINTS)
    checkpoint["ddde"] = upgraded(description)
    if version < 7:
        checkpoints.upgrade_state(checkpoint)


def data_state(checkpoint: dict[str, Any], name: str) -> Record:
    """Return the state of a checkpoint's DataModule. Format 2 kept the columns' units beside it."""
    return dict(checkpoint.get(name, {})) | {"units": checkpoint.get("units") or {}}
