"""Stands in for a library that setup.py builds, whether it is imported or opened by its path."""

import copy
import ctypes
import mmap
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from _kbisect.extensions import desk
from _kbisect.extensions.installed import copy_at
from _kbisect.stacks import is_users

_SIGNS = (b"libtorch", b"libc10", b".nv_fatbin")


def attach() -> None:
    create, open_library = ExtensionFileLoader.create_module, ctypes.CDLL.__init__

    def create_ours(self: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
        if spec.origin and (library := _instead_of(spec.origin, spec.name)):
            (spec := copy.copy(spec)).origin = library
            (module := create(self, spec)).__file__ = self.path  # it may look for files beside itself
            return module
        return create(self, spec)

    def open_ours(self: ctypes.CDLL, name: Any, *others: Any, **options: Any) -> None:
        path = os.fsdecode(name or "")
        library = "/" in path and _instead_of(path, os.path.basename(path).partition(".")[0])
        open_library(self, library or name, *others, **options)

    setattr(ExtensionFileLoader, "create_module", create_ours)  # noqa: B010
    setattr(ctypes.CDLL, "__init__", open_ours)  # noqa: B010
    sys.meta_path.append(_Unbuilt())


def _instead_of(name: str, module: str) -> str | None:
    if not (terms := desk.terms()) or (path := os.path.realpath(name)) in map(
        os.path.realpath, desk.provided
    ):
        return None
    installed = copy_at(path)
    is_in_tree = Path(path).is_relative_to(terms.root) and "-packages/" not in path
    # An environment may lie in the project's folder, and PyTorch itself may be the project.
    is_foreign = path.startswith((f"{sys.prefix}/lib/", *getattr(sys.modules.get("torch"), "__path__", ())))
    if not (installed or (is_in_tree and not is_foreign)) or not _is_for_the_gpu(path):
        return None
    project = str(installed.project) if installed else None
    return desk.ask(terms, "Library", python=sys.executable, module=module, path=path, project=project)


def _is_for_the_gpu(path: str) -> bool:
    if not os.path.isfile(path) or not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(each) >= 0 for each in _SIGNS)


class _Unbuilt:
    """The last finder: a module that is missing may be an extension that was never built."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        terms = desk.terms()
        if not terms or name.rpartition(".")[2] not in terms.words or not _is_user_importing():
            return None
        library = desk.ask(terms, "Library", python=sys.executable, module=name)
        return spec_from_file_location(name, library) if library else None


def _is_user_importing() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame and (
        frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen", "_pytest.outc"))
    ):
        frame = frame.f_back
    return bool(frame and is_users(frame.f_code.co_filename))
