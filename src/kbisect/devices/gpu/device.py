"""Runs the test as it is, with a preloaded recorder of its launches."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kbisect.code.origins import compiled_texts
from kbisect.device import Conditions, Trace
from kbisect.devices.gpu.launches import Recorded, read_launches, recorder
from kbisect.model import Access, Cause, Hazard

# The runtime and the driver share these numbers.
_LAUNCH_ERRORS = {
    1: (Cause.LAUNCH, "invalid argument"),
    2: (Cause.OOM, "out of memory"),
    9: (Cause.LAUNCH, "invalid configuration argument"),
    209: (Cause.ARCH, "no kernel image is available for execution on the device"),
    222: (Cause.ENVIRONMENT, "the PTX is too new for the driver"),
    701: (Cause.LAUNCH, "too many resources requested for launch"),
    720: (Cause.LAUNCH, "too many blocks in cooperative launch"),
}
_KERNEL_FAULTS = {
    700: (Cause.MEMORY, "an illegal memory access"),
    702: (Cause.HANG, "the launch timed out"),
    710: (Cause.LOGIC, "a device-side assert"),
    716: (Cause.MEMORY, "a misaligned address"),
    717: (Cause.MEMORY, "an access to the wrong address space"),
}


class GpuDevice:
    name = "gpu"

    @contextmanager
    def attend(self, conditions: Conditions) -> Iterator["GpuSession"]:
        with tempfile.TemporaryDirectory(prefix="kbisect-") as folder:
            yield GpuSession(Path(folder), conditions)


class GpuSession:
    overhead = 0.0
    own_faults = range(0)

    def __init__(self, folder: Path, conditions: Conditions) -> None:
        self.folder, self._is_blocking = folder, conditions.blocking
        self.environment: dict[str, str] = {}
        if conditions.checking:
            # The loader splits LD_PRELOAD at spaces, which the cache's path may hold.
            (link := folder / "recorder.so").symlink_to(recorder())
            self.environment |= {
                "LD_PRELOAD": f"{link} {os.environ.get('LD_PRELOAD', '')}".strip(),
                "ASAN_OPTIONS": f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}",
                "KBISECT_LAUNCHES": str(folder),
            }
        self._start = time.monotonic()

    def trace(self) -> Trace:
        files = sorted(self.folder.glob("*.records"), key=lambda path: path.stat().st_mtime_ns)
        processes = [launches for launches in map(read_launches, files) if launches]
        recorded = [each for launches in processes for each in launches]
        # One that has taken most of the run may never end. A younger one shows that the test goes on.
        patience = (time.monotonic() - self._start) / 2
        return Trace(
            tuple(each.launch for each in recorded),
            tuple(hazard for launches in processes for hazard in self._hazards(launches, patience)),
            is_complete=bool(files),
            is_busy=any(each.running_for and each.running_for < patience for each in recorded),
            launches_dropped=sum(launches[-1].launch.number - len(launches) for launches in processes),
            compiled=compiled_texts(self.folder),
        )

    def _hazards(self, launches: list[Recorded], patience: float) -> Iterator[Hazard]:
        seen = set()
        for each in launches:
            name = each.launch.name
            if each.error in _KERNEL_FAULTS:
                # The error sticks, and unless launches block, an earlier kernel made it.
                cause, words = _KERNEL_FAULTS[each.error]
                if self._is_blocking:
                    yield _hazard(each, cause, f"the launch of {name} returns error {each.error}: {words}")
                return
            if each.error in _LAUNCH_ERRORS and (name, each.error) not in seen:
                seen.add((name, each.error))
                cause, words = _LAUNCH_ERRORS[each.error]
                shape = f"grid {each.launch.grid}, block {each.launch.block}"
                yield _hazard(each, cause, f"CUDA refuses {name} with {shape}: {words} (error {each.error})")
            if self._is_blocking and (each.running_for or 0) >= patience:
                yield _hazard(each, Cause.HANG, f"{name} has been running for {each.running_for:.0f} s")


def _hazard(recorded: Recorded, cause: Cause, summary: str) -> Hazard:
    launch = recorded.launch
    return Hazard(
        cause,
        "launch-error",
        summary,
        launch.kernel,
        next((frame for frame in launch.stack() if frame.file), None),
        (Access("sync", launch),),
        frozenset([launch.number]),
        harmless=0 in (*launch.grid, *launch.block),
        seen_by="gpu",
    )
