"""Tells a launcher such as mpirun from the test that it starts."""

import os
import re
from dataclasses import replace
from pathlib import Path

from kbisect.model import Test


def is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def is_launcher(program: str | Path) -> bool:
    return bool(re.fullmatch(r"(mpirun|mpiexec|srun|orterun|prterun)(\.\w+)?", Path(program).name))


def behind_launcher(test: Test) -> Test:
    """The first word that is a program, or a path to one not yet built, ends the launcher's options."""
    for number, word in enumerate(test.arguments if is_launcher(test.program) else ()):
        path = Path(os.path.normpath(test.directory / word))
        is_unbuilt = re.match(r"[^-=][^=]*/|/", word) and not os.path.exists(path)
        if is_unbuilt or is_program(path):
            launcher = (str(test.program), *test.arguments[:number])
            return replace(test, program=path, arguments=test.arguments[number + 1 :], launcher=launcher)
    return test
