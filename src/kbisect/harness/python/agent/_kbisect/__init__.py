"""kbisect's agent inside a Python test. That may be any environment, so it needs only Python 3.10."""

import os

from _kbisect import (
    bindings,
    cupy_kernels,
    extensions,
    numba_kernels,
    pytorch,
    run,
    seeds,
    stacks,
    triton_kernels,
)
from _kbisect.imports import after_import


def start() -> None:
    after_import("cuda.bindings.cyruntime", bindings.attach)
    after_import("cupy", cupy_kernels.attach)
    after_import("numba.cuda.dispatcher", numba_kernels.attach)
    pytorch.prepare()
    after_import("torch", pytorch.attach)
    triton_kernels.prepare()
    after_import("triton", triton_kernels.attach)
    after_import("triton.runtime.interpreter", triton_kernels.note_interpreter)
    extensions.attach()
    stacks.attach()
    if line := os.environ.pop("KBISECT_FORKS", None):
        from _kbisect.warm import disguise, server

        stock = server.serve(int(line))
        _begin_run()
        disguise.put_on(stock)
    else:
        _begin_run()


def _begin_run() -> None:
    """All that differs from one run to the next."""
    if run.SEED is not None:
        seeds.pin(int(run.SEED))
    if run.WATCHES_SCRIPT:
        from _kbisect import script

        script.attach()
