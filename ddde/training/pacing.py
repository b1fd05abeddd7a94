"""Which of a module's networks train at a step."""

from collections.abc import Sequence
from typing import Any

from lightning.pytorch.callbacks import EarlyStopping


def must_go_on(trainer: Any) -> bool:
    """Whether the user's own minimum, or own callback, overrules the built-in patience."""
    too_early = trainer.current_epoch < (trainer.min_epochs or 0) or trainer.global_step < (
        trainer.min_steps or 0
    )
    return too_early or any(isinstance(callback, EarlyStopping) for callback in trainer.callbacks)


def turns(trainer: Any, paces: Sequence[int], learning: Sequence[bool]) -> list[int | None]:
    """For each network, its own step if it trains at this one.

    Each spreads its ``paces`` steps an epoch evenly over those of the busiest, unless the user has
    limited the steps.
    """
    share, step = trainer.limit_train_batches, trainer.global_step
    if trainer.max_steps > 0 or isinstance(share, int) or share < 1:
        paces = [1] * len(paces)
    own = [(step * pace // max(paces), (step + 1) * pace // max(paces)) for pace in paces]
    return [
        now if after > now and active else None
        for (now, after), active in zip(own, learning, strict=True)
    ]
