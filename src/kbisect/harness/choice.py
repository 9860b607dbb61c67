"""What follows from a test's language."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from kbisect.code.toolkit import Toolkit
from kbisect.engine.interfaces import Harness
from kbisect.harness.native.harness import NativeHarness
from kbisect.harness.python.environment import toolkit_for
from kbisect.harness.python.harness import PythonHarness
from kbisect.model import Test


def harness_of(test: Test) -> Harness:
    return PythonHarness() if test.interpreter else NativeHarness()


def run_time_toolkit(tests: Sequence[Test]) -> Toolkit | None:
    """The one that suits tests which compile their kernels as they run, if there are any."""
    return next((toolkit_for(test.interpreter[0]) for test in tests if test.interpreter), None)


def toolkit_of_interpreter(program: Path) -> Toolkit | None:
    """Nothing if the program is none."""
    if not re.match(r"python[\d.]*$|pytest$", program.name):
        return None
    return toolkit_for(str(program.with_name("python") if program.name == "pytest" else program))


def python_of(test: Test) -> str:
    """The test's own, or else kbisect's."""
    return test.interpreter[0] if test.interpreter else sys.executable
