"""Finds the compiled programs behind a wrapper script, which gdb cannot follow reliably."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kbisect import cache, tools
from kbisect.model import Test
from kbisect.project.launcher import behind_launcher

_RECORDER = Path(__file__).with_suffix(".c")
_END = b"\0end\0"
_SYSTEM = ("/bin", "/sbin", "/usr", "/lib")


def is_script(program: Path) -> bool:
    if not program.is_file():
        return True
    with program.open("rb") as file:
        return file.read(4) != b"\x7fELF"


def programs_behind(script: Test, run: Callable[[Test], object]) -> list[Test]:
    """Each as the script starts it, in order."""
    name = f"runtime/wrapper-{cache.digest(_RECORDER.read_bytes())}.so"
    recorder = cache.cached(
        name,
        lambda out: tools.output_of(["gcc", "-shared", "-fPIC", "-Wall", "-Wextra", _RECORDER, "-o", out]),
    )
    with tempfile.TemporaryDirectory(prefix="kbisect-") as scratch:
        (link := Path(scratch) / "wrapper.so").symlink_to(recorder)
        (starts := Path(scratch) / "starts").mkdir()
        run(
            replace(
                script,
                environment={**script.environment, "LD_PRELOAD": str(link), "KBISECT_STARTS": str(starts)},
            )
        )
        # A child that was killed, or that lives on, may not have finished its note.
        notes = (path.read_bytes() for path in sorted(starts.iterdir()))
        tests = [behind_launcher(_read(note.removesuffix(_END))) for note in notes if note.endswith(_END)]
    if script.launcher:
        tests = list(
            {
                test.program: replace(test, launcher=script.launcher, environment=script.environment)
                for test in tests
            }.values()
        )
    ranks = {test.program for test in tests if test.launcher}
    return [
        test
        for test in tests
        if test.program.exists()
        and not any(map(test.program.is_relative_to, _SYSTEM))
        and (test.launcher or test.program not in ranks)
    ]


def _read(note: bytes) -> Test:
    program, directory, count, *rest = os.fsdecode(note).split("\0")
    settings = (entry.partition("=")[::2] for entry in rest[int(count) :])
    ours = ("KBISECT_", "LD_PRELOAD", "_", "CUDA_LAUNCH_BLOCKING", "CUPY_CACHE_DIR")
    environment = {
        name: value for name, value in settings if os.environ.get(name) != value and not name.startswith(ours)
    }
    return Test(Path(program), tuple(rest[: int(count)]), Path(directory), environment)
