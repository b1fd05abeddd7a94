"""The last word on filled cells. A model cannot see every cell that a rule names, so the written ones are judged."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.io.arrow import name_key
from ddde.io.tables import Chunk

if TYPE_CHECKING:
    from ddde.constraints.rules.audit import Audit

# New values by column, indexed by position.
Cells = Mapping[str, pd.Series]


def within_the_rules(
    audit: "Audit", new: Cells, written: Callable[[Cells], pa.Table], are_copies: bool = False
) -> dict[str, pd.Series]:
    """Return the new values without those that break a stated rule. A key's leading value replaces any other.

    Args:
        written: Gives the rows with some new values in them.
        are_copies: Whether rows come several times, which would break any rule across rows.
    """
    from ddde.constraints.rules.rule import Determines

    new = dict(new)
    by_key = {name_key(name): name for name in new}
    own_name = {name: by_key.get(name_key(column)) for name, column in audit.names.items()}
    before = written({})
    rows = np.arange(len(before))
    given = audit.operands(Chunk(before, rows))
    rules = [rule for rule in audit.rules if not (are_copies and rule.spans_rows)]
    for rule in rules:
        name = own_name[rule.columns[0]]
        if isinstance(rule, Determines) and name and (target := given[rule.columns[0]]).is_text:
            source = rule.consensus(rule.evidence(given)).source[new[name].index]
            if (source >= 0).any():
                labels = np.array(target.parsed.labels, object)
                leading = labels[np.nan_to_num(target.parsed.values[source], posinf=0).astype(int)]
                new[name] = new[name].astype(object).mask(source >= 0, leading).infer_objects()

    filled = audit.operands(Chunk(written(new), rows))
    for rule in rules:
        evidence = rule.evidence(filled)
        # Of two rows that share a value, the filled one may be the first.
        violated = rule.violations(evidence) | rule.violations(evidence[::-1])[::-1]
        for name in filter(None, map(own_name.get, rule.columns)):
            new[name] = new[name][~violated[new[name].index]]
    return new
