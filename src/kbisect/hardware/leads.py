"""Where to look when only the GPU speaks: compute-sanitizer's reports, and unsafe patterns in the source."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbisect.blame.dataflow import in_failing_function
from kbisect.code import source
from kbisect.code.origins import with_users_places
from kbisect.device import Conditions
from kbisect.devices.gpu import sanitizer
from kbisect.model import Access, Definition, Hazard, Kernel, Launch, Test
from kbisect.repair.library import Library
from kbisect.rig import Capture, Rig
from kbisect.support.errors import Obstacle
from kbisect.workbench import Workbench

_MAX_FILTERS = 50


class Leads:
    """Of the tree as it is built at each call."""

    def __init__(self, bench: Workbench, library: Library) -> None:
        self._bench, self._library = bench, library
        self.sanitizer = sanitizer.find_sanitizer(bench.toolkit)
        self.gaps: dict[str, str] = {}  # each tool that left something unchecked, and why

    def suspects(self, capture: Capture) -> list[Launch]:
        """A launch of each kernel: those of the failing function in order, then the rest, latest first."""
        assert capture.failure
        launches = capture.trace.launches
        first: dict[str, Launch] = {}
        for launch in (*in_failing_function(launches, capture.failure), *reversed(launches)):
            first.setdefault(launch.name, launch)
        texts = filter(None, map(source.read, self._bench.cuda_sources()))
        places: dict[str, list[tuple[str, int]]] = {}
        for text in texts:
            for function in text.device_functions:
                places.setdefault(source.declared_name(function), []).append(
                    (str(text.path), source.line_of(function))
                )
        return [
            replace(launch, kernel=Kernel(Definition(name, *places[name][0]), name))
            if len(places.get(name, ())) == 1
            else launch
            for name, launch in first.items()
        ]

    def of(
        self, test: Test, suspects: Sequence[Launch], tools: Sequence[str] = sanitizer.ORDERING_TOOLS
    ) -> list[Hazard]:
        """In the order of the suspects."""
        names = [each.name for each in suspects]
        found = [*self._inspect(test, suspects, tools), *self._patterns(suspects)]
        return sorted(found, key=lambda hazard: names.index(hazard.kernel_name or ""))

    def _patterns(self, suspects: Sequence[Launch]) -> Iterator[Hazard]:
        for pattern in self._library.patterns(self._bench.texts()):
            if launch := next(
                (each for each in suspects if each.name in (pattern.kernel, *pattern.callers)), None
            ):
                summary = f"{pattern.frame.place}: {pattern.summary}"
                yield Hazard(
                    pattern.cause,
                    "pattern",
                    summary,
                    launch.kernel,
                    pattern.frame,
                    (Access("sync", launch),),
                    seen_by="source",
                )

    def _inspect(self, test: Test, suspects: Sequence[Launch], tools: Sequence[str]) -> Iterator[Hazard]:
        if not self.sanitizer or not suspects:
            return
        bench, by_name = self._bench, {each.name: each for each in suspects}
        callers_of = source.callers_in(filter(None, map(source.read, bench.cuda_sources())))

        def launch_of(function: str) -> Launch | None:
            callers = (each for each in suspects if each.name in callers_of(function))
            return by_name.get(function) or next(callers, None)

        for tool in tools:
            task = partial(_logs, bench.gpu.rig, test, self.sanitizer, tool, list(by_name)[:_MAX_FILTERS])
            try:
                with bench.progress.step(f"Running {test.name} under compute-sanitizer's {tool}"):
                    logs = bench.gpu.site.call(task)
            except Obstacle as obstacle:
                self.gaps[tool] = obstacle.diagnosis.summary
                continue
            inspection = sanitizer.read_log("\n".join(logs), launch_of)
            self.gaps |= {tool: inspection.why_unchecked} if inspection.why_unchecked else {}
            yield from inspection.hazards


def _logs(rig: Rig, test: Test, program: Path, tool: str, kernels: Sequence[str]) -> list[str]:
    with tempfile.TemporaryDirectory(dir=rig.scratch) as folder:
        arguments = (*sanitizer.arguments(tool, kernels, Path(folder)), *test.command)
        trace = rig.run(
            replace(test, program=program, arguments=arguments, interpreter=(), case=""),
            Conditions(checking=False),
        ).trace
        return [
            with_users_places(path.read_text(errors="replace"), trace.compiled)
            for path in sorted(Path(folder).iterdir())
        ]
