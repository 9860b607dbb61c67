"""Times the CPU device beside plain loops, on one core and on two, and at ten times the work.

`speed.py kernels` and `speed.py launches` each run one half.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

HERE = Path(__file__).parent
CORES = sorted(os.sched_getaffinity(0))
CHECKS = ("none", "all")
FIRST_THREE = ("axpy", "block_sum", "matmul")
FIXED_SIZE = ("matmul",)
WAYS = ("launches", "allocations", "pinned", "streams", "events", "chained_streams")
LAUNCHES = 10_000
# kbisect, which prints its own peak memory after the program's.
KBISECT = """
import atexit, runpy
atexit.register(lambda: print(*(line for line in open("/proc/self/status") if "VmHWM" in line), end=""))
runpy.run_module("kbisect", run_name="__main__")
"""


class Run(NamedTuple):
    rows: list[list[str]]
    seconds: float  # of the whole command
    megabytes: float  # the program's peak, which includes the device
    kbisect_megabytes: float


def build(folder, name, scale=1):
    text = (HERE / f"{name}.cu").read_text().replace("kLength = 1 <<", f"kLength = {scale} <<")
    program = folder / f"{name}-{scale}"
    (source := program.with_suffix(".cu")).write_text(text.replace("%.4f", "%.6f"))
    flags = ["-w", "-O2", "-arch=compute_80", "-include", HERE / "peak.h"]
    subprocess.run(["nvcc", *flags, source, "-o", program], check=True)
    return program


def run(command, check, cores=2):
    start = time.monotonic()
    output = subprocess.check_output(
        [sys.executable, "-c", KBISECT, "exec", "--check", check, "--", *command],
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, CORES[:cores]),
    )
    *rows, program, kbisect = map(str.split, output.splitlines())
    return Run(rows, time.monotonic() - start, int(program[1]) / 1024, int(kbisect[1]) / 1024)


def column(runs, index=1):
    return {row[0]: float(row[index]) for each in runs for row in each.rows}


def divided(runs, base):
    return {name: seconds / base[name] for name, seconds in column(runs).items()}


def time_kernels(folder):
    names = ("kernels", "shapes")
    small, large = ([build(folder, name, scale) for name in names] for scale in (1, 10))
    one, two = ({check: [run([each], check, n) for each in small] for check in CHECKS} for n in (1, 2))
    tenfold = {check: [run([each], check) for each in large] for check in CHECKS}
    loops = [column(runs, 2) for runs in (*one.values(), *two.values())]
    loop = {name: min(each[name] for each in loops) for name in loops[0]}
    ratios = [divided(two[check], loop) for check in CHECKS]
    ratios += [divided(runs[check], column(two[check])) for runs in (one, tenfold) for check in CHECKS]
    print(f"{'':24}{'times the loop':>20}{'from a second core':>20}{'at tenfold size':>20}")
    print(f"{'kernel':15}{'loop, ms':>9}" + f"{'unchecked':>10}{'checked':>10}" * 3)
    for name, seconds in loop.items():
        cells = [each[name] for each in ratios][: 4 if name in FIXED_SIZE else 6]
        print(f"{name:15}{seconds * 1000:9.2f}" + "".join(f"{cell:10.2f}" for cell in cells))
    for title, chosen in (("the first three", FIRST_THREE), ("the others", loop.keys() - FIRST_THREE)):
        means = (geometric_mean(each[name] for name in chosen) for each in ratios[:4])
        print(f"{'mean of ' + title:24}" + "".join(f"{mean:10.2f}" for mean in means))
    for check in CHECKS:
        for name, before, after in zip(names, two[check], tenfold[check], strict=True):
            print(f"peak MB of {name}.cu, --check {check}: {growth(before.megabytes, after.megabytes)}")


def growth(before, after, digits=0):
    return f"{before:.{digits}f} to {after:.{digits}f} ({after / before:.1f}x)"


def time_launches(folder):
    program = build(folder, "loops")

    def quickest(way, count, repeats):
        runs = (run([program, way, str(count)], "all") for _ in range(repeats))
        return min(runs, key=lambda each: each.seconds)

    start = quickest(WAYS[0], 1, 5).seconds
    print(f"From {LAUNCHES} launches to ten times as many, with every check; one alone takes {start:.2f} s")
    titles = ("seconds beyond that", "peak MB, the program", "peak MB, kbisect")
    print(f"{'way':16}{'µs a turn':>10}" + "".join(f"{title:>24}" for title in titles))
    for way in WAYS:
        few, many = quickest(way, LAUNCHES, 3), quickest(way, 10 * LAUNCHES, 2)
        cells = (
            growth(few.seconds - start, many.seconds - start, 2),
            growth(few.megabytes, many.megabytes),
            growth(few.kbisect_megabytes, many.kbisect_megabytes),
        )
        turn = (many.seconds - start) / LAUNCHES * 1e5
        print(f"{way:16}{turn:10.1f}" + "".join(f"{cell:>24}" for cell in cells))


def main():
    if len(CORES) < 2:
        print("There is only one core, so the figures for a second one mean nothing.")
    halves = {"kernels": time_kernels, "launches": time_launches}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or halves:
            halves[name](Path(scratch))


if __name__ == "__main__":
    main()
