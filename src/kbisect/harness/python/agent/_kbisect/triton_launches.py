"""Tells of the Triton launch that the device records: all but its data, which the device has itself."""

import os
from functools import lru_cache
from typing import Any

from _kbisect import run
from _kbisect.triton_source import Inexpressible, Script

_OPTIONS = ("num_warps", "num_stages")
_DEFAULTS = {
    "num_ctas": 1,
    "maxnreg": None,
    "debug": False,
    "enable_fp_fusion": True,
    "launch_cooperative_grid": False,
    "launch_pdl": False,
}


def attach(compiled_kernel: Any) -> None:
    plain = compiled_kernel.launch_metadata

    def tell_first(kernel: Any, *arguments: Any) -> Any:
        """The recorded launch ends the run, so it is the last one told."""
        if os.environ["KBISECT_SNAPSHOT"] != "0":
            _tell(kernel)
        return plain(kernel, *arguments)

    compiled_kernel.launch_metadata = tell_first


def ptx_of(kernel: Any) -> str:
    """With a mark, unless its author has chosen the threads and the shared memory."""
    is_tiled = hasattr(kernel.src, "fn") and not kernel.src.fn.is_gluon()
    return str(kernel.asm["ptx"]) + "\n// kbisect tiled" * is_tiled


@lru_cache(maxsize=1)
def _tell(kernel: Any) -> None:
    try:
        told = _described(kernel)
    except Inexpressible as error:
        told = {"problem": str(error)}
    run.write("triton-launch", {"name": kernel.name, **told})


def _described(kernel: Any) -> dict[str, object]:
    source, script = kernel.src, Script()
    parameters: list[tuple[str, str]] = []

    def argument(kind: Any, path: tuple[int, ...], name: str) -> str:
        if path in source.constants:
            return script.expression(source.constants[path], name).replace("{", "{{").replace("}", "}}")
        if isinstance(kind, tuple):
            parts = [argument(each, (*path, at), f"{name}{at}") for at, each in enumerate(kind)]
            return script.tuple_of(parts, kind)
        parameters.append((kind, name))
        return f"{{{len(parameters) - 1}}}"

    callee = script.expression(source.fn, kernel.name)
    signature = enumerate(source.signature.items())
    arguments = [f"{name}={argument(kind, (at,), name)}" for at, (name, kind) in signature]
    options = kernel.metadata._asdict()
    chosen = [*_OPTIONS, *(name for name, usual in _DEFAULTS.items() if options.get(name, usual) != usual)]
    return {
        "source": script.text,
        "callee": callee,
        "arguments": [*arguments, *(f"{name}={options[name]!r}" for name in chosen)],
        "parameters": parameters,
        "ptx": ptx_of(kernel),
        "shared": kernel.metadata.shared,
    }
