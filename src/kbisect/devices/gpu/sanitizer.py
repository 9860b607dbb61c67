"""compute-sanitizer: its command line, and its log as hazards. Its exit status says nothing."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbisect.code.origins import with_users_places
from kbisect.code.symbols import qualified
from kbisect.code.toolkit import Toolkit
from kbisect.model import Access, Cause, Facts, Frame, Hazard, Inspection, Kind, Launch, Observation, Test

NAME = "compute-sanitizer"
TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")

# The launch behind a function that the log names, which may be a helper of the kernel.
LaunchOf = Callable[[str], Launch | None]

_UNCHECKED = re.compile(
    r"(did not|didn't|could not|couldn't) track|terminated before first instrumented|not supported"
    r"|Internal Sanitizer Error|Unable to find injection|Failed to initialize|Could not attach",
    re.I,
)
_MAX_FILTERS = 50
_SUMMARY = re.compile(r"(ERROR|RACECHECK) SUMMARY")
_PLACES = (
    re.compile(r"0x[0-9a-f]+ in (?P<file>[^:]+):(?P<line>\d{1,9}):(?P<function>.+)"),
    re.compile(r"0x[0-9a-f]+ in (?P<function>.+)"),
    re.compile(r"(?P<function>.+?)(\+0x[0-9a-f]+)?( in (?P<file>.+):(?P<line>\d{1,9}))?"),
)
_RACE_ACCESS = re.compile(r"(Read|Write|Atomic) access at (.+?)(?: \[\d+ hazards?\])?$")
_FAULTS = (
    (re.compile(r"(Invalid|Potential invalid) __\w+__ (read|write|atomic)"), Cause.MEMORY),
    (re.compile(r"Uninitialized __\w+__ memory read"), Cause.UNINITIALIZED),
    (re.compile(r"Barrier error detected"), Cause.BARRIER),
)


def find_sanitizer(toolkit: Toolkit) -> Path | None:
    """The toolkit's own, if it has one."""
    beside = (toolkit.nvcc.resolve().with_name(NAME), toolkit.include.with_name("bin") / NAME)
    return next((Path(found) for each in (*beside, NAME) if (found := shutil.which(each))), None)


@dataclass(frozen=True)
class Sanitizer:
    program: Path
    tool: str

    @property
    def name(self) -> str:
        return f"{NAME}'s {self.tool}"

    @property
    def finds_ordering(self) -> bool:
        return self.tool in ("racecheck", "synccheck")

    def arguments(self, kernels: Sequence[str], folder: Path) -> tuple[str, ...]:
        """Memory is followed through every kernel: one left out would leave its output "unwritten"."""
        filters = [f"--kernel-name=kns={name}" for name in kernels[:_MAX_FILTERS] if self.finds_ordering]
        log = str(folder).replace("%", "%%") + "/%p.log"
        return (
            f"--tool={self.tool}",
            "--target-processes=all",
            "--strip-paths=no",
            f"--log-file={log}",
            *filters,
        )

    def inspect(
        self, test: Test, launches: Mapping[str, Launch], run: Callable[[Test], Observation], scratch: Path
    ) -> Inspection:
        kernels = list(dict.fromkeys(each.name for each in launches.values()))
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            arguments = (*self.arguments(kernels, Path(folder)), *test.command)
            trace = run(
                replace(test, program=self.program, arguments=arguments, interpreter=(), case="")
            ).trace
            log = "\n".join(path.read_text(errors="replace") for path in sorted(Path(folder).iterdir()))
        return read_log(with_users_places(log, trace.compiled), launches.get)


def read_log(text: str, launch_of: LaunchOf) -> Inspection:
    lines = [line.removeprefix("=========").strip() for line in text.splitlines() if line.startswith("=====")]
    hazards: dict[object, Hazard] = {}
    for block in re.split(
        r"\n\n|\n(?=(?:Error|Warning): )", "\n".join(lines).removeprefix("COMPUTE-SANITIZER")
    ):
        for hazard in _hazards(block.strip().splitlines() or [""], launch_of):
            hazards.setdefault((hazard.cause, *(each.frames for each in hazard.accesses)), hazard)
    why = next((line for line in lines if _UNCHECKED.search(line)), None)
    return Inspection(
        tuple(hazards.values()), why or (None if _SUMMARY.search(text) else "it did not finish")
    )


def _hazards(lines: list[str], launch_of: LaunchOf) -> Iterator[Hazard]:
    title = lines[0]
    if "Race reported between" in title and _RACE_ACCESS.search(title):
        first, *others = (
            (found[1].lower(), _frame(found[2])) for found in map(_RACE_ACCESS.search, lines) if found
        )
        # A race within a warp is only a warning to the tool, but as real as any since Volta.
        reach = "warp" if title.startswith("Warning") else "block"
        if not (launch := launch_of(first[1].function)):
            return
        for second in others:
            accesses = tuple(
                Access(action, launch, (frame,), place=frame) for action, frame in (first, second)
            )
            yield Hazard(
                Cause.RACE,
                Kind.RACE,
                launch.kernel,
                second[1],
                accesses,
                space="shared",
                reach=reach,
                seen_by=NAME,
            )
    for pattern, cause in _FAULTS:
        if not pattern.match(title) or not lines[1:] or not lines[1].startswith("at "):
            continue
        frame = _frame(lines[1].removeprefix("at "))
        if launch := launch_of(frame.function):
            details = [line for line in lines[2:4] if re.match(r"by thread|Ad?[cd]\w+ .* is ", line)]
            action = "sync" if cause == Cause.BARRIER else "write" if "write" in title else "read"
            summary = ", ".join([f"{title.rstrip('.')} at {frame.place}", *details])
            yield Hazard(
                cause,
                Kind(cause),
                launch.kernel,
                frame,
                (Access(action, launch, (frame,)),),
                seen_by=NAME,
                facts=Facts(quote=summary),
            )


def _frame(text: str) -> Frame:
    fields = next(found for pattern in _PLACES if (found := pattern.fullmatch(text))).groupdict()
    return Frame(qualified(fields["function"]), fields.get("file"), int(fields.get("line") or 0) or None)
