"""``ddde dashboard``."""

from argparse import Namespace

from ddde.errors import InputError
from ddde.extras import with_extra
from ddde.training import tracking


def dashboard(options: Namespace) -> None:
    workspace = with_extra("dashboard", "ddde.training.dashboard").workspace(
        options.entity, options.project
    )
    if tracking.mode() != "online":
        raise InputError(
            "Saving a dashboard needs W&B online: run wandb login, and unset WANDB_MODE."
        )
    print(workspace.save().url)
