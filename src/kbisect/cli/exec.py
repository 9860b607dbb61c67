import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click

from kbisect.cli.options import schedule_option, seed_option
from kbisect.device import Conditions
from kbisect.device.cpu.device import CpuDevice
from kbisect.errors import CannotJudge
from kbisect.project.build import detect_build
from kbisect.project.side_ptx import DoesNotCompile, SidePtx
from kbisect.project.toolkit import find_toolkit
from kbisect.python.environment import toolkit_for
from kbisect.report.terminal import print_hazards


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option(
    "--check",
    type=click.Choice(["all", "none"]),
    default="all",
    show_default=True,
    help="Look for hazards, or only run.",
)
@schedule_option
@seed_option
@click.option(
    "--notes", is_flag=True, help="Also list what is no fault: NaN and Inf births, same-value writes."
)
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    check: str, schedule: str | None, seed: int, notes: bool, program: str, arguments: tuple[str, ...]
) -> int:
    """Run a CUDA program on the CPU device, and list its hazards."""
    found = shutil.which(program) or shutil.which(program, path=".")
    if not found:
        raise CannotJudge(f"{program} is not a program that can be run")
    path = Path(found).absolute()
    with _device_for(path).attend(Conditions(schedule or "ascending", seed, check == "all")) as session:
        status = subprocess.run([path, *arguments], env={**os.environ, **session.environment}).returncode
        trace = session.trace()
    if session.has_told_hazards:
        trace = replace(trace, hazards=())
    print_hazards(trace.hazards, notes)
    if trace.refusal:
        raise CannotJudge(trace.refusal)
    if trace.faults and (check == "all" or status):
        return 1
    return 128 - status if status < 0 else status


def _device_for(program: Path) -> CpuDevice:
    """With PTX from the sources, if they are current: it has lines, and may be the only PTX."""
    if re.match(r"python[\d.]*$|pytest$", program.name):
        return CpuDevice(
            toolkit_for(str(program.with_name("python") if program.name == "pytest" else program))
        )
    build = detect_build(program, Path.cwd()) if program.is_relative_to(Path.cwd()) else None
    side = SidePtx(build.recipes if build else [])
    with suppress(DoesNotCompile):
        side.refresh()
    is_current = all(
        path.stat().st_mtime <= program.stat().st_mtime for unit in side.units for path in unit.inputs
    )
    if not is_current:
        click.echo(
            f"kbisect: {program.name} is older than its sources, "
            "so it runs without their line numbers. Rebuild it.",
            err=True,
        )
    return CpuDevice(find_toolkit(build.nvcc if build else None), side if is_current else None)
