"""What a program or shared library says of itself, and what the loader makes of it."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection
from elftools.elf.sections import Section, SymbolTableSection

from kbisect.code.architectures import default_architecture
from kbisect.code.ptx import fatbin
from kbisect.code.toolkit import Version
from kbisect.support.errors import CannotJudge

LOADER = "/lib64/ld-linux-x86-64.so.2"

# They are large, hold code for every card that their toolkit supports, and may look it up as they run.
_NVIDIAS = re.compile(r"lib(cu(da|blas|dnn|fft|pti|rand|solver|sparse|tensor|file)|nv|nccl|npp)")
_SECONDS = 10
_MAX_VERSIONS = 1000  # a damaged count would have one entry read for ever
# pyelftools raises more than its own error on a damaged file.
_DAMAGE = (
    ELFError,
    ValueError,
    LookupError,
    OverflowError,
    AssertionError,
    AttributeError,
    MemoryError,
    OSError,
)


@dataclass(frozen=True)
class Elf:
    path: Path
    modules: list[frozenset[fatbin.Target]] = field(default_factory=list)  # one for each file with kernels
    built_with: Version | None = None
    needs: Mapping[str, list[str]] = field(default_factory=dict)  # the symbol versions, by library
    defines: frozenset[str] = frozenset()
    run_path: Sequence[str] = ()
    is_safe_to_list: bool = False  # the loader would name its libraries, and run nothing


def is_script(program: Path) -> bool:
    if not program.is_file():
        return True
    with program.open("rb") as file:
        return file.read(4) != b"\x7fELF"


def read_elf(path: Path) -> Elf:
    with path.open("rb") as file:
        try:
            return _read(path, list(ELFFile(file).iter_sections()))
        except _DAMAGE as error:
            raise CannotJudge(f"{path} is not a program or shared library for Linux ({error})") from None


def _read(path: Path, sections: list[Section]) -> Elf:
    holders = () if _NVIDIAS.match(path.name) else sections
    code = b"".join(each.data() for each in holders if each.name == ".nv_fatbin")
    needs = {
        library.name or "": [version.name for version in islice(versions, _MAX_VERSIONS)]
        for section in sections
        if isinstance(section, GNUVerNeedSection)
        for library, versions in islice(section.iter_versions(), _MAX_VERSIONS)
    }
    defines = frozenset(
        name.name
        for section in sections
        if isinstance(section, GNUVerDefSection)
        for _, names in islice(section.iter_versions(), _MAX_VERSIONS)
        for name in islice(names, _MAX_VERSIONS)
    )
    tags = [tag for each in sections if isinstance(each, DynamicSection) for tag in each.iter_tags()]
    lists = (getattr(tag, name, "") for tag in tags for name in ("rpath", "runpath"))
    run_path = [folder for each in lists for folder in each.split(":") if folder]
    kinds, modules = {tag.entry.d_tag for tag in tags}, fatbin.modules(code)
    # Even when it only lists, the loader runs a static program, and the auditors that a program names.
    is_safe = "DT_NEEDED" in kinds and not kinds & {"DT_AUDIT", "DT_DEPAUDIT"}
    return Elf(path, modules, _built_with(code, modules), needs, defines, run_path, is_safe)


def _built_with(code: bytes, modules: list[frozenset[fatbin.Target]]) -> Version | None:
    if stamp := re.search(rb"compilation tools, release (\d+)\.(\d+)", code):
        return int(stamp[1]), int(stamp[2])
    return max(
        (each.cuda_version for module in modules for each in module if each.cuda_version), default=None
    )


def libraries_of(binary: Elf, environment: Mapping[str, str]) -> dict[str, Path | None]:
    """By asking the loader itself, which runs none of their code. None for one that it does not find."""
    if not binary.is_safe_to_list:
        return {}
    # Its other variables, such as LD_AUDIT and LD_WARN, would have it run some.
    search_path = {**os.environ, **environment}.get("LD_LIBRARY_PATH", "")
    listing = ""
    with suppress(subprocess.TimeoutExpired):
        listing = subprocess.run(
            [LOADER, binary.path.absolute()],
            env={"LD_LIBRARY_PATH": search_path, "LD_TRACE_LOADED_OBJECTS": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=_SECONDS,
        ).stdout
    found = re.findall(r"^\t(\S+) => (?:not found|(.*) \(0x\w+\))$", listing, re.M)
    return {name: Path(place) if place else None for name, place in found}


def source_names(binary: Path) -> set[str]:
    """Of the files that were linked into it, without their folders. nvcc keeps only the stem of its own."""
    with binary.open("rb") as file, suppress(*_DAMAGE):
        table = ELFFile(file).get_section_by_name(".symtab")
        # Such a symbol is local, and those come first.
        local = (
            islice(table.iter_symbols(), table["sh_info"]) if isinstance(table, SymbolTableSection) else ()
        )
        names = (each.name for each in local if each["st_info"]["type"] == "STT_FILE")
        return {
            re.sub(r"^tmpxft_\w+-\d+_(.+?)(\.compute_\w+)?\.cudafe1\.cpp$", r"\1", Path(each).name)
            for each in names
        }
    return set()


def with_own_libraries(program: Path, *homes: Path) -> list[Elf]:
    """It, and the shared libraries that it loads from within these folders."""
    files = [] if is_script(program) else [read_elf(program)]
    places = libraries_of(files[0], {}).values() if files else ()
    return files + [read_elf(each) for each in places if each and any(map(each.is_relative_to, homes))]


def architecture_of(program: Path, *homes: Path) -> str:
    """The one to compile PTX for: old code may use what newer ones have dropped."""
    modules = (module for file in with_own_libraries(program, *homes) for module in file.modules)
    found = [(target.architecture, target.suffix) for module in modules for target in module]
    return best_of(found or [(default_architecture(), "")])


def best_of(architectures: Sequence[tuple[int, str]]) -> str:
    """For the CPU device, as in 90a. With a suffix it has all the features, so that goes first."""
    best = fatbin.best_architecture([number for number, _ in architectures])
    suffixes = {suffix for number, suffix in architectures if number == best and suffix}
    return f"{best}{min(suffixes, default='')}"


def origin_folders(program: Path) -> list[str]:
    """The folders of its run path that are relative to where it is."""
    folders = () if is_script(program) else read_elf(program).run_path
    return [
        re.sub(r"\$\{?ORIGIN\}?", lambda _: str(program.parent), each) for each in folders if "ORIGIN" in each
    ]
