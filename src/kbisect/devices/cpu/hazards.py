"""Turns the checkers' findings into hazards: merged across launches, and told in words."""

from collections.abc import Callable
from dataclasses import replace

from kbisect.code import symbols
from kbisect.code.origins import GENERATED
from kbisect.devices.cpu.events import Event, EventLog, reach_of
from kbisect.model import Access, Cause, Hazard, Launch

_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically accesses", "sync": "reaches"}
_HARMLESS = ("same-value", "absent-lane", "nan", "infinity", "stored-nan", "stored-infinity")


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
            tuple(sorted(log.work_of(side).name for side in sides)),
            reach_of(finding),
            finding.get("stack"),
            tuple(log.place_of(log.access(side)) for side in sides if _is_generated(log, side)),
            all(side.get("kind", 0) & 1 for side in sides),
        )
        if key not in merged:
            merged[key] = _Teller(log, finding).hazard(), set()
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


def _shared_name(log: EventLog, finding: Event) -> tuple[str, int, int | None]:
    """The nearest shared variable's name, offset and size."""
    translation = log.kernels[finding["access"]["kernel"]].translation
    options = [
        (symbols.plain_name(symbols.demangle(each.name)), offset, each.size)
        for each, offset in translation.shared.items()
    ]
    before = [option for option in options if option[1] - 64 <= finding["address"]]
    if finding["address"] >= translation.dynamic_shared_start - 64 or not before:
        return "dynamic shared memory", translation.dynamic_shared_start, None
    return before[-1]


def _coordinates(index: int, sides: tuple[int, int, int]) -> str:
    x, y, z = index % sides[0], index // sides[0] % sides[1], index // sides[0] // sides[1]
    return f"({x},{y},{z})" if sides[2] > 1 else f"({x},{y})" if sides[1] > 1 else str(x)


class _Teller:
    def __init__(self, log: EventLog, finding: Event) -> None:
        self._log, self._finding = log, finding
        self._accesses = tuple(log.access(finding[key]) for key in ("earlier", "access") if key in finding)

    def hazard(self) -> Hazard:
        log, finding = self._log, self._finding
        cause, tell = self._tellers()[finding["kind"]]
        if finding["kind"] == "rejected":
            self._accesses = (Access("sync", log.launch(finding)),)
        # Between streams, the one that reads is the one that gets a wrong answer.
        latest_first = self._accesses[::-1]
        ranked = sorted(
            latest_first,
            key=lambda each: (not each.launch.kernel, cause == Cause.STREAM and each.action != "read"),
        )
        is_hosts = "stack" in finding and finding["kind"] != "rejected"
        frames = log.stack(finding["stack"]) if is_hosts else ranked[0].frames or ranked[0].launch.stack()
        kernel = ranked[0].launch.kernel if ranked else None
        return Hazard(
            cause,
            finding["kind"],
            tell(),
            kernel,
            log.place_of(ranked[0]) if not is_hosts and ranked[0].frames else log.users_frame(frames),
            self._accesses,
            space=finding.get("space"),
            reach=reach_of(finding),
            swap=self._swap(),
            host_stack=frames if "stack" in finding else (),
            harmless=finding["kind"] in _HARMLESS,
            address=finding.get("address"),
        )

    def _tellers(self) -> dict[str, tuple[Cause, Callable[[], str]]]:
        f, who, at, did = self._finding, self._who, self._at, self._did
        return {
            "race": (
                Cause.RACE,
                lambda: f"{did(0)} and {did(1)} {self._memory()}, with nothing to order them",
            ),
            "same-value": (
                Cause.RACE,
                lambda: f"{did(0)} and {did(1)} {self._memory()}, both with the same value",
            ),
            "stream-order": (
                Cause.STREAM,
                lambda: (
                    f"{self._work(0)} and {self._work(1)} {self._memory()}, "
                    "and neither stream waits for the other"
                ),
            ),
            "host-order": (
                Cause.STREAM,
                lambda: (
                    f"{self._work(0)} {self._memory()}, and the host "
                    f"{'writes' if f['host_writes'] else 'reads'} it at {self._host()} "
                    "without waiting for that stream"
                ),
            ),
            "out-of-bounds": (Cause.MEMORY, lambda: f"{did(0)} {f['size']} bytes {self._overrun()}"),
            "wild-access": (
                Cause.MEMORY,
                lambda: (
                    f"{did(0)} address {f['address']:#x}, "
                    f"which is {'a null pointer' if f['address'] < 1 << 20 else 'not device memory'}"
                ),
            ),
            "misaligned": (
                Cause.MEMORY,
                lambda: (
                    f"{did(0)} {f['size']} bytes at an address that is no multiple of {f['size']}, "
                    f"in {self._memory()}"
                ),
            ),
            "stack-overflow": (Cause.MEMORY, lambda: f"{who(0)} runs out of stack at {at(0)}"),
            "bad-operand": (
                Cause.MEMORY,
                lambda: (
                    f"{f['call']} at {self._host()} is given an operand that reaches outside device memory"
                ),
            ),
            "uninitialized": (
                Cause.UNINITIALIZED,
                lambda: f"{did(0)} {self._memory()}, where nothing has been written",
            ),
            "different-barriers": (
                Cause.BARRIER,
                lambda: (
                    f"{who(0)} waits at the barrier at {at(0)} while {who(1)} waits at another, at {at(1)}"
                ),
            ),
            "skipped-barrier": (
                Cause.BARRIER,
                lambda: (
                    f"{who(1)} waits at the barrier at {at(1)}, which {who(0)} skips on its way to {at(0)}"
                ),
            ),
            "missing-lanes": (
                Cause.BARRIER,
                lambda: (
                    f"{who(0)} waits at {at(0)} with the mask {f['mask']:#010x}, "
                    f"but the lanes {f['lanes']:#010x} never join it"
                ),
            ),
            "outside-mask": (
                Cause.BARRIER,
                lambda: f"{who(0)} takes part at {at(0)}, but its lane is not in the mask {f['mask']:#010x}",
            ),
            "absent-lane": (
                Cause.BARRIER,
                lambda: (
                    f"{who(0)} shuffles at {at(0)} from lane {f['lane']}, which takes no part: "
                    "the value is undefined"
                ),
            ),
            "deadlock": (
                Cause.HANG,
                lambda: (
                    f"{who(0)} waits for ever at the barrier at {at(0)}: "
                    f"{f['arrived']} of {f['expected']} threads arrive"
                ),
            ),
            "endless-loop": (
                Cause.HANG,
                lambda: (
                    f"{who(-1)} loops for ever at {at(-1)}: "
                    + (
                        "it waits on memory that no thread will change"
                        if f["reads_memory"]
                        else "nothing that decides the loop changes"
                    )
                    + (f", last written by {who(0)} at {at(0)}" if "earlier" in f else "")
                ),
            ),
            "assert": (Cause.LOGIC, lambda: f"{who(0)} fails assert({f['expression']}) at {at(0)}"),
            "trap": (Cause.LOGIC, lambda: f"{who(0)} traps at {at(0)}"),
            "nan": (Cause.NAN, lambda: self._birth("a NaN")),
            "infinity": (Cause.NAN, lambda: self._birth("an infinity")),
            "stored-nan": (Cause.NAN, lambda: f"{who(0)} stores a NaN at {at(0)}"),
            "stored-infinity": (Cause.NAN, lambda: f"{who(0)} stores an infinity at {at(0)}"),
            "rejected": (
                Cause.LAUNCH,
                lambda: (
                    f"the launch at {self._launch_place(0)}, with grid {tuple(f['grid'])} and "
                    f"block {tuple(f['block'])}, never ran: {f['why']}"
                ),
            ),
        }

    def _who(self, index: int) -> str:
        access = self._accesses[index]
        thread = _coordinates(access.thread or 0, access.launch.block)
        return f"thread {thread}" + (
            f" of block {_coordinates(access.block or 0, access.launch.grid)}"
            if access.launch.grid != (1, 1, 1)
            else ""
        )

    def _at(self, index: int) -> str:
        frame = self._log.place_of(self._accesses[index])
        return frame.place if frame else "a line that is unknown without -lineinfo"

    def _did(self, index: int) -> str:
        return f"{self._who(index)} at {self._at(index)} {_VERBS[self._accesses[index].action]}"

    def _launch_place(self, index: int) -> str:
        frame = self._log.users_frame(self._accesses[index].launch.stack())
        return frame.place if frame else "an unknown line"

    def _work(self, index: int) -> str:
        access = self._accesses[index]
        return (
            f"{access.launch.name} (stream {access.launch.stream}, "
            f"from {self._launch_place(index)}) {_VERBS[access.action]}"
        )

    def _host(self, stack: int | None = None) -> str:
        frame = self._log.users_frame(self._log.stack(self._finding["stack"] if stack is None else stack))
        return frame.place if frame else "an unknown line"

    def _region(self) -> tuple[str, int, int | None]:
        finding = self._finding
        if finding["space"] == "shared":
            name, start, size = _shared_name(self._log, finding)
            return (f"shared `{name}`" if size else name), start, size
        if allocation := finding.get("allocation"):
            origin = (
                f"allocated at {self._host(allocation['stack'])}"
                if allocation["stack"] % (1 << 32)
                else "of a __device__ variable"
            )
            return f"the {allocation['size']} bytes {origin}", allocation["address"], allocation["size"]
        return (
            ("its local memory" if finding["space"] == "local" else "every allocation"),
            finding["address"],
            0,
        )

    def _memory(self) -> str:
        name, start, _ = self._region()
        return f"byte {self._finding['address'] - start} of {name}"

    def _overrun(self) -> str:
        name, start, size = self._region()
        if self._finding.get("allocation", {}).get("freed"):
            return f"of {name}, after they were freed"
        return (
            f"outside {name}"
            if size == 0
            else f"at offset {self._finding['address'] - start}, outside {name}"
            + (f" ({size} bytes)" if size and self._finding["space"] == "shared" else "")
        )

    def _birth(self, what: str) -> str:
        mnemonic, launch = (
            self._log.site(self._finding["access"]).instruction.mnemonic,
            self._accesses[0].launch,
        )
        return (
            f"{self._who(0)} makes {what} at {self._at(0)}: {mnemonic}({self._finding['operands']}), "
            f"in launch {launch.number}{self._turn(launch)}"
        )

    def _turn(self, launch: Launch) -> str:
        """In a Python loop, the step."""
        if not self._log.has_python_frames:  # spares a compiled program the look-up of its call chains
            return ""
        if self._log.launches_dropped:
            return ""
        if not (place := self._log.users_frame(launch.stack())) or not str(place.file).endswith(".py"):
            return ""
        # Columns tell two operations of one line apart.
        alike = [
            each.number
            for each in self._log.launches.values()
            if each.name == launch.name
            and [(frame, frame.column) for frame in each.stack()]
            == [(frame, frame.column) for frame in launch.stack()]
        ]
        return (
            f", at step {alike.index(launch.number) + 1} of the {len(alike)} that run {place.place}"
            if len(alike) > 1
            else ""
        )

    def _swap(self) -> str | None:
        finding = self._finding
        if finding["kind"] != "race":
            return None
        sides = ":".join(
            f"{side['block']}.{side['thread']}.{side['site']}"
            for side in (finding["earlier"], finding["access"])
        )
        return f"swap:{finding['access']['work'] % (1 << 32)}:{finding['address']:x}:{sides}"
