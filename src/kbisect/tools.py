"""Running the compilers and binary tools that kbisect relies on."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from kbisect.errors import CannotJudge

_PACKAGES = {"gcc": "build-essential", "g++": "build-essential", "addr2line": "binutils", "c++filt": "binutils", "nm": "binutils", "ninja": "ninja-build"}


def require(tool: str) -> str:
    if path := shutil.which(tool):
        return path
    raise CannotJudge(f"{tool} is not installed. On Debian or Ubuntu: sudo apt install {_PACKAGES.get(tool, tool)}")


def attempt(
    command: Sequence[str | Path], cwd: Path | None = None, stdin: str = "", env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    require(str(command[0]))
    return subprocess.run(command, cwd=cwd, input=stdin, env=env, capture_output=True, text=True, errors="surrogateescape")


def output_of(command: Sequence[str | Path], cwd: Path | None = None, stdin: str = "") -> str:
    done = attempt(command, cwd, stdin)
    if done.returncode:
        raise CannotJudge(f"{Path(command[0]).name} failed:\n{last_lines(done.stderr)}")
    return done.stdout


def last_lines(text: str, count: int = 12) -> str:
    return "\n".join(line[:300] for line in text.strip().splitlines()[-count:])
