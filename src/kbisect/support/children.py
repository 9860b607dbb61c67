"""The processes that kbisect starts. None may outlive it: a compiler could finish a patched object."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, Protocol

INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 5
_POLL_SECONDS = 0.02


class _Process(NamedTuple):
    pid: int
    parent: int
    group: int
    start: int  # tells it from a later one of the same number


class Child(Protocol):
    """The leader of a process group. A Popen is one."""

    @property
    def pid(self) -> int: ...

    @property
    def returncode(self) -> int | None: ...

    def poll(self) -> int | None: ...

    def wait(self, timeout: float) -> object: ...

    def terminate(self) -> None: ...


class CalledOff(BaseException):
    pass


class Crew:
    """The processes of one thread's work, which another thread can end."""

    current = ContextVar["Crew | None"]("crew", default=None)

    def __init__(self) -> None:
        self._leaders: set[int] = set()
        self._is_disbanded = False

    @contextmanager
    def at_work(self) -> Iterator[None]:
        self.current.set(self)
        self._check()
        yield

    @contextmanager
    def including(self, leader: int) -> Iterator[None]:
        self._leaders.add(leader)
        try:
            self._check()
            yield
            self._check()  # what a killed process gave must not be kept
        finally:
            self._leaders.discard(leader)

    def disband(self) -> None:
        self._is_disbanded = True
        for leader in list(self._leaders):
            kill_group(leader)

    def _check(self) -> None:
        if self._is_disbanded:
            raise CalledOff


def wait_for(process: Child, seconds: float) -> None:
    """At most so long. Popen's own wait looks ever more rarely, which can double a short run."""
    if isinstance(process, subprocess.Popen) and process.returncode is None:
        with suppress(OSError, AttributeError):  # before Linux 5.3
            with open(os.pidfd_open(process.pid), "rb", buffering=0) as ending:
                (poll := select.poll()).register(ending, select.POLLIN)
                poll.poll(1000 * seconds)
            return
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def stop_marked(mark: str) -> None:
    """Ends all that has this variable in its environment, which no fork, setsid or lost parent sheds."""

    def is_marked(process: _Process) -> bool:
        try:
            return f"\0{mark}=".encode() in b"\0" + Path(f"/proc/{process.pid}/environ").read_bytes()
        except OSError:  # gone, or someone else's
            return False

    _stop(is_marked)


def _stop(is_wanted: Callable[[_Process], bool]) -> None:
    """With their descendants. First politely: make then deletes its half-written target."""
    start = time.monotonic()
    asked: set[tuple[int, int]] = set()
    while family := _family(lambda each: (each.pid, each.start) in asked or is_wanted(each)):
        waited = time.monotonic() - start
        for each in family:
            with suppress(ProcessLookupError, PermissionError):
                if waited > _GRACE_SECONDS:
                    os.kill(each.pid, signal.SIGKILL)
                elif (each.pid, each.start) not in asked:
                    os.kill(each.pid, signal.SIGTERM)
                    os.kill(each.pid, signal.SIGCONT)
            asked.add((each.pid, each.start))
        if waited > 2 * _GRACE_SECONDS:  # one that is stuck in a driver never dies
            return
        time.sleep(_POLL_SECONDS)


def _family(is_wanted: Callable[[_Process], bool]) -> list[_Process]:
    others = [each for each in _living() if each.pid != os.getpid()]
    family = {each.pid: each for each in others if is_wanted(each)}
    while more := {
        each.pid: each
        for each in others
        if each.pid not in family and (each.parent in family or each.group in family)
    }:
        family |= more
    return list(family.values())


def _living() -> Iterator[_Process]:
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, ValueError):
            state, parent, group, *rest = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
            if state not in b"ZX":
                yield _Process(int(name), int(parent), int(group), int(rest[16]))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """An interrupt takes effect at the end."""
    held: list[int] = []
    numbers = _catchable()
    handlers = [signal.signal(number, lambda got, _: held.append(got)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


@contextmanager
def remembering_interrupts() -> Iterator[Callable[[], None]]:
    """Gives a check that raises again: a library, or an error in a clean-up, can swallow an interrupt."""
    came: list[int] = []

    def check() -> None:
        if came:
            raise KeyboardInterrupt

    def interrupt(number: int, _: object) -> None:
        came.append(number)
        check()

    numbers = [each for each in _catchable() if signal.getsignal(each) is signal.default_int_handler]
    try:
        for number in numbers:
            signal.signal(number, interrupt)
        yield check
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
    check()


def _catchable() -> Sequence[signal.Signals]:
    return INTERRUPTS if threading.current_thread() is threading.main_thread() else ()


@contextmanager
def tracked(leader: int) -> Iterator[None]:
    """An exception ends the process group, and what that has started."""
    try:
        with crew.including(leader) if (crew := Crew.current.get()) else nullcontext():
            yield
    except BaseException:
        with uninterrupted():
            _stop(lambda each: each.group == leader)
        raise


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
        ended(process),
    ):
        yield process


@contextmanager
def ended(process: Child) -> Iterator[None]:
    """It and its group are gone afterwards."""
    with tracked(process.pid):
        try:
            yield
        finally:
            process.terminate()  # first politely: only a launcher can end its ranks
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            kill_group(process.pid)
