"""Meson's tests, in the terms of ctest's, which can say all that they do."""

import os
from collections import Counter
from pathlib import Path

from kbisect.workspace.builds.meson import MesonTest, meson_tests
from kbisect.workspace.ctest.listing import Listed

_SKIPPED = 77


def listed_by_meson(folder: Path) -> list[Listed]:
    """Tests of one name are told apart by their suites."""
    tests = meson_tests(folder)
    counts = Counter(each.name for each in tests)
    return [
        Listed(
            each.name if counts[each.name] == 1 else f"{each.suites[0].rpartition(':')[2]}:{each.name}",
            each.command,
            {
                "WORKING_DIRECTORY": str(each.directory),
                "ENVIRONMENT": _variables(each),
                "TIMEOUT": each.seconds,
                "WILL_FAIL": each.should_fail,
                "SKIP_RETURN_CODE": _SKIPPED,
            },
            is_discovered=False,
        )
        for each in tests
    ]


def _variables(test: MesonTest) -> list[str]:
    variables: dict[str, str] = {}
    for how, name, value, separator in test.environment:
        old = None if how == "set" else variables.get(name, os.environ.get(name))
        parts = [old, value] if old else [value]
        variables[name] = separator.join(parts if how == "append" else parts[::-1])
    return [f"{name}={value}" for name, value in variables.items()]
