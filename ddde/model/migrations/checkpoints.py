"""The state of a Lightning checkpoint from before format 7, when one module trained two networks."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch

# In order: the first four give the names of format 6.
RENAMED_STATE = {
    r"^parts\.reference\.": "networks.reference.",
    r"^parts\.": "networks.density.",
    r"^(best_likelihood|stale_checks)$": r"networks.density.\1",
    r"^conditionals\.": "networks.conditionals.",
    r"^networks\.reference\.": "reference.",
    r"^networks\.conditionals\.": "conditionals.",
    r"^networks\.(density\.)?": "network.",
}


def renamed(tensors: Mapping[str, Any], patterns: Mapping[str, str]) -> dict[str, Any]:
    def new_name(name: str) -> str:
        for pattern, replacement in patterns.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {new_name(name): tensor for name, tensor in tensors.items()}


def _take_conditionals(state: dict[str, Any]) -> dict[str, Any]:
    """Remove the conditionals from the state, and return the weights that their run had chosen."""
    names = [name for name in state if name.startswith("conditionals.")]
    own = {name.removeprefix("conditionals."): state.pop(name) for name in names}
    if not own:
        return {}
    was_checked = own["stale_checks"] >= 0 and own["best_likelihood"] > -math.inf
    prefix = "best." if was_checked else "averaged."
    return {name.removeprefix(prefix): own[name] for name in own if name.startswith(prefix)}


def upgrade_state(checkpoint: dict[str, Any]) -> None:
    """Upgrade the weights, the optimiser and the schedule in place. The description must be current."""
    description = checkpoint["ddde"]
    state = checkpoint["state_dict"] = renamed(checkpoint["state_dict"], RENAMED_STATE)
    state.setdefault("network.best_likelihood", torch.tensor(-math.inf))
    state.setdefault("network.stale_checks", torch.tensor(-1))
    description["conditional_weights"] = _take_conditionals(state)
    settings = checkpoint.get("hyper_parameters", {})
    is_joint = (description.get("density") or {}).get("kind") == "joint"
    description["needs_training"] = not (is_joint and settings.get("critic") == "none")
    if "optimizer_states" not in checkpoint:
        return

    by_epoch = "features" not in description or settings.get("method") == "paper"
    if description["conditional_weights"] or not by_epoch:
        # SOAP keeps its state otherwise now, and no optimiser holds the conditionals too.
        checkpoint["optimizer_states"] = []
    if not checkpoint["lr_schedulers"]:
        place = checkpoint["epoch"] + 1 if by_epoch else checkpoint["global_step"]
        checkpoint["lr_schedulers"] = [{"last_epoch": place, "lr_lambdas": [None]}]
    if description["conditional_weights"]:
        # An epoch had the steps of the slower network, and may now be shorter than the run had come.
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        if not progress["is_last_batch"]:
            progress["current"] = dict.fromkeys(progress["current"], 0)
