"""Stated rules: the constraints that a user writes, or has written, in a YAML file.

The SQL parser and DuckDB take a while to import and most runs have no rules, so other packages come in by the
functions here.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ddde.io.tables import Chunk
from ddde.schema.columns import Column
from ddde.schema.inference import Hints
from ddde.schema.schema import Schema

if TYPE_CHECKING:
    from ddde.constraints.rules.audit import Audit
    from ddde.constraints.rules.file import Rules


@lru_cache(8)
def parsed(text: str) -> "Rules | None":
    """Return the rules that a model keeps, if it has any. They are parsed when they are first used."""
    if not text:
        return None
    from ddde.constraints.rules.file import Rules

    return Rules(text, "The model's rules", is_stored=True)


def audit_of(
    rules: Any, sample: Chunk, hints: Hints, known: Sequence[Column] = ()
) -> "Audit | None":
    """Prepare to judge a file by any rules, as :class:`~ddde.constraints.rules.audit.Audit` does."""
    if rules is None:
        return None
    from ddde.constraints.rules.audit import Audit
    from ddde.constraints.rules.file import Rules

    return Audit(Rules.of(rules), sample, hints, known)


def check_columns(rules: Any, schema: Schema) -> None:
    """Refuse any rules that a model's own rows could not be judged by."""
    if rules is not None:
        blanks = pa.table({name: pa.nulls(1, pa.string()) for name in schema.by_name})
        audit_of(rules, Chunk(blanks, np.arange(1)), Hints(), schema.columns)
