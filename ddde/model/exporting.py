"""Writing a density of numbers as a program that runs without this package."""

import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.extras import with_extra
from ddde.io.files import replacing
from ddde.model.fitted import FittedModel
from ddde.model.log_density import LogDensity

CHECKED_ROWS = 500
TRACED_ROWS = 7
MOST_DIFFERENCE = 1e-3


def _as_pt2(program: Any, path: Path, names: list[str]) -> Callable[[Array], Array]:
    """Save the program, and return what runs the saved file."""
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files={"columns.json": json.dumps(names)})
    with path.open("rb") as file:
        module = torch.export.load(file).module()
    return lambda rows: module(torch.as_tensor(rows)).numpy()


def _as_onnx(program: Any, path: Path, names: list[str]) -> Callable[[Array], Array]:
    """Save the program, and return what runs the saved file."""
    runtime = with_extra("export", "onnxruntime")
    translations = with_extra("export", "ddde.model.onnx_translations")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    converted: Any = torch.onnx.export(
        program,
        input_names=["rows"],
        output_names=["log_density"],
        custom_translation_table=translations.TABLE,
        verbose=False,
    )
    converted.model.metadata_props["columns"] = json.dumps(names)
    path.write_bytes(converted.model_proto.SerializeToString())
    session = runtime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda rows: session.run(None, {"rows": rows})[0]


def export(model: FittedModel, path: Path) -> float:
    """Write a ``.pt2`` or an ``.onnx`` file, and return its largest difference from the model.

    The file is written only if it agrees with the model on rows that the model draws, one with a gap.
    """
    module = LogDensity(model)
    drawn = module.density.sample(CHECKED_ROWS, torch.Generator().manual_seed(0))
    rows = model.schema.decode(drawn.cpu().double().numpy())
    rows[0, 0] = np.nan
    save = _as_onnx if path.suffix.lower() == ".onnx" else _as_pt2
    with replacing(path) as scratch, warnings.catch_warnings(action="ignore"), torch.no_grad():
        # A file keeps the rows that it was traced on, so they are no one's.
        example = (module.centre.repeat(TRACED_ROWS, 1),)
        shapes = ({0: torch.export.Dim("n")},)
        program = torch.export.export(module, example, dynamic_shapes=shapes)
        # Each node would otherwise name the source files, with their paths, that it was traced from.
        for part in program.graph_module.modules():
            for node in part.graph.nodes:
                node.meta.pop("stack_trace", None)
        run = save(program, scratch, module.names)
        difference = float(np.abs(run(rows) - model.log_density(rows)).max())
        if not difference <= MOST_DIFFERENCE:
            raise InputError(
                f"The exported program differs from the model by {difference:.2g}, so it was not written."
            )
    return difference
