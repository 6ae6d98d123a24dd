"""Recognises a process that torchrun, DeepSpeed's launcher or Slurm started as a rank."""

import os
import re

RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE")
# Below Linux's ephemeral ports.
FIRST_PORT, PORTS = 20_000, 10_000


def under_launcher() -> bool:
    """Under `srun`, also sets the variables that the other launchers do."""
    if "RANK" not in os.environ and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        _adopt_slurm()
    return all(name in os.environ for name in RANK_VARIABLES)


def is_first_rank() -> bool:
    """Or no rank at all."""
    return os.environ.get("RANK", "0") == "0"


def first_host(hosts: str) -> str:
    """Of a Slurm host list: `gpu[07-09,12],spare` starts with `gpu07`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).partition(",")[0]


def _adopt_slurm() -> None:
    env = os.environ
    # With --gpus-per-task, each task sees its own GPU only.
    has_own_gpu = "gres/gpu" in env.get("SLURM_TRES_PER_TASK", "") or "SLURM_GPUS_PER_TASK" in env
    env.update(
        RANK=env["SLURM_PROCID"],
        LOCAL_RANK="0" if has_own_gpu else env["SLURM_LOCALID"],
        WORLD_SIZE=env["SLURM_STEP_NUM_TASKS"],
    )
    env.setdefault("MASTER_ADDR", first_host(env["SLURM_STEP_NODELIST"]))
    step = 16 * int(env["SLURM_JOB_ID"]) + int(env.get("SLURM_STEP_ID", 0))
    env.setdefault("MASTER_PORT", str(FIRST_PORT + step % PORTS))
    env.setdefault("OMP_NUM_THREADS", env.get("SLURM_CPUS_PER_TASK", "1"))
