"""`kbisect exec`."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from kbisect.code.device_code import DeviceCode
from kbisect.code.toolkit import Toolkit, find_toolkit
from kbisect.devices.cpu.device import CpuDevice
from kbisect.harness.account import agent_environment, obstacle_in, read_account
from kbisect.harness.choice import toolkit_of_interpreter
from kbisect.model import Conditions, Rebuilds, Trace
from kbisect.report.hazards import title_of
from kbisect.support.errors import CannotRun, DoesNotCompile
from kbisect.support.settings import Settings
from kbisect.workspace.builds.build import detect_build
from kbisect.workspace.builds.extensions.provider import Extensions
from kbisect.workspace.builds.side_ptx import compile_device_code


def execute(
    program: Path, arguments: Sequence[str], conditions: Conditions, warn: Callable[[str], object]
) -> tuple[int, Trace, bool]:
    """Its exit status, its trace, and whether it asked for its hazards, to answer for them itself."""
    toolkit, code = toolkit_of_interpreter(program), None
    offer = _extensions_on_offer(toolkit, warn) if toolkit else nullcontext()
    if not toolkit:
        toolkit, code = _from_sources(program, warn)
    with offer, CpuDevice().attend(conditions, toolkit, code) as session:
        session.describe = lambda hazard: f"kbisect: {title_of(hazard)}"
        environment = {**os.environ, **session.environment, **agent_environment(session.folder)}
        status = subprocess.run([program, *arguments], env=environment).returncode
        if status < 0:
            warn(f"kbisect: {program.name} was ended by a signal: {signal.strsignal(-status)}")
        trace = session.trace()
        if obstacle := obstacle_in(read_account(session.folder), status, trace):
            raise CannotRun(obstacle)
        return 128 - status if status < 0 else status, trace, session.has_told_hazards


@contextmanager
def _extensions_on_offer(toolkit: Toolkit, warn: Callable[[str], object]) -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory(prefix="kbisect-") as scratch,
        Extensions(Settings(Path.cwd()), toolkit, Path(scratch), warn, Rebuilds()).on_offer(),
    ):
        yield


def _from_sources(program: Path, warn: Callable[[str], object]) -> tuple[Toolkit, DeviceCode | None]:
    """Their PTX, if they are current: it has lines, and may be the only PTX."""
    build = detect_build(program, Path.cwd()) if program.is_relative_to(Path.cwd()) else None
    toolkit, code = find_toolkit(build.nvcc if build else None), DeviceCode()
    with suppress(DoesNotCompile):
        code, _ = compile_device_code(build.recipes if build else [])
    if all(path.stat().st_mtime <= program.stat().st_mtime for unit in code.units for path in unit.inputs):
        return toolkit, code
    warn(
        f"kbisect: {program.name} is older than its sources, so it runs without their line "
        "numbers. Rebuild it."
    )
    return toolkit, None
