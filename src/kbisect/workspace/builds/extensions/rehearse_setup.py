"""Runs setup.py up to the end of build_ext, and notes the compiler commands in place of running them.

It is a script for the test's Python, which may be 3.10. Its arguments are a folder, then those of setup.py.
"""

import importlib
import json
import os
import runpy
import shlex
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_BUILD_TOOLS = ("cmake", "make", "gmake", "ninja", "meson", "bazel", "cargo")

_folder = Path(sys.argv[1])
_commands: dict[str, list[str]] = {}  # by module
_current = threading.local()


def _feign_a_gpu() -> None:
    """Many leave out their kernels if they see none."""
    with suppress(ImportError):
        cuda = importlib.import_module("torch.cuda")
        importlib.import_module("torch.utils.cpp_extension")
        if not cuda.is_available():
            major, minor = map(int, os.environ["KBISECT_CAPABILITY"].split("."))
            vars(cuda).update(
                is_available=lambda: True,
                device_count=lambda: 1,
                current_device=lambda: 0,
                get_device_capability=lambda *_, **__: (major, minor),
            )


def _watch_extensions() -> None:
    importlib.import_module("setuptools")  # which brings its own distutils
    command = importlib.import_module("distutils.command.build_ext").build_ext
    build_one, build_all = command.build_extension, command.build_extensions

    def note_one(self: Any, extension: Any) -> None:
        _current.lines = lines = list[str]()
        try:
            build_one(self, extension)
        finally:
            _current.lines = None
        _commands[self.get_ext_fullname(extension.name)] = lines

    def note_all(self: Any) -> None:
        build_all(self)
        (_folder / "commands.json").write_text(json.dumps(_commands))
        os._exit(0)  # before anything is copied into the project

    command.build_extension, command.build_extensions = note_one, note_all


def _hold_back_compilers() -> None:
    start: Any = subprocess.Popen.__init__

    def start_or_note(self: Any, args: Any, *others: Any, **options: Any) -> None:
        words = args.split() if isinstance(args, str) else list(map(str, args))
        tool, lines = os.path.basename(words[0]), getattr(_current, "lines", None)
        is_question = "--version" in words or "-t" in words
        if lines is not None and tool == "ninja" and not is_question:
            listing = subprocess.check_output([words[0], "-t", "commands"], cwd=options.get("cwd"))
            lines += os.fsdecode(listing).splitlines()
            args = ["true"]
        elif lines is not None and "-o" in words:
            lines.append(shlex.join(words))
            args = ["true"]
        elif tool in _BUILD_TOOLS and not is_question:
            sys.exit(f"it leaves the work to {tool}")
        start(self, args, *others, **options)

    setattr(subprocess.Popen, "__init__", start_or_note)  # noqa: B010


if __name__ == "__main__":
    sys.path[0] = os.getcwd()
    _watch_extensions()
    _feign_a_gpu()
    _hold_back_compilers()
    aside = ["--build-lib", str(_folder / "lib"), "--build-temp", str(_folder / "temp")]
    sys.argv = ["setup.py", "build_ext", "--force", *aside, *sys.argv[2:]]
    runpy.run_path(os.path.abspath("setup.py"), run_name="__main__")
