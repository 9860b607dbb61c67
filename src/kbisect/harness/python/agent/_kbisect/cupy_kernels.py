"""Has CuPy compile with line numbers, and tells kbisect the text that they count."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

from _kbisect import run
from _kbisect.stacks import is_users

_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"\n]+)', re.M)
_opened: dict[str, None] = {}


def attach(cupy: Any) -> None:
    compiler = cupy.cuda.compiler
    compiler._compile_module_with_cache = _with_lines(compiler._compile_module_with_cache)
    sys.addaudithook(_note_opened)
    if run.WANTS_PTX:
        compiler._use_ptx = True
        compiler.compile_using_nvcc = _to_ptx(compiler.compile_using_nvcc)
        # The pool would hide overruns and unwritten memory. This frees in stream order, as the pool does.
        cupy.cuda.set_allocator(cupy.cuda.malloc_async)
        # Those of CUB come as machine code.
        cupy._core.set_routine_accelerators([])
        cupy._core.set_reduction_accelerators([])


def _note_opened(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and str(arguments[0]).endswith((".cu", ".cuh", ".h", ".hpp", ".cpp", ".c")):
        _opened[os.path.abspath(arguments[0])] = None


def _with_lines(compile_module: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(compile_module)
    def compile_with_lines(source: str, options: Sequence[str] = (), **more: Any) -> Any:
        name = "kernel-" + _digest(source)
        if "__global__ void cupy_" not in source:
            modules = (
                getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
            )
            files = [os.path.abspath(file) for file in modules if isinstance(file, str) and is_users(file)]
            run.write(
                name,
                {"text": source, "options": options, "files": [*files, *filter(os.path.isfile, _opened)]},
            )
        # CuPy's cache would not notice a change to a header.
        folders = [".", *(re.sub(r"^(-I|--include-path=)\s*", "", each) for each in options)]
        headers = _digest("".join(_headers(source, folders, set())))
        return compile_module(
            f'// {headers}\n#line 1 "/{name}.cu"\n{source}', (*options, "-lineinfo"), **more
        )

    return compile_with_lines


def _digest(text: str) -> str:
    return hashlib.sha1(text.encode(errors="replace")).hexdigest()


def _headers(text: str, folders: Sequence[str], seen: set[Path]) -> Iterator[str]:
    """Each of the user's own that it includes, with its path, which ends up in the line numbers."""
    for name in _INCLUDE.findall(text):
        for path in (Path(folder, name).resolve() for folder in folders):
            if path not in seen and "site-packages" not in path.parts and os.path.isfile(path):
                seen.add(path)
                yield ascii(path) + (header := path.read_text(errors="replace"))
                yield from _headers(header, [str(path.parent), *folders], seen)


def _to_ptx(compile_using_nvcc: Callable[..., Any]) -> Callable[..., Any]:
    def compile_to_ptx(*arguments: Any, **more: Any) -> Any:
        return compile_using_nvcc(*arguments, **{**more, "code_type": "ptx", "separate_compilation": False})

    return compile_to_ptx
