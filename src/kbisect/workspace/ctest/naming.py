"""Which of ctest's tests a name stands for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from kbisect.model import Test
from kbisect.support.errors import CannotJudge
from kbisect.workspace.ctest.properties import Suite

_FOR_ONE_CASE = ("--gtest_filter=", "--gtest_also_run_disabled_tests", "--gtest_output=", "--test-case=")


def tests_named(name: str, suite: Suite) -> list[Test]:
    """The test of that name, or else all that run a program of that name."""
    entries = [each for each in suite.entries if each.name == name] or [
        each for each in suite.entries if suite.alone(each).program.name == name and not each.unbuilt_target
    ]
    enabled = [each for each in entries if each.is_enabled]
    if entries and not enabled and entries[0].name == name:
        raise CannotJudge(f"{name} is DISABLED in ctest. To run it all the same, give its program's path.")
    cases = [each for each in enabled if each.is_discovered and each.name != name]
    # GoogleTest leaves these out by itself.
    is_all = all(each.is_enabled or "DISABLED_" in " ".join(each.command) for each in entries)
    if is_all and (whole := _as_one([suite.test_of(each) for each in cases])):
        return [whole, *(suite.test_of(each) for each in enabled if not each.is_discovered)]
    return list(map(suite.test_of, enabled))


def _as_one(cases: Sequence[Test]) -> Test | None:
    """A framework's cases are one run of their program, if nothing else differs between them."""
    is_catch2 = cache(lambda program: Path.is_file(program) and b"Catch" in Path.read_bytes(program))
    wholes = []
    for case in cases:
        first, *rest = case.arguments or ("",)
        if not first.startswith(_FOR_ONE_CASE) and not (first and is_catch2(case.program)):
            return None
        # One skipped case is no skipped program, and the time is that of one case.
        criteria = replace(case.ctest.criteria, skips_on=(), skip_status=None, seconds=None)
        if criteria.passes_on or criteria.will_fail:  # each case must meet those by itself
            return None
        arguments = tuple(each for each in rest if each and not each.startswith(_FOR_ONE_CASE))
        wholes.append(
            replace(case, arguments=arguments, ctest=replace(case.ctest, name="", criteria=criteria))
        )
    return wholes[0] if wholes and wholes.count(wholes[0]) == len(wholes) else None
