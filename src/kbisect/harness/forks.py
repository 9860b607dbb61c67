"""Spares a PyTorch test the seconds of its imports, by forking it from a process that has made them.

The other side is the agent's `warm` package.
"""

import atexit
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from kbisect.code import source
from kbisect.model import Test
from kbisect.support import children
from kbisect.support.decoding import read_text

_IMPORTS_TORCH = re.compile(r"^\s*(import (\w+, *)*|from )torch\b|importorskip\(.torch\b", re.M)
_OF_ONE_RUN = re.compile(r"KBISECT_|(LD_PRELOAD|CUDA_LAUNCH_BLOCKING)$")
_IMPORT_SECONDS = 120


class NeedsColdStart(Exception):
    """The run counts for nothing. The next one of this test will be no fork."""


@dataclass(frozen=True)
class _Start:
    """What a fork cannot change."""

    command: tuple[str, ...]  # up to the module or script
    directory: Path
    environment: frozenset[tuple[str, str]]
    libraries: tuple[str, ...]  # that are preloaded


class _Server:
    def __init__(self, start: _Start, environment: Mapping[str, str]) -> None:
        self.start = start
        self._folder = tempfile.TemporaryDirectory(prefix="kbisect-", ignore_cleanup_errors=True)
        self._line, theirs = socket.socketpair()
        # The session's folder lasts for one run, so the server needs its own link to the device's runtime.
        session = environment["KBISECT_RUN"]
        for library in map(Path, environment["LD_PRELOAD"].split()):
            if library.parent == Path(session):
                Path(self._folder.name, library.name).symlink_to(library.resolve())
        own = {
            "LD_PRELOAD": environment["LD_PRELOAD"].replace(session, self._folder.name),
            "KBISECT_RUN": self._folder.name,
            "KBISECT_AGENT": self._folder.name,
            "KBISECT_FORKS": str(theirs.fileno()),
        }
        with theirs:
            self._process = subprocess.Popen(
                start.command,
                cwd=start.directory,
                env={**environment, **own},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # Python notes what kind of file it is, and a run's is a pipe
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def reply(self, seconds: float | None) -> int | None:
        """Nothing if it has not come in time. Raises ConnectionError if the server has ended."""
        text = b""
        if not select.select([self._line], [], [], seconds)[0]:
            return None
        while not text.endswith(b"\n"):
            if not (letter := self._line.recv(1)):
                raise ConnectionError
            text += letter
        return int(text)

    def fork(self, test: Test, environment: Mapping[str, str], log: Path) -> "Fork | None":
        request = {
            "command": test.command,
            "arguments": test.command[len(self.start.command) :],
            "directory": os.path.abspath(test.directory),
            "environment": {name: value for name, value in environment.items() if _OF_ONE_RUN.match(name)},
            "log": str(log),
        }
        with suppress(ConnectionError):
            self._line.sendall(json.dumps(request).encode() + b"\n")
            if (pid := self.reply(_IMPORT_SECONDS) or 0) > 0:
                return Fork(pid, self)
        return None

    def close(self) -> None:
        with self._line, self._process, self._folder:
            self._process.kill()


@dataclass
class Fork:
    """Stands in for a Popen."""

    pid: int
    _server: _Server
    returncode: int | None = None
    is_orphan: bool = False

    def poll(self) -> int | None:
        return self.wait(0)

    def wait(self, timeout: float | None) -> int | None:
        if self.returncode is None:
            try:
                self.returncode = self._server.reply(timeout)
            except ConnectionError:
                self.returncode, self.is_orphan = -signal.SIGKILL, True
        return self.returncode

    def terminate(self) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)


@dataclass
class _Servers:
    latest: _Server | None = None  # no other stays, since each is large
    useless: set[_Start] = field(default_factory=set)
    cold_programs: set[Path] = field(default_factory=set)

    def fork(self, test: Test, environment: Mapping[str, str], log: Path) -> Fork | None:
        start = _start_of(test, environment)
        if start in self.useless or test.program in self.cold_programs:
            return None
        if self.latest and self.latest.start == start and (fork := self.latest.fork(test, environment, log)):
            return fork
        self.close()
        with suppress(OSError):  # a cold start will say what is wrong
            self.latest = server = _Server(start, environment)
            if server.reply(_IMPORT_SECONDS) == 0 and (fork := server.fork(test, environment, log)):
                return fork
        self.close()
        self.useless.add(start)
        return None

    def close(self) -> None:
        server, self.latest = self.latest, None
        if server:
            server.close()


_servers = _Servers()
atexit.register(_servers.close)


@contextmanager
def forked(test: Test, environment: Mapping[str, str], log: Path) -> Iterator[Fork | None]:
    """Nothing if the test is to start cold."""
    # A real driver's state does not survive a fork, so this is only for the CPU device.
    pays = (
        "KBISECT_RUN" in environment and test.interpreter and not test.launcher and _uses_torch(test.program)
    )
    if not pays or not (fork := _servers.fork(test, environment, log)):
        yield None
        return
    try:
        with children.ended(fork):
            yield fork
        fork.wait(None)
    except BaseException:
        _servers.close()  # its next reply may still be about this run
        raise
    if fork.is_orphan or Path(environment["KBISECT_AGENT"], "cold").exists():
        _servers.cold_programs.add(test.program)
        raise NeedsColdStart


def _start_of(test: Test, environment: Mapping[str, str]) -> _Start:
    libraries = (os.path.realpath(each) for each in environment["LD_PRELOAD"].split())
    lasting = frozenset(each for each in environment.items() if not _OF_ONE_RUN.match(each[0]))
    return _Start(
        tuple(test.command[: 2 if test.is_script else 3]), test.directory, lasting, tuple(libraries)
    )


@cache
def _uses_torch(program: Path) -> bool:
    files = source.files_under([program], (".py",)) if program.is_dir() else [program]
    return any(_IMPORTS_TORCH.search(read_text(file)) for file in files)
