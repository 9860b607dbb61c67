"""Whether the loader finds the right libraries for a binary."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kbisect.code.binary import LOADER, Elf, libraries_of, read_elf
from kbisect.code.toolkit import Version, dotted
from kbisect.model import Cause, Remark

DRIVER = "libcuda.so.1"


@dataclass(frozen=True)
class Loaded:
    binary: Elf
    libraries: Mapping[str, Elf | None]

    @property
    def files(self) -> list[Elf]:
        return [self.binary, *filter(None, self.libraries.values())]

    @cached_property
    def runtime(self) -> Path | None:
        """The shared CUDA runtime that it gets."""
        found = (each for name, each in self.libraries.items() if name.startswith("libcudart"))
        return next((each.path.resolve() for each in found if each), None)

    @property
    def runtime_version(self) -> Version | None:
        found = self.runtime and re.search(r"\.so\.(\d+)\.(\d+)", self.runtime.name)
        return (int(found[1]), int(found[2])) if found else None

    @property
    def built_with(self) -> Version | None:
        return next((each.built_with for each in self.files if each.built_with), None)


def load(path: Path, environment: Mapping[str, str]) -> Loaded:
    binary = read_elf(path)
    libraries = libraries_of(binary, environment)
    return Loaded(binary, {name: read_elf(place) if place else None for name, place in libraries.items()})


def loading_problems(loaded: Loaded) -> Iterator[Remark]:
    """A missing driver is the machine's lack, and is told with it."""
    name = loaded.binary.path.name
    if missing := [library for library, found in loaded.libraries.items() if not found and library != DRIVER]:
        toolkit = f"the CUDA {dotted(loaded.built_with)} toolkit" if loaded.built_with else "its CUDA toolkit"
        where = f"the lib folder of {toolkit}" if re.match(r"lib(cu|nv|npp)", missing[0]) else "its folder"
        yield Remark(
            Cause.ENVIRONMENT,
            f"{name} needs {', '.join(missing)}, which the loader does not find.",
            f"Put {where} on LD_LIBRARY_PATH.",
            f"LD_LIBRARY_PATH={os.environ.get('LD_LIBRARY_PATH', '')}",
        )
    yield from _too_old(loaded)
    if loaded.runtime_version and loaded.built_with and loaded.runtime_version < loaded.built_with:
        yield Remark(
            Cause.ENVIRONMENT,
            f"{name} was built with CUDA {dotted(loaded.built_with)}, but gets the older runtime of "
            f"{dotted(loaded.runtime_version)}.",
            f"Put the lib folder of CUDA {dotted(loaded.built_with)} first on LD_LIBRARY_PATH.",
            f"The loader picks {loaded.runtime}.",
            is_fatal=False,
        )


def _too_old(loaded: Loaded) -> Iterator[Remark]:
    for file in loaded.files:
        for library, versions in file.needs.items():
            provider = loaded.libraries.get(library)
            if provider and provider.defines and (lacking := set(versions) - provider.defines):
                needed = max(lacking, key=_number)
                family = needed.rpartition("_")[0] + "_"
                held = (each for each in provider.defines if each[:-1].startswith(family))
                newest = max(held, key=_number, default="other versions")
                yield Remark(
                    Cause.ENVIRONMENT,
                    f"{file.path.name} needs {needed}, and this {library} is too old.",
                    f"Rebuild {file.path.name} on this system, or run in a container with a newer one."
                    + " Do not put another glibc on LD_LIBRARY_PATH." * needed.startswith("GLIBC_"),
                    f"{provider.path} has up to {newest}.",
                )


def _number(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))


def path_problems() -> Iterator[Remark]:
    """Of LD_LIBRARY_PATH, whatever the binary."""
    own = Path(LOADER).resolve().with_name("libc.so.6").resolve()
    for folder in map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))):
        if os.path.isfile(other := folder / "libc.so.6") and other.resolve() != own:
            yield Remark(
                Cause.ENVIRONMENT,
                "A second glibc is on LD_LIBRARY_PATH. It works only with its own loader, so programs "
                "crash at random.",
                f"Take {folder} out of LD_LIBRARY_PATH. For a newer glibc, use a container.",
                f"{other} comes before {own}.",
                is_fatal=False,
            )
