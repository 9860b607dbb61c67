"""Reads what the runtime wrote down, and gives its numbers their names and lines."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from kbisect.code import source, symbols
from kbisect.code.origins import GENERATED
from kbisect.code.toolkit import Toolkit
from kbisect.devices.cpu.folding import Event, folded
from kbisect.devices.cpu.server import LoadedKernel
from kbisect.devices.cpu.translate.kernel import Site
from kbisect.model import Access, ApiError, CallChain, Frame, Launch, Stack
from kbisect.model.snapshot import Snapshot

_MAX_ERRORS = 20
_RUNTIME = re.compile(r"/lib(cuda|c|stdc\+\+)\.so")
# Each process numbers its work and its stacks from the start; this keeps several apart.
_PROCESS_STRIDE = 1 << 32


class EventLog:
    def __init__(self, kernels: Sequence[LoadedKernel], toolkit: Toolkit) -> None:
        self.kernels, self.toolkit = kernels, toolkit
        self.launches: dict[int, Launch] = {}
        self.launches_dropped = 0
        self.findings: list[Event] = []
        self.findings_told = 0  # so many of them the program has asked for
        self.stack = cache(self._stack)
        # One function for each call chain, shared by the thousands of launches that it makes.
        self._lookup = cache(lambda number, kernel: CallChain(partial(self._stack, number, kernel)))
        self._stacks: dict[int, list[symbols.Address]] = {}
        self._python_stacks: dict[int, Stack] = {}
        self._unlearnt: set[symbols.Address] = set()
        self._errors: list[Event] = []
        self._refusals: list[Event] = []
        self._snapshot: Event | None = None
        self._symbolizer = symbols.Symbolizer()
        self._path, self._offset, self._base = Path(), 0, -_PROCESS_STRIDE

    def read(self, path: Path, is_brief: bool = False) -> None:
        """Of the file that it read last, only what has been added since."""
        if path != self._path:
            self._path, self._offset, self._base = path, 0, self._base + _PROCESS_STRIDE
        with path.open("rb") as file:
            file.seek(self._offset)
            *lines, unfinished = file.read().split(b"\n")
            self._offset = file.tell() - len(unfinished)
        for line in folded(lines, recent=0) if is_brief else lines:
            self._take(json.loads(os.fsdecode(line), object_hook=self._renumber))

    def _renumber(self, fields: Event) -> Event:
        for key in fields.keys() & {"id", "work", "stack"}:
            fields[key] += self._base
        return fields

    def _take(self, event: Event) -> None:
        match event["event"]:
            case "stack":
                frames = (
                    frame for frame in event["frames"] if frame and not _RUNTIME.search(frame["object"])
                )
                addresses = [(frame["object"], frame["offset"]) for frame in frames]
                self._stacks[event["id"]], self._python_stacks[event["id"]] = symbols.split_chain(
                    addresses, event["python"]
                )
                self._unlearnt.update(self._stacks[event["id"]])
            case "work":
                self.launches[event["id"]] = self.launch(event)
            case "footprint" if event["work"] in self.launches:
                reads, writes = (tuple(map(tuple, event[key])) for key in ("reads", "writes"))
                self.launches[event["work"]] = replace(
                    self.launches[event["work"]], reads=reads, writes=writes
                )
            case "nan-downloaded" if event["work"] in self.launches:
                self.launches[event["work"]] = replace(self.launches[event["work"]], carries_nan=True)
            case "finding":
                self.findings.append(event)
            case "rejected":
                self.findings.append({**event, "kind": "rejected", "id": len(self.launches)})
            case "error":
                self._errors.append(event)
            case "folded":
                self.launches_dropped += event["launches"]
            case "told":
                self.findings_told = len(self.findings)
            case "snapshot":
                self._snapshot = event
            case "refusal":
                self._refusals.append(event)

    def launch(self, event: Event) -> Launch:
        where = {"stream": event.get("stream", 0), "thread": event.get("thread", 0)}
        if "kernel" not in event:
            return Launch(
                event["id"], event["kind"], event["name"], self._lookup(event["stack"], ""), **where
            )
        kernel = self.kernels[event["kernel"]].kernel
        stack = self._lookup(event["stack"], kernel.name)
        return Launch(
            event["id"],
            "launch",
            kernel.name,
            stack,
            kernel,
            tuple(event["grid"]),
            tuple(event["block"]),
            **where,
        )

    def _stack(self, number: int, kernel: str = "") -> Stack:
        if self._unlearnt:
            self._symbolizer.learn(self._unlearnt)
            self._unlearnt.clear()
        native = source.outside_stubs(self._symbolizer.stack(self._stacks.get(number, [])), kernel)
        return native + self._python_stacks.get(number, ())

    def site(self, access: Event) -> Site:
        return self.kernels[access["kernel"]].translation.sites[access["site"]]

    def work_of(self, access: Event) -> Launch:
        """For work that was folded away, or that a parent did before it forked, what is left of its like."""
        if (number := access["work"]) in self.launches:
            return self.launches[number]
        kernel = self.kernels[access["kernel"]].kernel if "kernel" in access else None
        alike = (each for each in self.launches.values() if kernel and each.kernel == kernel)
        kind, name = ("launch", kernel.name) if kernel else ("copy", "an earlier copy or launch")
        return min(
            alike,
            key=lambda each: abs(each.number - number),
            default=Launch(number, kind, name, CallChain(tuple), kernel),
        )

    def access(self, fields: Event) -> Access:
        kind = fields.get("kind")
        action = "sync" if kind is None else "atomic" if kind >= 4 else "write" if kind & 1 else "read"
        frames = self.site(fields).instruction.frames if "site" in fields else ()
        named = tuple(replace(frame, function=symbols.demangle(frame.function)) for frame in frames)
        return Access(action, self.work_of(fields), named, fields.get("block"), fields.get("thread"))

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
        kernel, data = self.kernels[event["kernel"]], bytes(event["parameters"])
        return Snapshot(
            tuple(event["grid"]),
            tuple(event["block"]),
            event["shared"],
            bool(event["cooperative"]),
            tuple(data[offset : offset + size] for offset, size in kernel.translation.parameters),
            dict(zip(event["variables"], kernel.variables, strict=True)),
            tuple(map(tuple, event["allocations"])),
            (folder / "snapshot-chunks").read_bytes(),
            (folder / "snapshot-touches").read_bytes(),
        )

    def errors(self) -> Iterator[ApiError]:
        distinct = {(event["code"], event["stack"]): event for event in self._errors}
        for event in list(distinct.values())[-_MAX_ERRORS:]:
            yield ApiError(event["call"], event["code"], self.stack(event["stack"]))

    @property
    def has_python_frames(self) -> bool:
        return any(self._python_stacks.values())

    @property
    def waits_for_host(self) -> bool:
        return any(event.get("waits_for_host") for event in self._refusals)

    def refusal(self) -> str | None:
        if not self._refusals:
            return None
        event = self._refusals[0]
        what, frame = event.get("what"), self.users_frame(self.stack(event["stack"]))
        if access := event.get("access"):
            kernel = self.kernels[access["kernel"]]
            what = what or f"{kernel.translation.unsupported[access['site']]} is not supported"
            what, frame = f"{what}, in the kernel {kernel.kernel.name}", self.place_of(self.access(access))
        return f"{what} ({frame.place})" if frame and frame.file else what
