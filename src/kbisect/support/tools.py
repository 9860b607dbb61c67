"""Running the compilers and binary tools that kbisect relies on."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kbisect.support import children
from kbisect.support.defaults import DEFAULT_BUILD_TIMEOUT
from kbisect.support.errors import CannotJudge

_ROUND_SECONDS = 0.5
_MOST_OUTPUT = 256 << 20
_TELLING_LINES = 12
_ERROR = re.compile(r"\berror *:|\bfatal\b|undefined reference|\bld(\.\w+)?: (?!.*warning)")
_PACKAGES = {
    "gcc": "build-essential",
    "g++": "build-essential",
    "addr2line": "binutils",
    "c++filt": "binutils",
    "nm": "binutils",
    "ninja": "ninja-build",
}


class NeverEnds(CannotJudge):
    """A tool was stopped at its limit. It may be only slow, so that never counts against a patch."""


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
    seconds: float = DEFAULT_BUILD_TIMEOUT,
) -> subprocess.CompletedProcess[str]:
    require(str(command[0]))
    with tempfile.TemporaryFile() if stdin else open(os.devnull, "wb+") as feed:
        feed.write(os.fsencode(stdin))
        feed.seek(0)
        with (
            subprocess.Popen(
                command,
                cwd=cwd,
                # What a killed compiler leaves then goes with the run's own temporary folder.
                env={**(os.environ if env is None else env), "TMPDIR": tempfile.gettempdir()},
                stdin=feed,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=0,
            ) as process,
            children.tracked(process.pid),
        ):
            streams = _outputs(process, shlex.join(map(str, command))[:100], seconds)
    output, errors = (os.fsdecode(re.sub(rb"\r\n?", b"\n", each)) for each in streams)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def _outputs(process: subprocess.Popen[bytes], title: str, seconds: float) -> tuple[bytes, bytes]:
    """Counts rounds and not the clock, which runs on while kbisect is suspended."""
    for done in itertools.count(1):
        had_ended = process.poll() is not None
        try:
            return process.communicate(timeout=min(seconds, _ROUND_SECONDS))
        except subprocess.TimeoutExpired as so_far:
            output, errors = so_far.output or b"", so_far.stderr or b""
        if had_ended:  # a server that it started holds the pipes
            return output, errors
        if len(output) + len(errors) > _MOST_OUTPUT:
            raise NeverEnds(f"`{title}` was stopped after printing {_MOST_OUTPUT >> 20} MB.")
        if done * _ROUND_SECONDS >= seconds and process.poll() is None:
            break
    raise NeverEnds(f"`{title}` did not end in {seconds:g} s. If it is only slow, raise --build-timeout.")


def output_of(command: Sequence[str | Path], cwd: Path | None = None, stdin: str = "") -> str:
    done = attempt(command, cwd, stdin)
    if done.returncode:
        raise CannotJudge(f"{Path(command[0]).name} failed:\n{telling_lines(done.stderr)}")
    return done.stdout


def telling_lines(log: str) -> str:
    """From the first error on or, without one, the end."""
    lines = log.strip().splitlines()
    errors = (number for number, line in enumerate(lines) if _ERROR.search(line))
    start = next(errors, -_TELLING_LINES)
    return "\n".join(line[:300] for line in lines[start:][:_TELLING_LINES])


def first_error(log: str) -> str:
    return next((line for line in log.splitlines() if "error" in line), log.strip().rpartition("\n")[2])
