"""Turns the checkers' findings into hazards: merged across launches, with their facts."""

from dataclasses import replace

from kbisect.code import symbols
from kbisect.code.origins import GENERATED
from kbisect.devices.cpu.events import Event, EventLog, reach_of
from kbisect.model import Access, Cause, Facts, Frame, Hazard, Kind, Launch, Region

_KINDS = {
    Cause.RACE: (Kind.RACE, Kind.SAME_VALUE),
    Cause.STREAM: (Kind.STREAM_ORDER, Kind.HOST_ORDER),
    Cause.MEMORY: (
        Kind.OUT_OF_BOUNDS,
        Kind.WILD_ACCESS,
        Kind.MISALIGNED,
        Kind.STACK_OVERFLOW,
        Kind.BAD_OPERAND,
    ),
    Cause.UNINITIALIZED: (Kind.UNINITIALIZED,),
    Cause.BARRIER: (
        Kind.DIFFERENT_BARRIERS,
        Kind.SKIPPED_BARRIER,
        Kind.MISSING_LANES,
        Kind.OUTSIDE_MASK,
        Kind.ABSENT_LANE,
    ),
    Cause.HANG: (Kind.DEADLOCK, Kind.ENDLESS_LOOP),
    Cause.LOGIC: (Kind.ASSERT, Kind.TRAP),
    Cause.NAN: (Kind.NAN, Kind.INFINITY, Kind.STORED_NAN, Kind.STORED_INFINITY),
    Cause.LAUNCH: (Kind.REJECTED,),
}
_CAUSES = {kind: cause for cause, kinds in _KINDS.items() for kind in kinds}
_HARMLESS = (Kind.SAME_VALUE, Kind.ABSENT_LANE, *_KINDS[Cause.NAN])
_PLAIN_FACTS = ("size", "host_writes", "mask", "lanes", "lane", "arrived", "expected", "reads_memory")


def find_hazards(log: EventLog) -> tuple[Hazard, ...]:
    merged: dict[object, tuple[Hazard, set[int]]] = {}
    explained = {
        key
        for finding in log.findings
        if finding["kind"] in ("race", "stream-order")
        for key in _regions(log, finding)
    }
    for finding in log.findings:
        if not _is_real(log, finding, explained):
            continue
        sides = [finding[key] for key in ("earlier", "access") if key in finding]
        places = frozenset(log.site(side).instruction.frames if "site" in side else None for side in sides)
        key = (
            finding["kind"],
            places,
            frozenset(log.work_of(side).kernel or log.work_of(side).name for side in sides),
            reach_of(finding),
            finding.get("stack"),
            tuple(log.place_of(log.access(side)) for side in sides if _is_generated(log, side)),
            all(side.get("kind", 0) & 1 for side in sides),
        )
        if key not in merged:
            merged[key] = _hazard(log, finding), set()
        merged[key][1].update(log.work_of(side).number for side in sides)
    return tuple(replace(hazard, launches=frozenset(launches)) for hazard, launches in merged.values())


def _is_generated(log: EventLog, side: Event) -> bool:
    """Is it in one of CuPy's kernels, which serve many lines of Python?"""
    return "site" in side and any(frame.file == GENERATED for frame in log.site(side).instruction.frames[-1:])


def _regions(log: EventLog, finding: Event) -> list[object]:
    """The variable or allocation that a finding is about."""
    if finding["space"] == "shared":
        return [(finding["access"]["kernel"], _shared_name(log, finding))]
    return [finding.get("allocation", {}).get("address")]


def _is_real(log: EventLog, finding: Event, explained: set[object]) -> bool:
    if finding["kind"] == "uninitialized":
        frames = log.site(finding["access"]).instruction.frames
        # CUB reads whole tiles, and throws away what lies past the end.
        in_library = bool(frames) and all(
            log.toolkit.is_system_file(frame.file)
            for frame in frames[: 1 if finding["space"] == "shared" else None]
        )
        is_cupys = finding["space"] == "global" and _is_generated(log, finding["access"])
        # Copying what is unwritten is no fault, by cudaMemcpy or by a kernel.
        is_cupys &= not log.kernels[finding["access"]["kernel"]].kernel.name.startswith("cupy_copy")
        return (is_cupys or not in_library) and not explained.intersection(_regions(log, finding))
    if finding["kind"] == "skipped-barrier":
        barrier, last = log.site(finding["access"]), log.site(finding["earlier"])
        flow = barrier.flow
        return (
            flow is last.flow
            and flow.leads_to(barrier.index, last.index)
            and not flow.leads_to(last.index, barrier.index)
        )
    return True


def _shared_name(log: EventLog, finding: Event) -> tuple[str | None, int, int | None]:
    """The nearest shared variable's name, offset and size."""
    translation = log.kernels[finding["access"]["kernel"]].translation
    options = [
        (symbols.plain_name(symbols.demangle(each.name)), offset, each.size)
        for each, offset in translation.shared.items()
    ]
    before = [option for option in options if option[1] - 64 <= finding["address"]]
    if finding["address"] >= translation.dynamic_shared_start - 64 or not before:
        return None, translation.dynamic_shared_start, None
    return before[-1]


def _hazard(log: EventLog, finding: Event) -> Hazard:
    cause = _CAUSES[kind := Kind(finding["kind"])]
    accesses = [log.access(finding[key]) for key in ("earlier", "access") if key in finding]
    accesses = [Access("sync", log.launch(finding))] if kind == Kind.REJECTED else accesses
    is_of_launches = cause in (Cause.STREAM, Cause.LAUNCH)
    # Between streams, the one that reads is the one that gets a wrong answer.
    first = min(
        reversed(accesses),
        key=lambda each: (not each.launch.kernel, cause == Cause.STREAM and each.action != "read"),
        default=None,
    )
    host_stack = log.stacks.frames(finding["stack"]) if "stack" in finding and kind != Kind.REJECTED else ()
    if not first or ("stack" in finding and kind != Kind.REJECTED):
        frame = log.users_frame(host_stack)
    else:
        frame = log.place_of(first) if first.frames else log.users_frame(first.launch.stack())
    return Hazard(
        cause,
        kind,
        first.launch.kernel if first else None,
        frame,
        tuple(
            replace(
                each, place=log.users_frame(each.launch.stack()) if is_of_launches else log.place_of(each)
            )
            for each in accesses
        ),
        space=finding.get("space"),
        reach=reach_of(finding),
        swap=_swap(finding) if kind == Kind.RACE else None,
        host_stack=host_stack,
        harmless=kind in _HARMLESS,
        address=finding.get("address"),
        facts=_facts(log, finding, first),
    )


def _facts(log: EventLog, finding: Event, access: Access | None) -> Facts:
    facts = Facts(
        _region(log, finding) if "space" in finding else None,
        operation=finding.get("call") or finding.get("expression", ""),
        quote=finding.get("why", ""),
        **{name: finding[name] for name in _PLAIN_FACTS if name in finding},
    )
    if not access or finding["kind"] not in (Kind.NAN, Kind.INFINITY):
        return facts
    return replace(
        facts,
        operation=log.site(finding["access"]).instruction.mnemonic,
        operands=tuple(map(float, finding["operands"].split(","))),
        step=_step(log, access.launch),
    )


def _region(log: EventLog, finding: Event) -> Region:
    if finding["space"] == "shared":
        name, start, size = _shared_name(log, finding)
        return Region(finding["address"] - start, size, name)
    if not (allocation := finding.get("allocation")):
        return Region(0, 0)
    is_variable = not allocation["stack"] % (1 << 32)
    return Region(
        finding["address"] - allocation["address"],
        allocation["size"],
        allocated_at=None
        if is_variable
        else log.users_frame(log.stacks.frames(allocation["stack"])) or Frame(""),
        is_freed=bool(allocation.get("freed")),
    )


def _step(log: EventLog, launch: Launch) -> tuple[int, int, Frame] | None:
    """Of a Python loop. A compiled program is spared the look-up of its call chains."""
    if not log.stacks.has_python_frames or log.launches_dropped:
        return None
    if not (place := log.users_frame(launch.stack())) or not str(place.file).endswith(".py"):
        return None

    def chain(work: Launch) -> list[tuple[Frame, int]]:
        """Columns tell two operations of one line apart."""
        return [(frame, frame.column) for frame in work.stack()]

    alike = [
        each.number
        for each in log.launches.values()
        if each.name == launch.name and chain(each) == chain(launch)
    ]
    return (alike.index(launch.number) + 1, len(alike), place) if len(alike) > 1 else None


def _swap(finding: Event) -> str:
    sides = (finding["earlier"], finding["access"])
    threads = ":".join(f"{side['block']}.{side['thread']}.{side['site']}" for side in sides)
    return f"swap:{finding['access']['work'] % (1 << 32)}:{finding['address']:x}:{threads}"
