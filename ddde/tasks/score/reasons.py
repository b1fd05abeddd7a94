"""Which column is most to blame for a row's score, and what was expected there."""

import math
from collections.abc import Sequence

import numpy as np

from ddde import priors
from ddde.io.tables import Chunk
from ddde.model.fitted import FittedModel
from ddde.schema.columns import NumericColumn
from ddde.schema.reader import Reader
from ddde.schema.variables import UNSEEN, Category, Number, Variable
from ddde.structure.context_score import VIEWS, Evidence
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.detectors import unreadable
from ddde.tasks.errors.detectors.conditional import rough
from ddde.tasks.errors.finding import Finding
from ddde.tasks.errors.inspection import Inspection
from ddde.tasks.errors.messages import span
from ddde.tasks.errors.search import Search, mask_malformed
from ddde.tasks.score.row_scorer import RowScorer

AS_A_WHOLE = "the row is unusual as a whole"
# For each view, its cause and what was expected.
IN_CONTEXT = {
    "baseline": ("against habit", "{usual} (usual for this {entity})"),
    "spike": ("spike", "{usual} (a spike, after the rows before)"),
    "shift": ("shifted level", "{usual} (its level has shifted)"),
    "change": ("sudden change", "{usual} (its level has shifted)"),
    "frozen": ("frozen", "a change (frozen for {rows:,.0f} rows)"),
    "new": ("unknown entity", "a known {entity} (unseen category found)"),
}


def inspect(scorer: RowScorer, chunk: Chunk) -> tuple[Inspection, list[Finding]]:
    """Return each row's most suspect cell, by the detectors of ``check`` that judge a row alone."""
    model = scorer.model
    assert isinstance(scorer.source, Reader)
    table = CellTable.read(chunk, scorer.source)
    malformed = mask_malformed(table, row_wise=True)
    values = scorer.excused(model.schema.values(table.parsed))
    conditional_models = [model.conditional_model] if model.conditionals else []
    inspection = Inspection(
        table,
        model.schema,
        values,
        model.constraints,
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
            return "far beyond all its drift"
        return "never negative before" if negative else "always a whole number before"
    many_levels = isinstance(variable, Category) and value == UNSEEN and len(variable.levels) > 1
    return "unseen category found" if many_levels else "this constant has changed"


def _expected(inspection: Inspection, finding: Finding) -> str:
    proposal = finding.proposal
    if proposal.brief or proposal.value is None:
        return proposal.brief or "another value"
    column = inspection.table.columns[finding.column]
    if not isinstance(column, NumericColumn):
        return str(proposal.value)
    text = column.notation.format(proposal.value) if column.notation else f"{proposal.value:.12g}"
    variable = inspection.schema.variables[int(inspection.enters[finding.column].argmax())]
    is_special = not isinstance(variable, Number) or proposal.value in variable.atoms
    return text if is_special or finding.violated else f"about {text}"


def phrases(inspection: Inspection, findings: Sequence[Finding]) -> list[str]:
    """Say in a few words what was expected in each cell, and what is new or broken about it."""
    novelty = inspection.schema.encode(inspection.values).novelty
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


def _usual(variable: Variable, value: float, anchor: str | None) -> str:
    if math.isnan(value):
        return "blank"
    if isinstance(variable, Category):
        label = variable.labels[int(value)]
        return "blank" if label is None else str(label)
    if variable.part == "since":
        return f"about {span(value, anchor)}"
    assert isinstance(variable, Number)
    return f"about {float(rough(variable, np.array(value))):.12g}"


def in_context(model: FittedModel, evidence: Evidence) -> tuple[list[str], list[str]]:
    """Return the same for rows that stand out against their entity's baselines or their series' past."""
    schema = model.schema
    entity = str(schema.structure and schema.structure.entity)
    columns = []
    texts = []
    for view, index, value in zip(evidence.view, evidence.variable, evidence.expected, strict=True):
        name = VIEWS[view]
        variable = schema.variables[index]
        usual = "" if name in ("new", "frozen") else _usual(variable, value, schema.anchor)
        columns.append(entity if name == "new" else variable.column)
        texts.append(IN_CONTEXT[name][1].format(usual=usual, entity=entity, rows=value))
    return columns, texts
