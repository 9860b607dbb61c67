"""Times the translation of each kernel of CUB's device-wide reductions, scans and sorts.

Each starts from an empty cache, and gets both forms that a checked launch can need.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from kbisect.code import symbols
from kbisect.code.ptx.module import Module
from kbisect.code.ptx.program import Program
from kbisect.devices.cpu.compiler import compile_kernel
from kbisect.devices.cpu.lanes.form import warp_form
from kbisect.devices.cpu.translate.kernel import translate

SOURCE = Path(__file__).with_name("cub.cu")


def seconds_for(program, kernel):
    with tempfile.TemporaryDirectory() as os.environ["KBISECT_CACHE"]:
        start = time.monotonic()
        warp_form(translation := translate(program, kernel), "")
        warps = time.monotonic() - start
        compile_kernel(translation.traced_code, observed=True)
        return time.monotonic() - start, warps, len(translation.writers[kernel].body.instructions)


def main():
    command = [
        "nvcc",
        "-w",
        "-std=c++17",
        "-arch=compute_80",
        "-lineinfo",
        "-ptx",
        SOURCE,
        "-o",
        "/dev/stdout",
    ]
    program = Program([module := Module(subprocess.check_output(command, text=True))])
    kernels = [each for each in module.functions.values() if each.is_kernel]
    rows = sorted((*seconds_for(program, each), each.name) for each in kernels)
    print(f"{'seconds':>8}{'warp form':>11}{'instructions':>14}  the slowest kernels")
    for seconds, warps, length, name in rows[:-13:-1]:
        print(
            f"{seconds:8.1f}{warps:11.1f}{length:14}  {symbols.kernel_of(name, None, None).definition.name}"
        )
    print(f"The median of {len(rows)} kernels is {median(row[0] for row in rows):.1f} s.")


if __name__ == "__main__":
    main()
