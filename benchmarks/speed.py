"""Times the CPU device beside a plain loop and Oclgrind, and measures what checking costs."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).parent
MEGABYTE = 1 << 20


def build(program, scale=1):
    text = (HERE / "kernels.cu").read_text().replace("kLength = 1 << 22", f"kLength = {scale} << 22")
    peak = 'fflush(stdout);\n  std::system("grep VmHWM /proc/$PPID/status");\n  return !right;'
    program.with_suffix(".cu").write_text(text.replace("return !right;", peak))
    subprocess.run(
        ["nvcc", "-w", "-O2", "-arch=sm_80", program.with_suffix(".cu"), "-o", program], check=True
    )
    return program


def measure(program, check):
    """Each kernel's and each loop's seconds, and the peak memory in bytes."""
    output = subprocess.check_output(
        [sys.executable, "-m", "kbisect", "exec", "--check", check, program], text=True
    )
    *rows, peak = map(str.split, output.splitlines())
    return {name: (float(kernel), float(loop)) for name, kernel, loop, _ in rows}, int(peak[1]) * 1024


def oclgrind(name):
    start = time.monotonic()
    subprocess.run(
        ["oclgrind-kernel", "--data-races", f"{name}.sim"], cwd=HERE, check=True, stdout=subprocess.DEVNULL
    )
    return time.monotonic() - start


def main():
    if not shutil.which("oclgrind-kernel"):
        sys.exit("Oclgrind is missing. On Debian or Ubuntu: sudo apt install oclgrind")
    with tempfile.TemporaryDirectory() as scratch:
        small, large = build(Path(scratch) / "small"), build(Path(scratch) / "large", 10)
        (plain, plain_peak), (checked, checked_peak) = measure(small, "none"), measure(small, "all")
        (_, large_plain_peak), (large_checked, large_peak) = measure(large, "none"), measure(large, "all")
    rival = {name: oclgrind(name) for name in plain}
    print(
        f"{len(os.sched_getaffinity(0))} cores; seconds\nkernel       loop  no checks  all checks  Oclgrind"
    )
    for name, (kernel, loop) in plain.items():
        print(f"{name:10}{loop:7.4f}{kernel:11.4f}{checked[name][0]:12.3f}{rival[name]:10.1f}")
    print(f"no checks: {geometric_mean(kernel / loop for kernel, loop in plain.values()):.1f} times the loop")
    print(
        "Oclgrind's whole process takes "
        f"{geometric_mean(rival[name] / checked[name][0] for name in plain):.0f} times our kernel alone"
    )
    for scale, extra in ((1, checked_peak - plain_peak), (10, large_peak - large_plain_peak)):
        touched = scale * 32 * MEGABYTE
        print(
            f"size x{scale}: checking costs {extra / MEGABYTE:.0f} MB, "
            f"{extra / touched:.1f} bytes for each byte touched"
        )
    for name in ("axpy", "block_sum"):
        print(
            f"{name} at ten times the size takes "
            f"{large_checked[name][0] / checked[name][0]:.1f} times as long"
        )


if __name__ == "__main__":
    main()
