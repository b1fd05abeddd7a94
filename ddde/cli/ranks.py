"""What a process can tell about its place in a job before any process group exists."""

import os


def _number(name: str, default: int = 0) -> int:
    return int(os.environ.get(name) or default)


def is_first() -> bool:
    return not any(map(_number, ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")))


def launched_shape() -> dict[str, int]:
    """The devices and nodes of the torchrun or srun that started this process, if one did."""
    if each := _number("LOCAL_WORLD_SIZE"):
        return {"devices": each, "num_nodes": _number("WORLD_SIZE") // each}
    if "SLURM_STEP_ID" in os.environ and (tasks := _number("SLURM_NTASKS")) > 1:
        nodes = _number("SLURM_NNODES", 1)
        return {"devices": tasks // nodes, "num_nodes": nodes}
    return {}
