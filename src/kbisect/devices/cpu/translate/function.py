"""Writes one PTX function as one C function, which returns 1 if its thread has exited."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from kbisect.code.ptx.body import parse_body
from kbisect.code.ptx.flow import Flow
from kbisect.code.ptx.module import Function
from kbisect.code.ptx.program import LOADED_SPACES, function_pointer
from kbisect.code.ptx.syntax import Name, Unsupported, Variable
from kbisect.devices.cpu.translate.op import Op
from kbisect.devices.cpu.translate.resumable import ResumePoints, can_resume
from kbisect.devices.cpu.translate.tables import Span, Tables
from kbisect.devices.cpu.translate.tracing import Tracer, may_use_junk
from kbisect.devices.cpu.translate.warpgroups import ProductTags
from kbisect.devices.cpu.translate.wraps import wrap_checks

if TYPE_CHECKING:
    from kbisect.devices.cpu.translate.kernel import KernelWriter

_LONG = 150_000  # characters of C
_LANE = "(t->index % 32)"
_IN_CLUSTER = "(t->block->ctaid[{0}] % t->grid->cluster[{0}])"
SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": f"{owner}{name}[{index}]"
        for name, owner in (
            ("tid", "t->"),
            ("ctaid", "t->block->"),
            ("ntid", "t->grid->"),
            ("nctaid", "t->grid->"),
        )
        for index, axis in enumerate("xyz")
    },
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), "kb_clock()"),
    **{
        f"%{name}.{axis}": formula.format(index)
        for name, formula in (
            ("clusterid", "(t->block->ctaid[{0}] / t->grid->cluster[{0}])"),
            ("nclusterid", "(t->grid->nctaid[{0}] / t->grid->cluster[{0}])"),
            ("cluster_ctaid", _IN_CLUSTER),
            ("cluster_nctaid", "t->grid->cluster[{0}]"),
        )
        for index, axis in enumerate("xyz")
    },
    "%cluster_ctarank": "({} + t->grid->cluster[0] * ({} + t->grid->cluster[1] * {}))".format(
        *map(_IN_CLUSTER.format, range(3))
    ),
    "%cluster_nctarank": "(t->grid->cluster[0] * t->grid->cluster[1] * t->grid->cluster[2])",
    "%is_explicit_cluster": "t->grid->has_clusters",
    "%laneid": _LANE,
    "%warpid": "(t->index / 32)",
    "%nwarpid": "64",
    "%smid": "(t->block->ctaid[0] % 16)",
    "%nsmid": "16",
    "%lanemask_eq": f"(1u << {_LANE})",
    "%lanemask_lt": f"((1u << {_LANE}) - 1)",
    "%lanemask_le": f"((2u << {_LANE}) - 1)",
    "%lanemask_ge": f"(-1u << {_LANE})",
    "%lanemask_gt": f"(-2u << {_LANE})",
    "%dynamic_smem_size": "t->grid->dynamic_shared",
    "%envreg1": "(t->grid->workspace >> 32)",
    "%envreg2": "t->grid->workspace",
    "WARP_SZ": "32",
}


def aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


class FunctionWriter:
    def __init__(self, kernel: KernelWriter, source: Function) -> None:
        self.kernel, self.source = kernel, source
        self.body = parse_body(source)
        self.flow = Flow(self.body)
        self.frame_size = 0
        self._tags = ProductTags(self.body.instructions, self.flow)
        self.resume_points = ResumePoints(self.flow) if source.is_kernel and can_resume(self.body) else None
        self._frame: dict[str, int] = {}
        self._signature = {variable.name: variable for variable in (*source.results, *source.parameters)}
        self._statements: list[str] = []  # without their guards
        self._refused: set[int] = set()
        self._entry_site: int | None = None

    def signature(self) -> str:
        if self.resume_points:
            return "static inline __attribute__((always_inline)) u32 f0(kb_thread* t, u64* restrict saved)"
        buffers = (
            ""
            if self.source.is_kernel
            else "".join(f", u8* p{index}" for index in range(len(self._signature)))
        )
        return f"static int {self.kernel.name_of(self.source)}(kb_thread* t{buffers})"

    def translate(self) -> None:
        """Finds the function's sites, callees and variables, which both forms then share."""
        self._statements = [self._statement(op) for op in self._ops()]
        self._entry_site = self.site_of(0) if self._statements and not self.source.is_kernel else None

    def _ops(self) -> Iterator[Op]:
        return (Op(self, index, each) for index, each in enumerate(self.body.instructions))

    def _statement(self, op: Op) -> str:
        if may_use_junk(op.instruction) or self._tags.used_by(op.instruction):
            self.site_of(op.index)
        try:
            return op.translate()
        except Unsupported as error:
            self.kernel.unsupported[op.site] = str(error) or f"the instruction {op.instruction.mnemonic}"
            self._refused.add(op.index)
            return f"kb_unsupported(t, {op.site}, 0);"

    def write(self, traced: bool, seeks_wraps: bool = False) -> str:
        tracer = Tracer(self.source, self.body, self.flow, self._tags) if traced else None
        statements = [
            tracer.around(op, code) if tracer and op.index not in self._refused else op.guarded(code)
            for op, code in zip(self._ops(), self._statements, strict=True)
        ] + [""]
        ops = [op for op in self._ops() if op.index not in self._refused] if seeks_wraps else []
        checks = wrap_checks(ops)
        for op in (each for each in ops if each.index in checks):
            statements[op.index] = f"{op.guarded(checks[op.index])} {statements[op.index]}"
        for index, code in tracer.meetings().items() if tracer else ():
            statements[index] = f"{code} {statements[index]}"
        bits = {register.name: register.type.bits for register in self.body.registers}
        bits |= dict.fromkeys(tracer.variables() if tracer else (), 32)
        head, lines = "\n".join(self._prologue(tracer)), self._labelled(statements)
        if sum(map(len, statements)) > _LONG:
            tables = Tables(
                self.kernel.name_of(self.source), statements, bits, self._live_spans(bits, tracer)
            )
            lines = tables.shortened(lines, self._own_words())
            before, declarations, head = tables.definitions(), [tables.declaration], tables.in_slots(head)
        else:
            before, declarations = "", sorted(f"u{width} {name} = 0;" for name, width in bits.items())
        buffers = (
            f"_Alignas(16) u8 {name}[{each.size}];"
            for name, each in self.body.variables.items()
            if each.space == "param"
        )
        end = f"done: {'saved[0] = 0' if self.resume_points else 't->local_top = frame'}; return 0;"
        # At the end of every statement, gcc looks through all that the outermost block declares.
        return "\n".join([before, self.signature(), "{{", *declarations, *buffers, head, *lines, end, "}}"])

    def _labelled(self, statements: list[str]) -> list[str]:
        lines = [[each] for each in statements]
        for label, index in self.body.labels.items():
            lines[index].insert(0, f"{label}:;")
        return [each for group in lines for each in group if each]

    def _own_words(self) -> list[str]:
        """Those of the C function that are not registers."""
        arguments = (f"p{index}" for index in range(len(self._signature)))
        return ["frame", "saved", *arguments, *self.body.labels, *self.body.variables]

    def _live_spans(self, variables: Iterable[str], tracer: Tracer | None) -> dict[str, Span]:
        """A shadow lives as long as its register, and any other variable all the time."""
        spans: dict[str, Span | None] = dict.fromkeys(variables, (0, len(self._statements)))
        across_blocks = self.flow.live_spans()
        for name in (each.name for each in self.body.registers):
            spans |= dict.fromkeys(
                [name, *(tracer.shadows_named(name) if tracer else ())], across_blocks.get(name)
            )
        return {name: span for name, span in spans.items() if span}

    def _prologue(self, tracer: Tracer | None) -> list[str]:
        if self.resume_points:
            has_loops = any(map(self.flow.loop_closed_by, range(len(self.body.instructions))))
            dispatch = self.resume_points.dispatch(tracer.shadows_named if tracer else lambda _: [])
            return [dispatch, "t->fuel = KB_FULL_TANK;" * has_loops]
        lines = [f"const u64 frame = t->local_top; t->local_top += {aligned(self.frame_size, 64)};"]
        if self._entry_site is not None:
            lines.append(f"t->calls++; kb_enter(t, {self._entry_site});")
        for name in [name for name in self._frame if name in self._signature]:
            size = self._signature[name].size
            copy = f"kb_storage(frame + {self._frame[name]}), {self._argument(name)}, {size}"
            lines.append(f"memcpy({copy});" + f" if (KB_MAY_HOLD_JUNK) kb_pass_on(t, {copy});" * bool(tracer))
        return lines

    def site_of(self, index: int) -> int:
        return self.kernel.site_of(self, index)

    def may_repeat(self, index: int) -> bool:
        return not self.source.is_kernel or self.flow.in_loop(index)

    def variable(self, name: Name) -> Variable:
        if own := self.body.variables.get(name.name) or self._signature.get(name.name):
            return own
        if found := self.kernel.program.variable(self.source.module, name.name):
            return found[1]
        raise Unsupported(f"the name {name.name}")

    def space_of(self, name: Name) -> str:
        return self.variable(name).space

    def parameter_bytes(self, name: Name) -> str:
        if name.name in self._frame:
            return f"((u8*)kb_storage(frame + {self._frame[name.name]}))"
        if name.name in self._signature:
            return self._argument(name.name)
        # Only the names that the body declares have been made fit for C.
        if name.name not in self.body.variables or self.space_of(name) != "param":
            raise Unsupported(f"the parameter {name.name}")
        return name.name

    def _argument(self, name: str) -> str:
        if self.source.is_kernel:
            return f"((u8*)kb_storage(t->grid->parameters) + {self.kernel.parameter_offsets[name]})"
        return f"p{list(self._signature).index(name)}"

    def value_of(self, name: Name) -> str:
        """A special register's value, or the address of a variable or function in its own space."""
        if name.name in SPECIAL_REGISTERS:
            return SPECIAL_REGISTERS[name.name]
        if name.name == "%reserved_smem_offset_1":
            return self.kernel.reserved_shared_address()
        if function := self.kernel.program.function(self.source.module, name.name):
            return f"{function_pointer(function):#x}ull"
        return f"({self._address(name.name, self.variable(name))} + {name.offset}ll)"

    def _address(self, name: str, variable: Variable) -> str:
        if variable.space == "shared":
            return self.kernel.shared_address(variable)
        if variable.space == "param" and self.source.is_kernel and name in self._signature:
            return f"t->grid->parameters + {self.kernel.parameter_offsets[name]}"
        if variable.space == "local" or name in self._signature:
            if name not in self._frame:
                self._frame[name] = aligned(self.frame_size, variable.alignment)
                self.frame_size = self._frame[name] + variable.size
            return f"frame + {self._frame[name]}"
        if variable.space in LOADED_SPACES and (
            found := self.kernel.program.variable(self.source.module, name)
        ):
            return self.kernel.global_address(*found)
        raise Unsupported
