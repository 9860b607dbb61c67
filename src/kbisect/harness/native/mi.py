"""A gdb/MI session. pygdbmi's controller frames replies by time, so only its parser is used."""

import os
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pygdbmi.gdbmiparser import parse_response

from kbisect.harness.log import Log, collecting
from kbisect.harness.output import last_words
from kbisect.support import children, tools
from kbisect.support.errors import CannotJudge

Record = dict[str, Any]

_START = (
    *("-nx", "-q", "--interpreter=mi2", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off"),
    # Unpacking the system's debug information takes half of a session, and only the user's frames are read.
    *("-iex", "set debug-file-directory"),
    # To guess it, gdb would read all of the file that holds main, which is often a whole test framework.
    *("-iex", "set language c++"),
)


class GdbError(CannotJudge):
    pass


def find_debugger() -> str:
    return shutil.which("gdb") or shutil.which("cuda-gdb") or tools.require("gdb")


def quote(text: str) -> str:
    """As one MI argument, which no character of the text can end."""
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in os.fsencode(text)
    )
    return f'"{"".join(escaped)}"'


class Gdb:
    def __init__(self, process: subprocess.Popen[str], errors: Log, ending: ExitStack) -> None:
        self.pid: int | None = None
        self._process, self._errors, self._ending = process, errors, ending
        self._token = 0
        self._stops: deque[Record] = deque()
        self.warnings: deque[str] = deque(maxlen=8)  # the latest, still quoted

    def ask(self, command: str) -> Record:
        assert self._process.stdin
        self._token += 1
        with suppress(BrokenPipeError):  # reading tells what became of it
            os.write(self._process.stdin.fileno(), f"{self._token}{command}\n".encode())
        while (record := self._read())["token"] != self._token or record["type"] != "result":
            pass
        if record["message"] == "error":
            raise GdbError(record["payload"]["msg"])
        return record["payload"] or {}

    def console(self, command: str) -> None:
        self.ask(f"-interpreter-exec console {quote(command)}")

    def evaluate(self, expression: str, scope: str = "") -> str:
        return str(self.ask(f"-data-evaluate-expression {scope} {quote(expression)}")["value"])

    def type_of(self, expression: str, scope: str) -> str:
        return str(self.ask(f"-var-create {scope} - * {quote(expression)}")["type"])

    def number(self, expression: str) -> int:
        return int(self.evaluate(f"(unsigned long)({expression})"))

    def add_breakpoint(self, function: str, condition: str = "") -> str:
        when = f"-c {quote(condition)}" if condition else ""
        return str(self.ask(f"-break-insert -f --qualified {when} {function}")["bkpt"]["number"])

    def next_stop(self) -> Record:
        while not self._stops:
            self._read()
        return self._stops.popleft()

    def _read(self) -> Record:
        assert self._process.stdout
        # The parser never returns from a record that was cut short.
        while (line := self._process.stdout.readline()).endswith("\n"):
            if line.startswith("&"):
                self.warnings.append(line)
            if not line.lstrip("0123456789").startswith(("^", "*stopped", "=thread-group-")):
                continue
            record: Record = parse_response(line.rstrip("\n"))
            if record["message"] == "stopped":
                self._stops.append(record["payload"])
            elif record["message"] == "thread-group-started":
                self.pid = int(record["payload"]["pid"])
                self._ending.enter_context(children.tracked(self.pid))
                self._ending.callback(children.kill_group, self.pid)
            return record
        raise CannotJudge(f"gdb ended unexpectedly{self._fate()}")

    def _fate(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        status, words = self._process.returncode or 0, last_words(self._errors.read().text)
        how = f" ({signal.strsignal(-status)})" if status < 0 else f" (status {status})" if status else ""
        return f"{how}: {words}" if words else how


@contextmanager
def gdb_on(program: Path) -> Iterator[Gdb]:
    with ExitStack() as ending:
        errors = ending.enter_context(collecting())
        with errors.path.open("wb") as pipe:
            process = subprocess.Popen(
                [find_debugger(), *_START, f"--se={program}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=pipe,
                env={**os.environ, "SHELL": "/bin/sh"},
                text=True,
                errors="replace",
                start_new_session=True,
                close_fds=False,  # an MPI rank inherits its line to the launcher
            )
        ending.enter_context(process)
        ending.enter_context(children.tracked(process.pid))
        ending.callback(children.kill_group, process.pid)
        yield Gdb(process, errors, ending)
