"""Writes a kernel and all it calls as one C file, free of lines and names so that it caches well."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from kbisect.code.ptx.body import without_lines
from kbisect.code.ptx.flow import Flow
from kbisect.code.ptx.module import Function, Module
from kbisect.code.ptx.program import Program
from kbisect.code.ptx.syntax import Instruction, Variable
from kbisect.devices.cpu.translate.function import FunctionWriter, aligned
from kbisect.devices.cpu.translate.memory import host_reach
from kbisect.devices.cpu.translate.resumable import SWEEP
from kbisect.support.cache import digest
from kbisect.support.errors import CannotJudge

_MAX_SITES = 1 << 16
RESERVED_SHARED = 1024  # kReservedShared
_SHARED_GAP = 128  # between shared variables, so that a small overrun lands in none


@dataclass(frozen=True)
class Site:
    instruction: Instruction
    index: int
    flow: Flow


@dataclass(frozen=True, eq=False)
class Translation:
    program: Program
    function: Function
    sites: list[Site]
    unsupported: dict[int, str]
    parameters: list[tuple[int, int]]  # offset and size
    shared: dict[Variable, int]
    reserved_shared: int  # its offset, or 0
    dynamic_shared_start: int
    variables: list[int]
    local_size: int
    host_reach: int  # of kb_host_reach_flags
    writers: dict[Function, FunctionWriter]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for kernels that differ only in their lines."""
        functions = [(each.name, each.results, each.parameters) for each in self.writers]
        layout = (functions, self.shared, self.dynamic_shared_start, self.unsupported)
        return digest(repr(layout), *(without_lines(each.text) for each in self.writers))

    @cached_property
    def code(self) -> str:
        return self._c(traced=False)

    @cached_property
    def traced_code(self) -> str:
        """It also follows what is read from unwritten memory, and has the same sites."""
        return self._c(traced=True)

    @cached_property
    def code_that_seeks_wraps(self) -> str:
        """The traced form with further sites, which only reports name."""
        return self._c(traced=True, seeks_wraps=True)

    def _c(self, traced: bool, seeks_wraps: bool = False) -> str:
        writers, is_resumable = self.writers.values(), self.writers[self.function].resume_points
        return "\n".join(
            [
                f"#define KB_TRACED {traced:d}",
                '#include "scalar.h"',
                f"#define DYNAMIC_SHARED {self.dynamic_shared_start}",
                *(writer.signature() + ";" for writer in writers),
                *(writer.write(traced, seeks_wraps) for writer in writers),
                SWEEP if is_resumable else "void kb_kernel(kb_thread* t) { f0(t); }\n",
            ]
        )


def translate(program: Program, kernel: Function) -> Translation:
    return KernelWriter(program, kernel).write()


class KernelWriter:
    def __init__(self, program: Program, kernel: Function) -> None:
        self.program, self._kernel = program, kernel
        self.unsupported: dict[int, str] = {}
        self.parameter_offsets: dict[str, int] = {}
        self._functions = [kernel]
        self._sites: list[Site] = []
        self._site_numbers: dict[Instruction, int] = {}
        self._shared: dict[Variable, int] = {}
        self._shared_end = _SHARED_GAP
        self._reserved_shared = self._dynamic_alignment = 0
        self._variables: list[int] = []
        end = 0
        for parameter in kernel.parameters:
            self.parameter_offsets[parameter.name] = aligned(end, parameter.alignment)
            end = self.parameter_offsets[parameter.name] + parameter.size

    def write(self) -> Translation:
        writers = []
        for function in self._functions:  # grows as calls are found
            writers.append(FunctionWriter(self, function))
            writers[-1].translate()
        parameters = [(self.parameter_offsets[each.name], each.size) for each in self._kernel.parameters]
        # A tensor copy's swizzle starts anew every 1,024 bytes, and programs count on being aligned to that.
        alignment = 1024 if self._kernel.module.architecture >= 90 else 128
        return Translation(
            self.program,
            self._kernel,
            self._sites,
            self.unsupported,
            parameters,
            self._shared,
            self._reserved_shared,
            aligned(self._shared_end, max(alignment, self._dynamic_alignment)),
            self._variables,
            writers[0].frame_size,
            sum({host_reach(each) for writer in writers for each in writer.body.instructions}),
            {writer.source: writer for writer in writers},
        )

    def name_of(self, function: Function) -> str:
        if function not in self._functions:
            self._functions.append(function)
        return f"f{self._functions.index(function)}"

    def site_of(self, writer: FunctionWriter, index: int) -> int:
        instruction = writer.body.instructions[index]
        if instruction not in self._site_numbers:
            if len(self._sites) == _MAX_SITES:
                raise CannotJudge(
                    f"the kernel {self._kernel.name} has over {_MAX_SITES} memory and float instructions"
                )
            self._site_numbers[instruction] = len(self._sites)
            self._sites.append(Site(instruction, index, writer.flow))
        return self._site_numbers[instruction]

    def shared_address(self, variable: Variable) -> str:
        if variable.linkage == "extern" and not variable.size:
            self._dynamic_alignment = max(self._dynamic_alignment, variable.alignment)
            return "DYNAMIC_SHARED"
        if variable not in self._shared:
            self._shared[variable] = aligned(self._shared_end, max(variable.alignment, 16))
            self._shared_end = self._shared[variable] + variable.size + _SHARED_GAP
        return str(self._shared[variable])

    def reserved_shared_address(self) -> str:
        if not self._reserved_shared:
            self._reserved_shared = aligned(self._shared_end, 128)
            self._shared_end = self._reserved_shared + RESERVED_SHARED + _SHARED_GAP
        return str(self._reserved_shared)

    def global_address(self, module: Module, variable: Variable) -> str:
        if (number := self.program.number_of(module, variable)) not in self._variables:
            self._variables.append(number)
        return f"t->grid->variables[{self._variables.index(number)}]"
