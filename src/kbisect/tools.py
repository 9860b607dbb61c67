"""Running the compilers and binary tools that kbisect relies on."""

import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from kbisect import children
from kbisect.errors import CannotJudge

_PACKAGES = {
    "gcc": "build-essential",
    "g++": "build-essential",
    "addr2line": "binutils",
    "c++filt": "binutils",
    "nm": "binutils",
    "ninja": "ninja-build",
}


def require(tool: str) -> str:
    if path := shutil.which(tool):
        return path
    raise CannotJudge(
        f"{tool} is not installed. On Debian or Ubuntu: sudo apt install {_PACKAGES.get(tool, tool)}"
    )


def attempt(
    command: Sequence[str | Path],
    cwd: Path | None = None,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    require(str(command[0]))
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
            errors="surrogateescape",
            process_group=0,
        ) as process,
        children.tracked(process.pid),
    ):
        output, errors = process.communicate(stdin)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def output_of(command: Sequence[str | Path], cwd: Path | None = None, stdin: str = "") -> str:
    done = attempt(command, cwd, stdin)
    if done.returncode:
        raise CannotJudge(f"{Path(command[0]).name} failed:\n{telling_lines(done.stderr)}")
    return done.stdout


def telling_lines(log: str, count: int = 12) -> str:
    """From the first error on or, without one, the end."""
    lines = log.strip().splitlines()
    start = next(
        (
            number
            for number, line in enumerate(lines)
            if re.search(r"\berror:|\bfatal\b|undefined reference", line)
        ),
        -count,
    )
    return "\n".join(line[:300] for line in lines[start:][:count])


def first_error(log: str) -> str:
    return next((line for line in log.splitlines() if "error" in line), log.strip().rpartition("\n")[2])
