"""What ``fit`` says that it found in the training data, and did about it."""

from ddde.schema.structure import Structure

SHOWN = 8


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - SHOWN} more" * (len(names) > SHOWN)
    return ", ".join(map(repr, names[:SHOWN])) + more


def notes(found: Structure, calibrates: bool) -> list[str]:
    by = f"by {_listed(list(found.clock))}" if found.clock else "as the file has them"
    later = f"the latest rows, {by}"
    others = f"values of {found.entity!r} that were kept out of the fit"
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
            f"A known {found.entity!r} is also judged against its own earlier rows; a new one is {new}."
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
