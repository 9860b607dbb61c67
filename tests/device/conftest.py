import os
import pickle
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from kbisect.code.toolkit import find_toolkit
from kbisect.devices.cpu.device import CpuDevice
from kbisect.model import Conditions

TEMPLATE = """
.version 8.1
.target sm_{architecture}
.address_size 64
.visible .entry probe(.param .u64 rows) {{
  .reg .u64 row, offset; .reg .u32 index; .reg .pred p, q;
  {registers}
  ld.param.u64 row, [rows]; mov.u32 index, %tid.x; mul.wide.u32 offset, index, 40; add.u64 row, row, offset;
  {loads}
  {code}
  st.b{result} [row+32], d;
  ret;
}}
"""


@cache
def card_architecture():
    command = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return int(subprocess.check_output(command, text=True).split()[0].replace(".", ""))


class Prober:
    def __init__(self, stack, device):
        self._stack, self._device, self._worker = stack, device, None

    def __call__(self, code, widths, result, operands, architecture=80):
        """Runs `code` on each row of operands, which it finds in a, b, c and e. Returns each d."""
        if self._device == "gpu" and architecture > card_architecture():
            pytest.skip(f"the GPU is older than sm_{architecture}")
        names = list(zip("abce", widths, strict=False))
        ptx = TEMPLATE.format(
            registers=" ".join(f".reg .b{bits} {name};" for name, bits in [*names, ("d", result)]),
            loads=" ".join(f"ld.b{bits} {name}, [row+{8 * at}];" for at, (name, bits) in enumerate(names)),
            code=code,
            result=result,
            architecture=architecture,
        )
        rows = np.zeros((len(operands), 5), np.uint64)
        rows[:, : len(widths)] = np.array(operands, np.uint64)
        if not self._worker or self._worker.poll() is not None:
            self._start()
        pickle.dump((ptx, rows), self._worker.stdin)
        self._worker.stdin.flush()
        if not self._worker.stdout.peek():
            self._worker.wait()
            pytest.fail(f"the device refused {code}")
        results = [int(value) for value in pickle.load(self._worker.stdout)[:, 4]]
        if self._device == "warps":
            way = self._worker.stderr.readline()
            assert way == b"kbisect: probe ran as warps\n" or b"result of an atomic" in way
        return results

    def _start(self):
        environment = dict(os.environ)
        as_warps = self._device == "warps"
        if self._device != "gpu":
            # With checks, a NaN would send the launch to the scalar executor.
            session = CpuDevice().attend(Conditions(checking=not as_warps), find_toolkit())
            environment |= self._stack.enter_context(session).environment
            environment["KBISECT_EXECUTOR"] = "tell" if as_warps else "scalar"
        command = [sys.executable, Path(__file__).with_name("ptx_worker.py")]
        self._worker = self._stack.enter_context(
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if as_warps else None,
                env=environment,
            )
        )


@pytest.fixture(scope="session", params=["scalar", "warps", pytest.param("gpu", marks=pytest.mark.gpu)])
def probe(request):
    """On a GPU the same tests check the oracles."""
    with ExitStack() as stack:
        yield Prober(stack, request.param)
