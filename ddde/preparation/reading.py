"""Reading the rows that a fit will use."""

from ddde.io.tables import Chunk, Table
from ddde.model.migrations import early_runs
from ddde.preparation.learned import Learned
from ddde.schema.inference import Hints, ParsedTable

MAX_CELLS = 20_000_000


def rows_to_fit(table: Table, seed: int, streams: bool = False) -> tuple[Chunk, list[str]]:
    """Return the table's rows, or a uniform sample that fits in memory, and notes on them."""
    chunk, total = table.sample(MAX_CELLS, seed)
    notes = [*table.notes]
    if total > len(chunk.rows) and not streams:
        notes.append(f"Fitted on a random {len(chunk.rows):,} of the {total:,} rows.")
    return chunk, notes


def parse_table(chunk: Chunk, hints: Hints, learned: Learned | None) -> ParsedTable:
    """Read the rows by the run's schema or, in a new run, by what they show."""
    if learned is None:
        return ParsedTable.infer(chunk, hints)
    return early_runs.parsed_again(chunk, hints, learned.schema, learned.units)
