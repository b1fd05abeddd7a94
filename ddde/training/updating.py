"""Fitting on later rows, from an earlier model and without its files.

Rows drawn from the earlier model stand in for its history. The history counts for as many rows as
the first fit had, so what is old fades at the pace at which that many new rows come.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ddde.density import em, growth
from ddde.density.base import Density
from ddde.density.blend import Blend
from ddde.density.chain import ChainDensity
from ddde.density.conditionals import Conditionals
from ddde.density.features import Layout
from ddde.density.gaussians import GaussianMixture
from ddde.density.sizing import INITIALISATION_ROWS
from ddde.errors import InputError
from ddde.history.places import NO_KEY, Locator
from ddde.history.profile import Profile
from ddde.io.tables import Table
from ddde.model.fitted import FittedModel, layout_of
from ddde.schema import styles
from ddde.schema.cells import Spelling
from ddde.schema.inference import History
from ddde.schema.revision import revised
from ddde.schema.rules import finding
from ddde.schema.structure import Structure
from ddde.schema.variables import Constant
from ddde.tasks.drawing.draw import Sampler
from ddde.training import dividing, splits
from ddde.training.conditionals import ConditionalsTraining
from ddde.training.module import DDDEModule
from ddde.training.paired import PairedDataModule, Past
from ddde.training.table_data import rows_to_fit

MIN_ROWS, MAX_DRAWN = 10, 50_000
EFFORT, EPOCHS = 0.4, 3


class LaterRows(PairedDataModule):
    """Up to a third of the new rows calibrate. The others are fitted, beside drawn ones.

    Attributes:
        as_before: The new rows, as the earlier model's values.
    """

    is_table = True

    def __init__(self, earlier: FittedModel, table: Table, spelling: Spelling, seed: int) -> None:
        super().__init__(seed=seed)
        self.earlier, self.table, self.spelling = earlier, table, spelling
        self.calibrates = earlier.calibration is not None

    def load(self) -> None:
        earlier, rng = self.earlier, np.random.default_rng([self.seed, 2])
        chunk, structure = rows_to_fit(self, self.table), earlier.schema.structure or Structure()
        history = History.following(chunk, earlier.schema, self.spelling)
        self.notes += history.notes
        rows = dividing.without_copies(history, chunk, history.readable)
        if len(rows) < MIN_ROWS:
            raise InputError(f"There are {len(rows)} rows; an update needs at least {MIN_ROWS}.")
        places = Locator(structure, history.columns, chunk, self.spelling)(chunk)
        size = min(len(rows) // 3, splits.MAX_CALIBRATION) * self.calibrates
        fitted, held_out = dividing.divide(history, structure, places, rows, size, rng)
        schema = revised(earlier.schema, {n: r.at(rows) for n, r in history.readings.items()})
        schema = replace(schema, structure=structure, last_time=history.last_time(schema))
        values = schema.values(history.readings)
        before = (
            earlier.profile.rows if earlier.profile else earlier.fingerprint.get("rows", len(rows))
        )
        count = min(before, MAX_DRAWN)
        drawn = Sampler(earlier).values(count, rng)
        for index, variable in enumerate(schema.variables):
            if isinstance(variable, Constant):
                drawn[np.isfinite(drawn[:, index]), index] = variable.value
        taken = rng.permutation(fitted)[: max(round(len(fitted) * count / before), MIN_ROWS)]
        both = np.concatenate([drawn[: round(count * len(fitted) / len(rows))], values[taken]])
        if earlier.schema.styles:
            owners = np.where(places.entities == NO_KEY, -np.arange(len(values)), places.entities)[
                taken
            ]
            schema.rules = finding.find(
                schema.variables, both, np.append(1 + np.arange(len(both) - len(taken)), owners)
            )
            schema.styles = styles.extended(
                schema.styles,
                schema.columns,
                chunk,
                history.readings,
                len(rows) / (len(rows) + before),
            )
        if self.calibrates:
            self.as_before = earlier.schema.values(history.readings)[
                rows[:: 1 + len(rows) // MAX_DRAWN]
            ]
            self.past = Past(values[rows], places.at(rows), np.searchsorted(rows, held_out))
            self.profile = replace(Profile.of(schema, both, False), rows=max(before, len(rows)))
            if earlier.profile:
                self.profile.sizes, self.profile.sway = earlier.profile.sizes, earlier.profile.sway
        self.split(schema, rng.permutation(both), values[held_out], rng)

    def fingerprint(self) -> dict[str, object]:
        """The history's weight, which the next update needs."""
        found = super().fingerprint()
        return found | {"rows": max(self.earlier.fingerprint.get("rows", 0), len(self.train) // 2)}


def _carried(
    earlier: Density, data: LaterRows, generator: torch.Generator
) -> dict[str, Density] | None:
    chain, mixture = (
        (earlier.first, earlier.second) if isinstance(earlier, Blend) else (earlier, None)
    )
    if not isinstance(chain, ChainDensity):
        return None
    new = ChainDensity(Layout(data.layout.features), **chain.settings)
    new.initialise(data.train[:INITIALISATION_ROWS], generator)
    growth.carry_chain(chain, new)
    if not isinstance(mixture, GaussianMixture):
        return {"trained": new}
    reference = em.fit_reference(
        new.layout, data.train, data.validation, data.seed, len(mixture.mean)
    )
    return {"trained": new, "reference": reference}


def continued(earlier: FittedModel, data: LaterRows) -> tuple[DDDEModule, int | None]:
    """A module that starts from the earlier weights if they fit the rows, and the epochs it then needs."""
    network, parameters = earlier.asking.network, earlier.parameters
    # Only a fit without a critic leaves its conditionals without knots.
    has_critic = network.settings["knots"] > 0
    module = DDDEModule(parameters.get("method") or "auto", critic="mlp" if has_critic else "none")
    module.earlier = earlier
    data.setup()
    if not growth.only_grew(layout_of(earlier.schema), data.layout):
        data.notes.append(
            "A column has changed its nature, as by having blanks, so the networks were fitted afresh."
        )
        return module, None
    generator = torch.Generator().manual_seed(data.seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(data.seed)
        parts = _carried(earlier.density, data, generator)
        module.adopt(parts or module.method.start(data, None))
        settings: dict[str, Any] = network.settings | {"blanks": data.schema.blank_levels}
        new = Conditionals(Layout(data.layout.features), **settings)
    new.initialise(data.train[:INITIALISATION_ROWS], generator)
    growth.carry_conditionals(network, new)
    module.conditionals = ConditionalsTraining.of(new, data)
    data.effort = EFFORT
    return module, EPOCHS if module.method.selects else None
