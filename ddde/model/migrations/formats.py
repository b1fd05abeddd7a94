"""One function for each format, which takes stored data to it from the format before.

Each acts on any *record* that the project stores: a model's manifest, the description in a
checkpoint, or a DataModule's state. Before format 6 only manifests said which format they had, so the
earlier functions leave alone what is already in their form.
"""

from typing import Any

from ddde.constraints.records import gap_name
from ddde.io.arrow import name_key
from ddde.model.migrations import early_profiles
from ddde.schema.columns import UNMODELLED

Record = dict[str, Any]
NO_CONSTRAINTS: Record = {"constraints": [], "marginals": [], "rules": ""}


def to_2(record: Record) -> None:
    """Format 2 added units, and settings whose defaults give earlier models their meaning."""
    if parse_options := (record.get("schema") or {}).get("spelling"):
        parse_options["units"] = parse_options.get("units") or {}


def to_3(record: Record) -> None:
    """Format 3 gave each column its own notation. Earlier clocks have no zones, and stay as written."""
    record.setdefault("fingerprint", {})
    schema = record.setdefault("schema", None)
    if not schema or "columns" in schema:
        return
    notation = schema["spelling"]
    units = {name_key(name): unit for name, unit in notation["units"].items()}
    levels = {v["column"]: v["levels"] for v in schema["variables"] if v["type"] == "category"}
    schema["columns"] = []
    for name, kind in schema["kinds"].items():
        column = {"type": "passes", "name": name, "kind": kind, "blanks": list(notation["missing"])}
        if kind == "timestamp":
            column |= {"type": "timestamps", "date_order": notation["date_order"]}
        elif name in levels:
            column |= {"type": "categories", "padded": "\0" in "".join(levels[name])}
        elif kind not in UNMODELLED:
            unit = units.get(name_key(name))
            column |= {"type": "numbers", "decimal": notation["decimal"], "unit": unit}
        schema["columns"].append(column)


def to_4(record: Record) -> None:
    """Format 4 added a table's conditionals."""
    record.setdefault("conditionals", None)


def to_5(record: Record) -> None:
    """Format 5 added the rows' structure, rules, source formats, a profile and patches."""
    record.setdefault("profile", None)
    record.setdefault("patches", None)
    if scorer := record.get("scorer"):
        scorer.setdefault("by_density", True)
    if schema := record["schema"]:
        schema.setdefault("structure", None)
        schema.setdefault("rules", {"relations": [], "margins": []})
        schema.setdefault("styles", {})


def _rename(part: Record, old: str, new: str) -> None:
    if old in part:
        part[new] = part.pop(old)


def _constraints_of(rule: Record, names: list[str], variables: list[Record]) -> list[Record]:
    """Turn a rule over variables into constraints over fields."""
    fields = [names[index] for index in (rule["target"], *rule["sources"])]
    common = {"fields": fields, "support": rule["rows"], "compliance": rule["share"]}
    if rule["type"] == "ordering":
        return [{"kind": "inequality"} | common]
    if rule["type"] == "formula":
        own = {key: rule[key] for key in ("weights", "product", "tolerance", "remainders")}
        return [{"kind": "formula"} | common | own]
    # A missing value was a key or an answer like any other.
    entries = list(zip(rule["keys"], rule["answers"], rule["counts"], strict=True))
    table = [entry for entry in entries if None not in entry]
    excluding = [key for key, answer, _ in entries if answer is None and key is not None]
    found = []
    if table:
        columns = map(list, zip(*table, strict=True))
        lookup = dict(zip(("keys", "answers", "counts"), columns, strict=True))
        found.append({"kind": "functional dependency"} | common | lookup)
    if excluding and variables[rule["sources"][0]]["type"] == "category":
        found.append({"kind": "presence", "excluding": excluding} | common)
    if any(key is None and answer is None for key, answer, _ in entries):
        found.append({"kind": "presence"} | common)
    return found


def _schema_to_6(schema: Record) -> Record:
    """Upgrade a schema in place, and return its constraints."""
    variables = schema["variables"]
    names = [gap_name(v["column"]) if v["part"] == "since" else v["column"] for v in variables]
    rules = schema.pop("rules")
    constraints = [
        c for rule in rules["relations"] for c in _constraints_of(rule, names, variables)
    ]
    for marginal in rules["margins"]:
        marginal["field"] = names[marginal.pop("variable")]
        marginal["group"] = names[marginal["group"]] if marginal["group"] >= 0 else None
    for variable in variables:
        _rename(variable, "blanks", "has_missing")
    if schema["structure"]:
        _rename(schema["structure"], "wandering", "random_walks")
    _rename(schema, "styles", "source_formats")
    days = {column.get("day") for column in schema["columns"]}
    for column in schema["columns"]:
        _rename(column, "blanks", "missing_markers")
        source = schema["source_formats"].get(column["name"], {})
        _rename(source, "blanks", "missing_share")
        if dates := source.get("dates"):
            column["notation"] = dates.pop("form")
            if (direction := dates.pop("after")) and column["name"] not in days:
                fields = [schema["anchor"], column["name"]][::direction]
                constraints.append({"kind": "inequality", "fields": fields})
    return {"constraints": constraints, "marginals": rules["margins"], "rules": ""}


def to_6(record: Record) -> None:
    """Format 6 moved the rules out of the schema, gave columns their notation, and renamed some keys."""
    record["constraints"] = _schema_to_6(record["schema"]) if record["schema"] else NO_CONSTRAINTS
    record["sample_critic"] = None
    if record["conditionals"]:
        _rename(record["conditionals"], "blanks", "missing_levels")
    if record["profile"]:
        _rename(record["profile"], "sway", "fluctuation")
    if scorer := record.get("scorer"):
        scorer.pop("screened", None)
        scorer |= {"whole_row": None, "violation_prior": 0.01}
        has_chain = scorer.get("orders")
        scorer["kind"] = "density" if has_chain else "cells" if "smoothed" in scorer else "image"
    if parts := record.pop("parts", None):
        record["density"] = parts["trained"]
        record["reference"] = parts.get("reference")


def to_7(record: Record) -> None:
    """Format 7 split a classifier's rows by entity, and left out more of a table's rare values.

    An earlier run's digests are of rows that had those values, and can no longer be taken again.
    """
    schema = record.get("schema")
    is_manifest = "kind" in record
    marks = record.setdefault("fingerprint", {}) if is_manifest else record
    # A model of format 1 or 2 kept no digest at all.
    marks["relearn"] = is_manifest and not marks
    marks["grouped"] = False
    if schema and schema["structure"]:
        marks.pop("digest", None)
        marks.pop("content", None)


def to_8(record: Record) -> None:
    """Format 8 made a profile a list of marks, and gave photos a density for each grid of patches."""
    if patches := record.get("patches"):
        patches |= {"densities": [patches.pop("density")], "shares": [], "references": []}
    if record.get("profile"):
        record["profile"] = early_profiles.upgraded(record["profile"], record["schema"])


STEPS = {2: to_2, 3: to_3, 4: to_4, 5: to_5, 6: to_6, 7: to_7, 8: to_8}
# The tensors of a saved model that formats 6 and 8 renamed.
RENAMED_TENSORS = {
    r"^patch_": "patches.0.",
    r"^context\.habits\.": "context.baselines.",
    r"^(context\..*)\.strayed$": r"\1.deviations",
    r"^(context\..*)\.wander$": r"\1.diffusion",
    r"^context\.tails\.habit\.": "context.tails.baseline.",
}
