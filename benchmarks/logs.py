"""Times `kbisect explain` on 100 MB logs beside one plain pass of Python over their lines, and `doctor`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE = 100 << 20
LINES = {
    "plain": "2025-01-02T03:04:05.678Z step {n}: cuda stream 3, loss 0.{n}, no error so far\n",
    "coloured": "\x1b[32m[ RUN      ]\x1b[0m A.Nan{n}\r\n\x1b[32m[       OK ]\x1b[0m A.Nan{n} (0\xa0ms)\r\n",
    "all errors": "a.cc:{n}: Failure\nCUDA error: an illegal memory access\n[  FAILED  ] A.Sum (0 ms)\n",
    "one line": "LOG (net:Train():net.cc:{n}) iteration {n} ",
}


def measure(*command):
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    return os.wait4(process.pid, 0)[2].ru_maxrss >> 10, time.monotonic() - start


def main():
    kbisect = (sys.executable, "-m", "kbisect")
    with tempfile.TemporaryDirectory() as scratch:
        for name, line in LINES.items():
            block = "".join(line.format(n=n) for n in range(10_000)).encode()
            with (log := Path(scratch) / "log").open("wb") as file:
                file.writelines([block] * (SIZE // len(block) + 1))
            _, floor = measure(sys.executable, "-c", f"[0 for line in open('{log}') if 'x' in line.lower()]")
            memory, seconds = measure(*kbisect, "explain", log)
            print(f"{name}: {seconds:.1f} s and {memory} MB, {seconds / floor:.1f} times a plain pass")
    print(f"doctor: {measure(*kbisect, 'doctor')[1]:.2f} s")


if __name__ == "__main__":
    main()
