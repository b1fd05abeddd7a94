"""A density's life outside its training step: how it is built, stored and finalised."""

import copy
from dataclasses import asdict, dataclass
from typing import Any

import torch
from lightning.pytorch import Callback
from torch import Tensor

from ddde.density import catalogue
from ddde.density.base import Density
from ddde.density.chain import ChainDensity
from ddde.density.conditionals import Conditionals
from ddde.density.custom import OwnDensity
from ddde.density.features import Feature, Layout
from ddde.density.joint import JointDensity
from ddde.density.row_blocks import fast_arithmetic
from ddde.errors import InputError
from ddde.model.fitted import FittedModel
from ddde.preparation.learned import Learned
from ddde.preparation.prepared import PreparedTable
from ddde.training import finalising
from ddde.training.averaging import Averaging, KeepBest
from ddde.training.base_module import BaseModule
from ddde.training.data.batches import StepBatches
from ddde.training.data.custom_loaders import LoaderDataModule
from ddde.training.data.randomness import seeded
from ddde.training.methods import Method, Start
from ddde.training.paired import PairedDataModule

PATIENCE = 2


@dataclass
class Finished:
    """What belongs to the weights as they stand, and so is dropped when they are trained again.

    Attributes:
        density, notes: The finalised density, and what its user should know about it.
        held_out: What a checkpoint kept of the held-out rows, from which it is finalised.
        conditionals: A table's second stage.
    """

    density: Density | None = None
    notes: tuple[str, ...] = ()
    held_out: Tensor | None = None
    conditionals: Conditionals | None = None


def _shape_of(description: dict[str, Any]) -> list[Any]:
    """Return the part of a description that decides which tensors there are."""
    density = description["density"] | {"estimate": None}
    return [description["features"], density, description["reference"]]


class DensityModule(BaseModule):
    """Builds its density once it has seen rows or a checkpoint, since networks are sized to the data.

    Attributes:
        reference: A fitted mixture to blend a chain with.
        needs_training: False if the fitted reference is kept alone.
        data: The DataModule that it was last prepared on, which a module from a checkpoint lacks.
        learned: How its rows are read.
    """

    method: Method
    log_ema: Tensor

    def __init__(self, capture: bool, **own: Any) -> None:
        super().__init__(capture, **own)
        self.reference: Density | None = None
        self.needs_training = True
        self.data: Any = None
        self.learned: Learned | None = None
        self.finished = Finished()
        self._fitted_on: str | None = None
        self._run_state: Any = None

    @property
    def own_network(self) -> Any:
        return self.own.get("critic", self.own.get("density"))

    @property
    def is_fitting(self) -> bool:
        state = self._run_state
        return bool(state and state.fn == "fit" and state.status == "running")

    @property
    def streams(self) -> bool:
        return self.data.prepared.streamed is not None

    # Building.

    def adopt(self, start: Start) -> None:
        """Take the density to train, with one moving average for each output of its critic."""
        self.network.adopt(start.trained, averages=self.method.selects)
        self.reference = start.reference
        self.needs_training = start.needs_training
        heads = getattr(start.trained, "heads", 1)
        self.log_ema = self.log_ema.new_full((heads,), -torch.inf)

    def _start(self, prepared: PreparedTable) -> Start:
        if "density" in self.own:
            return Start(OwnDensity(self.own["density"]))
        if self.settings.critic == "own" and "critic" not in self.own:
            raise InputError("critic is 'own'; pass the network itself.")
        with fast_arithmetic(), seeded(prepared.seed):
            return self.method.start(prepared, self.own.get("critic"))

    def _start_again(self, prepared: PreparedTable) -> None:
        """Keep the trained parameters. For new rows, fit afresh what was fitted to the rows directly."""
        self.network.forget_best()
        if prepared.fingerprint["content"] == self._fitted_on:
            return
        start = self._start(prepared)
        trained = dict(self.network.trained.named_parameters())
        shapes = {name: each.shape for name, each in start.trained.named_parameters()}
        if shapes == {name: each.shape for name, each in trained.items()}:
            start.trained.load_state_dict(trained, strict=False)
        self.adopt(start)

    def prepare(self, data: PairedDataModule) -> None:
        """Build the density for these rows, or have the rows read as the density's own were."""
        if self.learned and data.prepared.schema != self.learned.schema:
            data.follow(self.learned)
        if not self.network.is_built:
            self.adopt(self._start(data.prepared))
        self.data = data
        self.seed = data.seed
        self.learned = data.prepared.learned
        self._size_batches()

    def _size_batches(self) -> None:
        self.data.for_chain = isinstance(self.network.trained, ChainDensity)
        self.data.needs_uniforms = isinstance(self.network.trained, JointDensity)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        trainer: Any = self.trainer
        self._run_state = trainer.state
        if trainer.strategy.root_device.type == "mps":
            raise InputError(
                "MPS lacks the float64 that densities are scored in; set the accelerator to cpu."
            )
        data = trainer.datamodule if isinstance(trainer.datamodule, PairedDataModule) else None
        if stage == "fit":
            self.finished = Finished()
            data = data or LoaderDataModule(trainer)
        if data is None:
            return
        if self.finished.density is not None:
            if self.learned:
                self.prepare(data)
            return
        if trainer.is_global_zero:
            self.prepare(data)
            if stage == "fit" and self._fitted_on:
                self._start_again(data.prepared)
        if trainer.world_size > 1:
            # One reference serves all ranks, since fitting it on each could round differently.
            own = (self.description(), self.state_dict()) if trainer.is_global_zero else None
            description, state = trainer.strategy.broadcast(own)
            self.rebuild(description)
            self.load_state_dict(state)
            self.prepare(data)

    # Training.

    def configure_callbacks(self) -> list[Callback]:
        if not self.method.selects:
            return []
        streams = getattr(self.trainer.datamodule, "streams", False)  # type: ignore[attr-defined]
        averaging = Averaging(buffers=self.own_network is not None)
        # A stream is gone through whole, however the sample's likelihood moves.
        return [averaging, KeepBest(None if streams else PATIENCE)]

    def on_fit_start(self) -> None:
        self.trainer.should_stop |= not (self.needs_training and self.trainable())

    def on_train_start(self) -> None:
        data = self.data
        is_inherited = type(data).train_dataloader is PairedDataModule.train_dataloader
        is_foreign = not isinstance(self.trainer.train_dataloader, StepBatches)
        if is_inherited and is_foreign and not isinstance(data, LoaderDataModule):
            raise InputError(
                "This Trainer still holds an earlier DataModule; use a new one for train_dataloaders."
            )
        self.finished = Finished()
        self._fitted_on = data.prepared.fingerprint["content"]
        super().on_train_start()

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer.training and isinstance(self.data, LoaderDataModule):
            return self.data.paired(batch, self.network.trained.layout)
        return batch

    # The result.

    def _held_out(self) -> Tensor:
        # A loader's rows may not be the held-out ones.
        has_rows = self.data is not None and not isinstance(self.data, LoaderDataModule)
        if self.finished.held_out is not None and not has_rows:
            return self.finished.held_out
        validation = self.data.prepared.validation
        return finalising.evidence(self.network.chosen, self.reference, validation)

    def _require_density(self) -> None:
        if not self.network.is_built:
            raise InputError("This module has no density yet; fit it, or give ckpt_path.")

    # Tensors made in inference mode, as under Trainer.test, could never give a gradient.
    @torch.inference_mode(False)
    def finalise(self) -> Density:
        """Return the density to keep, normalised afresh."""
        if self.finished.density is None:
            self._require_density()
            chosen = copy.deepcopy(self.network.chosen).eval()
            reference = self.reference and copy.deepcopy(self.reference).eval()
            density, notes = finalising.finalise(
                chosen, reference, self._held_out(), self.needs_training
            )
            self.finished.density = density
            self.finished.notes = tuple(notes)
        return self.finished.density

    @property
    def density(self) -> Density:
        """The finalised density if there is one, and otherwise the one that training stands at."""
        if self.finished.density is not None:
            return self.finished.density
        self._require_density()
        return self.network.current  # type: ignore[no-any-return]

    def model(self) -> FittedModel:
        """Return the density with its schema: finalised, unless training is under way."""
        if self.learned is None or self.learned.schema is None:
            raise InputError(
                "This module has no schema: fit it, or give the DataModule that it was fitted on."
            )
        density = self.density if self.is_fitting else self.finalise()
        return FittedModel(
            self.learned.schema,
            density,
            conditionals=self.finished.conditionals,
            constraints=self.learned.constraints,
            notes=[*self.finished.notes],
            images=self.learned.images,
        )

    @torch.inference_mode(False)
    def teardown(self, stage: str) -> None:
        if self.finished.density is not None:
            # Lightning moves the module back, but does not know of this part.
            self.finished.density.cpu()

    # Checkpoints.

    def _networks(self) -> dict[str, Any]:
        trained = self.network.trained
        return {
            "features": [asdict(feature) for feature in trained.layout.features],
            "density": catalogue.describe(trained),
            "reference": self.reference and catalogue.describe(self.reference),
        }

    def description(self) -> dict[str, Any]:
        assert self.learned is not None
        return {
            **self._networks(),
            **self.learned.to_json(),
            **described(self.finished.conditionals),
            "needs_training": self.needs_training,
            "fitted_on": self._fitted_on,
            "held_out": self._held_out(),
        }

    def rebuild(self, description: dict[str, Any]) -> None:
        layout = Layout([Feature(**feature) for feature in description["features"]])
        # An optimiser may already hold these parameters, so they stay if they fit.
        if not self.network.is_built or _shape_of(self._networks()) != _shape_of(description):
            trained = catalogue.build(description["density"], layout, self.own_network)
            # DDP needs the same buffers on every rank, and a started reference has its own layout.
            stored = description["reference"]
            self.adopt(Start(trained, stored and catalogue.build(stored, Layout(layout.features))))
        self.needs_training = description["needs_training"]
        self._fitted_on = description.get("fitted_on", "other rows")
        self.finished = Finished(held_out=description.get("held_out"))
        if settings := description["conditionals"]:
            self.finished.conditionals = Conditionals(Layout(layout.features), **settings)
            self.finished.conditionals.load_state_dict(description["conditional_weights"])
            self.finished.conditionals.requires_grad_(False).eval()
        if description["schema"] is not None:
            self.learned = Learned.from_json(description)
        if self.data is None:
            return
        self._size_batches()
        if description["schema"] is None:
            self.learned = self.data.prepared.learned
        elif isinstance(self.data, LoaderDataModule):
            self.prepare(self.data)


def described(conditionals: Conditionals | None) -> dict[str, Any]:
    """Return the part of a checkpoint's description that holds a table's finished conditionals."""
    return {
        "conditionals": conditionals and conditionals.settings,
        "conditional_weights": conditionals and conditionals.state_dict(),
    }
