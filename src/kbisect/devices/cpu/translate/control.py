"""Branches and calls."""

from kbisect.code.ptx.program import function_pointer
from kbisect.code.ptx.syntax import Group, Name, Operand, Unsupported
from kbisect.devices.cpu.translate.op import U32, U64, Op, handles

# A thread that polls gives up its turn after a few looks.
POLL_COST = 2048

_HAND_BACK = "kb_put(t, kb_target(t, {0}, KB_ACCESS({site}, 8, KB_WRITE), &made), &made, 8, 1);"
_SYSTEM_CALLS = {
    "vprintf": "kb_printf(t, {site}, {0}, {1})",
    "__assertfail": "(kb_assert_failed(t, {site}, {0}, {1}, {2}, {3}), 0)",
    "malloc": "kb_malloc({0})",
    "free": "(kb_free({0}), 0)",
    "cudaGraphSetConditional": "(kb_set_condition(t, {site}, {0}, {1}), 0)",
    **{
        f"{prefix}{name}{twin}": call
        for prefix in ("__cudaCDP2", "cuda")
        for twin in ("", "_ptsz")
        for name, call in {
            "GetParameterBufferV2": "kb_prepare_child(t, {site}, {0}, {1}, {2}, {3})",
            "LaunchDeviceV2": "kb_launch_child(t, {0}, {1})",
            "MemcpyAsync": "kb_transfer_after_launch(t, {0}, {1}, {2}, 0, {4})",
            "MemsetAsync": "kb_transfer_after_launch(t, {0}, {1}, {2}, 1, {3})",
            "Malloc": "({{ u64 made = kb_malloc({1}); " + _HAND_BACK + " made ? 0 : 2; }})",
            "Free": "(kb_free({0}), 0)",
            "GetLastError": "kb_last_error(t, 1)",
            "PeekAtLastError": "kb_last_error(t, 0)",
            "GetErrorName": "kb_error_text({0}, 1)",
            "GetErrorString": "kb_error_text({0}, 0)",
            # A kernel's launches run one after another, so all its streams and events are alike.
            **dict.fromkeys(
                ("StreamCreateWithFlags", "EventCreateWithFlags"),
                "({{ u64 made = 16; " + _HAND_BACK + " 0; }})",
            ),
            **dict.fromkeys(
                ("StreamDestroy", "StreamWaitEvent", "EventRecord", "EventRecordWithFlags", "EventDestroy"),
                "0",
            ),
        }.items()
    },
}


def _name(operand: Operand) -> Name:
    if not isinstance(operand, Name):
        raise Unsupported
    return operand


def _spend_fuel(op: Op) -> str:
    if not (loop := op.function.flow.loop_closed_by(op.index)):
        return ""
    # A callee's loop starts afresh on each call, while its caller makes progress.
    state = "u64 state = 0;" if op.function.source.is_kernel else "u64 state = t->calls;"
    state += "".join(f" state = kb_mix(state, {register.name});" for register in loop.state)
    flags = ("KB_READS_MEMORY" if loop.reads_memory else "0") + " | KB_POLLS" * loop.polls
    cost = POLL_COST if loop.polls else 1
    if points := op.function.resume_points:
        state = f"{points.suspend(op.index, 'KB_OUT_OF_FUEL', loop.state)} {state}"
    return (
        f"if (KB_UNLIKELY((t->fuel -= {cost}) < 0)) {{ {state} kb_out_of_fuel(t, {op.site}, state, "
        f"{flags}); }} "
    )


@handles("bra")
def branch(op: Op) -> str:
    op.take("uni")
    return f"{_spend_fuel(op)}goto {_name(op.operands[0]).name};"


@handles("brx")
def branch_by_table(op: Op) -> str:
    op.take_prefixed("idx", "uni")
    labels = op.function.body.jump_tables[_name(op.operands[1]).name]
    cases = " ".join(f"case {index}: goto {label};" for index, label in enumerate(labels))
    return f"{_spend_fuel(op)}switch ({op.read(0, U32)}) {{ {cases} default: kb_trap(t, {op.site}); }}"


@handles("ret", "exit")
def leave(op: Op) -> str:
    op.take("uni")
    return "return 1;" if op.opcode == "exit" and not op.function.source.is_kernel else "goto done;"


@handles("trap", "brkpt")
def trap(op: Op) -> str:
    return f"kb_trap(t, {op.site});"


@handles("nanosleep")
def sleep(op: Op) -> str:
    return f"t->fuel -= {POLL_COST};"


@handles("call")
def call(op: Op) -> str:
    op.take("uni")
    operands = list(op.operands)
    results = first.items if isinstance(first := operands[0], Group) and operands.pop(0) else ()
    callee = operands.pop(0)
    arguments = operands[0].items if operands and isinstance(operands[0], Group) else ()
    names = [_name(each) for each in (*results, *arguments)]
    buffers = "".join(f", {op.function.parameter_bytes(name)}" for name in names)
    sizes = [op.function.variable(name).size for name in names]
    kernel, module = op.function.kernel, op.function.source.module
    if not isinstance(callee, Name):
        cases = [
            f"case {function_pointer(each):#x}ull: if ({kernel.name_of(each)}(t{buffers})) return 1; break;"
            for each in kernel.program.pointed_to
            if [variable.size for variable in (*each.results, *each.parameters)] == sizes
        ]
        return f"switch ({op.read(callee, U64)}) {{ {' '.join(cases)} default: kb_trap(t, {op.site}); }}"
    if function := kernel.program.function(module, callee.name):
        return f"if ({kernel.name_of(function)}(t{buffers})) return 1;"
    if callee.name not in _SYSTEM_CALLS:
        raise Unsupported(f"the device function {callee.name}")
    # A dim3 goes by its address.
    values = [
        ("(u32*)" if size == 12 else f"*(u{8 * size}*)") + op.function.parameter_bytes(name)
        for name, size in zip(names, sizes, strict=True)
    ]
    system_call = _SYSTEM_CALLS[callee.name].format(*values[len(results) :], site=op.site)
    return f"{values[0]} = {system_call};" if results else f"(void){system_call};"
