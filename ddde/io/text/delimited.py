"""Lines of text as rows of cells, split by whatever they agree on."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from ddde.errors import InputError
from ddde.io.cell_patterns import VALUES, usual_look
from ddde.io.text import fixed_width, separators
from ddde.io.text.grid import Grid, Row

HEAD_LINES = 500
QUOTED = re.compile(r'"[^"\n]*"')


def _whole(lines: Iterable[str]) -> Iterator[Row]:
    for number, cells in separators.separated(",", False, lines):
        yield number, [",".join(cells)] if cells else []


def grid_of(lines: Callable[[], Iterator[str]]) -> Grid:
    """Split by whatever most lines agree on and gives a header. ``lines`` starts from the top."""
    head = list(islice(lines(), HEAD_LINES))
    if sum("\0" in line for line in head) > len(head) / 2 and "\0" in head[0]:
        raise InputError("This is not text. If it is, name its encoding with --encoding.")
    unquoted = QUOTED.sub("", "".join(head))
    found = {
        each: separators.splitter_for(head, each)
        for each in separators.SEPARATORS
        if each in unquoted
    }
    ranked = sorted((each for each in found if found[each][0]), key=lambda each: -found[each][0])
    splitters = [
        (" ", fixed_width.splitter_for(head)),
        *((each, found[each][1]) for each in ranked),
    ]
    errors = []
    for separator, splitter in splitters:
        try:
            if splitter:
                grid = Grid(lambda split=splitter: split(lines()), separator)  # type: ignore[misc]
                grid.is_csv = splitter is separators.AS_CSV.get(separator)
                return grid
        except InputError as error:
            errors.append(error)
    # Under one name, 1,5 is a number.
    if errors and (usual_look(head) not in VALUES or any(each in head[0] for each in ranked)):
        raise errors[-1]
    return Grid(lambda: _whole(lines()))
