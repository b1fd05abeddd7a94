"""One column's distribution, given the rest of each row."""

from collections.abc import Mapping

import numpy as np

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.model.conditional_model import ConditionalModel, parse_values
from ddde.model.distributions import Distribution
from ddde.model.number_distribution import NumberDistribution, TimeDistribution
from ddde.schema.cells import Parsed
from ddde.schema.columns import as_modelled


def conditional(
    conditional_model: ConditionalModel, parsed_columns: Mapping[str, Parsed], name: str
) -> Distribution:
    """The parsed cells of column ``name`` must be missing.

    A time is measured from the anchor, and the anchor from the first time that keeps pace with it.
    Without one, only its hour, or else its weekday, has a distribution.
    """
    schema = conditional_model.schema
    values = schema.values(parsed_columns)
    variables = schema.variables
    own = [i for i, variable in enumerate(variables) if variable.column == name]
    paced = [i for i, variable in enumerate(variables) if variable.part == "since"]
    index = next(iter(paced + own if name == schema.anchor else own), None)
    if index is None or not variables[index].has_values:
        raise InputError(
            f"Column {name!r} ({schema.kinds[name]}) is not modelled, so it has no distribution. "
            "Fit with another kind for it."
        )
    answer = conditional_model.distribution(values, index)
    if variables[index].part != "since":
        return answer
    assert isinstance(answer, NumberDistribution)
    backwards = name == schema.anchor
    origin = as_modelled(schema.columns, parsed_columns)[
        variables[index].column if backwards else str(schema.anchor)
    ]
    start = np.where(np.isinf(origin.values), np.nan, origin.values)

    def seconds(given: Array) -> Array:
        return parse_values(schema.by_name[name], given).values

    return TimeDistribution(answer, start, -1 if backwards else 1, seconds)
