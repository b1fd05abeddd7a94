"""``ddde dashboard``."""

import hashlib
import os
from argparse import Namespace
from pathlib import Path

import wandb

from ddde.errors import InputError
from ddde.extras import with_extra
from ddde.io.files import cache_folder, replacing
from ddde.training import tracking


def _remembered(options: Namespace) -> Path:
    """Return the file that holds the view's URL. W&B's public interface cannot look a view up by its name."""
    key = f"{os.environ.get('WANDB_BASE_URL')} {options.entity}/{options.project}"
    return cache_folder() / f"dashboard-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def dashboard(options: Namespace) -> None:
    views = with_extra("dashboard", "ddde.training.dashboard")
    if tracking.mode() != "online":
        raise InputError(
            "Saving a dashboard needs W&B online: run wandb login, and unset WANDB_MODE."
        )
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    note = _remembered(options)
    known = note.read_text() if note.exists() else None
    try:
        url = views.saved(options.entity, options.project, options.url or known)
    except (ValueError, wandb.Error) as error:
        advice = f" If that view was deleted, remove {note}." if known and not options.url else ""
        raise InputError(f"W&B did not save the view: {str(error).rstrip('.')}.{advice}") from error
    with replacing(note) as scratch:
        scratch.write_text(url)
    print(url)
