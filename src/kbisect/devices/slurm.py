"""Makes each run a Slurm job."""

from __future__ import annotations

import math
import re
import signal
import time
from collections import deque
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kbisect.devices.sbatch import sbatch_options
from kbisect.engine.interfaces import T
from kbisect.model import Cause
from kbisect.support import children, tools
from kbisect.support.defaults import DEBUGGER_SLOWDOWN
from kbisect.support.errors import CannotJudge, Obstacle

if TYPE_CHECKING:
    from submitit import Job

_ENDED = re.compile(
    r"COMPLETED|FAILED|CANCELLED|TIMEOUT|OUT_OF_MEMORY|NODE_FAIL|PREEMPTED|BOOT_FAIL|DEADLINE"
)
_OUT_OF_MEMORY = re.compile(r"OUT_OF_MEMORY|oom[-_ ]kill|exceeded .*memory limit", re.I)
_OUT_OF_TIME = re.compile(r"TIMEOUT|DUE TO TIME LIMIT")
_SLOWEST_POLL, _LONG_WAIT, _FILE_SYSTEM_LAG = 10, 30, 60  # seconds


class Slurm:
    def __init__(
        self, options: str, width: int, timeout: float, scratch: Path, say: Callable[[str], object]
    ) -> None:
        try:
            import submitit
        except ImportError:
            raise CannotJudge("--slurm needs submitit: pip install 'kbisect[slurm]'") from None
        tools.require("sbatch")
        self._width, self._say = width, say
        self._executor = submitit.SlurmExecutor(scratch / "jobs", max_num_timeout=0)
        self._executor.update_parameters(
            job_name="kbisect",
            time=math.ceil(timeout * DEBUGGER_SLOWDOWN / 60) + 2,
            use_srun=False,  # the test's own launcher gets the allocation
            stderr_to_stdout=True,
            # submitit's usual warning signal would end a test that srun started.
            additional_parameters={"signal": "CONT@0", "no-requeue": True, **sbatch_options(options)},
        )

    def __call__(self, task: Callable[[], T], count: int) -> Generator[T, None, None]:
        jobs: deque[Job[T | CannotJudge]] = deque()
        try:
            for left in range(count, 0, -1):
                while len(jobs) < min(left, self._width):
                    self._submit(task, jobs)
                result = self._result(jobs[0])
                jobs.popleft()
                if isinstance(result, CannotJudge):
                    raise result
                yield result
        finally:
            if jobs:
                tools.attempt(["scancel", *(job.job_id for job in jobs)])
                # One that is still running holds the test's file, which the next build must write.
                for job in jobs:
                    _await_end(job, lambda _: None, _LONG_WAIT)

    def _submit(self, task: Callable[[], T], jobs: deque[Job[T | CannotJudge]]) -> None:
        from submitit.core.utils import FailedJobError

        # An interrupt between sbatch and the list would leave a job that nobody cancels.
        try:
            with children.uninterrupted():
                jobs.append(self._executor.submit(_in_job, task))
        except FailedJobError as error:
            raise CannotJudge(f"Slurm refuses the job: {str(error).strip()}") from None

    def _result(self, job: Job[T]) -> T:
        state = _await_end(job, self._say, math.inf)
        deadline = time.monotonic() + (_FILE_SYSTEM_LAG if state == "COMPLETED" else 0)
        while not job.paths.result_pickle.exists() and time.monotonic() < deadline:
            time.sleep(1)
        log = job.paths.stdout.read_text(errors="replace") if job.paths.stdout.exists() else ""
        words = "; ".join(
            [
                f"job {job.job_id} {state}",
                *re.findall(r"^(?:\[.*?\] |slurmstepd\S*: )error: (.*)", log, re.M)[:2],
            ]
        )
        if _OUT_OF_MEMORY.search(words):
            raise Obstacle(
                Cause.OOM,
                f"Slurm killed the test for its memory ({words}).",
                "Ask for more, as in --slurm='--mem=32G', or check the sizes that it computes.",
            )
        if _OUT_OF_TIME.search(words):
            raise Obstacle(
                Cause.HANG,
                f"Slurm killed the test at its time limit ({words}).",
                "If it is only slow, raise --time in --slurm. With a --timeout below a third of that, "
                "kbisect shows where it is stuck.",
            )
        if state not in ("COMPLETED", "") or not job.paths.result_pickle.exists():
            last = log.strip().rpartition("\n")[2]
            raise Obstacle(
                Cause.ENVIRONMENT,
                f"The Slurm job gave no result ({words}). {last}".strip(),
                "Its node must see the project, and the Python that runs kbisect, "
                "at the same paths as this one.",
            )
        return job.result()


def _await_end(job: Job[Any], say: Callable[[str], object], patience: float) -> str:
    """By squeue, since a cluster need not keep accounts. Empty if Slurm has forgotten the job."""
    start, has_said = time.monotonic(), False
    while True:
        done = tools.attempt(["squeue", "--noheader", "--states=all", "--format=%T %r", "--jobs", job.job_id])
        state, _, reason = done.stdout.strip().partition(" ")
        is_forgotten = not state and (not done.returncode or "Invalid job id" in done.stderr)
        if is_forgotten or _ENDED.match(state) or (waited := time.monotonic() - start) > patience:
            return state
        if waited > _LONG_WAIT and state in ("PENDING", "") and not has_said:
            say(f"Waiting for Slurm job {job.job_id}: {reason or done.stderr.strip()}")
            has_said = True
        time.sleep(min(0.3 + waited / 10, _SLOWEST_POLL))


def _in_job(task: Callable[[], T]) -> T | CannotJudge:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # submitit ignores it
    try:
        return task()
    except CannotJudge as error:
        return error
