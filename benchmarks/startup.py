"""Times help and completion, beside a Python that does nothing."""

import os
import statistics
import subprocess
import sys
import time

KBISECT = (sys.executable, "-m", "kbisect")
COMPLETING = {"_KBISECT_COMPLETE": "bash_complete", "COMP_WORDS": "kbisect run --", "COMP_CWORD": "2"}
CASES = {
    "python -c pass": ((sys.executable, "-c", "pass"), {}),
    "kbisect --help": ((*KBISECT, "--help"), {}),
    "kbisect run --help": ((*KBISECT, "run", "--help"), {}),
    "kbisect run --<TAB>": (KBISECT, COMPLETING),
}


def milliseconds(command, environment):
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | environment, stdout=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - start)


def main():
    for name, case in CASES.items():
        times = [milliseconds(*case) for _ in range(21)]
        print(f"{name}: {statistics.median(times):.0f} ms, at best {min(times):.0f}")


if __name__ == "__main__":
    main()
