"""Finds the compiled programs behind a wrapper script, which gdb cannot follow reliably."""

import os
from collections.abc import Callable
from dataclasses import replace

from kbisect.model import Test
from kbisect.support.launcher import behind_launcher
from kbisect.support.starts import Start, starts_during

_SYSTEM = ("/bin", "/sbin", "/usr", "/lib")


def programs_behind(script: Test, run: Callable[[Test], object]) -> list[Test]:
    """Each as the script starts it, in order."""
    starts = starts_during(lambda ours: run(replace(script, environment={**script.environment, **ours})))
    tests = [behind_launcher(_as_test(start)) for start in starts]
    if script.launcher:
        one_rank = {test.program: test for test in tests}.values()
        tests = [replace(test, launcher=script.launcher, environment=script.environment) for test in one_rank]
    ranks = {test.program for test in tests if test.launcher}
    return [
        test
        for test in tests
        if test.program.exists()
        and not any(map(test.program.is_relative_to, _SYSTEM))
        and (test.launcher or test.program not in ranks)
    ]


def _as_test(start: Start) -> Test:
    ours = ("KBISECT_", "LD_PRELOAD", "_", "CUDA_LAUNCH_BLOCKING", "CUPY_CACHE_DIR")
    environment = {
        name: value
        for name, value in start.environment.items()
        if os.environ.get(name) != value and not name.startswith(ours)
    }
    return Test(start.program, start.words[1:], start.directory, environment)
