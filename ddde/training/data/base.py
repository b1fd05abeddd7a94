"""What the density's and the classifier's DataModules share."""

from typing import Any, Generic, TypeVar

from lightning.pytorch import LightningDataModule

from ddde.errors import InputError
from ddde.model import migrations
from ddde.preparation.labels import PreparedLabels
from ddde.preparation.learned import CHANGED, Learned
from ddde.preparation.prepared import PreparedTable

Prepared = TypeVar("Prepared", PreparedTable, PreparedLabels)


class RowsDataModule(LightningDataModule, Generic[Prepared]):
    """Prepares its rows once, and makes batches of them. Its state is what it learned of them.

    Attributes:
        private: Whether the rows are a user's own, and so stay out of W&B.
        read_by_one_rank: Whether the first rank reads the rows for all. A database may give each
            reader another order, and ranks would then train on each other's held-out rows.
    """

    private = True
    read_by_one_rank = False

    def __init__(self, seed: int | None = None) -> None:
        super().__init__()
        self.seed = seed or 0
        self._prepared: Prepared | None = None

    def load(self, learned: Learned | None) -> Prepared:
        """Prepare the rows, as an earlier run did if it has ``learned`` how."""
        raise NotImplementedError

    @property
    def prepared(self) -> Prepared:
        if self._prepared is None:
            self._prepared = self.load(None)
        return self._prepared

    def setup(self, stage: str = "fit") -> None:
        trainer = self.trainer
        if self.read_by_one_rank and trainer and trainer.state.status == "running":
            own = self.prepared if trainer.is_global_zero else None
            self._prepared = trainer.strategy.broadcast(own)
        else:
            self._prepared = self.prepared

    def follow(self, learned: Learned) -> None:
        """Read the rows as others were read, on which a network was built."""
        self._prepared = self.load(learned)

    def state_dict(self) -> dict[str, Any]:
        return migrations.stamped(self.prepared.fingerprint | self.prepared.learned.to_json())

    def _agrees(self, state: dict[str, Any]) -> bool:
        marks = self.prepared.fingerprint
        if "digest" not in state:
            # The number of training rows follows from the same split that a digest confirms.
            marks = {key: value for key, value in marks.items() if key != "rows"}
        return all(state.get(key, value) == value for key, value in marks.items())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Read the rows as that run did, and refuse them if they are not its rows."""
        state = migrations.upgraded(state_dict)
        learned = Learned.from_json(state)
        is_read = self._prepared is not None and learned.schema in (None, self.prepared.schema)
        if not (is_read and self._agrees(state)):
            self.follow(learned)
        if not self._agrees(state):
            raise InputError(CHANGED)
