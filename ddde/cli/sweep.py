"""``ddde sweep``: a grid of fits over seeds, side by side."""

import copy
import json
import multiprocessing
import os
import queue
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import joblib
import pandas as pd

from ddde.cli.run_folder import RunFolder
from ddde.errors import InputError, counted
from ddde.io import output
from ddde.io.arrow import from_frame
from ddde.io.files import locked, replacing

# Every cell starts from a process that has these, so that they are imported once.
PRELOADED = ["ddde.cli.fit", "ddde.cli.preflight", "ddde.cli.sweep", "torch._dynamo"]
# These options may differ when a sweep is carried on.
FREE_OPTIONS = ("seeds", "vary", "out", "resume", "overwrite", "device", "jobs")
RECORD = "sweep.json"
SUMMARY = "summary.csv"
FITS = "fits.csv"
LOG = "output.txt"


class Cell(NamedTuple):
    """One fit: a value for each varied key, a seed, and the run's folder."""

    values: dict[str, str]
    seed: int
    folder: RunFolder

    @property
    def metrics(self) -> dict[str, float]:
        return dict(json.loads(self.folder.metrics.read_text()))


def _cells(options: Namespace) -> list[Cell]:
    varied = dict(options.vary or ())
    cells = []
    for seed, *values in product(options.seeds, *varied.values()):
        chosen = dict(zip(varied, values, strict=True))
        name = ",".join(f"{key}={quote(value, safe='')}" for key, value in chosen.items())
        cells.append(Cell(chosen, seed, RunFolder(options.out / name / f"seed-{seed}")))
    return cells


def _keep_settings(options: Namespace) -> None:
    """Record what all cells share, and refuse to carry on a sweep that shared something else."""
    shared = {name: value for name, value in vars(options).items() if name not in FREE_OPTIONS}
    text = json.dumps(shared, default=str, indent=2, sort_keys=True)
    record = options.out / RECORD
    if record.exists() and record.read_text() != text and not options.overwrite:
        raise InputError(
            f"{options.out} holds a sweep with other settings; add --overwrite, or choose another -o."
        )
    for path in (options.out / SUMMARY, options.out / FITS):
        if path.exists() and not record.exists():
            raise InputError(f"This sweep would replace {path}; choose another -o.")
    with replacing(record) as scratch:
        scratch.write_text(text)


def _options_of(cell: Cell, options: Namespace, device: str) -> Namespace:
    """Return the options of the ``ddde fit`` that this cell is."""
    own = copy.copy(options)
    own.run = "fit:fit"
    own.out = cell.folder.root
    own.device = device
    own.resume = cell.folder.config.exists() and not options.overwrite
    varied = [f"--{key}={value}" for key, value in cell.values.items()]
    group = f"--wandb.group=sweep-{joblib.hash(str(options.out.resolve()))[:8]}"
    own.settings = [group, *options.settings, *varied, f"--seed_everything={cell.seed}"]
    return own


def _fit(options: Namespace, threads: int) -> None:
    """Run one cell in this process, with all its output in its folder."""
    import torch

    from ddde.cli.main import run_command

    torch.set_num_threads(threads)
    options.out.mkdir(parents=True, exist_ok=True)
    with (options.out / LOG).open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
        sys.exit(run_command(lambda: options))


def _slots(options: Namespace) -> list[str]:
    """Return the device of each process: one for each GPU, or else for each core."""
    from ddde import devices

    cards = range(devices.gpu_count() if options.device in ("auto", "cuda") else 0)
    places = [f"cuda:{index}" for index in cards] or [options.device]
    count = options.jobs or (len(places) if places[0].startswith("cuda") else joblib.cpu_count())
    return [places[slot % len(places)] for slot in range(count)]


def _run(cells: list[Cell], options: Namespace) -> None:
    """Give each cell a process of its own, so that one that crashes takes no other with it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    slots = _slots(options)[: len(cells)]
    threads = max(joblib.cpu_count() // len(slots), 1)
    free: queue.SimpleQueue[str] = queue.SimpleQueue()
    for device in slots:
        free.put(device)

    def run(cell: Cell) -> None:
        device = free.get()
        process = context.Process(target=_fit, args=(_options_of(cell, options, device), threads))
        process.start()
        process.join()
        free.put(device)
        outcome = "done" if cell.folder.metrics.exists() else f"failed; see {LOG} there"
        print(f"{cell.folder.root}: {outcome}", file=sys.stderr, flush=True)

    pool = ThreadPoolExecutor(len(slots))
    try:
        list(pool.map(run, cells))
    finally:
        pool.shutdown(cancel_futures=True)


def _fits(cells: list[Cell], out: Path) -> pd.DataFrame:
    """Return a row for each fit, with its folder inside ``out`` and its metrics."""
    rows = []
    for cell in cells:
        folder = cell.folder.root.relative_to(out).as_posix()
        rows.append(cell.values | {"seed": cell.seed, "folder": folder} | cell.metrics)
    return pd.DataFrame(rows)


def summary_of(cells: list[Cell]) -> pd.DataFrame:
    """Return a row for each setting, with each metric's mean over its seeds and the mean's standard error."""
    by_setting: dict[tuple[Any, ...], list[dict[str, float]]] = {}
    for cell in cells:
        by_setting.setdefault(tuple(cell.values.items()), []).append(cell.metrics)
    rows = []
    for setting, runs in by_setting.items():
        row = dict(setting) | {"seeds": len(runs)}
        for name, values in pd.DataFrame(runs, dtype=float).items():
            # A run's own error is over its rows, and this one is over the seeds.
            if not str(name).endswith("_stderr"):
                row |= {name: values.mean(), f"{name}_stderr": values.sem()}
        rows.append(row)
    return pd.DataFrame(rows)


def _shown(summary: pd.DataFrame) -> str:
    """Lay out the held-out metrics as mean ± standard error."""
    shown = summary.loc[:, :"seeds"].copy()
    for name in summary.columns:
        if name.startswith(("val/", "test/")) and not name.endswith("_stderr"):
            pairs = zip(summary[name], summary[f"{name}_stderr"], strict=True)
            shown[name] = [
                f"{mean:.4f} ± {error:.4f}".replace(" ± nan", "") for mean, error in pairs
            ]
    return str(shown.to_string(index=False))


def sweep(options: Namespace) -> None:
    cells = _cells(options)
    with locked(options.out):
        _keep_settings(options)
        if options.overwrite:
            for cell in cells:
                cell.folder.metrics.unlink(missing_ok=True)
        if waiting := [cell for cell in cells if not cell.folder.metrics.exists()]:
            _run(waiting, options)
        done = [cell for cell in cells if cell.folder.metrics.exists()]
        if done:
            output.write([from_frame(_fits(done, options.out))], options.out / FITS)
            summary = summary_of(done)
            output.write([from_frame(summary)], options.out / SUMMARY)
            print(_shown(summary), f"Summary: {options.out / SUMMARY}", sep="\n")
    if failed := [cell for cell in cells if cell not in done]:
        log = Path(failed[0].folder.root, LOG)
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        cause = lines[-1].removeprefix("ddde: error: ") if lines else "it left no output"
        raise InputError(f"{counted(len(failed), 'fit')} of {len(cells)} failed. In {log}: {cause}")
