"""One program for all of these tests, and a way to watch what kbisect uses as it runs."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from support import compile_program

SOURCE = Path(__file__).with_name("unruly.cu")

# getrusage would count the compilers and gdb too.
_TELLS_ITS_PEAK = """
import atexit, sys
atexit.register(lambda: sys.stderr.writelines(line for line in open("/proc/self/status") if "VmHWM" in line))
from kbisect.cli import main
main()
"""


@cache
def _built():
    folder = tempfile.TemporaryDirectory()
    return folder, compile_program(SOURCE, Path(folder.name))


def unruly_in(folder, name="unruly"):
    """With no way to rebuild it, which saves the trials."""
    folder.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(_built()[1], folder / name))


def line_of(marker):
    return next(number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if marker in line)


@dataclass
class Measured:
    report: dict
    memory: int  # megabytes
    disk: int


def measured(project, *arguments):
    unruly_in(project.root)
    (scratch := project.root.with_name("scratch")).mkdir()
    command = [sys.executable, "-c", _TELLS_ITS_PEAK, "run", "--device", "cpu", "unruly", "--"]
    environment, disk, start = {**os.environ, "TMPDIR": str(scratch)}, 0, time.monotonic()
    with subprocess.Popen(
        [*command, *map(str, arguments)],
        cwd=project.root,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while process.poll() is None:
            with suppress(FileNotFoundError):
                disk = max(disk, sum(each.lstat().st_size for each in scratch.rglob("*")))
            time.sleep(0.05)
        errors = process.stderr.read()
    assert process.returncode == 1 and "Traceback" not in errors, errors
    assert disk, "the temporary files were not seen"
    memory = int(errors.split()[-2]) >> 10
    print(f"{arguments}: {memory} MB of memory, {disk >> 20} MB of disk, {time.monotonic() - start:.0f} s")
    return Measured(
        json.loads(next(project.root.glob(".kbisect/*/report.json")).read_text()), memory, disk >> 20
    )


def processes_of(program):
    found = []
    for link in Path("/proc").glob("[0-9]*/exe"):
        with suppress(OSError):
            found += [link.parent.name] * (link.readlink() == program)
    return found


def refusal(done, status=125):
    """The one line in which kbisect gave up. Progress may come before it."""
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert "Traceback" not in done.stderr
    line = done.stderr.splitlines()[-1]
    assert line.startswith("kbisect: "), done.stderr
    return line
