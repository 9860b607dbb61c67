"""Times what the recorder adds to a launch. It needs no GPU: without one, each launch fails at once."""

import subprocess
import tempfile
from pathlib import Path

from kbisect.code.toolkit import find_toolkit
from kbisect.devices.gpu.device import GpuDevice
from kbisect.engine.interfaces import Context
from kbisect.harness.choice import harness_of
from kbisect.model import Conditions, Test

PROGRAM = """
#include <chrono>
#include <cstdio>
#include <cstdlib>
__global__ void nothing() {}
__attribute__((noinline)) void launch_below(int depth) {
  if (depth) launch_below(depth - 1); else nothing<<<1, 1>>>();
}
int main(int, char** words) {
  const int count = 200000;
  launch_below(0);
  auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; i++) launch_below(atoi(words[1]));
  std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
  printf("%f", taken.count() / count);
}
"""


def main():
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch) / "launches"
        program.with_suffix(".cu").write_text(PROGRAM)
        subprocess.run(["nvcc", program.with_suffix(".cu"), "-o", program], check=True)
        context = Context(GpuDevice(), find_toolkit(), 600, Path(scratch))
        for depth in (0, 10, 60):
            test = Test(program, (str(depth),))
            plain, recorded = (
                float(harness_of(test).run(test, Conditions(checking=each), context).output)
                for each in (False, True)
            )
            print(f"{depth} calls deep: a launch takes {plain:.2f} µs, and {recorded:.2f} µs when recorded")


if __name__ == "__main__":
    main()
