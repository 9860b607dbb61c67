"""A project's kernels as PTX, compiled apart from its programs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbisect.code.ptx.program import stable_name


@dataclass(frozen=True)
class Unit:
    source: Path
    inputs: list[Path]
    text: str
    names: frozenset[str]
    relocatable: bool
    command: Sequence[str]  # without the source, and what to make of it
    directory: Path


@dataclass(frozen=True)
class DeviceCode:
    units: Sequence[Unit] = ()
    sources_of: Callable[[str], set[Path]] | None = None  # a program

    def __call__(self, program: str, names: Sequence[str]) -> list[str]:
        """The PTX of the module that declares these names; nothing if that is not certain."""
        wanted = frozenset(map(stable_name, names))
        matches = [unit for unit in self.units if wanted <= unit.names and not unit.relocatable]
        # Several programs of one project may each have a kernel of the same name.
        linked_in = self.sources_of(program) if len(matches) > 1 and self.sources_of else set()
        matches = [unit for unit in matches if unit.source in linked_in] or matches
        fewest = min((len(unit.names) for unit in matches), default=0)
        if len(texts := {unit.text for unit in matches if len(unit.names) == fewest}) == 1:
            return list(texts)
        linked = [unit for unit in self.units if unit.relocatable]
        return (
            [unit.text for unit in linked]
            if wanted <= frozenset().union(*(unit.names for unit in linked))
            else []
        )
