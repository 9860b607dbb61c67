"""Answers the runtime in the test's process: loads modules, and translates kernels at first launch."""

import json
import os
import re
import socketserver
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from kbisect.code import symbols
from kbisect.code.origins import GENERATED, with_users_lines
from kbisect.code.ptx.fatbin import ptx_texts
from kbisect.code.ptx.module import Function, Module
from kbisect.code.ptx.program import Program
from kbisect.code.toolkit import Toolkit
from kbisect.devices.cpu.compiler import compile_kernel
from kbisect.devices.cpu.translate.kernel import Translation, translate
from kbisect.model import Conditions, Kernel
from kbisect.support.errors import CannotJudge

# From a program's name and the names that a module declares to its PTX, if the source is known.
PtxSource = Callable[[str, Sequence[str]], Sequence[str]]

_FLOAT_CONTROL = {None: 0, "down": 0x2000, "up": 0x4000, "flush": 0x8040}


@dataclass(frozen=True)
class LoadedKernel:
    kernel: Kernel
    translation: Translation
    variables: tuple[str, ...]


@lru_cache(maxsize=64)
def _program(texts: tuple[str, ...]) -> Program:
    return Program([Module(text) for text in texts])


_translate = lru_cache(maxsize=2048)(translate)


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(
        self, folder: Path, conditions: Conditions, source: PtxSource | None, toolkit: Toolkit
    ) -> None:
        # A socket's path is limited to about a hundred bytes, and the folder's is not.
        directory = os.open(folder, os.O_PATH)
        super().__init__(f"/proc/self/fd/{directory}/socket", _Connection)
        os.close(directory)
        self.kernels: list[LoadedKernel] = []
        self._toolkit = toolkit
        self._folder, self._conditions, self._source = folder, conditions, source
        self.new_hazards: Callable[[int], Iterable[str]] = lambda _: ()  # of a process, since it last asked
        self.fold: Callable[[int], object] = lambda _: ()  # the events of a process
        self._programs: list[Program] = []
        self._lock = threading.Lock()
        self._busy, self._busy_since = 0.0, 0.0

    @property
    def busy_seconds(self) -> float:
        since = self._busy_since
        return self._busy + (time.monotonic() - since if since else 0)

    def answer(self, request: dict[str, Any], payload: bytes) -> list[object]:
        """The first line of a reply is empty, or says why the run must stop."""
        with self._lock:
            self._busy_since = time.monotonic()
            try:
                return ["", *self._dispatch(request, payload)]
            except Exception as error:
                reason = (
                    str(error)
                    if isinstance(error, CannotJudge)
                    else f"the CPU device failed on a {request['request']}: {error!r}"
                )
                return [" ".join(reason.split())]
            finally:
                self._busy, self._busy_since = self.busy_seconds, 0.0

    def _dispatch(self, request: dict[str, Any], payload: bytes) -> Iterator[object]:
        if request["request"] == "module":
            yield from self._load(request["program"], request["names"].split(), payload)
        elif request["request"] == "variable":
            number = self._programs[request["module"]].variable_named(request["name"])
            yield 1 << 32 if number is None else number
        elif request["request"] == "hazards":
            yield from self.new_hazards(request["process"])
        elif request["request"] == "fold":
            self.fold(request["process"])
        elif request["request"] == "kernel":
            program = self._programs[request["module"]]
            function = program.kernel_named(request["name"])
            yield from self._prepare(program, function) if function else [""]
        else:
            from kbisect.devices.cpu import sparse  # SciPy takes half a second to import

            yield (sparse.transpose if request["request"] == "sparse-transpose" else sparse.product)(
                request, payload
            ).hex()

    def _load(self, executable: str, names: list[str], image: bytes) -> Iterator[object]:
        # Only a module that nvcc's code registers comes with names, and from the project's build.
        texts = (names and self._source and self._source(executable, names)) or [
            with_users_lines(text, self._folder) for text in ptx_texts(image)
        ]
        if not texts and not names:
            raise CannotJudge("the program loads a module that is machine code, and only PTX can be run")
        if not texts:
            raise CannotJudge(
                "the program holds machine code but no PTX, "
                "and kbisect could not tell how it is compiled. Build it with "
                "NVCC_APPEND_FLAGS='-gencode arch=compute_80,code=compute_80 -lineinfo'"
            )
        self._programs.append(program := _program(tuple(texts)))
        yield from (len(self._programs) - 1, len(program.variables))
        pointers = []
        for number, (module, variable) in enumerate(program.variables):
            contents, inside = program.contents(module, variable)
            pointers += [(number, *pointer) for pointer in inside]
            yield from (variable.size, int(variable.managed), contents.hex())
        yield from _counted(pointers)

    def _prepare(self, program: Program, function: Function) -> Iterator[object]:
        conditions, kernel = self._conditions, _kernel_of(function, self._toolkit)
        schedule = conditions.kernel_schedules.get(kernel.definition, conditions.schedule)
        observed = conditions.checking or schedule not in ("ascending", "descending", "deferred")
        made = _translate(program, function)
        yield from (
            compile_kernel(made.code, observed),
            schedule,
            len(self.kernels),
            len(made.sites),
            made.dynamic_shared_start,
        )
        yield from (sum(variable.size for variable in made.shared), made.local_size, function.max_threads)
        yield from (
            function.module.architecture,
            _FLOAT_CONTROL[conditions.kernel_arithmetic.get(kernel.definition)],
        )
        yield int(bool(conditions.snapshot and conditions.snapshot[0] == kernel.name))
        yield from _counted(made.parameters)
        yield from _counted([(offset, variable.size) for variable, offset in made.shared.items()])
        yield from (len(made.variables), *made.variables)
        self.kernels.append(
            LoadedKernel(kernel, made, tuple(program.variables[each][1].name for each in made.variables))
        )


def _kernel_of(function: Function, toolkit: Toolkit) -> Kernel:
    places = (
        (function.module.files.get(int(found[1])), int(found[2]))
        for found in re.finditer(r"\.loc\s+(\d+)\s+(\d+)", function.text)
    )
    place = next(places, (None, None))
    if place[0] == GENERATED:  # CuPy wrote its head
        place = next((each for each in places if not toolkit.is_system_file(each[0])), (None, None))
    return symbols.kernel_of(function.name, *place)


def _counted(rows: Sequence[tuple[int, ...]]) -> list[int]:
    return [len(rows), *(number for row in rows for number in row)]


class _Connection(socketserver.StreamRequestHandler):
    server: Server

    def handle(self) -> None:
        try:
            for line in self.rfile:
                request = json.loads(os.fsdecode(line))
                reply = self.server.answer(request, self.rfile.read(request["payload"]))
                self.wfile.write(os.fsencode("".join(f"{item}\n" for item in reply)))
        except ConnectionError:
            pass  # The test was stopped while it waited.
