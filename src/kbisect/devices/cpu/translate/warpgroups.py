"""wgmma, and the search for a use of its result before the wait."""

from kbisect.code.ptx.flow import Flow
from kbisect.code.ptx.syntax import Group, Instruction, Register, Unsupported, registers_in, type_named
from kbisect.code.ptx.uses import inputs_of, results_of
from kbisect.devices.cpu.translate.op import PRED, U32, U64, Op, handles, items_of
from kbisect.devices.cpu.translate.warp import shape_of

_S32 = type_named("s32")


def is_product(instruction: Instruction) -> bool:
    return instruction.opcode == "wgmma" and "mma_async" in instruction.modifiers


@handles("wgmma")
def warpgroup(op: Op) -> str:
    action = op.need("mma_async", "fence", "commit_group", "wait_group")
    if action == "mma_async":
        return _product(op)
    op.take_prefixed("sync", "aligned")
    if action == "wait_group":
        return f"kb_product_wait(t, {op.read(0, U32)});"
    return "kb_product_commit(t);" * (action == "commit_group")


def _product(op: Op) -> str:
    shape, (d_type, a_type, b_type), (d, a, b, accumulates, *settings) = shape_of(op), op.types, op.operands
    a_is_held, words = isinstance(a, Group), items_of(d)
    if (
        (shape["m"], shape["k"] * a_type.bits, b_type.bits) != (64, 256, a_type.bits)
        or not 0 < shape["n"] <= 256
        or shape["n"] % 8
        or len(words) * 64 != shape["n"] * d_type.bits
        or len(items_of(a)) != (4 if a_is_held else 1)
    ):
        raise Unsupported
    numbers = [op.read(each, _S32) for each in settings]
    a_scale, b_scale = numbers[:2] or ("1", "1")
    a_flips, b_flips = ["0", "0", *(f"{each} != 0" for each in numbers[2:])][-2:]
    product = ", ".join(
        [*map(str, shape.values()), *(f"KB_{each.name.upper()}" for each in (d_type, a_type, b_type, d_type))]
    )
    arguments = [
        f"(kb_product){{{product}, {bool(op.take('satfinite')):d}}}",
        op.read(accumulates, PRED),
        f"(kb_factor){{{0 if a_is_held else op.read(a, U64)}, {a_scale}, {a_flips}}}",
        f"(kb_factor){{{op.read(b, U64)}, {b_scale}, {b_flips}}}",
        f"(u32[]){{{', '.join(op.read(each, U32) for each in items_of(a))}}}" if a_is_held else "0",
    ]
    return (
        f"u32 d[] = {{{', '.join(op.read(each, U32) for each in words)}}}; "
        f"kb_wgmma(t, {op.site}, {', '.join(arguments)}, d); "
        + op.write_each([f"d[{i}]" for i in range(len(words))], U32)
    )


class ProductTags:
    """A register that a product's result can reach has a tag, which names that product.

    A move is no use of it: the compiler has moves around loops, and ptxas takes them out.
    """

    def __init__(self, code: list[Instruction], flow: Flow) -> None:
        self._tagged: set[str] = set()
        frontier = [register for each in code if is_product(each) for register in results_of(each)]
        while frontier:
            if (register := frontier.pop()).name not in self._tagged:
                self._tagged.add(register.name)
                movers = (each for each in flow.uses.readers_of(register) if each.opcode == "mov")
                frontier += (result for each in movers for result in results_of(each))

    def named(self, register: str) -> list[str]:
        return [f"w{register}"] * (register in self._tagged)

    def variables(self) -> list[str]:
        return [f"w{name}" for name in self._tagged]

    def _of(self, registers: list[Register]) -> list[str]:
        return list(dict.fromkeys(tag for each in registers for tag in self.named(each.name)))

    def used_by(self, instruction: Instruction) -> list[str]:
        if not self._tagged or instruction.opcode in ("mov", "selp"):
            return []
        is_added_to = is_product(instruction)
        return self._of(registers_in(instruction.operands[1]) if is_added_to else inputs_of(instruction))

    def around(self, op: Op, code: str) -> str:
        if not self._tagged:
            return code
        instruction = op.instruction
        checks = "".join(
            f"if (KB_UNLIKELY({tag} > t->products_done)) kb_result_is_early(t, {op.site}, {tag}); "
            for tag in self.used_by(instruction)
        )
        moved = self._of(inputs_of(instruction)) if op.opcode == "mov" else []
        tag = "t->product" if is_product(instruction) else moved[0] if moved else "0"
        targets = self._of(results_of(instruction))
        return f"{checks}{{ {code} }} {' = '.join([*targets, tag])};" if targets else f"{checks}{{ {code} }}"
