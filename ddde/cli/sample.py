"""``ddde sample``."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ddde.cli.options import parse_options_of, say, table_of
from ddde.constraints.rules import audit_of, check_columns
from ddde.errors import InputError, counted
from ddde.io import output
from ddde.io.arrow import from_frame, is_text
from ddde.io.tables import Table, open_table
from ddde.model import folder
from ddde.model.fitted import FittedModel
from ddde.schema.columns import NumericColumn
from ddde.schema.inference import Hints
from ddde.schema.reader import Reader
from ddde.schema.schema import Schema
from ddde.structure import messages
from ddde.tasks.sampling import conditions
from ddde.tasks.sampling.completion import completions
from ddde.tasks.sampling.sampler import Sampler

DEFAULT_ROWS = 1000


def _as_text(drawn: pa.Table, schema: Schema) -> pa.Table:
    """Write the drawn numbers and times in the notation of the fitted file."""
    for position, (name, cells) in enumerate(zip(drawn.column_names, drawn.columns, strict=True)):
        column = schema.by_name.get(name)
        numbers = isinstance(column, NumericColumn) and column.notation and not is_text(cells.type)
        if column and (numbers or pa.types.is_timestamp(cells.type)):
            drawn = drawn.set_column(position, name, pa.array(column.format(cells.to_pandas())))
    return drawn


def _drawn(model: FittedModel, given: Table | None, options: Namespace) -> Iterator[pa.Table]:
    sampler = Sampler(model)
    rng = np.random.default_rng(options.seed)
    typed = bool(options.out) and options.out.suffix.lower() in (".parquet", ".xlsx")
    if given:
        parts = completions(sampler, given, parse_options_of(options), options.n or 1, rng, typed)
    else:
        where = conditions.parsed(options.where or [], model.schema)
        parts = map(from_frame, sampler.frames(options.n or DEFAULT_ROWS, rng, where, typed))
    for part in parts:
        yield part if typed else _as_text(part, model.schema)


def _unkept_rules(model: FittedModel, written: Table) -> list[str]:
    """A rule on an id or on free text, which are made up or left blank, may be beyond the sampler."""
    audit = audit_of(model.rules, next(written.chunks()), Hints(), model.schema.columns)
    breaches = audit.of(written.chunks()) if audit else ()
    return [f"The drawn rows do not keep the rule that {rule.text}." for rule, _ in breaches]


def sample(options: Namespace) -> None:
    model = folder.load(options.folder)
    check_columns(options.rules, model.schema)
    model.for_job((options.n or DEFAULT_ROWS) * len(model.schema.variables))
    model = model.under(options.rules)
    if options.report:
        from ddde.reports import sample_page
        from ddde.tasks.sampling import fidelity

        if model.images is not None:
            raise InputError("The report is for tables.")
        real = Reader(model.schema, table_of(options), parse_options_of(options))
        fidelity.check_enough(real, options.n or DEFAULT_ROWS)

    given = options.given and open_table(options.given, options.encoding, options.sheet)
    sizes = []
    first: list[pa.Table] = []

    def noted(part: pa.Table) -> pa.Table:
        sizes.append(len(part))
        if not first:
            first.append(part)
        return part

    output.write(map(noted, _drawn(model, given, options)), options.out)
    lines = _unkept_rules(model, Table.of(first[0])) if model.rules else []
    lines += messages.withheld(model.schema)
    lines += given.notes if given else []
    what = counted(sum(sizes), "row") + ("" if model.images is None else " of image features")
    lines.append(f"Wrote {what} to {options.out or 'standard output'}")
    if options.report:
        compared = fidelity.Fidelity.of(model, real, Reader(model.schema, Table.of(first[0])))
        sample_page.write(options.report, options.data.name, compared)
        lines = [*compared.summary(), *real.notes, *lines]
    say(lines, options, options.report)
