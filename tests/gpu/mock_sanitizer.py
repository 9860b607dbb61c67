"""Stands in for compute-sanitizer: runs the program on the CPU device, and logs its hazards as the tool does.

Its initcheck dies before the summary, as a tool that runs out of memory would.
"""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

from kbisect.code.toolkit import find_toolkit
from kbisect.devices.cpu.device import CpuDevice
from kbisect.model import Cause, Conditions

_CAUSES = {"racecheck": Cause.RACE, "memcheck": Cause.MEMORY, "synccheck": Cause.BARRIER}


def install(folder):
    """Gives the program. It leaves behind the stand-in for a card, which checks nothing."""
    program = folder / "compute-sanitizer"
    python = shlex.join(["env", f"PYTHONPATH={os.environ.get('PYTHONPATH', '')}", sys.executable, __file__])
    program.write_text(f'#!/bin/sh\nunset LD_PRELOAD\nexec {python} "$@"\n')
    program.chmod(0o755)
    return program


def _at(access):
    frame = access.place
    return (
        f"{frame.function}()+0x70 in {frame.file}:{frame.line}" if frame else f"{access.launch.name}()+0x70"
    )


def _lines(hazard):
    first, last = hazard.accesses[0], hazard.accesses[-1]
    if hazard.cause == Cause.RACE:
        level = "Warning" if hazard.reach == "warp" else "Error"
        yield f"{level}: Race reported between {first.action.title()} access at {_at(first)}"
        yield f"    and {last.action.title()} access at {_at(last)} [1 hazard]"
    else:
        if hazard.cause == Cause.BARRIER:
            yield "Barrier error detected. Divergent thread(s) in block."
        else:
            yield f"Invalid __{hazard.space}__ {last.action} of size {hazard.facts.size} bytes"
        yield f"    at {_at(last)}"
        yield f"    by thread ({last.thread},0,0) in block ({last.block},0,0)"
    yield ""


def _is_reported(hazard, tool, filters):
    is_seen = hazard.cause == _CAUSES.get(tool) and (tool != "racecheck" or hazard.space == "shared")
    names = [each.removeprefix("kns=") for each in filters] or [""]
    return is_seen and hazard.kernel and any(name in hazard.kernel.symbol for name in names)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--tool", choices=[*_CAUSES, "initcheck"], default="memcheck")
    parser.add_argument("--kernel-name", action="append", default=[])
    for name in ("--log-file", "--target-processes", "--strip-paths"):
        parser.add_argument(name)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    lines, status = ["COMPUTE-SANITIZER"], 255
    if options.tool in _CAUSES:
        with CpuDevice().attend(Conditions(), find_toolkit()) as session:
            status = subprocess.run(options.command, env={**os.environ, **session.environment}).returncode
            faults = session.trace().faults
        found = [each for each in faults if _is_reported(each, options.tool, options.kernel_name)]
        lines += [line for each in found for line in _lines(each)]
        is_race = options.tool == "racecheck"
        lines.append(
            f"RACECHECK SUMMARY: {len(found)} hazards displayed"
            if is_race
            else f"ERROR SUMMARY: {len(found)} errors"
        )
    log = Path(options.log_file.replace("%p", str(os.getpid())))
    log.write_text("".join(f"========= {line}".rstrip() + "\n" for line in lines))
    return status


if __name__ == "__main__":
    sys.exit(main())
