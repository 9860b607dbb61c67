"""What the fork server imports, and whether that can serve for every run."""

import atexit
import ctypes
import gc
import glob
import importlib
import json
import os
import site
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from _kbisect import run
from _kbisect.imports import after_import

_USUAL = (
    "torch",
    "torch.distributed.tensor",  # for assert_close
    "triton",
    "triton.experimental.gluon.nvidia.hopper",  # for the first launch
)
# These take seconds too, but few tests need them.
_ON_DEMAND = ("torch._dynamo", "torch._inductor.compile_fx")


class Stock:
    def __init__(self) -> None:
        self.modules: dict[str, object] = {}
        self.variables: set[str] = set()  # of the environment, which their Python code read
        self._wishes = run.FOLDER
        self._lacking = [*_USUAL, *["pytest"] * (not run.WATCHES_SCRIPT), *_ON_DEMAND]
        for name in _ON_DEMAND:
            after_import(name, lambda module: (self._wishes / module.__name__).touch())
        # To collect the modules, or take them apart at its exit, a fork would copy all their pages.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.modules))
        atexit.register(self._hide_from_the_exit)

    @property
    def packages(self) -> set[str]:
        return {name for name in self.modules if "." not in name}

    def fill(self) -> bool:
        """With what runs have shown that they need, too. Is it still fit for a fork?"""
        wanted = [name for name in self._lacking if name not in _ON_DEMAND or (self._wishes / name).exists()]
        if not wanted:
            return True
        self._lacking = [name for name in self._lacking if name not in wanted]
        self._import(wanted)
        has_obstacle = any(run.FOLDER.glob("*.json"))
        return not has_obstacle and not _holds_users_code(self.packages) and _forks_whole()

    def _import(self, names: Iterable[str]) -> None:
        before = set(sys.modules)
        gc.disable()  # it would find little, in a fifth of the time
        with _noting_reads(self.variables):
            for name in names:
                with suppress(ModuleNotFoundError):
                    importlib.import_module(name)
        self.modules.update((name, sys.modules[name]) for name in sys.modules.keys() - before)
        for finalizer in list(vars(weakref.finalize)["_registry"]):
            finalizer.atexit = False  # what it would remove is the next fork's too
        gc.freeze()
        gc.enable()

    def _hide_from_the_exit(self) -> None:
        for name in self.modules:
            sys.modules.pop(name, None)


@contextmanager
def _noting_reads(variables: set[str]) -> Iterator[None]:
    mapping = type(os.environ)
    plain = mapping.__getitem__

    def noting(environment: "os._Environ[str]", name: str) -> str:
        if sys._getframe(1).f_code.co_name not in ("copy", "__iter__"):
            variables.add(name)
        return plain(environment, name)

    mapping.__getitem__ = noting  # type: ignore[method-assign]
    yield
    mapping.__getitem__ = plain  # type: ignore[method-assign]


def installed_folders() -> tuple[str, ...]:
    return (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())


def path_files() -> dict[str, int]:
    """Python reads them only as it starts, and `pip install -e` writes them."""
    found = (file for folder in installed_folders() for file in glob.glob(f"{glob.escape(folder)}/*.pth"))
    return {file: os.stat(file).st_mtime_ns for file in found}


def _holds_users_code(packages: set[str]) -> bool:
    """A trial would not see its patch."""
    ours = tuple(folder + os.sep for folder in (*installed_folders(), str(Path(__file__).parents[2])))
    files = (getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values()))
    is_outside = any(file and os.path.isabs(file) and not file.startswith(ours) for file in files)
    return is_outside or not packages.isdisjoint(_built_from_folders())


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
