"""Times `kbisect run` on each case, beside the floor and beside trying every candidate in turn.

The floor is one rebuild after an edit to the blamed file, and one run of the test with no checks. Trying
every candidate is the same job by hand: build and run the test, rebuild and retest with each candidate, and
rebuild with none. That person is given the candidates and the failing schedule, and edits in no time.
"""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

import kbisect
from kbisect.commands.setup import open_engine
from kbisect.engine.observe import reproduce
from kbisect.model import Finding, Variant
from kbisect.report.progress import Progress
from kbisect.support.errors import CannotJudge
from kbisect.support.settings import Settings
from kbisect.workspace.discovery import find_test

CASES = Path(__file__).parents[1] / "tests/cases"
REPEATS = 3
TIMEOUT = 20


def timed(action, *arguments):
    start = time.monotonic()
    result = action(*arguments)
    return time.monotonic() - start, result


def run_kbisect(root, name, arguments):
    options = ["--json", "--device=cpu", f"--timeout={TIMEOUT}"]
    command = [sys.executable, "-m", "kbisect", "run", *options, name, "--", *arguments]
    return json.loads(subprocess.run(command, cwd=root, capture_output=True).stdout)


def rebuild_and_run(engine, files, test, conditions):
    """Only the project's build and the test's own process count: nothing of kbisect's."""
    seconds = 0
    with suppress(CannotJudge):
        seconds, _ = timed(engine.builder.build, Variant(edits=files))
        seconds += engine.observe(engine.build(Variant(edits=files)), test, conditions).seconds
    return seconds


def by_hand(root, name, arguments, report):
    """The floor, the number of candidates, and the time to try them all."""
    test = find_test(name, tuple(arguments), root, False)
    with open_engine([test], Settings(root, "cpu", timeout=TIMEOUT), Progress(quiet=True)) as (
        engine,
        builder,
    ):
        start = sum(timed(build.run)[0] for build in builder.project.builds)
        base = engine.build(Variant())
        finding = Finding(test, reproduce(engine, base, test))
        conditions = replace(finding.decisive.conditions, checking=False)
        start += engine.observe(base, test, conditions).seconds
        hazards = [each for run in finding.runs for each in run.trace.faults if each.cause.is_ordering]
        candidates = (each for one in hazards for each in engine.rules.candidates(one, hazards, base.sources))
        patches = {frozenset(each.files.items()) for each in candidates}
        edited = (
            root / report["kernels"][0]["file"]
            if report["kernels"]
            else base.sources.with_device_code[0].path
        )
        text = edited.read_bytes()
        floors = [
            rebuild_and_run(engine, {edited: text + b"\n" * (count + 1)}, test, conditions)
            for count in range(REPEATS)
        ]
        trials = [rebuild_and_run(engine, dict(files), test, conditions) for files in patches]
        end, _ = timed(builder.build, Variant())
        builder.finish()
    return median(floors), len(patches), start + sum(trials) + end * bool(patches)


def measure(folder, root):
    case = json.loads((folder / "case.json").read_text())
    name, *arguments = case["test"]
    shutil.copytree(folder / "project", root)
    subprocess.run(f"git init -q && {case['setup']}", shell=True, cwd=root, check=True, capture_output=True)
    first, report = timed(run_kbisect, root, name, arguments)
    assert report["verdict"] == case["expect"]["verdict"]
    warm = median(timed(run_kbisect, root, name, arguments)[0] for _ in range(REPEATS))
    floor, count, every = by_hand(root, name, arguments, report)
    rebuilds = "{trials}+{other}".format(**report["rebuilds"])
    print(
        f"{folder.name:18}{first:7.1f}{warm:7.1f}{rebuilds:>10}{floor:7.2f}{first / floor:13.1f}"
        f"{warm / floor:12.1f}{count:12}{every:12.1f}{first / every:11.2f}{warm / every:10.2f}",
        flush=True,
    )
    return first / floor, warm / floor, first / every, warm / every, bool(report["fix"])


def main():
    compileall.compile_dir(Path(kbisect.__file__).parent, quiet=1)  # as pip does when it installs
    # A Python test has no build, and so no floor.
    built = [path.parent for path in sorted(CASES.glob("*/case.json")) if ".py" not in path.read_text()]
    print(f"{len(os.sched_getaffinity(0))} cores, the CPU device; seconds")
    print(
        "case                first   warm  rebuilds  floor  first/floor  warm/floor  candidates  trying all"
        "  first/all  warm/all"
    )
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            measure(each, Path(scratch, each.name))
            for each in [CASES / name for name in sys.argv[1:]] or built
        ]
    patched = [row for row in rows if row[-1]]
    for title, chosen in (("all", rows), ("patched", patched)):
        if chosen:
            first, warm = (median(row[column] for row in chosen) for column in (0, 1))
            print(f"median of {title} {len(chosen)}: {warm:.1f} times the floor warm, {first:.1f} at first")
    for title, column in (("warm", 3), ("at first", 2)) if patched else ():
        ratios = [row[column] for row in patched]
        print(
            f"patched, {title}: a median of {median(ratios):.2f} times trying every candidate; "
            f"quicker in {sum(each < 1 for each in ratios)} of {len(ratios)}"
        )


if __name__ == "__main__":
    main()
