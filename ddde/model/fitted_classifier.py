"""A fitted classifier and its folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from ddde.arrays import Array
from ddde.density.critics import perceptron
from ddde.density.row_blocks import in_blocks
from ddde.errors import InputError
from ddde.model import store
from ddde.model.fitted import layout_of, standardised
from ddde.schema.schema import Schema


def classifier_network(sizes: Sequence[int], dropout: float = 0.0) -> nn.Module:
    return perceptron(sizes, lambda: nn.Sequential(nn.ReLU(), nn.Dropout(dropout)))


def network_inputs(schema: Schema, values: Array) -> Tensor:
    return layout_of(schema).network_inputs(standardised(schema, values))


@dataclass
class FittedClassifier:
    """``sizes`` are the layers of the default perceptron, or None for a user's own network."""

    plain_fields = ("classes", "sizes", "images", "fingerprint")

    schema: Schema
    classes: list[Any]
    network: nn.Module
    sizes: list[int] | None
    images: dict[str, Any] | None = None
    fingerprint: dict[str, Any] = field(default_factory=dict)

    def probabilities(self, values: Array) -> Array:
        """p(y | x), (n, classes)."""
        logits = in_blocks(self.network, network_inputs(self.schema, values), torch.device("cpu"))
        return logits.softmax(1).numpy()

    def predict(self, values: Array, every_class: bool = False) -> pd.DataFrame:
        """Each row's ``prediction`` and its ``probability``, and on request ``probability_CLASS``."""
        chances = self.probabilities(values)
        best = {
            "prediction": [self.classes[i] for i in chances.argmax(1)],
            "probability": chances.max(1),
        }
        each = {f"probability_{name}": p for name, p in zip(self.classes, chances.T, strict=True)}
        return pd.DataFrame(best | each if every_class else best)

    def save(self, folder: Path) -> None:
        manifest = {"kind": "classifier", "schema": self.schema.to_json()}
        manifest |= {name: getattr(self, name) for name in self.plain_fields}
        store.write(folder, manifest, store.prefixed("network", self.network))

    @classmethod
    def load(cls, folder: Path, network: nn.Module | None = None) -> "FittedClassifier":
        """A user's own network has to be passed in: a folder never says what code to run."""
        with store.opened(folder) as (manifest, tensors):
            if network is None and manifest["sizes"] is None:
                raise InputError(
                    f"{folder} holds your own network; pass one like it: ddde.load(path, classifier=...)."
                )
            network = classifier_network(manifest["sizes"]) if network is None else network
            store.restore(network, "network", tensors)
            plain = {name: manifest[name] for name in cls.plain_fields}
            return cls(Schema.from_json(manifest["schema"]), network=network, **plain)
