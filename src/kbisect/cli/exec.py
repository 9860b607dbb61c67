import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kbisect.cli.ci import CiFiles, ci_options
from kbisect.cli.options import FILE_NAME, schedule_options
from kbisect.cli.output import say

if TYPE_CHECKING:
    from kbisect.devices.cpu.device import CpuDevice


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option(
    "--check",
    type=click.Choice(["all", "none"]),
    default="all",
    show_default=True,
    help="Look for hazards, or only run.",
)
@schedule_options
@ci_options
@click.option(
    "--notes", is_flag=True, help="Also list what is no fault: NaN and Inf births, same-value writes."
)
@click.argument("program", type=FILE_NAME)
@click.argument("arguments", nargs=-1, type=FILE_NAME)
def command(
    check: str,
    schedule: str | None,
    seed: int,
    notes: bool,
    program: str,
    arguments: tuple[str, ...],
    ci: CiFiles,
) -> int:
    """Run a CUDA program on the CPU device, and list its hazards."""
    import subprocess

    from kbisect.device import Conditions
    from kbisect.harness.python.account import agent_environment
    from kbisect.report.checks import program_check
    from kbisect.report.terminal import print_hazards
    from kbisect.support.errors import CannotJudge

    found = shutil.which(program) or shutil.which(program, path=".")
    if not found:
        raise CannotJudge(f"{program} is not a program that can be run")
    path = Path(found).absolute()
    with _device_for(path).attend(Conditions(schedule or "ascending", seed, check == "all")) as session:
        status = subprocess.run(
            [path, *arguments], env={**os.environ, **session.environment, **agent_environment(session.folder)}
        ).returncode
        trace = session.trace()
    if not session.has_told_hazards:
        print_hazards(trace.hazards, notes)
    if trace.refusal:
        raise CannotJudge(trace.refusal)
    faults = trace.faults if check == "all" or status else ()
    status = 128 - status if status < 0 else status
    verdict = 1 if faults and not session.has_told_hazards else status
    ci.write([program_check(" ".join([path.name, *arguments]), path, status, bool(verdict), faults)])
    return verdict


def _device_for(program: Path) -> "CpuDevice":
    """With PTX from the sources, if they are current: it has lines, and may be the only PTX."""
    from kbisect.code.toolkit import find_toolkit
    from kbisect.devices.cpu.device import CpuDevice
    from kbisect.harness.python.environment import toolkit_for
    from kbisect.workspace.builds.build import detect_build
    from kbisect.workspace.builds.side_ptx import DoesNotCompile, SidePtx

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
        say(
            f"kbisect: {program.name} is older than its sources, "
            "so it runs without their line numbers. Rebuild it.",
            err=True,
        )
    return CpuDevice(find_toolkit(build.nvcc if build else None), side if is_current else None)
