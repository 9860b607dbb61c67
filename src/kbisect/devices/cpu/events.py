"""Gives the numbers that the runtime wrote down their names and lines."""

import os
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbisect.code import symbols
from kbisect.code.origins import GENERATED
from kbisect.code.ptx.syntax import Instruction
from kbisect.code.toolkit import Toolkit
from kbisect.devices import messages
from kbisect.devices.cpu.record import Record
from kbisect.devices.cpu.server import LoadedKernel
from kbisect.devices.cpu.translate.kernel import Site
from kbisect.devices.host_stack import HostStacks
from kbisect.model import Access, ApiError, Argument, Asynchronous, CallChain, Frame, Kernel, Launch, Stack
from kbisect.model.snapshot import Snapshot

_MAX_ERRORS = 20
_RUNTIME = re.compile(r"/lib(cuda|c|stdc\+\+)\.so")
# Each process numbers its work and its stacks from the start; this keeps several apart.
_PROCESS_STRIDE = 1 << 32


class EventLog:
    def __init__(self, kernels: Sequence[LoadedKernel], toolkit: Toolkit) -> None:
        self.kernels, self.toolkit = kernels, toolkit
        self.launches: dict[int, Launch] = {}
        self._launches_of: dict[Kernel | None, list[Launch]] = defaultdict(list)  # in their order
        self.launches_dropped = 0
        self.stacks = HostStacks(_RUNTIME)
        self.findings: list[tuple[int, messages.AnyFinding]] = []  # each with the base of its process
        self._errors: list[tuple[int, messages.FailedCall]] = []
        self._refusals: list[tuple[int, messages.Refusal]] = []
        self._snapshot: messages.Snapshot | None = None
        self._base = -_PROCESS_STRIDE

    def add(self, record: Record, findings: Iterable[messages.AnyFinding]) -> None:
        """One more process, with those of its findings that are wanted."""
        self._base = base = self._base + _PROCESS_STRIDE
        for number, stack in record.stacks.items():
            self.stacks.add(base + number, stack)
        for work in record.works.values():
            self.launches[base + work.id] = launch = self._launch(record, work)
            self._launches_of[launch.kernel].append(launch)
        self.launches_dropped += record.launches_dropped
        self.findings += [(base, each) for each in findings]
        self._errors += [(base, each) for each in record.failed_calls.values()]
        self._refusals += [(base, each) for each in record.refusals]
        self._snapshot = record.snapshot or self._snapshot

    def _launch(self, record: Record, work: messages.Work) -> Launch:
        kernel = self.kernels[work.launch.kernel].kernel if work.launch else None
        reads, writes = record.memory_of(work.id)
        return Launch(
            self._base + work.id,
            work.kind,
            kernel.name if kernel else work.name,
            self.stacks.chain(self._base + work.stack, kernel.name if kernel else ""),
            kernel,
            grid=work.launch.grid if work.launch else (1, 1, 1),
            block=work.launch.block if work.launch else (1, 1, 1),
            stream=work.stream,
            reads=reads,
            writes=writes,
            thread=work.thread,
            graph=work.graph,
            shared=work.launch.shared if work.launch else 0,
            arguments=self.arguments_of(work.launch) if work.launch and work.launch.parameters else tuple,
            carries_nan=work.id in record.with_nans and work.kind != "operator",
            makes_nan=work.id in record.with_nans and work.kind == "operator",
        )

    def arguments_of(self, launch: messages.Launch) -> Callable[[], tuple[Argument, ...]]:
        return partial(_arguments, launch, self.kernels[launch.kernel].translation.parameters)

    def site(self, side: messages.Access) -> Site | None:
        """A copy has none."""
        if side.kernel is None or side.site is None:
            return None
        return self.kernels[side.kernel].translation.sites[side.site]

    def work_of(self, base: int, side: messages.Access) -> Launch:
        """For work that was dropped, or that a parent did before it forked, what is left of its like."""
        if (number := base + side.work) in self.launches:
            return self.launches[number]
        kernel = None if side.kernel is None else self.kernels[side.kernel].kernel
        alike = self._launches_of[kernel] if kernel else []
        after = bisect(alike, number, key=lambda each: each.number)
        kind, name = ("launch", kernel.name) if kernel else ("copy", "an earlier copy or launch")
        return min(
            alike[max(after - 1, 0) : after + 1],
            key=lambda each: abs(each.number - number),
            default=Launch(number, kind, name, CallChain(tuple), kernel),
        )

    def access(self, base: int, side: messages.Access) -> Access:
        kind, site = side.kind, self.site(side)
        action = "sync" if kind is None else "atomic" if kind >= 4 else "write" if kind & 1 else "read"
        frames, started = (site.instruction.frames, _started_by(site.instruction)) if site else ((), None)
        named = tuple(replace(frame, function=symbols.demangle(frame.function)) for frame in frames)
        return Access(action, self.work_of(base, side), named, side.block, side.thread, started=started)

    def users_frame(self, frames: Stack) -> Frame | None:
        return next(
            (frame for frame in frames if not self.toolkit.is_system_file(frame.file)),
            frames[-1] if frames else None,
        )

    def place_of(self, access: Access) -> Frame | None:
        """For code that CuPy wrote, that is the Python line which launched it."""
        frame = self.users_frame(access.frames)
        return self.users_frame(access.launch.stack()) if frame and frame.file == GENERATED else frame

    def snapshot(self, folder: Path) -> Snapshot | None:
        if not (event := self._snapshot):
            return None
        kernel, data = self.kernels[event.launch.kernel], event.parameters
        return Snapshot(
            event.launch.grid,
            event.launch.block,
            event.launch.shared,
            event.cooperative,
            tuple(data[offset : offset + size] for offset, size in kernel.translation.parameters),
            dict(zip(event.variables, kernel.variables, strict=True)),
            event.allocations,
            (folder / "snapshot-chunks").read_bytes(),
            (folder / "snapshot-touches").read_bytes(),
            event.cluster if event.cluster != kernel.translation.function.cluster else None,
            next(filter(None, (_opaque_input(each.instruction) for each in kernel.translation.sites)), ""),
        )

    def errors(self) -> Iterator[ApiError]:
        for base, event in self._errors[-_MAX_ERRORS:]:
            yield ApiError(event.call, event.code, self.stacks.frames(base + event.stack))

    @property
    def waits_for_host(self) -> bool:
        return any(event.waits_for_host for _, event in self._refusals)

    def refusal(self) -> str | None:
        if not self._refusals:
            return None
        base, event = self._refusals[0]
        what, frame = os.fsdecode(event.what), self.users_frame(self.stacks.frames(base + event.stack))
        if (side := event.access) and side.kernel is not None and side.site is not None:
            kernel = self.kernels[side.kernel]
            what = what or f"{kernel.translation.unsupported[side.site]} is not supported"
            what, frame = (
                f"{what}, in the kernel {kernel.kernel.name}",
                self.place_of(self.access(base, side)),
            )
        return f"{what} ({frame.place})" if frame and frame.file else what


def _arguments(launch: messages.Launch, layout: Sequence[tuple[int, int]]) -> tuple[Argument, ...]:
    arguments = []
    for offset, size in (each for each in layout if sum(each) <= len(launch.parameters)):
        value = int.from_bytes(launch.parameters[offset : offset + size], "little", signed=True)
        homes = (each for each in launch.allocations if each[0] <= value <= sum(each))
        arguments.append(Argument(value, size, next(homes, None)))
    return tuple(arguments)


def _started_by(instruction: Instruction) -> Asynchronous | None:
    if instruction.opcode == "cp":
        return Asynchronous.BULK_COPY if "bulk" in instruction.modifiers else Asynchronous.COPY
    if instruction.opcode == "wgmma":
        return Asynchronous.PRODUCT
    return Asynchronous.STORE if "async" in instruction.modifiers else None


def _opaque_input(instruction: Instruction) -> str:
    if instruction.opcode in ("tex", "tld4", "suld", "sust"):
        return "a texture or a surface"
    return "a tensor map" if "tensor" in instruction.modifiers else ""
