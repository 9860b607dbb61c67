"""A gdb/MI session. pygdbmi's controller frames replies by time, so only its parser is used."""

import os
import shutil
import subprocess
from collections import deque
from pathlib import Path
from typing import Any

from pygdbmi.gdbmiparser import parse_response

from kbisect import children, tools
from kbisect.errors import CannotJudge

Record = dict[str, Any]

_START = ("-nx", "-q", "--interpreter=mi2", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off")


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
    def __init__(self, program: Path) -> None:
        self.pid: int | None = None
        self._token = 0
        self._stops: deque[Record] = deque()
        self._process = subprocess.Popen(
            [find_debugger(), *_START, program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "SHELL": "/bin/sh"},
            text=True,
            errors="replace",
            start_new_session=True,
            close_fds=False,  # an MPI rank inherits its line to the launcher
        )

    def close(self) -> None:
        if self.pid:
            children.kill_group(self.pid)
        self._process.kill()
        self._process.communicate()

    def ask(self, command: str) -> Record:
        assert self._process.stdin
        self._token += 1
        print(f"{self._token}{command}", file=self._process.stdin, flush=True)
        while (record := self._read())["token"] != self._token or record["type"] != "result":
            pass
        if record["message"] == "error":
            raise GdbError(record["payload"]["msg"])
        return record["payload"] or {}

    def console(self, command: str) -> None:
        self.ask(f"-interpreter-exec console {quote(command)}")

    def evaluate(self, expression: str, scope: str = "") -> str:
        return str(self.ask(f"-data-evaluate-expression {scope} {quote(expression)}")["value"])

    def number(self, expression: str) -> int:
        return int(self.evaluate(f"(unsigned long)({expression})"))

    def add_breakpoint(self, function: str, condition: str = "") -> str:
        reply = self.ask(
            f"-break-insert -f --qualified {f'-c {quote(condition)}' if condition else ''} {function}"
        )
        return str(reply["bkpt"]["number"])

    def next_stop(self) -> Record:
        while not self._stops:
            self._read()
        return self._stops.popleft()

    def _read(self) -> Record:
        assert self._process.stdout
        while line := self._process.stdout.readline():
            if not line.lstrip("0123456789").startswith(("^", "*stopped", "=thread-group-")):
                continue
            record: Record = parse_response(line.rstrip("\n"))
            if record["message"] == "stopped":
                self._stops.append(record["payload"])
            elif record["message"] == "thread-group-started":
                self.pid = int(record["payload"]["pid"])
            return record
        raise CannotJudge("gdb ended unexpectedly")
