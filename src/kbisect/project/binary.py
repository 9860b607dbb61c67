"""What a built program says about how it was built."""

import re
from pathlib import Path

from elftools.elf.elffile import ELFFile

from kbisect import tools
from kbisect.device.cpu.ptx import fatbin
from kbisect.project.wrapper import is_script


def architecture_of(program: Path, root: Path) -> int:
    """The one to compile PTX for: old code may use what newer ones have dropped."""
    found = [target.architecture for target in _targets_of(program, root)]
    return fatbin.best_architecture(found or [fatbin.NEWEST_ARCHITECTURE])


def _targets_of(program: Path, root: Path) -> set[fatbin.Target]:
    """With those of the project's own libraries."""
    found: set[fatbin.Target] = set()
    libraries = map(Path, re.findall(r"=> (/.*) \(0x", tools.attempt(["ldd", program]).stdout))
    for path in (
        () if is_script(program) else (program, *(each for each in libraries if each.is_relative_to(root)))
    ):
        with path.open("rb") as file:
            if section := ELFFile(file).get_section_by_name(".nv_fatbin"):
                found.update(*fatbin.modules(section.data()))
    return found


def origin_folders(program: Path) -> list[str]:
    """The folders of its run path that are relative to where it is."""
    listed = re.findall(r"R(?:UN)?PATH\s+(.*)", tools.attempt(["objdump", "-p", program]).stdout)
    folders = [folder for each in listed for folder in each.split(":") if "ORIGIN" in folder]
    return [re.sub(r"\$\{?ORIGIN\}?", lambda _: str(program.parent), folder) for folder in folders]
