"""Has a fork look like a cold start, and asks for a real one as soon as the difference could matter."""

import copy
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any, NoReturn

from _kbisect import run
from _kbisect.warm.stock import Stock, installed_folders

_HIDDEN = ("torch", "triton", "numpy")
# What their native code may read as it loads.
_READ_EARLY = re.compile(
    r"(?!TORCH_(CUDA_ARCH_LIST|EXTENSIONS_DIR)$)"
    r"(CUDA_VISIBLE_DEVICES|(PY)?TORCH|TRITON|ATEN|C10|G?OMP|KMP|MKL|OPENBLAS|NPY|NUMPY)"
)


def put_on(stock: Stock) -> None:
    sys.meta_path.insert(0, _Shelf(stock.packages))
    os.putenv = _watched(os.putenv, stock.variables)
    os.unsetenv = _watched(os.unsetenv, stock.variables)


def _start_cold() -> NoReturn:
    (run.FOLDER / "cold").touch()
    os._exit(125)


class _Shelf(Loader):
    """Holds the packages until the test imports one, by when it has had its chance to shadow them."""

    def __init__(self, packages: set[str]) -> None:
        self._packages, self._searched = packages, set(installed_folders())
        self._searched.add(os.path.join(os.path.dirname(os.__file__), "lib-dynload"))
        names = [name for name in sys.modules if name.partition(".")[0] in _HIDDEN]
        self._hidden = {name: sys.modules.pop(name) for name in names}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for folder in set(map(str, sys.path)) - self._searched:
            self._searched.add(folder)
            if self._is_shadowed_in(folder):
                _start_cold()
        if name in self._hidden and (spec := copy.copy(self._hidden[name].__spec__)):
            spec.loader = self
            return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules.update(self._hidden)
        self._hidden = {}

    def _is_shadowed_in(self, folder: str) -> bool:
        with suppress(OSError):
            names = self._packages.intersection(each.partition(".")[0] for each in os.listdir(folder or "."))
            return any((spec := PathFinder.find_spec(name, [folder])) and spec.origin for name in names)
        return False


def _watched(change: Callable[..., None], variables: set[str]) -> Callable[..., None]:
    def change_unless_read(key: Any, *value: Any) -> None:
        name, new = os.fsdecode(key), os.fsdecode(value[0]) if value else None
        is_read = name in variables or _READ_EARLY.match(name)
        if is_read and new != os.environ.get(name) and not _is_their_own(sys._getframe(1)):
            _start_cold()
        change(key, *value)

    return change_unless_read


def _is_their_own(frame: FrameType | None) -> bool:
    """Is a package setting its own variable, as it would after a cold start?"""
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("os", "collections", "contextlib", "unittest"):
            return package in (*_HIDDEN, "_kbisect")
        frame = frame.f_back
    return False
