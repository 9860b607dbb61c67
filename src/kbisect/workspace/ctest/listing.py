"""Asks ctest for a build folder's tests, and runs none: ctest(1), "Show as JSON Object Model"."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kbisect.support import tools
from kbisect.support.folders import cmake_settings
from kbisect.workspace.builds.folders import Configured

# The listing leaves out the command of a test whose program is not built. This notes it instead.
_NOTING = """\
string(ASCII 30 end)
string(ASCII 31 gap)
function(add_test)
  set(words "${CMAKE_CURRENT_LIST_DIR}")
  math(EXPR last "${ARGC} - 1")
  foreach(number RANGE ${last})
    string(APPEND words "${gap}${ARGV${number}}")
  endforeach()
  file(APPEND "$ENV{KBISECT_NOTES}" "${words}${end}")
endfunction()
"""


@dataclass(frozen=True, eq=False)
class Listed:
    name: str
    command: tuple[str, ...]
    properties: Mapping[str, Any]
    is_discovered: bool  # by asking its program after the build, and not by an add_test of the project's

    @property
    def unbuilt_target(self) -> str | None:
        """GoogleTest's, Catch2's and doctest's discovery hold a place for cases that are not known yet."""
        found = re.fullmatch(r"(.+)_NOT_BUILT(-\w+)?", self.name)
        return found[1] if found and self.is_discovered else None

    @property
    def is_enabled(self) -> bool:
        return not self.properties.get("DISABLED")

    def values(self, name: str) -> tuple[str, ...]:
        return tuple(self.properties.get(name, ()))


def names_in(build: Configured, options: Sequence[str]) -> set[str]:
    """Of the tests that these options of ctest select."""
    return {each["name"] for each in _entries(build, options)}


def _entries(build: Configured, options: Sequence[str] = ()) -> list[dict[str, Any]]:
    listing = _ask(build, options=options)[0] if shutil.which("ctest") else ""
    # A CTestTestfile.cmake can print messages of its own before the listing.
    start = re.search(r"^\{$", listing, re.M)
    return json.JSONDecoder().raw_decode(listing, start.start())[0].get("tests", []) if start else []


def listed_in(build: Configured) -> list[Listed]:
    entries = _entries(build)
    unbuilt = {} if all(each.get("command") for each in entries) else _commands(build)
    return [
        Listed(
            entry["name"],
            tuple(entry.get("command") or unbuilt.get(entry["name"], [entry["name"]])),
            {each["name"]: each["value"] for each in entry.get("properties", [])},
            "backtrace" not in entry,
        )
        for entry in entries
    ]


def _commands(build: Configured) -> dict[str, list[str]]:
    notes = (note.split("\x1f") for note in _ask(build, _NOTING)[1].split("\x1e")[:-1])
    return {
        name: [os.path.normpath(os.path.join(folder, program)), *arguments]
        for folder, name, program, *arguments in notes
    }


def _ask(build: Configured, prelude: str = "", options: Sequence[str] = ()) -> tuple[str, str]:
    """With the prelude's notes. From a folder of our own, since even a listing overwrites the last log."""
    configuration = build.configuration or _default_configuration(build.folder)
    with tempfile.TemporaryDirectory(prefix="kbisect-") as scratch:
        Path(scratch, "CTestTestfile.cmake").write_text(prelude + 'subdirs("$ENV{KBISECT_TESTS}")\n')
        Path(scratch, "CTestCustom.cmake").write_text(
            'include("$ENV{KBISECT_TESTS}/CTestCustom.cmake" OPTIONAL)\n'
        )
        (notes := Path(scratch, "notes")).touch()
        ours = {"KBISECT_TESTS": str(build.folder.absolute()), "KBISECT_NOTES": str(notes)}
        command = ["ctest", "--show-only=json-v1", *options, *["-C", configuration] * bool(configuration)]
        listing = tools.attempt(command, Path(scratch), env=os.environ | ours).stdout
        return listing, os.fsdecode(notes.read_bytes())


def _default_configuration(folder: Path) -> str:
    """Where there are several, ctest lists no test without one."""
    settings = cmake_settings(folder)
    if "Multi-Config" not in settings.get("CMAKE_GENERATOR", ""):
        return ""
    first = settings.get("CMAKE_CONFIGURATION_TYPES", "").partition(";")[0]
    return settings.get("CMAKE_DEFAULT_BUILD_TYPE") or first
