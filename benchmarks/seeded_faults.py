"""Seeds one fault at a time into sound projects, and counts what kbisect finds, mends and mends wrongly.

Each folder in PROJECTS has a `seeds.toml`:

    seed = ["kernels.cuh"]                  # the files that get faults
    build = "make"                          # if there is a build
    test = "test_sums"                      # a program, or a Python script
    arguments = ["1000"]
    other_sizes = [["512"], ["37"]]         # arguments that kbisect never sees

The test prints a digest of its results. A fix is wrong if, at another size, the test then fails, has a hazard
or prints other numbers than the original does.
"""

import argparse
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from threading import Lock

from seeding import KINDS, Fault, faults_in

KBISECT = (sys.executable, "-m", "kbisect")
COMMIT = "git init -q && git add -A && git -c user.name=seeds -c user.email=seeds@localhost commit -qm seeded"
ORIGINAL = "original"  # as a kind, the project with no fault, which must pass
NO_FINDING = (None, "logic", "unknown", "environment", "unchecked")
NUMBER = re.compile(r"([-+]?\d+\.?\d*(?:e[-+]?\d+)?)")
TOLERANCE = 1e-4
TIMED_OUT = 124
COLUMNS = ("seeded", "no build", "silent", "show", "not judged", "found", "mended", "wrongly")


class Unsound(Exception):
    """The original cannot serve as the standard."""


@dataclass
class Project:
    folder: Path
    seed: list[str]
    test: str
    other_sizes: list[list[str]]
    arguments: list[str] = field(default_factory=list)
    build: str | None = None
    outputs: list[str] | None = None  # the original's, at the other sizes
    lock: Lock = field(default_factory=Lock)


@dataclass(frozen=True)
class Mutant:
    id: str
    project: Project
    file: str = ""
    fault: Fault | None = None

    @property
    def kind(self) -> str:
        return self.fault.kind if self.fault else ORIGINAL

    @property
    def subject(self) -> str:
        return " ".join(self.fault.subject.split())[:60] if self.fault else ""


@dataclass
class Result:
    id: str
    kind: str
    verdict: str = "not judged"  # or "no build", or kbisect's own
    cause: str | None = None
    found: bool = False
    fix: str | None = None  # the diff
    wrong: str | None = None  # why the fix is wrong, or the original is unsound
    detail: str = ""
    seconds: float = 0

    @property
    def columns(self) -> list[str]:
        shows = self.verdict not in ("passed", "no build")
        holds = (True, self.verdict == "no build", self.verdict == "passed", shows)
        more = (self.verdict == "not judged", self.found, self.fix, self.wrong)
        return [name for name, counts in zip(COLUMNS, (*holds, *more), strict=True) if counts]

    def __str__(self) -> str:
        answer = f"{self.verdict} {self.cause or ''}"
        outcome = f"WRONG: {self.wrong}" if self.wrong else "mended" if self.fix else self.detail
        return f"{self.id:42} {answer:26} {self.seconds:4.0f} s  {outcome}".rstrip()


def mutants_in(projects: Path) -> Iterator[Mutant]:
    for manifest in sorted(projects.glob("*/seeds.toml")):
        project = Project(manifest.parent, **tomllib.loads(manifest.read_text()))
        yield Mutant(f"{project.folder.name}/{ORIGINAL}", project)
        seen: Counter[str] = Counter()
        for file in project.seed:
            for fault in faults_in(Path(file), (project.folder / file).read_bytes()):
                name = f"{project.folder.name}/{fault.kind}-{fault.line}"
                seen[name] += 1
                yield Mutant(name if seen[name] == 1 else f"{name}.{seen[name]}", project, file, fault)


def agree(one: str, other: str) -> bool:
    """Are they the same, but for rounding?"""
    ours, theirs = NUMBER.split(one), NUMBER.split(other)
    return ours[::2] == theirs[::2] and all(
        math.isclose(float(a), float(b), rel_tol=TOLERANCE, abs_tol=TOLERANCE) if "." in a + b else a == b
        for a, b in zip(ours[1::2], theirs[1::2], strict=True)
    )


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:200]


@dataclass(frozen=True)
class Bench:
    timeout: float
    test_timeout: float
    keep: Path | None

    def judge(self, mutant: Mutant) -> Result:
        result, start = Result(mutant.id, mutant.kind), time.monotonic()
        with self._copy(mutant, self.keep) as folder:
            self._investigate(mutant.project, folder, result)
            if not mutant.fault:
                result.wrong = self._unsoundness(mutant.project, folder, result)
            elif result.fix:
                result.wrong = self._wrongness(mutant.project, folder, result.fix)
        result.seconds = round(time.monotonic() - start, 1)
        return result

    @contextmanager
    def _copy(self, mutant: Mutant, keep: Path | None = None) -> Iterator[Path]:
        """Its one commit has the fault, so the history gives nothing away."""
        with tempfile.TemporaryDirectory(prefix="seeded-") as scratch:
            folder = Path(scratch, mutant.project.folder.name)
            if keep:
                shutil.rmtree(folder := keep / mutant.id, ignore_errors=True)
            shutil.copytree(mutant.project.folder, folder, ignore=shutil.ignore_patterns(".git", ".kbisect"))
            if mutant.fault:
                (folder / mutant.file).write_bytes(mutant.fault.data)
            subprocess.run(COMMIT, shell=True, cwd=folder, check=True)
            yield folder

    def _call(self, folder: Path, *words: str) -> tuple[int, str, str]:
        # Files, since a stray child would hold a pipe open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            child = subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
            try:
                status = child.wait(self.timeout)
            except subprocess.TimeoutExpired:
                child.terminate()  # kbisect then ends its own children
                child.wait()
                return TIMED_OUT, "", f"no answer in {self.timeout:g} s"
            out.seek(0)
            err.seek(0)
            return status, out.read().decode(errors="replace"), err.read().decode(errors="replace")

    def _builds(self, project: Project, folder: Path) -> bool:
        return not project.build or self._call(folder, "sh", "-c", project.build)[0] == 0

    def _investigate(self, project: Project, folder: Path, result: Result) -> None:
        options = ["--json", "--device=cpu", f"--timeout={self.test_timeout:g}"]
        options += [f"--build={project.build}"] if project.build else []
        status, out, err = self._call(
            folder, *KBISECT, "run", *options, project.test, "--", *project.arguments
        )
        if status not in (0, 1) or not out.startswith("{"):
            result.detail = last_line(err)
            if status != TIMED_OUT and not self._builds(project, folder):
                result.verdict = "no build"
            return
        report = json.loads(out)
        if "CompilationError" in json.dumps(report["failure"]):  # Triton compiles as the test runs
            result.verdict = "no build"
            return
        result.verdict, result.cause = report["verdict"], report["cause"]
        result.found = result.verdict != "passed" and bool(
            report["hazards"] or result.cause not in NO_FINDING
        )
        if report["fix"] and result.verdict in ("fixed", "latent"):
            result.fix = (folder / report["fix"]["path"]).read_text()

    def _execute(self, project: Project, folder: Path, size: Sequence[str]) -> tuple[str, str | None]:
        """What the test prints, and what went wrong."""
        test = [sys.executable, project.test] if project.test.endswith(".py") else [f"./{project.test}"]
        status, out, err = self._call(folder, *KBISECT, "exec", "--", *test, *size)
        words = " ".join((out + err).split())[-300:]
        return out, f"at {' '.join(size)}, status {status}: {words}" if status else None

    def _standard(self, project: Project, folder: Path | None = None) -> list[str]:
        """The original's outputs. `folder` is a copy of it, if there is one already."""
        if not folder and project.outputs is None:
            with self._copy(Mutant(ORIGINAL, project)) as copy:
                return self._standard(project, copy)
        with project.lock:
            if folder and project.outputs is None:
                if not self._builds(project, folder):
                    raise Unsound("it does not build")
                runs = [self._execute(project, folder, size) for size in project.other_sizes]
                if trouble := next((trouble for _, trouble in runs if trouble), None):
                    raise Unsound(trouble)
                project.outputs = [out for out, _ in runs]
            return project.outputs or []

    def _unsoundness(self, project: Project, folder: Path, result: Result) -> str | None:
        if result.verdict != "passed":
            return f"it must pass. {result.detail}"
        try:
            self._standard(project, folder)
        except Unsound as error:
            return str(error)
        return None

    def _wrongness(self, project: Project, folder: Path, fix: str) -> str | None:
        if subprocess.run(["git", "apply"], cwd=folder, input=fix.encode()).returncode:
            return "the fix does not apply"
        if not self._builds(project, folder):
            return "the fix does not build"
        try:
            standard = self._standard(project)
        except Unsound as error:
            return f"the original is unsound: {error}"
        for size, expected in zip(project.other_sizes, standard, strict=True):
            out, trouble = self._execute(project, folder, size)
            if trouble or not agree(out, expected):
                return trouble or f"at {' '.join(size)}, it prints other results"
        return None


def print_table(results: Sequence[Result]) -> None:
    seeded = [each for each in results if each.kind != ORIGINAL]
    print(f"\n{'kind':12}" + "".join(f"{name:>12}" for name in (*COLUMNS, "mean s")))
    for kind in (*KINDS, "all"):
        if rows := [each for each in seeded if kind in (each.kind, "all")]:
            counts = Counter(name for each in rows for name in each.columns)
            seconds = sum(each.seconds for each in rows) / len(rows)
            print(f"{kind:12}" + "".join(f"{counts[name]:12}" for name in COLUMNS) + f"{seconds:12.1f}")


def print_list(mutants: Sequence[Mutant]) -> None:
    seeded = [each for each in mutants if each.fault]
    for each in seeded:
        print(f"{each.id:42} {each.subject}")
    print(f"\n{'project':24}" + "".join(f"{name:>12}" for name in (*KINDS, "all")))
    for name in (*dict.fromkeys(each.project.folder.name for each in seeded), "all"):
        kinds = Counter(each.kind for each in seeded if name in (each.project.folder.name, "all"))
        print(f"{name:24}" + "".join(f"{kinds[kind]:12}" for kind in KINDS) + f"{kinds.total():12}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("projects", type=Path, metavar="PROJECTS")
    add("--kind", action="append", choices=(*KINDS, ORIGINAL), help="only this kind; repeatable")
    add("--project", action="append", metavar="GLOB", help="only these projects; repeatable")
    add("--mutant", action="append", metavar="GLOB", help="only these ids; repeatable")
    add("--list", action="store_true", help="list the mutants, and run none")
    add("--jobs", type=int, default=1, help="mutants at a time")
    add("--results", type=Path, metavar="FILE", help="JSON lines; the mutants in it are not run again")
    add("--keep", type=Path, metavar="DIR", help="leave each mutant in DIR/ID, with its fix applied")
    add("--timeout", type=float, default=300, help="seconds for one answer of kbisect's")
    add("--test-timeout", type=float, default=60, help="seconds for one run of a test")
    return parser.parse_args()


def is_chosen(mutant: Mutant, options: argparse.Namespace) -> bool:
    asked = ((mutant.kind, options.kind), (mutant.project.folder.name, options.project))
    return all(
        any(fnmatch(name, each) for each in globs or ["*"])
        for name, globs in (*asked, (mutant.id, options.mutant))
    )


def main() -> int:
    options = parse_options()
    mutants = [each for each in mutants_in(options.projects.absolute()) if is_chosen(each, options)]
    if not mutants:
        sys.exit(f"No mutant in {options.projects} matches.")
    if options.list:
        print_list(mutants)
        return 0
    stored = options.results.read_text().splitlines() if options.results and options.results.exists() else []
    results = {each["id"]: Result(**each) for each in map(json.loads, stored)}
    bench = Bench(options.timeout, options.test_timeout, options.keep and options.keep.absolute())
    pool = ThreadPoolExecutor(options.jobs)
    try:
        for job in as_completed(
            [pool.submit(bench.judge, each) for each in mutants if each.id not in results]
        ):
            result = job.result()
            results[result.id] = result
            print(result, flush=True)
            if options.results:
                with options.results.open("a") as file:
                    print(json.dumps(asdict(result)), file=file)
    except KeyboardInterrupt:
        return 130
    finally:
        pool.shutdown(cancel_futures=True)
    chosen = [results[each.id] for each in mutants]
    print_table(chosen)
    if unsound := [each.id for each in chosen if each.kind == ORIGINAL and each.wrong]:
        sys.exit(f"These are not sound, so their mutants prove nothing: {', '.join(unsound)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
