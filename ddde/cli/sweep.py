"""``ddde sweep``: a grid of fits over seeds, side by side."""

import copy
import hashlib
import json
import multiprocessing
import os
import queue
import signal
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import joblib
import pandas as pd

from ddde.cli.run_folder import RunFolder
from ddde.errors import InputError, counted
from ddde.io import output
from ddde.io.arrow import from_frame
from ddde.io.files import locked, replacing
from ddde.training.configs import config_paths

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
    def record(self) -> Path:
        """Its own copy of the shared settings, as they were when it was started."""
        return self.folder.root / RECORD

    def has(self, shared: str) -> bool:
        return self.record.exists() and self.record.read_text() == shared

    def is_done(self, shared: str) -> bool:
        return self.has(shared) and self.folder.metrics.exists()


def _cells(options: Namespace) -> list[Cell]:
    varied: dict[str, list[str]] = {}
    for key, listed in options.vary or ():
        varied[key] = list(dict.fromkeys([*varied.get(key, ()), *listed]))
    cells = []
    for seed, *values in product(options.seeds, *varied.values()):
        chosen = dict(zip(varied, values, strict=True))
        name = ",".join(f"{key}={quote(value, safe='')}" for key, value in chosen.items())
        cells.append(Cell(chosen, seed, RunFolder(options.out / name / f"seed-{seed}")))
    return cells


def _shared_settings(options: Namespace) -> str:
    """Describe what all cells share, with digests of the configs and of a data file."""
    shared = {name: value for name, value in vars(options).items() if name not in FREE_OPTIONS}
    shared["digests"] = []
    for path in (*config_paths(options.config), options.data):
        if isinstance(path, Path) and path.is_file():
            with path.open("rb") as file:
                shared["digests"].append(hashlib.file_digest(file, "sha256").hexdigest())
    return json.dumps(shared, default=str, indent=2, sort_keys=True)


def _claim(options: Namespace, shared: str) -> None:
    """Record the shared settings, and refuse to carry on a sweep that shared others."""
    record = options.out / RECORD
    has_fits = any(options.out.rglob("config.yaml"))
    if record.exists() and record.read_text() != shared and has_fits and not options.overwrite:
        raise InputError(
            f"{options.out} holds a sweep with other settings or data; add --overwrite, or choose another -o."
        )
    for path in (options.out / SUMMARY, options.out / FITS):
        if path.exists() and not record.exists():
            raise InputError(f"This sweep would replace {path}; choose another -o.")
    with replacing(record) as scratch:
        scratch.write_text(shared)


def _start(cell: Cell, options: Namespace, device: str) -> Namespace:
    """Mark a cell as started, and return the options of the ``ddde fit`` that it is."""
    own = copy.copy(options)
    own.run = "fit:fit"
    own.out = cell.folder.root
    own.device = device
    # A cell that an earlier --overwrite did not reach still has the settings that it replaced.
    own.overwrite |= cell.record.exists() and not cell.has(options.shared)
    own.resume = cell.folder.config.exists() and not own.overwrite
    cell.folder.root.mkdir(parents=True, exist_ok=True)
    cell.folder.metrics.unlink(missing_ok=True)
    cell.record.write_text(options.shared)
    varied = [f"--{key}={value}" for key, value in cell.values.items()]
    group = f"--wandb.group=sweep-{joblib.hash(str(options.out.resolve()))[:8]}"
    own.settings = [group, *options.settings, *varied, f"--seed_everything={cell.seed}"]
    return own


def _fit(options: Namespace, threads: int) -> None:
    """Run one cell in this process, with all its output in its folder."""
    import torch

    from ddde.cli.main import run_command

    torch.set_num_threads(threads)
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

    running = []

    def run(cell: Cell) -> None:
        device = free.get()
        process = context.Process(target=_fit, args=(_start(cell, options, device), threads))
        process.start()
        running.append(process)
        process.join()
        free.put(device)
        outcome = "done" if cell.folder.metrics.exists() else f"not finished; see {LOG} there"
        print(f"{cell.folder.root}: {outcome}", file=sys.stderr, flush=True)

    pool = ThreadPoolExecutor(len(slots))
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        list(pool.map(run, cells))
    finally:
        signal.signal(signal.SIGTERM, handler)
        pool.shutdown(wait=False, cancel_futures=True)
        # A fit that is told to stop saves its state first.
        for process in running:
            process.terminate()
        pool.shutdown()


def _fits(cells: list[Cell], out: Path) -> pd.DataFrame:
    """Return a row for each fit, with its folder inside ``out`` and its metrics."""
    rows = []
    for cell in cells:
        folder = cell.folder.root.relative_to(out).as_posix()
        metrics = pd.Series(json.loads(cell.folder.metrics.read_text()), dtype=float).to_dict()
        rows.append(cell.values | {"seed": cell.seed, "folder": folder} | metrics)
    return pd.DataFrame(rows)


def _summary(fits: pd.DataFrame, varied: list[str]) -> pd.DataFrame:
    """Return a row for each setting, with each metric's mean over its seeds and the mean's standard error."""
    columns = {"seeds": ("seed", "size")}
    for name in fits.columns.drop([*varied, "seed", "folder"]):
        # A run's own error is over its rows, and this one is over the seeds.
        if not name.endswith("_stderr"):
            columns |= {name: (name, "mean"), f"{name}_stderr": (name, "sem")}
    settings = fits.groupby(varied or (lambda row: 0), sort=False)
    return settings.agg(**columns).reset_index(drop=not varied)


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
        options.shared = _shared_settings(options)
        _claim(options, options.shared)
        waiting = [cell for cell in cells if options.overwrite or not cell.is_done(options.shared)]
        if waiting:
            _run(waiting, options)
        done = [cell for cell in cells if cell.is_done(options.shared)]
        if done:
            fits = _fits(done, options.out)
            output.write([from_frame(fits)], options.out / FITS)
            summary = _summary(fits, [*done[0].values])
            output.write([from_frame(summary)], options.out / SUMMARY)
            print(_shown(summary), f"Summary: {options.out / SUMMARY}", sep="\n")
    if failed := [cell for cell in cells if cell not in done]:
        log = Path(failed[0].folder.root, LOG)
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        cause = lines[-1].removeprefix("ddde: error: ") if lines else "it left no output"
        raise InputError(f"{counted(len(failed), 'fit')} of {len(cells)} failed. In {log}: {cause}")
