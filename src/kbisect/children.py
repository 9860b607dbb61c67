"""The process groups that kbisect starts. None may outlive it: a compiler could finish a patched object."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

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
