"""A Slurm or MPI job's share of GPUs and memory."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from kbisect.model import Cause, Remark
from kbisect.support import tools
from kbisect.support.errors import CannotJudge

_RANKS_ON_NODE = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE")
_LOCAL_RANK = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"}
_NEAR_THE_LIMIT = 0.9  # Slurm samples memory, and misses the last peak
_SECONDS = 5


def unbound_ranks(visible: int) -> Iterator[Remark]:
    """`visible` is the NVIDIA driver's count."""
    counts = (re.match(r"\d+", os.environ.get(name, "")) for name in _RANKS_ON_NODE)
    ranks = next((int(found[0]) for found in counts if found), 1)
    variable, amd = "CUDA_VISIBLE_DEVICES", os.environ.get("ROCR_VISIBLE_DEVICES")
    if not visible and amd:
        variable, visible = "ROCR_VISIBLE_DEVICES", len(amd.split(","))
    if ranks > 1 and visible > 1:
        rank = min(_LOCAL_RANK & os.environ.keys(), default="SLURM_LOCALID")
        binding = (
            "Start them with srun --gpus-per-task=1 or --gpu-bind=closest, or"
            if rank == "SLURM_LOCALID"
            else "Start them"
        )
        yield Remark(
            Cause.ENVIRONMENT,
            f"Each of the {ranks} ranks on this node sees {visible} GPUs. Unless the program picks one "
            f"by rank, they crowd onto the first, or each uses all.",
            f"{binding} through a wrapper: sh -c '{variable}=${rank} exec \"$@\"' - PROGRAM",
            f"{variable}={os.environ[variable]}" if variable in os.environ else f"{variable} is not set.",
            is_fatal=False,
        )


def memory_limit(job: str, must_exist: bool) -> Iterator[Remark]:
    """A running job is known to scontrol and sstat; one that has ended, only to the accounting."""
    accounted = _ask("sacct", "-nP", "--units=K", "-o", "State,ReqMem,MaxRSS", "-j", job)
    shown = _ask("scontrol", "-o", "show", "job", job)
    if must_exist and not (accounted or shown):
        raise CannotJudge(f"Slurm knows no job {job} here")
    rows = [line.split("|") for line in accounted.splitlines() if line.count("|") == 2]
    asked = re.search(r"TRES=\S*\bmem=([\w.]+)", shown)
    limit = _megabytes(asked[1] if asked else rows[0][1] if rows else "")
    peaks = [row[2] for row in rows]
    if shown:
        peaks += _ask("sstat", "-anP", "-o", "MaxRSS", "-j", job).split()
    used, was_killed = max(map(_megabytes, peaks), default=0), "OUT_OF_ME" in accounted + shown
    if was_killed or 0 < _NEAR_THE_LIMIT * limit <= used:
        yield Remark(
            Cause.OOM,
            f"Job {job} {'was killed at' if was_killed else 'is at'} its limit of host memory. This is "
            f"not the GPU's memory.",
            f"Ask for more: --mem={2 * max(limit, used):.0f}M, or --mem=0 for the whole node.",
            f"Its largest task was seen using {used:.0f} MB, and the job may use {limit:.0f} MB.",
        )


def _ask(*command: str) -> str:
    with suppress(CannotJudge):  # it is not installed, or does not answer
        return tools.attempt(command, seconds=_SECONDS).stdout
    return ""


def _megabytes(size: str) -> float:
    found = re.match(r"([\d.]+)([KMGT]?)", size)
    return float(found[1]) * 1024.0 ** " KMGT".index(found[2] or " ") / 2**20 if found else 0
