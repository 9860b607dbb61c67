"""compute-sanitizer: its command line, and its log as hazards. Its exit status says nothing."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbisect.code.symbols import plain_name
from kbisect.code.toolkit import Toolkit
from kbisect.model import Access, Cause, Frame, Hazard, Launch

NAME = "compute-sanitizer"
ORDERING_TOOLS = ("racecheck", "synccheck")
TOOLS = ("memcheck", *ORDERING_TOOLS, "initcheck")

# The launch behind a function that the log names, which may be a helper of the kernel.
LaunchOf = Callable[[str], Launch | None]

_UNCHECKED = re.compile(
    r"(did not|didn't|could not|couldn't) track|terminated before first instrumented|not supported"
    r"|Internal Sanitizer Error|Unable to find injection|Failed to initialize|Could not attach",
    re.I,
)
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


@dataclass(frozen=True)
class Inspection:
    hazards: tuple[Hazard, ...] = ()
    why_unchecked: str | None = None


def find_sanitizer(toolkit: Toolkit) -> Path | None:
    """The toolkit's own, if it has one."""
    beside = (toolkit.nvcc.resolve().with_name(NAME), toolkit.include.with_name("bin") / NAME)
    return next((Path(found) for each in (*beside, NAME) if (found := shutil.which(each))), None)


def arguments(tool: str, kernels: Sequence[str], folder: Path) -> tuple[str, ...]:
    """Memory is followed through every kernel: one that is left out would leave its output "unwritten"."""
    filters = [f"--kernel-name=kns={name}" for name in kernels if tool in ORDERING_TOOLS]
    log = str(folder).replace("%", "%%") + "/%p.log"
    return (f"--tool={tool}", "--target-processes=all", "--strip-paths=no", f"--log-file={log}", *filters)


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
            summary = (
                f"a {first[0]} at {first[1].place} and a {second[0]} at {second[1].place} "
                f"race on shared memory, within a {reach}"
            )
            accesses = tuple(Access(action, launch, (frame,)) for action, frame in (first, second))
            yield Hazard(
                Cause.RACE,
                "race",
                summary,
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
                str(cause),
                summary,
                launch.kernel,
                frame,
                (Access(action, launch, (frame,)),),
                seen_by=NAME,
            )


def _frame(text: str) -> Frame:
    fields = next(found for pattern in _PLACES if (found := pattern.fullmatch(text))).groupdict()
    return Frame(plain_name(fields["function"]), fields.get("file"), int(fields.get("line") or 0) or None)
