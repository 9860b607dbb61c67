"""Turns what ctest lists into tests: cmake-properties(7), "Properties on Tests"."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kbisect.model import Criteria, Registration, Test
from kbisect.support.launcher import behind_launcher
from kbisect.workspace.ctest.listing import Listed

_Variables = dict[str, str | None]  # None for one that is unset
_SEPARATORS = {"string": "", "path_list": ":", "cmake_list": ";"}


class Suite:
    def __init__(
        self, folder: Path, entries: Sequence[Listed], environment: Mapping[str, str] | None = None
    ) -> None:
        """`environment` is for every test, as that of a test preset is."""
        self.folder, self.entries, self._environment = folder, entries, environment or {}
        self.enabled = [each for each in entries if each.is_enabled]
        self._named = {each.name: each for each in self.enabled}
        self._with_fixtures = [each for each in self.enabled if any(map(_is_of_fixture, each.properties))]

    def tests(self) -> list[Test]:
        """Each after those that it DEPENDS on."""
        return [self.test_of(each) for each in self._ordered(self.enabled) if not each.unbuilt_target]

    def test_of(self, entry: Listed) -> Test:
        """With the tests that FIXTURES_REQUIRED brings along."""
        test, company = self.alone(entry), self._company(entry)
        earlier = self._ordered([entry]) if company else []
        before, after = (
            tuple(
                self.alone(each)
                for each in self._ordered(company)
                if each in company and (each in earlier) == is_early
            )
            for is_early in (True, False)
        )
        return replace(test, ctest=replace(test.ctest, before=before, after=after, needs=self._needs(entry)))

    def alone(self, entry: Listed) -> Test:
        properties = entry.properties
        directory = Path(properties.get("WORKING_DIRECTORY", self.folder))
        variables, problem = _variables(entry, self._environment)
        program, *arguments = _behind_env(entry.command, variables, directory)
        ctest = Registration(
            entry.name,
            self.folder,
            _criteria(entry),
            tuple(name for name, value in variables.items() if value is None),
            tuple(directory / each for each in entry.values("REQUIRED_FILES")),
            problem=problem,
        )
        environment = {name: value for name, value in variables.items() if value is not None}
        return behind_launcher(Test(Path(program), tuple(arguments), directory, environment, ctest=ctest))

    def _having(self, role: str, fixtures: Iterable[str]) -> list[Listed]:
        wanted = set(fixtures)
        return [each for each in self._with_fixtures if wanted.intersection(each.values(f"FIXTURES_{role}"))]

    def _company(self, entry: Listed) -> list[Listed]:
        """A fixture always goes through its whole life, so that it can be set up again."""
        fixtures = {*entry.values("FIXTURES_SETUP"), *entry.values("FIXTURES_CLEANUP")}
        found = [entry, *self._having("REQUIRED", fixtures)]
        for each in found:
            fixtures.update(each.values("FIXTURES_REQUIRED"))
            helpers = (*self._having("SETUP", fixtures), *self._having("CLEANUP", fixtures))
            found += [helper for helper in dict.fromkeys(helpers) if helper not in found]
        return [each for each in self._with_fixtures if each in found and each is not entry]

    def _needs(self, entry: Listed) -> tuple[str, ...]:
        found = [entry]
        for each in found:
            found += [
                one for one in self._having("SETUP", each.values("FIXTURES_REQUIRED")) if one not in found
            ]
        return tuple(each.name for each in found[1:])

    def _ordered(self, entries: Iterable[Listed]) -> list[Listed]:
        """With all that they depend on. The listing's DEPENDS holds the order of fixtures too."""
        seen, order = set[Listed](), []

        def visit(entry: Listed) -> None:
            if entry not in seen:
                seen.add(entry)
                for other in filter(None, map(self._named.get, entry.values("DEPENDS"))):
                    visit(other)
                order.append(entry)

        for entry in entries:
            visit(entry)
        return order


def _is_of_fixture(name: str) -> bool:
    return name.startswith("FIXTURES_")


def _criteria(entry: Listed) -> Criteria:
    properties = entry.properties
    # A match starts the clock again, so together they are the most that it can be allowed.
    seconds = properties.get("TIMEOUT") and (
        properties["TIMEOUT"] + properties.get("TIMEOUT_AFTER_MATCH", {}).get("timeout", 0)
    )
    return Criteria(
        entry.values("PASS_REGULAR_EXPRESSION"),
        entry.values("FAIL_REGULAR_EXPRESSION"),
        entry.values("SKIP_REGULAR_EXPRESSION"),
        properties.get("SKIP_RETURN_CODE"),
        bool(properties.get("WILL_FAIL")),
        seconds or None,
    )


def _variables(entry: Listed, shared: Mapping[str, str]) -> tuple[_Variables, str]:
    """ENVIRONMENT and then ENVIRONMENT_MODIFICATION, or what is wrong with that."""
    settings = (each.partition("=") for each in entry.values("ENVIRONMENT"))
    first: _Variables = {**shared} | {name: value if sign else None for name, sign, value in settings}
    variables = dict(first)
    for step in entry.values("ENVIRONMENT_MODIFICATION"):
        found = re.fullmatch(r"([^=]*)=(\w+):(.*)", step, re.S)
        name, operation, value = found.groups() if found else ("", "", "")
        kind, _, end = operation.rpartition("_")
        if operation == "reset":
            variables = {key: each for key, each in variables.items() if key != name}
            variables |= {key: each for key, each in first.items() if key == name}
        elif operation in ("set", "unset"):
            variables[name] = value if operation == "set" else None
        elif kind in _SEPARATORS and end in ("append", "prepend"):
            old = variables.get(name, os.environ.get(name))
            parts = [old, value] if old else [value]
            variables[name] = _SEPARATORS[kind].join(parts if end == "append" else parts[::-1])
        else:
            return first, f"its ENVIRONMENT_MODIFICATION has no such operation as {step.partition(':')[0]}"
    return variables, ""


def _behind_env(command: Sequence[str], variables: _Variables, directory: Path) -> Sequence[str]:
    """The program that `cmake -E env` or `env` starts. What they set goes into `variables`."""
    name = Path(command[0]).name
    start = 3 if name == "cmake" and tuple(command[1:3]) == ("-E", "env") else 1 if name == "env" else 0
    settings: _Variables = {}
    for number, word in enumerate(command[start:] if start else (), start):
        if found := re.fullmatch(r"--unset=(\w+)|(\w+)=(.*)", word, re.S):
            settings[found[1] or found[2]] = found[3]
        elif word != "--":
            program = os.path.normpath(directory / word) if "/" in word else shutil.which(word)
            if word.startswith("-") or not program or ("PATH" in settings and "/" not in word):
                break
            variables |= settings
            return [program, *command[number + 1 :]]
    return command
