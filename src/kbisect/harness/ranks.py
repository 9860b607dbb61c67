"""Debugs a test that a launcher starts: every rank runs under its own gdb, and the first to fail speaks."""

import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from kbisect.engine.interfaces import Context
from kbisect.harness.log import collecting
from kbisect.harness.output import last_words
from kbisect.model import Capture, Conditions, Plan
from kbisect.support import children
from kbisect.support.defaults import DEBUGGER_SLOWDOWN
from kbisect.support.errors import CannotJudge, CannotRun, TooSlow

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
_START_SECONDS = 120  # for the launcher and gdb, and for translating kernels


# Holds one process at its failure or its end. It calls back at a failure, before anything is read.
Stopped = Callable[[Plan, Conditions, Context, Callable[[], object]], AbstractContextManager[Capture]]


def catch(stopped: Stopped, plan: Plan, conditions: Conditions, context: Context) -> Capture:
    if not (test := plan.test).launcher:
        with stopped(plan, conditions, context, lambda: None) as caught:
            return caught
    with (
        tempfile.TemporaryDirectory(dir=context.scratch, ignore_cleanup_errors=True) as name,
        collecting() as log,
    ):
        folder = Path(name)
        (folder / "task").write_bytes(pickle.dumps((stopped, plan, conditions, context)))
        command = [*test.launcher, sys.executable, "-P", "-m", __name__, name]
        deadline = time.monotonic() + context.timeout * DEBUGGER_SLOWDOWN + _START_SECONDS
        with children.running(
            command, test.directory, test.environment_over(os.environ), log.path
        ) as launcher:
            # Listing the folder makes a network file system look again.
            while launcher.poll() is None and "failed" not in os.listdir(folder):
                if time.monotonic() > deadline:
                    raise TooSlow(test, context.timeout)
                time.sleep(0.05)
        if not (answers := [*folder.glob("failed"), *sorted(folder.glob("passed-*"))]):
            raise CannotRun(f"{test.launcher[0]} ran no rank under gdb: {last_words(log.read().text)}")
        answer: Capture | CannotJudge = pickle.loads(answers[0].read_bytes())
    if isinstance(answer, CannotJudge):
        raise answer
    return answer


def _be_a_rank(folder: Path) -> None:
    rank = next((int(os.environ[name]) for name in _RANK_VARIABLES if name in os.environ), 0)
    stopped, plan, conditions, context = pickle.loads((folder / "task").read_bytes())
    is_first = False

    def claim() -> None:
        """A later rank stays stopped: if it ended, the launcher would kill the first too soon."""
        nonlocal is_first
        try:
            (folder / "first").mkdir(exist_ok=is_first)
        except FileExistsError:
            signal.pause()
        is_first = True

    def answer(name: str, result: Capture | CannotJudge) -> None:
        (draft := folder / f"draft-{rank}").write_bytes(pickle.dumps(result))
        draft.replace(folder / name)

    try:
        with stopped(plan, conditions, context, claim) as caught:
            if caught.failure:
                answer("failed", replace(caught, failure=replace(caught.failure, rank=rank)))
            else:
                answer(f"passed-{rank}", caught)
    except CannotJudge as error:
        claim()
        answer("failed", error)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _be_a_rank(Path(sys.argv[1]))
