"""What a program or shared library says of itself, and what the loader makes of it."""

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection

from kbisect.device.cpu.ptx import fatbin
from kbisect.errors import CannotJudge
from kbisect.project.toolkit import Version

LOADER = "/lib64/ld-linux-x86-64.so.2"

# They are large, hold code for every card that their toolkit supports, and may look it up as they run.
_NVIDIAS = re.compile(r"lib(cu(da|blas|dnn|fft|pti|rand|solver|sparse|tensor|file)|nv|nccl|npp)")
_SECONDS = 10


@dataclass(frozen=True)
class Elf:
    path: Path
    modules: list[frozenset[fatbin.Target]] = field(default_factory=list)  # one for each file with kernels
    built_with: Version | None = None
    needs: Mapping[str, list[str]] = field(default_factory=dict)  # the symbol versions, by library
    defines: frozenset[str] = frozenset()
    has_libraries: bool = False


def read_elf(path: Path) -> Elf:
    with path.open("rb") as file:
        try:
            elf = ELFFile(file)
            sections = list(elf.iter_sections())
            code = (
                b""
                if _NVIDIAS.match(path.name)
                else b"".join(each.data() for each in sections if each.name == ".nv_fatbin")
            )
            needs = {
                library.name or "": [version.name for version in versions]
                for section in sections
                if isinstance(section, GNUVerNeedSection)
                for library, versions in section.iter_versions()
            }
            defines = (
                name.name
                for section in sections
                if isinstance(section, GNUVerDefSection)
                for _, names in section.iter_versions()
                for name in names
            )
            modules = fatbin.modules(code)
            has_libraries = any(
                True
                for each in sections
                if isinstance(each, DynamicSection)
                for _ in each.iter_tags("DT_NEEDED")
            )
            return Elf(path, modules, _built_with(code, modules), needs, frozenset(defines), has_libraries)
        except ELFError as error:
            raise CannotJudge(f"{path} is not a program or shared library for Linux ({error})") from None


def _built_with(code: bytes, modules: list[frozenset[fatbin.Target]]) -> Version | None:
    if stamp := re.search(rb"compilation tools, release (\d+)\.(\d+)", code):
        return int(stamp[1]), int(stamp[2])
    return max(
        (each.cuda_version for module in modules for each in module if each.cuda_version), default=None
    )


def libraries_of(path: Path, environment: Mapping[str, str]) -> dict[str, Path | None]:
    """By asking the loader itself, which runs none of their code. None for one that it does not find."""
    listing = ""
    with suppress(subprocess.TimeoutExpired):
        listing = subprocess.run(
            [LOADER, path.absolute()],
            env={**os.environ, **environment, "LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": ""},
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=_SECONDS,
        ).stdout
    found = re.findall(r"^\t(\S+) => (?:not found|(.*) \(0x\w+\))$", listing, re.M)
    return {name: Path(place) if place else None for name, place in found}
