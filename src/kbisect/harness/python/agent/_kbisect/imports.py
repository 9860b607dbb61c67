"""Runs a function when a module has been imported, without importing it."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_pending: dict[str, Callable[[Any], None]] = {}


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not (hook := _pending.pop(name, None)):
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            _pending[name] = hook  # the caller may only be asking whether the module exists
        if spec and (loader := spec.loader) and not hasattr(loader, "has_kbisect_hook"):
            execute = loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                hook(module)

            vars(loader).update(exec_module=execute_and_hook, has_kbisect_hook=True)
        return spec


def after_import(name: str, hook: Callable[[Any], None]) -> None:
    if not _pending:
        sys.meta_path.insert(0, _Finder())
    _pending[name] = hook
