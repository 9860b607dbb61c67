"""PyTorch's `load` and `load_inline` write their commands as usual, and kbisect runs them."""

import inspect
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from _kbisect import run
from _kbisect.extensions import desk
from _kbisect.stacks import frames_from, is_users

_folders: dict[tuple[int, str], str] = {}  # by process and name; PyTorch builds anew if the folder changes


def attach(module: Any) -> None:
    if not (terms := desk.terms()):
        return
    run_ninja = module._run_ninja_build

    def build(build_directory: str, *others: Any, **options: Any) -> None:
        if build_directory in _folders.values():
            _have_built(Path(build_directory))
        else:
            run_ninja(build_directory, *others, **options)

    module.load, module.load_inline = _aside(module.load), _aside(module.load_inline)
    module._run_ninja_build = build
    # These write among PyTorch's own headers.
    module.remove_extension_h_precompiler_headers = lambda: None
    module._check_and_build_extension_h_precompiler_headers = lambda *_, **__: None
    if module.torch.version.cuda and terms.toolkit:
        module.CUDA_HOME = terms.toolkit


def _aside(load: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(load)
    def load_aside(*arguments: Any, **options: Any) -> Any:
        call = inspect.signature(load).bind(*arguments, **options)
        if (key := (os.getpid(), call.arguments["name"])) not in _folders:
            _folders[key] = tempfile.mkdtemp(dir=run.FOLDER)
        call.arguments["build_directory"] = _folders[key]
        return load(*call.args, **call.kwargs)

    return load_aside


def _have_built(folder: Path) -> None:
    terms = desk.terms()
    assert terms
    commands = os.fsdecode(subprocess.check_output(["ninja", "-t", "commands"], cwd=folder))
    target = folder / re.findall(r"^default (.+)", (folder / "build.ninja").read_text(), re.M)[0]
    texts = [(each.name, each.read_text()) for each in sorted(folder.glob("*.c*")) if str(each) in commands]
    library = desk.ask(
        terms,
        "Compilation",
        name=target.stem,
        commands=commands.replace(f"{folder}/", ""),
        texts=texts,
        modules=_users_modules() if texts else [],
    )
    assert library
    target.unlink(missing_ok=True)
    target.symlink_to(library)


def _users_modules() -> list[str]:
    files = [getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values())]
    files += [frame.f_code.co_filename for frame in frames_from(sys._getframe())]
    return sorted({os.path.abspath(each) for each in files if isinstance(each, str) and is_users(each)})
