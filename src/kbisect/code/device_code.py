"""A project's kernels as PTX, compiled apart from its programs."""

import os
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path

from kbisect.code.binary import with_own_libraries
from kbisect.code.ptx.module import Module
from kbisect.code.ptx.program import stable_name


@dataclass(frozen=True)
class Unit:
    source: Path
    inputs: list[Path]
    text: str
    relocatable: bool
    command: Sequence[str]  # without the source, and what to make of it
    directory: Path

    @cached_property
    def kernels(self) -> frozenset[str]:
        return frozenset(map(stable_name, re.findall(r"\.entry\s+([\w$]+)", self.text)))

    @cached_property
    def names(self) -> frozenset[str]:
        variables = re.findall(r"^(?:\.\w+ )?\.(?:global|const)\s[^=;\[]*?([\w$]+)\s*[=;\[]", self.text, re.M)
        return self.kernels | frozenset(map(stable_name, variables))

    @cached_property
    def _definitions(self) -> dict[str, tuple[str, str]]:
        """For each kernel, its file and its code without lines."""
        module, found = Module(self.text), {}
        for function in (each for each in module.functions.values() if each.is_kernel):
            start = re.search(r"\.loc\s+(\d+)", function.text)
            file = os.path.realpath(module.files.get(int(start[1]), "")) if start else ""
            code = re.sub(r"\.loc\s.*|\$L__\w+", "", stable_name(function.text))
            found[stable_name(function.name)] = file, code
        return found

    def differs_from(self, other: "Unit") -> bool:
        """In a kernel that both have a name for, as static ones in two files can."""
        return any(
            self._definitions[name] != other._definitions[name] for name in self.kernels & other.kernels
        )


@dataclass(frozen=True)
class DeviceCode:
    units: Sequence[Unit] = ()
    programs: Mapping[str, Set[Path]] = field(default_factory=dict)  # the sources linked into each

    def __call__(self, program: str, names: Sequence[str]) -> list[str]:
        """The PTX of the module that declares these names; nothing if that is not certain."""
        wanted = frozenset(map(stable_name, names))
        matches = [unit for unit in self.units if wanted <= unit.names and not unit.relocatable]
        # Several programs of one project may each have a kernel of the same name.
        matches = [unit for unit in matches if unit.source in self.programs.get(program, ())] or matches
        if best := min(matches, key=lambda unit: (len(unit.kernels), len(unit.names)), default=None):
            rivals = (unit for unit in matches if unit is not best and unit.kernels == best.kernels)
            return [] if any(map(best.differs_from, rivals)) else [best.text]
        linked = [unit for unit in self.units if unit.relocatable]
        is_declared = wanted <= frozenset().union(*(unit.names for unit in linked))
        return [unit.text for unit in linked] if is_declared and not self.is_ambiguous else []

    def newer_source(self, program: Path, root: Path) -> Path | None:
        """One that was saved after the program, and its own libraries with kernels, were linked."""
        holders = (each.path for each in with_own_libraries(program, root, program.parent) if each.modules)
        linked = max(each.stat().st_mtime for each in (program, *holders))
        inputs = (file for unit in self.units for file in unit.inputs)
        return next((file for file in inputs if file.stat().st_mtime > linked), None)

    @cached_property
    def is_ambiguous(self) -> bool:
        """Can a program hold a module whose names fit two different units?"""
        return any(
            (one.kernels == other.kernels or (one.relocatable and other.relocatable))
            and self._may_meet(one.source, other.source)
            and one.differs_from(other)
            for one, other in combinations(self.units, 2)
        )

    def _may_meet(self, *sources: Path) -> bool:
        """Archives are not followed, so a source in no known program may be in any."""
        homes = [{name for name, linked in self.programs.items() if source in linked} for source in sources]
        return not all(homes) or bool(set.intersection(*homes))
