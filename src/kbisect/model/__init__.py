"""The nouns that every part of kbisect shares."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, partial
from pathlib import Path

Triple = tuple[int, int, int]
Value = int | float | bool | str
Ranges = tuple[tuple[int, int], ...]

DIFF_SUFFIXES = (".patch", ".diff")


class Verdict(StrEnum):
    PASSED = "passed"
    FIXED = "fixed"
    DIAGNOSED = "diagnosed"
    LATENT = "latent"
    UNDIAGNOSED = "undiagnosed"


class Cause(StrEnum):
    RACE = "race"
    BARRIER = "barrier"
    STREAM = "stream"
    MEMORY = "memory"
    UNINITIALIZED = "uninitialized"
    LAUNCH = "launch"
    ARCH = "arch"
    NAN = "nan"
    ROUNDOFF = "roundoff"
    LOGIC = "logic"
    HOST = "host"
    HANG = "hang"
    OOM = "oom"
    ENVIRONMENT = "environment"
    UNCHECKED = "unchecked"
    UNKNOWN = "unknown"

    @property
    def is_ordering(self) -> bool:
        """Is it of the kind that a synchronisation patch can mend?"""
        return self in (Cause.RACE, Cause.BARRIER, Cause.STREAM)


class Outcome(StrEnum):
    FIXED = "fixed"
    PROGRESSED = "progressed"
    NO_CHANGE = "no-change"
    STILL_HAZARDOUS = "still-hazardous"
    BROKE = "broke"
    BUILD_FAILED = "build-failed"
    DID_NOT_APPLY = "did-not-apply"
    INCONCLUSIVE = "inconclusive"  # it passes on a GPU, where the failure is too rare for that to tell


@dataclass(frozen=True)
class Frame:
    function: str
    file: str | None = None
    line: int | None = None
    column: int = field(default=0, compare=False)

    @property
    def place(self) -> str:
        return f"{Path(self.file).name}:{self.line}" if self.file else "an unknown line"


Stack = tuple[Frame, ...]  # innermost first


class CallChain:
    """A stack that is looked up at its first use, or as it is pickled."""

    def __init__(self, look_up: Callable[[], Stack]) -> None:
        self._look_up = cache(look_up)

    def __call__(self) -> Stack:
        return self._look_up()

    def __reduce__(self) -> tuple[object, ...]:
        return CallChain, (partial(tuple, self()),)


@dataclass(frozen=True)
class Test:
    """A program to run, with the compiled binary behind it if it is a wrapper script."""

    __test__ = False
    program: Path
    arguments: tuple[str, ...] = ()
    directory: Path = Path()
    environment: Mapping[str, str] = field(default_factory=dict)
    launcher: tuple[str, ...] = ()  # such as mpirun -n 2
    interpreter: tuple[str, ...] = ()  # of a Python test, with pytest if that runs it
    case: str = ""  # what follows :: in pytest's name for it

    @property
    def is_script(self) -> bool:
        """Is it Python that runs without pytest?"""
        return len(self.interpreter) == 1

    @property
    def command(self) -> list[str]:
        return [*self.interpreter, f"{self.program}{self._selector}", *self.arguments]

    @property
    def name(self) -> str:
        return self.program.name + self._selector

    @property
    def _selector(self) -> str:
        return f"::{self.case}" if self.case else ""

    @property
    def title(self) -> str:
        return " ".join([self.name, *self.arguments])


@dataclass(frozen=True)
class Failure:
    kind: str  # check, exception, signal, hang or exit
    message: str
    frame: Frame | None = None
    expression: str | None = None
    values: Mapping[str, Value] = field(default_factory=dict)
    unreadable: Mapping[str, str] = field(default_factory=dict)  # name to reason
    sizes: Mapping[str, int] = field(default_factory=dict)
    stack: Stack = ()
    test_case: str | None = None
    thread: int = 0
    rank: int | None = None  # under a launcher
    ordinal: int = 0  # among the equal expressions of its function
    shows_all_operands: bool = False  # none is a container, a structure or the result of a call

    @property
    def line(self) -> int:
        return (self.frame.line or 0) if self.frame else 0

    @property
    def indices(self) -> dict[str, int]:
        """The integers that pick the compared elements."""
        named = set(re.findall(r"\w+", " ".join([*self.values, *self.unreadable])))
        return {
            name: value for name, value in self.sizes.items() if name in named and name not in self.values
        }

    @property
    def identity(self) -> tuple[str | None, ...]:
        """What stays the same when lines move and values change."""
        return (self.kind, self.test_case, self.frame.function if self.frame else None, self.expression)


@dataclass(frozen=True)
class Account:
    """What a Python test told of itself."""

    failure: Failure | None = None
    exception: str | None = None  # the name of its class
    does_not_compile: bool = False
    why_unchecked: str | None = None


@dataclass(frozen=True)
class Definition:
    """A kernel as it is written. Patches aim at it, and a fix leaves every instance of it clean."""

    qualified_name: str
    file: str | None = None
    line: int | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return self.qualified_name.rpartition("::")[2]


@dataclass(frozen=True)
class Kernel:
    """A definition with its template arguments. Launches and evidence belong to it."""

    definition: Definition
    instance: str
    symbol: str = field(default="", compare=False)  # changes with a rebuild

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def file(self) -> str | None:
        return self.definition.file

    @property
    def line(self) -> int | None:
        return self.definition.line


@dataclass(frozen=True)
class Launch:
    """One piece of work in a stream: a kernel, or a copy or library call if `kernel` is None."""

    number: int
    kind: str  # launch, copy, download, fill, library, event, free or callback
    name: str
    stack: Callable[[], Stack] = field(compare=False, repr=False)  # looked up on demand: there are thousands
    kernel: Kernel | None = None
    grid: Triple = (1, 1, 1)
    block: Triple = (1, 1, 1)
    stream: int = 0
    reads: Ranges = ()
    writes: Ranges = ()
    thread: int = 0  # of the host
    carries_nan: bool = False  # of a download


@dataclass(frozen=True)
class Access:
    """What one thread, or one copy, did."""

    action: str  # read, write, atomic or sync
    launch: Launch
    frames: Stack = ()  # in device code
    block: int | None = None
    thread: int | None = None


@dataclass(frozen=True)
class Hazard:
    cause: Cause
    kind: str
    summary: str
    kernel: Kernel | None
    frame: Frame | None
    accesses: tuple[Access, ...] = ()  # in the order in which they ran
    launches: frozenset[int] = frozenset()
    space: str | None = None
    reach: str | None = None  # of a race: warp, block or grid
    swap: str | None = None  # the schedule that runs its two accesses the other way round
    host_stack: Stack = ()  # of the host's part in it
    harmless: bool = False  # worth knowing when a test fails, but no fault by itself
    seen_by: str = "cpu"  # or gpu, compute-sanitizer or source
    address: int | None = field(default=None, compare=False)  # in that space

    @property
    def kernel_name(self) -> str | None:
        return self.kernel.name if self.kernel else None

    @property
    def title(self) -> str:
        return self.cause + (f" in {self.kernel_name}" if self.kernel else "") + f": {self.summary}"

    @property
    def bars_a_fix(self) -> bool:
        """Reading unwritten global memory does not, if the test passes on the junk that is there."""
        return (self.cause, self.space) != (Cause.UNINITIALIZED, "global")


@dataclass(frozen=True)
class Suspect:
    kernel: Kernel
    evidence: tuple[str, ...]
    launch: Launch | None = None


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    summary: str
    advice: str = ""
    suspects: tuple[Suspect, ...] = ()
    hazards: tuple[Hazard, ...] = ()  # those that the failure depends on


@dataclass(frozen=True)
class Remark:
    """A finding about the machine, or in a log."""

    cause: Cause
    summary: str
    remedy: str
    evidence: str = ""
    is_fatal: bool = True  # no test can run until it is mended


@dataclass(frozen=True)
class Candidate:
    """A patch to try: the new contents of the files that it changes."""

    patch: str
    kernel: str | None
    files: Mapping[Path, bytes]
    problem: str | None = None  # why it does not apply
    is_device_only: bool = True
    summary: str = ""


@dataclass(frozen=True)
class Trial:
    patch: str
    kernel: str | None
    outcome: Outcome
    detail: str = ""
    rebuilt: bool = False  # by the project's own build; otherwise only the device code was recompiled
    device: str = "cpu"

    @property
    def title(self) -> str:
        return self.patch + (f" on {self.kernel}" if self.kernel else "")


@dataclass(frozen=True)
class Fix:
    path: Path
    diff: bytes
    confirmed_on: tuple[str, ...]
    schedules: tuple[str, ...]
    applied: bool
    summaries: tuple[tuple[str | None, str], ...] = ()  # a kernel, and what was done to it
    left: tuple[Hazard, ...] = ()  # in those kernels, of the kind that does not bar a fix


@dataclass(frozen=True)
class Pattern:
    """Unsafe synchronisation seen in source, with no run behind it."""

    patch: str
    kernel: str
    frame: Frame
    summary: str
    callers: frozenset[str] = frozenset()  # if `kernel` is a helper
    cause: Cause = Cause.RACE


@dataclass(frozen=True)
class Tally:
    failed: int
    runs: int

    def __str__(self) -> str:
        return f"{self.failed} of {self.runs}"


@dataclass(frozen=True)
class Rates:
    """How often a test fails on a GPU."""

    before: Tally
    after: Tally | None = None  # with the patch
    confidence: float | None = None  # that the patch made the difference; None if the evidence is too thin


@dataclass(frozen=True)
class Report:
    test: str
    device: str
    verdict: Verdict
    schedule: str | None = None
    seed: int = 0
    failure: Failure | None = None
    diagnosis: Diagnosis | None = None
    hazards: tuple[Hazard, ...] = ()
    launches: tuple[Launch, ...] = ()
    trials: tuple[Trial, ...] = ()
    later_failures: tuple[Failure, ...] = ()
    untested: tuple[Pattern, ...] = ()
    notes: tuple[str, ...] = ()
    fix: Fix | None = None
    trial_rebuilds: int = 0
    other_rebuilds: int = 0
    screenings: int = 0
    card: str | None = None
    rates: Rates | None = None
    launches_dropped: int = 0

    @property
    def cause(self) -> Cause | None:
        return self.diagnosis.cause if self.diagnosis else None

    @property
    def kernel_launches(self) -> list[Launch]:
        return [launch for launch in self.launches if launch.kernel]

    @property
    def has_tried_a_rule(self) -> bool:
        return any(not each.patch.lower().endswith(DIFF_SUFFIXES) for each in self.trials)

    def is_blamed(self, hazard: Hazard) -> bool:
        if not self.diagnosis:
            return False
        blamed = {each.kernel_name for each in self.diagnosis.hazards} | {
            each.kernel.name for each in self.diagnosis.suspects if self.fix
        }
        return hazard.kernel_name in blamed
