"""Running under SLURM, where a requeued job starts its script again."""

import os
import subprocess

from ddde.errors import InputError, counted


def launches() -> bool:
    """Whether SLURM, and not a torchrun within it, starts the ranks."""
    from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
    from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment

    return SLURMEnvironment.detect() and not TorchElasticEnvironment.detect()


def job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def was_requeued() -> bool:
    return int(os.environ.get("SLURM_RESTART_COUNT") or 0) > 0


def check_tasks(devices: int, nodes: int) -> None:
    """Lightning would wait for ever for ranks that SLURM never starts."""
    tasks = int(os.environ["SLURM_NTASKS"])
    ranks = devices * nodes
    if tasks != ranks and (ranks > 1 or "SLURM_STEP_ID" in os.environ):
        raise InputError(
            f"SLURM starts {counted(tasks, 'task')}, but --trainer.devices and num_nodes make {ranks}. "
            f"Use srun with --nodes={nodes} --ntasks-per-node={devices}, or leave those settings out."
        )
    if ranks > 1 and "SLURM_STEP_ID" not in os.environ:
        raise InputError(f"Start the {tasks} tasks with srun: srun ddde fit ...")


def requeue() -> None:
    if job := job_id():
        subprocess.run(["scontrol", "requeue", job], check=False)
