"""Finds the compiled programs behind a wrapper script, which gdb cannot follow reliably."""

import os
import re
from collections.abc import Callable
from dataclasses import replace

from kbisect.code.binary import is_script
from kbisect.model import Criteria, Test
from kbisect.support.launcher import behind_launcher
from kbisect.support.starts import Start, starts_during

_SYSTEM = ("/bin", "/sbin", "/usr", "/lib")
_TOOL = re.compile(r"cmake|(ba|da)?sh|env|timeout|perl|python[\d.]*")


def is_wrapper(test: Test) -> bool:
    """A script, or a tool such as `cmake -P` or `sh -c`."""
    return is_script(test.program) or bool(test.ctest.name and _TOOL.fullmatch(test.program.name))


def programs_behind(script: Test, run: Callable[[Test], object]) -> list[Test]:
    """Each as the script starts it, in order."""
    starts = starts_during(lambda ours: run(replace(script, environment={**script.environment, **ours})))
    tests = [behind_launcher(_as_test(start)) for start in starts]
    if script.launcher:
        one_rank = {test.program: test for test in tests}.values()
        tests = [replace(test, launcher=script.launcher, environment=script.environment) for test in one_rank]
    ranks = {test.program for test in tests if test.launcher}
    ctest = replace(script.ctest, criteria=Criteria())  # those are for what the script prints and returns
    return [
        replace(test, ctest=ctest)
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
