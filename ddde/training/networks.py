"""The networks of one fit, with what they were built for: how they start, are stored and are finalised."""

import copy
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from ddde.constraints.collection import ConstraintSet
from ddde.density import catalogue, sizing
from ddde.density.base import Density
from ddde.density.chain import ChainDensity
from ddde.density.conditionals import Conditionals
from ddde.density.custom import OwnDensity
from ddde.density.features import Feature, Layout
from ddde.density.joint import JointDensity
from ddde.density.row_blocks import fast_arithmetic
from ddde.errors import InputError
from ddde.model.fitted import FittedModel
from ddde.schema.schema import Schema
from ddde.training import finalising
from ddde.training.averaging import AveragedNetwork
from ddde.training.conditionals import ConditionalsTraining
from ddde.training.data.custom_loaders import LoaderDataModule
from ddde.training.methods import Method
from ddde.training.paired import PairedDataModule

PATIENCE = 2


class Networks(nn.Module):
    """Empty until it has seen rows or a checkpoint, since the networks are sized to the data.

    Args:
        own: The user's ``critic`` or ``density``, if any, under that name.

    Attributes:
        density: The density under training. Its critic is what the bound trains.
        reference: A fitted mixture to blend a chain with.
        conditionals: For a table, each cell's distribution given the others.
        held_out: What a checkpoint kept of the held-out rows, valid until the weights change.
        final: The finalised density and its notes. The tuple keeps it out of the state.
    """

    def __init__(self, method: Method, own: dict[str, Any]) -> None:
        super().__init__()
        self.method = method
        self.own = own
        self.density: AveragedNetwork[Density] | None = None
        self.reference: Density | None = None
        self.conditionals: ConditionalsTraining | None = None
        self.data: Any = None
        self.schema: Schema | None = None
        self.constraints = ConstraintSet()
        self.images: dict[str, Any] | None = None
        self.held_out: Tensor | None = None
        self.final: tuple[Density, list[str]] | None = None

    @property
    def averaged(self) -> AveragedNetwork[Density]:
        if self.density is None:
            raise InputError("This module has no density yet; fit it, or give ckpt_path.")
        return self.density

    @property
    def trained(self) -> Density:
        return self.averaged.trained

    @property
    def learners(self) -> list[AveragedNetwork[Any]]:
        """The density and then any conditionals."""
        return [self.averaged, *([self.conditionals] if self.conditionals else [])]

    @property
    def own_network(self) -> nn.Module | None:
        return self.own.get("critic", self.own.get("density"))

    @property
    def needs_training(self) -> bool:
        return not (
            isinstance(self.trained, JointDensity) and self.method.settings.critic == "none"
        )

    def adopt(self, trained: Density, reference: Density | None = None) -> None:
        self.density = AveragedNetwork(trained, PATIENCE if self.method.selects else None)
        self.reference = reference

    def _start(self, data: PairedDataModule) -> None:
        critic = self.method.settings.critic
        if critic == "own" and "critic" not in self.own:
            raise InputError("critic is 'own'; pass the network itself.")
        with fast_arithmetic(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(data.seed)
            if "density" in self.own:
                self.adopt(OwnDensity(self.own["density"]))
            else:
                self.adopt(**self.method.start(data, self.own.get("critic")))
            if data.options.conditionals:
                self.conditionals = ConditionalsTraining.start(data, critic != "none")

    def prepare(self, data: PairedDataModule) -> None:
        """Build the networks for these rows, or have the rows read as the networks' own were."""
        if self.density is None:
            self._start(data)
        elif self.schema and data.schema != self.schema:
            data.follow(self.schema, self.images, constraints=self.constraints)
        self.data = data
        self.schema = data.schema
        self.constraints = data.constraints
        self.images = data.image_source
        self._size_batches()

    def _size_batches(self) -> None:
        rows, width = self.data.train.shape
        if isinstance(self.trained, ChainDensity):
            steps = sizing.chain_steps(rows, width)
        else:
            steps = sizing.schedule(rows, width).steps
        self.data.size_for(steps, bool(self.conditionals), isinstance(self.trained, JointDensity))

    def _held_out(self) -> Tensor:
        # A loader's rows may not be the held-out ones.
        has_rows = self.data is not None and not isinstance(self.data, LoaderDataModule)
        if self.held_out is not None and not has_rows:
            return self.held_out
        return finalising.evidence(self.averaged.chosen, self.reference, self.data.validation)

    # Tensors made in inference mode, as under Trainer.test, could never give a gradient.
    @torch.inference_mode(False)
    def finalise(self) -> tuple[Density, list[str]]:
        """Return the final density, normalised afresh, and notes for its user."""
        if self.final is None:
            chosen = copy.deepcopy(self.averaged.chosen).eval()
            reference = self.reference and copy.deepcopy(self.reference).eval()
            self.final = finalising.finalise(
                chosen, reference, self._held_out(), self.needs_training
            )
        return self.final

    def model(self, final: bool) -> FittedModel:
        """Return the ``final`` density, or the one that training stands at, with its schema."""
        if self.schema is None:
            raise InputError(
                "This module has no schema: fit it, or give the DataModule of a checkpoint of format 1 or 2."
            )
        density, notes = self.finalise() if final else (self.averaged.current, [])
        conditionals = self.conditionals.chosen if self.conditionals else None
        return FittedModel(
            self.schema, density, conditionals, self.constraints, notes=notes, images=self.images
        )

    def describe(self) -> dict[str, Any]:
        """Return the plain data and tensors from which :meth:`rebuild` makes the networks again."""
        assert self.schema is not None
        return {
            "features": [asdict(feature) for feature in self.trained.layout.features],
            "density": catalogue.describe(self.trained),
            "reference": self.reference and catalogue.describe(self.reference),
            "conditionals": self.conditionals and self.conditionals.trained.settings,
            "schema": self.schema.to_json(),
            "constraints": self.constraints.to_json(),
            "images": self.images,
            "held_out": self._held_out(),
        }

    def rebuild(self, description: dict[str, Any]) -> None:
        layout = Layout([Feature(**feature) for feature in description["features"]])
        reference = description["reference"] and catalogue.build(description["reference"], layout)
        self.adopt(catalogue.build(description["density"], layout, self.own_network), reference)
        settings = description["conditionals"]
        self.conditionals = settings and ConditionalsTraining(
            Conditionals(Layout(layout.features), **settings)
        )
        self.final = None
        if hasattr(self.data, "train"):
            self._size_batches()
        if description["schema"] is None:
            self.schema = self.data and self.data.schema
            return
        self.schema = Schema.from_json(description["schema"])
        self.constraints = ConstraintSet.from_json(description["constraints"])
        self.images = description["images"]
        self.held_out = description["held_out"]
        if isinstance(self.data, LoaderDataModule) and self.data.schema != self.schema:
            self.data.follow(self.schema, None)
