"""kbisect's agent inside a Python test. That may be any environment, so it needs only Python 3.10."""

from _kbisect import cupy_kernels, numba_kernels, run, seeds, stacks
from _kbisect.imports import after_import


def start() -> None:
    after_import("cupy", cupy_kernels.attach)
    after_import("numba.cuda.dispatcher", numba_kernels.attach)
    stacks.attach()
    if run.SEED is not None:
        seeds.pin(int(run.SEED))
    if run.WATCHES_SCRIPT:
        from _kbisect import script

        script.attach()
