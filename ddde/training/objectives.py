"""An objective of the user's own, in place of the bound or the likelihood."""

from typing import Any

from torch import Tensor


class Objective:
    """Subclass this, and pass an instance to :class:`~ddde.DDDEModule` as ``objective``."""

    def __call__(
        self, module: Any, density: Any, rows: Tensor, uniform: Tensor
    ) -> dict[str, Tensor]:
        """Return the values to log under ``train/``. The first of them is maximised.

        Args:
            module: The :class:`~ddde.DDDEModule`, with its ``log_ema`` buffer and its ``bound``.
            rows, uniform: Standardised rows (N_D, d), and uniforms (N_U, d + 1) for a joint critic.
        """
        raise NotImplementedError
