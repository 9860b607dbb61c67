"""kbisect's side of its agent in a Python test: how it gets there, and what it tells."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kbisect.model import Failure, Frame, Stack
from kbisect.support import cache

AGENT = Path(__file__).with_name("python") / "agent"

_COMPILE_ERRORS = ("CompileException", "TypingError", "NvvmError", "SyntaxError", "IndentationError")
_DUMPED_FRAME = re.compile(r'^  File "(/.*\.py)", line (\d+) in (.*)$', re.M)


@dataclass(frozen=True)
class Account:
    """What a Python test told of itself."""

    failure: Failure | None = None
    exception: str | None = None  # the name of its class
    does_not_compile: bool = False
    why_unchecked: str | None = None


def agent_environment(folder: Path) -> dict[str, str]:
    return {
        "KBISECT_AGENT": str(folder),
        "PYTHONPATH": os.pathsep.join(filter(None, (str(AGENT), os.environ.get("PYTHONPATH")))),
        "CUPY_CACHE_DIR": str(cache.root() / "cupy"),
        # Bytecode goes by whole seconds, so one trial could be given another's.
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def read_account(folder: Path) -> Account:
    failure, counts = (
        json.loads(path.read_text()) if path.exists() else None
        for path in (folder / "failure.json", folder / "counts.json")
    )
    if failure:
        return Account(_failure(failure), failure["exception"], failure["exception"] in _COMPILE_ERRORS)
    if counts and not counts["passed"]:
        return Account(
            why_unchecked=f"every test was skipped ({counts['skipped'][0]})"
            if counts["skipped"]
            else "no test ran"
        )
    return Account()


def _stack(places: list[Any]) -> Stack:
    return tuple(Frame(*place) for place in places)


def dumped_stack(output: str) -> Stack:
    """The user's frames in what Python prints as it dies of a signal."""
    dump = output.rpartition("Current thread 0x")[2].partition("\n\n")[0]
    frames = (Frame(function, file, int(line)) for file, line, function in _DUMPED_FRAME.findall(dump))
    return tuple(
        frame for frame in frames if not re.search(r"/lib/python[\d.]+/|/python/agent/", frame.file or "")
    )


def _failure(fields: dict[str, Any]) -> Failure:
    stack = _stack(fields["stack"])
    return Failure(
        fields["kind"],
        fields["message"],
        stack[fields["level"]] if stack else None,
        fields["expression"],
        fields["values"],
        fields["unreadable"],
        fields["sizes"],
        stack,
        fields["test_case"],
        ordinal=fields["ordinal"],
        shows_all_operands=bool(fields["values"]) and not fields["unreadable"],
    )
