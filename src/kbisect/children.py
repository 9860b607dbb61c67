"""The process groups that kbisect starts. None may outlive it: a compiler could finish a patched object."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_GRACE_SECONDS = 5

# Told of each group as it starts (a positive number) and as it ends (negative).
listeners: list[Callable[[int], None]] = []


def kill_group(leader: int, number: signal.Signals = signal.SIGKILL) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, number)


@contextmanager
def tracked(leader: int) -> Iterator[None]:
    for listener in listeners:
        listener(leader)
    try:
        yield
    except BaseException:
        kill_group(leader, signal.SIGTERM)  # make then deletes its half-written target
        raise
    finally:
        for listener in listeners:
            listener(-leader)


@contextmanager
def running(
    command: Sequence[str], directory: Path, environment: Mapping[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
        tracked(process.pid),
    ):
        try:
            yield process
        finally:
            process.terminate()  # first politely: only a launcher can end its ranks
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            kill_group(process.pid)
