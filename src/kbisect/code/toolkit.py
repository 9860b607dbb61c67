"""The CUDA toolkit that a project is built with."""

import os
import re
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kbisect.support import tools
from kbisect.support.errors import CannotJudge

Version = tuple[int, int]

# From NVIDIA's release notes: the last toolkit for the cards below each number, and the first from each on.
_LAST = {20: (6, 5), 30: (8, 0), 35: (10, 2), 50: (11, 8), 75: (12, 9)}
_FIRST = {
    70: (9, 0), 75: (10, 0), 80: (11, 0), 86: (11, 1), 87: (11, 4), 88: (13, 0), 89: (11, 8), 100: (12, 8),
    103: (12, 9), 110: (13, 0), 120: (12, 8), 121: (12, 9),
}  # fmt: skip


def release_of(number: int) -> Version:
    """CUDA numbers 12.2 as 12020."""
    return number // 1000, number % 1000 // 10


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def last_release_for(card: int) -> Version | None:
    return next((version for below, version in _LAST.items() if card < below), None)


def first_release_for(card: int) -> Version | None:
    return next((version for start, version in reversed(_FIRST.items()) if card >= start), None)


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path
    include: Path

    @property
    def release(self) -> Version:
        found = re.search(
            rb"#define CUDART_VERSION\s+(\d+)", (self.include / "cuda_runtime_api.h").read_bytes()
        )
        return release_of(int(found[1]) if found else 0)

    def is_system_file(self, path: str | None) -> bool:
        """Is it code that the user did not write, and that kbisect must not blame or patch?"""
        return not path or _is_under(
            path, (str(self.include), "/usr/include", "/usr/lib", "/usr/local/include")
        )


@cache
def _is_under(path: str, folders: tuple[str, ...]) -> bool:
    starts = tuple(f"{folder}/" for folder in folders)
    is_installed = "/site-packages/" in path or "/dist-packages/" in path
    return (
        is_installed
        or not os.path.isabs(path)
        or os.path.normpath(path).startswith(starts)
        or (real := os.path.realpath(path)).startswith(starts)
        or any(map(_is_of_a_toolkit, Path(real).parents))
    )


@cache
def _is_of_a_toolkit(folder: Path) -> bool:
    """A project may be built with another toolkit than the one that kbisect uses."""
    return all(os.path.isfile(folder / each) for each in ("cuda_runtime.h", "crt/host_config.h"))


@cache
def find_toolkit(nvcc: str | None = None) -> Toolkit:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    options = [nvcc, "nvcc", *(f"{home}/bin/nvcc" for home in homes if home)]
    if not (found := next(filter(None, map(shutil.which, filter(None, options))), None)):
        raise CannotJudge("nvcc was not found. Put the CUDA toolkit's bin folder on PATH, or set CUDA_HOME.")
    plan = tools.attempt([found, "--dryrun", "-E", "-x", "cu", os.devnull]).stderr
    for folder in [*re.findall(r'"-I([^"]+)"', plan), "/usr/include"]:
        if (Path(folder) / "cuda_runtime_api.h").exists():
            return Toolkit(Path(found), Path(folder).resolve())
    raise CannotJudge(f"the CUDA headers that belong to {found} were not found")
