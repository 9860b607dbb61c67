"""Has numba-cuda compile afresh, with line numbers, and hand the CPU device PTX."""

import sys
from typing import Any

from _kbisect import run


def attach(dispatcher: Any) -> None:
    compile_cuda = dispatcher.compile_cuda

    def compile_with_lines(*arguments: Any, **options: Any) -> Any:
        return compile_cuda(*arguments, **{**options, "lineinfo": not options.get("debug")})

    dispatcher.compile_cuda = compile_with_lines
    # Its cache goes by the time of one file, and would miss a patch to a device function in another.
    dispatcher.CUDADispatcher.enable_caching = lambda _: None
    if run.WANTS_PTX:
        sys.modules["numba.cuda.codegen"].CUDACodeLibrary.get_cubin = _linked_ptx


def _linked_ptx(library: Any, cc: Any = None) -> Any:
    driver = sys.modules["numba.cuda.cudadrv.driver"]
    cc = library._ensure_cc(cc)
    linker = driver._Linker(cc=cc, lto=False)
    library.needs_cudadevrt = False  # a call into the device runtime is refused where it is made
    library._link_all(linker, cc)
    return driver.ObjectCode.from_ptx(
        b"\n".join(bytes(each.code).rstrip(b"\0") for each in linker._object_codes)
    )
