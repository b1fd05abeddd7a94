"""A user's own density, made to meet the contract."""

from torch import Generator, Tensor, nn

from ddde.density.base import Density
from ddde.errors import InputError


class OwnDensity(Density):
    """Gives it float32 rows, as training does, where scoring would give float64."""

    def __init__(self, inner: nn.Module) -> None:
        if not isinstance(inner, Density):
            raise InputError("density must be a ddde.density.base.Density.")
        super().__init__(inner.layout)
        self.inner = inner

    def log_prob(self, x: Tensor) -> Tensor:
        return self.inner.log_prob(x.float()).to(x.dtype)

    def column_log_probs(self, x: Tensor) -> Tensor:
        """Equal shares, if it defines only ``log_prob``."""
        if type(self.inner).column_log_probs is Density.column_log_probs:
            return (self.log_prob(x) / x.shape[1]).expand(1, x.shape[1], -1)
        return self.inner.column_log_probs(x.float()).to(x.dtype)

    def sample(self, count: int, generator: Generator) -> Tensor:
        return self.inner.sample(count, generator)
