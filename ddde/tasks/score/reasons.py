"""Which column is most to blame for a row's score, and what was expected there."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ddde import priors
from ddde.arrays import Array
from ddde.io.arrow import name_key
from ddde.io.tables import Chunk
from ddde.model.fitted import FittedModel
from ddde.schema.columns import Column, NumericColumn
from ddde.schema.reader import Reader
from ddde.schema.variables import NOVEL, UNSEEN, Category, Number, Variable
from ddde.structure.context_score import CAUSES, Evidence
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.detectors import unreadable
from ddde.tasks.errors.detectors.conditional import rough
from ddde.tasks.errors.finding import Finding
from ddde.tasks.errors.inspection import Inspection
from ddde.tasks.errors.messages import span
from ddde.tasks.errors.search import Search, mask_malformed
from ddde.tasks.score.row_scorer import RowScorer

AS_A_WHOLE = "the row is unusual as a whole"
# For each cause in a row's context, its name in a report and what was expected.
IN_CONTEXT = {
    "baseline": ("unlike its own past", "{usual} (usual for this {entity})"),
    "new": ("unknown entity", "a known {entity} (unseen category found)"),
    "higher": ("too high", "{usual} at this time (it is {value}: its level has shifted up)"),
    "lower": ("too low", "{usual} at this time (it is {value}: its level has shifted down)"),
    "erratic": ("erratic", "{usual} at this time (it is {value}, and varies more than usual)"),
    "calm": ("calm", "{usual} at this time (it is {value}, and varies less than usual)"),
    "frozen": ("frozen", "{usual} at this time (it is frozen at {value})"),
    "spike up": ("spike", "{usual} at this time (it is {value}: a spike upwards)"),
    "spike down": ("spike", "{usual} at this time (it is {value}: a spike downwards)"),
}


def inspect(scorer: RowScorer, chunk: Chunk) -> tuple[Inspection, list[Finding]]:
    """Return each row's most suspect cell, by the detectors of ``check`` that judge a row alone."""
    model = scorer.model
    assert isinstance(scorer.source, Reader)
    table = CellTable.read(chunk, scorer.source)
    malformed = mask_malformed(table, row_wise=True)
    values = scorer.without_new_levels(scorer.excused(model.schema.values(table.parsed)))[0]
    conditional_models = [model.conditional_model] if model.conditionals else []
    inspection = Inspection(
        table,
        model.schema,
        values,
        model.constraints.with_stated(model.schema),
        conditional_models,
        model=model,
        row_wise=True,
    )
    findings = Search(inspection).findings(malformed, every_row=True)
    # A cell that cannot be read flags its row, whatever else is odd.
    findings.sort(key=lambda each: each.proposal.cause != unreadable.CAUSE)
    first = {each.row: each for each in reversed(findings)}
    return inspection, [first[row] for row in range(len(table))]


def _novelty(variable: Variable, value: float) -> str:
    if math.isnan(value):
        return "never blank before"
    if isinstance(variable, Number):
        negative = variable.negative_below is not None and value < variable.negative_below
        if not negative and not (variable.whole and value % 1):
            return "over twenty times its range away"
        if negative and variable.part == "since":
            return "the two were never in this order before"
        return "never negative before" if negative else "always a whole number before"
    varied = isinstance(variable, Category) and (
        len(variable.levels) > 1 or variable.unseen > NOVEL
    )
    return "unseen category found" if varied and value == UNSEEN else "this constant has changed"


def _number(column: Column, value: float) -> str:
    """Write a number as the training data did."""
    notation = column.notation if isinstance(column, NumericColumn) else None
    return notation.format(value) if notation and math.isfinite(value) else f"{value:.12g}"


def _expected(inspection: Inspection, finding: Finding) -> str:
    proposal = finding.proposal
    if proposal.brief or proposal.value is None:
        return proposal.brief or "another value"
    column = inspection.table.columns[finding.column]
    if not isinstance(column, NumericColumn):
        return str(proposal.value)
    text = _number(column, proposal.value)
    variable = inspection.schema.variables[int(inspection.enters[finding.column].argmax())]
    is_special = not isinstance(variable, Number) or proposal.value in variable.atoms
    return text if is_special or finding.violated else f"about {text}"


def phrases(inspection: Inspection, findings: Sequence[Finding]) -> list[str]:
    """Say in a few words what was expected in each cell, and what is new or broken about it."""
    novelty = inspection.encoded.novelty
    found = []
    for finding in findings:
        row = finding.row
        text = _expected(inspection, finding)
        novel = np.flatnonzero(inspection.enters[finding.column] & (novelty[row] > 0))
        if finding.proposal.cause == unreadable.CAUSE:
            text += " (this cell cannot be read)"
        elif inspection.table.masked[row, finding.column]:
            text += f" ({finding.proposal.cause})"
        elif len(novel):
            text += f" ({_novelty(inspection.schema.variables[novel[0]], inspection.values[row, novel[0]])})"
        elif finding.violated:
            text += f" (breaks {finding.violated})"
        elif finding.probability < 3 * priors.ARBITRARY:
            text = AS_A_WHOLE
        found.append(text)
    return found


def explain(scorer: RowScorer, chunk: Chunk) -> tuple[list[str], list[str]]:
    """Return, for each row, a column's name and a phrase for what was expected in it."""
    inspection, findings = inspect(scorer, chunk)
    return [inspection.table.columns[each.column].name for each in findings], phrases(
        inspection, findings
    )


def by_rule(rule: Any, column: str, expected: str) -> tuple[str, str]:
    """Return the column and the phrase for a row that breaks a stated rule: the model's own, if they cite it."""
    own = rule.fields
    if name_key(column) not in map(name_key, own):
        return own[0], f"another value (breaks {rule.text})"
    if rule.text in expected:
        return column, expected
    return column, f"another value (breaks {rule.text})"


def _usual(variable: Variable, column: Column, value: float, anchor: str | None) -> str:
    if math.isnan(value):
        return "blank"
    if isinstance(variable, Category):
        label = variable.labels[int(value)]
        return "blank" if label is None else str(label)
    if variable.part == "since":
        return f"about {span(value, anchor)}"
    assert isinstance(variable, Number)
    return f"about {_number(column, float(rough(variable, np.array(value))))}"


def in_context(
    model: FittedModel, evidence: Evidence, values: Array
) -> tuple[list[str], list[str]]:
    """Return the same for rows that stand out against their entity's baselines or their series' past."""
    schema = model.schema
    entity = str(schema.structure and schema.structure.entity)
    columns = []
    texts = []
    for code, index, expected, row in zip(
        evidence.cause, evidence.variable, evidence.expected, values, strict=True
    ):
        cause = CAUSES[code]
        variable = schema.variables[index]
        column = schema.by_name[variable.column]
        usual = "" if cause == "new" else _usual(variable, column, expected, schema.anchor)
        value = _number(column, row[index])
        columns.append(entity if cause == "new" else variable.column)
        texts.append(IN_CONTEXT[cause][1].format(usual=usual, entity=entity, value=value))
    return columns, texts
