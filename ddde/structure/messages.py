"""What ``fit`` says that it found in the training data, and did about it."""

from ddde.schema.schema import Schema
from ddde.schema.structure import Structure
from ddde.schema.variables import Category

SHOWN = 8


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - SHOWN} more" * (len(names) > SHOWN)
    return ", ".join(map(repr, names[:SHOWN])) + more


def withheld(schema: Schema) -> list[str]:
    """Name the categorical columns of which the model lacks a large share, which no drawn row will have."""
    found = schema.structure
    shares = [
        f"{each.unseen:.0%} in {each.column!r}"
        for each in schema.variables
        if isinstance(each, Category)
        and each.is_open
        and not (found and each.column in found.arrivals)
    ]
    if not shares:
        return []
    note = (
        "The model holds no category that fewer than five individuals share, so it cannot draw or "
        f"recognise those of this share of the rows: {', '.join(shares[:SHOWN])}."
    )
    if found and found.entity and schema.kinds[found.entity] == "id":
        note += (
            f" An individual is one value of {found.entity!r}. If those need no privacy, "
            f"fit with --kind '{found.entity}=category'."
        )
    return [note]


def notes(found: Structure, calibrates: bool) -> list[str]:
    by = f"by {_listed(list(found.clock))}" if found.clock else "as the file has them"
    later = f"the latest rows, {by}"
    others = f"the rows of some values of {found.entity!r}, which were held out"
    rows = {"later": later, "entities": others, "both": f"{later}, and on {others}"}.get(
        found.split
    )
    lines = [f"Calibrated on {rows}. Change this with --rows, --time-split or --entity."] * bool(
        rows and calibrates
    )
    if found.entity and calibrates:
        new = (
            "flagged, since none has come lately"
            if found.newcomers == "strange"
            else "not an anomaly"
        )
        lines.append(
            f"Rows with the same {found.entity!r} are taken for one entity's, and are also judged "
            f"against its earlier rows. A new entity is {new}."
        )
    if found.series is not None:
        each = f" for each {_listed(found.series)}" if found.series else ""
        lines.append(
            f"The rows are a series{each}, so each is judged given those before it too. "
            "--rows ordered judges each alone."
        )
    # A series judges each of its sensors by the level that it expects.
    judged = {found.entity, *found.sensors}
    for names, verb in (
        (found.advancing, "only advance"),
        (found.random_walks, "move slowly over time"),
    ):
        if names := [name for name in names if name not in judged]:
            lines.append(f"Columns that {verb} are not judged by their level: {_listed(names)}.")
    return lines
