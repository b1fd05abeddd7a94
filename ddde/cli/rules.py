"""``ddde rules``."""

import sys
from argparse import Namespace

from ddde.cli.options import prepared_of, say
from ddde.constraints.rules.export import rules_of
from ddde.errors import InputError, counted
from ddde.model import folder


def rules(options: Namespace) -> None:
    if options.table is None:
        model = folder.load(options.data)
        if model.images is not None:
            raise InputError("Rules are for tables; this model was fitted on images.")
        found = rules_of(model.schema, model.constraints, model.fingerprint.get("rows", 0))
    else:
        # This is a fit without its networks, and it keeps as little of anyone as a model does.
        prepared = prepared_of(options, "rules")
        rows = len(prepared.train) + len(prepared.validation_values)
        found = rules_of(prepared.schema, prepared.constraints, rows)
    if options.out:
        found.save(options.out)
    else:
        sys.stdout.buffer.write(found.text.encode())
    notes = options.table.notes if options.table else []
    written = f"Wrote {counted(len(found), 'rule')} to {options.out or 'standard output'}"
    say([*notes, written], options)
