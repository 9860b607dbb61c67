"""Asks Ninja about a build, and builds nothing."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kbisect.support import tools
from kbisect.support.shell import commands_in
from kbisect.workspace.builds.rehearsal import Plan, plan_of


class Ninja(NamedTuple):
    folder: Path
    manifest: str = "build.ninja"

    @property
    def words(self) -> tuple[str, ...]:
        return ("ninja", *(("-f", self.manifest) if self.manifest != "build.ninja" else ()))

    def outputs(self) -> dict[Path, str]:
        """The files that it has a rule for, each with Ninja's own spelling."""
        names = re.findall(r"^(.+): (?!phony$)\S+$", self._ask("targets", "all"), re.M)
        return {Path(os.path.realpath(self.folder / name)): name for name in names}

    def targets_for(self, files: Sequence[Path]) -> list[str]:
        """Of those that it makes. One that does not exist may have been named without its folder."""
        outputs = self.outputs()
        by_name = {file.name: target for file, target in reversed(outputs.items())}
        found = (
            outputs.get(each.resolve()) or (None if each.exists() else by_name.get(each.name))
            for each in files
        )
        return list(dict.fromkeys(filter(None, found)))

    def plan(self, targets: Sequence[str]) -> Plan:
        lines = self._ask("commands", *targets).splitlines()
        if any(" @" in line for line in lines):
            expansions = self._with_response_files()
            lines = [expansions.get(line, line) for line in lines]
        return replace(plan_of(commands_in("\n".join(lines), self.folder)), targets=frozenset(self.outputs()))

    def dependencies(self, output: Path) -> bytes | None:
        """As a rule for make. Ninja deletes the compiler's list once it has read it."""
        target = os.path.relpath(output, self.folder)
        head, *lines = self._ask("deps", target).split("\n")
        names = [target, *(line.removeprefix("    ") for line in lines if line)]
        made, *read = (re.sub(r"[ #]", r"\\\g<0>", each).replace("$", "$$") for each in names)
        return os.fsencode(f"{made}: {' '.join(read)}\n") if head.endswith("(VALID)") else None

    def _with_response_files(self) -> dict[str, str]:
        """Each command with its own written out, since that exists only while the command runs."""
        with suppress(ValueError, KeyError):
            plain, expanded = (json.loads(self._ask("compdb", *each)) for each in ((), ("-x",)))
            return {old["command"]: new["command"] for old, new in zip(plain, expanded, strict=True)}
        return {}

    def _ask(self, tool: str, *arguments: str) -> str:
        return tools.attempt([*self.words, "-t", tool, *arguments], self.folder).stdout


def ninja_call(words: Sequence[str], directory: Path) -> tuple[Ninja, list[str]]:
    """Which build a command line of ninja is for, and its targets."""
    options, targets, remaining = {"-C": "", "-f": "build.ninja"}, [], iter(words[1:])
    for word in remaining:
        if re.match(r"-[Cfjkldw]", word):
            options[word[:2]] = word[2:] or next(remaining, "")
        elif not word.startswith("-"):
            targets.append(word)
    return Ninja(Path(os.path.normpath(directory / options["-C"])), options["-f"]), targets
