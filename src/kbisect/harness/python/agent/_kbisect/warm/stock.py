"""What the fork server imports, and whether that can serve for every run."""

import glob
import importlib
import json
import os
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from _kbisect import run

_OPTIONAL = (
    "torch.distributed.tensor",  # for assert_close
    "triton",
    "triton.experimental.gluon.nvidia.hopper",  # for the first launch
)


class Stock(NamedTuple):
    packages: set[str]  # top-level names
    variables: set[str]  # of the environment, which their Python code read


def import_all() -> Stock:
    before, variables = set(sys.modules), set[str]()
    mapping = type(os.environ)
    plain = mapping.__getitem__

    def noting(environment: "os._Environ[str]", name: str) -> str:
        if sys._getframe(1).f_code.co_name in ("get", "__contains__", "<module>"):  # and is no copy of all
            variables.add(name)
        return plain(environment, name)

    mapping.__getitem__ = noting  # type: ignore[assignment, method-assign]
    importlib.import_module("torch")
    mapping.__getitem__ = plain  # type: ignore[method-assign]
    for name in _OPTIONAL + ("pytest",) * (not run.WATCHES_SCRIPT):
        with suppress(ImportError):
            importlib.import_module(name)
    return Stock({name for name in sys.modules.keys() - before if "." not in name}, variables)


def is_reusable(stock: Stock) -> bool:
    has_obstacle = any(run.FOLDER.glob("*.json"))
    return not has_obstacle and not _holds_users_code(stock) and _forks_whole()


def installed_folders() -> tuple[str, ...]:
    return (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())


def path_files() -> dict[str, int]:
    """Python reads them only as it starts, and `pip install -e` writes them."""
    found = (file for folder in installed_folders() for file in glob.glob(f"{glob.escape(folder)}/*.pth"))
    return {file: os.stat(file).st_mtime_ns for file in found}


def _holds_users_code(stock: Stock) -> bool:
    """A trial would not see its patch."""
    ours = tuple(folder + os.sep for folder in (*installed_folders(), str(Path(__file__).parents[2])))
    files = (getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values()))
    is_outside = any(file and os.path.isabs(file) and not file.startswith(ours) for file in files)
    return is_outside or not stock.packages.isdisjoint(_built_from_folders())


def _built_from_folders() -> Iterator[str]:
    for folder in installed_folders():
        for origin in Path(folder).glob("*.dist-info/direct_url.json"):
            if "dir_info" in json.loads(origin.read_bytes()):
                for line in origin.with_name("RECORD").read_text().splitlines():
                    yield line.partition("/")[0].partition(".")[0]


def _forks_whole() -> bool:
    """A fork has no other threads. OpenBLAS ends its own in time, but OpenMP would wait for them for ever."""
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return len(os.listdir("/proc/self/task")) == 1
