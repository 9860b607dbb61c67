"""Times `kbisect run` on small Triton tests, beside pytest with Triton's interpreter and CPU tensors."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

REPEATS = int(sys.argv[1]) if sys.argv[1:] else 3
TEST = """\
import torch
import triton
import triton.language as tl


@triton.jit
def differences_kernel(prices, logs, out, length, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * length + at
    log = tl.log(tl.load(prices + row, mask=at < length, other=1.0))
    tl.store(logs + row, log, mask=at < length)
    {barrier}
    later = tl.load(logs + row + 1, mask=at + 1 < length, other=0.0)
    tl.store(out + row, later - log, mask=at + 1 < length)


def test_differences():
    prices = torch.rand(5, 250, device="{device}") + 1
    logs, out = torch.zeros_like(prices), torch.zeros_like(prices)
    differences_kernel[(5,)](prices, logs, out, 250, BLOCK=256)
    torch.testing.assert_close(out[:, :-1], prices.log().diff())
"""
CASES = {"passing": ("tl.debug_barrier()", "passed"), "failing": ("", "fixed")}


def timed(root, arguments, **variables):
    """Seconds on the clock and on the processor, and what it printed."""

    def now():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), usage.ru_utime + usage.ru_stime

    environment = os.environ | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # bytecode is one of the warm caches
    start = now()
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=root, env=environment, capture_output=True)
    return [end - begin for begin, end in zip(start, now(), strict=True)], done.stdout.decode()


def measure(root, barrier, verdict):
    for device in ("cpu", "cuda"):
        (root / device).mkdir(parents=True)
        (root / device / "test_it.py").write_text(TEST.format(barrier=barrier, device=device))
    rounds = []
    for _ in range(1 + REPEATS):  # the first warms the caches
        theirs, printed = timed(root / "cpu", ["pytest", "-q", "test_it.py"], TRITON_INTERPRET="1")
        assert "1 passed" in printed, printed  # the interpreter has no threads, and so no races
        ours, printed = timed(root / "cuda", ["kbisect", "run", "--json", "--device=cpu", "test_it.py"])
        assert json.loads(printed)["verdict"] == verdict, printed
        rounds.append((*theirs, *ours))
    return map(median, zip(*rounds[1:], strict=True))


def main():
    print(f"{len(os.sched_getaffinity(0))} cores, the CPU device; seconds on the clock (on the processor)")
    print("test        interpreter        kbisect          ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in CASES.items():
            wall, cpu, our_wall, our_cpu = measure(Path(scratch, name), *case)
            pairs = ((wall, cpu), (our_wall, our_cpu), (our_wall / wall, our_cpu / cpu))
            print(f"{name:8}" + "".join(f"{one:8.1f} ({other:4.1f})" for one, other in pairs), flush=True)


if __name__ == "__main__":
    main()
