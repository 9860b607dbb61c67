"""Tells the hunks that edit a test from those that edit what it tests, and says what they do to it."""

import re
from collections.abc import Sequence
from pathlib import Path

from kbisect.code import source
from kbisect.code.hunks import Hunk
from kbisect.code.symbols import plain_name
from kbisect.engine.diagnose.operands import is_tolerance
from kbisect.model import Failure, Test
from kbisect.workspace.builds.checks import is_test_code

_TEST_NAME = re.compile(
    r"(^|[/_.-])(unit)?([Tt]ests?|testing|testdata|golden|fixtures)([/_.-]|$)|Tests?\.|(^|/)Test[A-Z]"
)
_CUDA_CALL = re.compile(r"\bcuda[A-Z]\w*|<<<|^//")
_CHECK = re.compile(r"assert|expect|check|require|abort\(|exit\(|return 1", re.I)
_NUMBER = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def edits_test(hunk: Hunk, tests: Sequence[Test], failures: Sequence[Failure], root: Path) -> bool:
    """Ask before the change is laid. A file can hold a test, its kernels and their launches together."""
    if hunk.is_in_device_function or (hunk.is_whole_file and not hunk.file.exists()):
        return False
    comparing = {
        plain_name(frame.function)
        for failure in failures
        if failure.kind == "check" and failure.frame in failure.stack
        for frame in failure.stack[: failure.stack.index(failure.frame)]
    }
    is_in_test_file = (
        _TEST_NAME.search(str(hunk.file.relative_to(root.resolve())))
        or (source.is_c_like(hunk.file) and is_test_code(hunk.file))
        or any(hunk.file == test.program.resolve() for test in tests)
    )
    if not is_in_test_file:
        return hunk.function in comparing
    added, removed = hunk.side("+"), hunk.side("-")
    is_cuda_work = added and all(map(_CUDA_CALL.search, added + removed))
    return not is_cuda_work or bool(removed and not source.has_device_code(hunk.file))


def effect_of(hunk: Hunk, failures: Sequence[Failure]) -> str:
    added, removed = hunk.side("+"), hunk.side("-")
    if not added + removed:
        return "changes only its layout"
    if sum(map(_is_check, added)) < sum(map(_is_check, removed)):
        return "removes a check"
    sizes = {name for failure in failures for name in failure.sizes}
    shrunk, loosened = [], False
    for old, new in zip(removed, added, strict=False):
        if _NUMBER.sub("", old) != _NUMBER.sub("", new):
            continue
        steps = [
            float(after) - float(before)
            for before, after in zip(*map(_NUMBER.findall, (old, new)), strict=True)
        ]
        names = re.findall(r"(\w+)\s*=(?!=)", old)
        if steps and max(steps) <= 0:
            shrunk += [name for name in names if name in sizes]
        elif steps and min(steps) >= 0:
            is_fraction = any(0 < float(each) < 1 for each in _NUMBER.findall(old))
            loosened |= any(map(is_tolerance, names)) or (_is_check(old) and is_fraction)
    if loosened:
        return "loosens a tolerance"
    return f"shrinks the problem ({', '.join(shrunk)})" if shrunk else "edits it"


def _is_check(line: str) -> bool:
    return bool(_CHECK.search(line.partition("//")[0]))
