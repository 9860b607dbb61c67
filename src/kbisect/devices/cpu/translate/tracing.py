"""The traced form: each statement, wrapped in what follows junk through it. See native/kernel/shadows.h.

An instruction that has an effect uses every input that it does not just carry to memory or to other lanes.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kbisect.code.ptx.flow import Choice, Flow
from kbisect.code.ptx.module import Function
from kbisect.code.ptx.syntax import (
    Address,
    Body,
    Group,
    Instruction,
    Malformed,
    Name,
    Operand,
    Register,
    Unsupported,
    registers_in,
)
from kbisect.code.ptx.uses import inputs_of, is_pure, results_of
from kbisect.devices.cpu.translate.memory import generic_address, parameter_at, take_space
from kbisect.devices.cpu.translate.op import Op, items_of
from kbisect.devices.cpu.translate.shadows import CARRY, Shadows, either, sources_of, spoiled, targets_of
from kbisect.devices.cpu.translate.warpgroups import ProductTags, is_product

_GATHERINGS = {"ballot": "KB_BALLOT", "any": "KB_IF_ANY", "all": "KB_IF_ALL"}
_LOADS = ("ld", "ldu", "atom", "ldmatrix", "wgmma", "tex", "tld4", "suld")
_FRAGMENT_SIZE = 32  # bytes, a third of KB_OFFER_SIZE


def may_use_junk(instruction: Instruction) -> bool:
    """If so it needs a site, by which a report can name it."""
    return not is_pure(instruction) and (instruction.opcode == "call" or bool(inputs_of(instruction)))


class Tracer:
    def __init__(self, function: Function, body: Body, flow: Flow, tags: ProductTags) -> None:
        self._function, self._tags = function, tags
        self._choices: dict[int, Choice] = {}  # those that junk can make, by their branches
        self._shadowed = self._reached_by_loads(body.instructions, flow)
        self._shadows = Shadows(self._shadowed)

    def _reached_by_loads(self, code: Sequence[Instruction], flow: Flow) -> set[str]:
        indices = {each: index for index, each in enumerate(code)}
        with_carry = [each for each in code if each.opcode.endswith("c") and CARRY in sources_of(each)]
        reached: set[str] = set()
        frontier = [register for each in code if self._loads(each) for register in results_of(each)]
        while frontier:
            if (register := frontier.pop()).name in reached:
                continue
            reached.add(register.name)
            for reader in with_carry if register is CARRY else flow.uses.readers_of(register):
                frontier += targets_of(reader)
                if choice := flow.choice_at(indices[reader]):
                    self._choices[indices[reader]] = choice
                    frontier += choice.registers
        return reached

    def _loads(self, instruction: Instruction) -> bool:
        match instruction.opcode, instruction.operands:
            case "ld", (_, Address(Name(name))) if self._function.is_kernel:
                return all(name != each.name for each in self._function.parameters)
        return instruction.opcode in _LOADS or "load" in instruction.modifiers

    def variables(self) -> list[str]:
        shadows = (f"j{name}" for name in self._shadowed)
        return [*shadows, *(f"c{index}" for index in self._choices), *self._tags.variables()]

    def shadows_named(self, register: str) -> list[str]:
        return [f"j{register}"] * (register in self._shadowed) + self._tags.named(register)

    def meetings(self) -> dict[int, str]:
        """Where the ways of a choice meet, junk that made it spoils all that either could have set."""
        code: dict[int, str] = defaultdict(str)
        for index, choice in sorted(self._choices.items()):
            code[choice.end] += f"{self._spoil(choice.registers, f'c{index}')} c{index} = 0; "
        return code

    def _spoil(self, registers: list[Register], shadow: str) -> str:
        """Where `shadow` is not 0. It must be spoiled already."""
        names = map(self._shadows.of, registers) if shadow != "0" else ()
        return " ".join(f"{name} = {shadow} ?: {name};" for name in names)

    def around(self, op: Op, code: str) -> str:
        """`code` is the instruction's own statement, whose handler may have let odd operands pass."""
        try:
            return self._around(op, self._tags.around(op, code))
        except (Unsupported, LookupError, ValueError, ZeroDivisionError):
            raise Malformed(op.instruction.mnemonic) from None

    def _around(self, op: Op, code: str) -> str:
        guard = self._shadows.of(op.instruction.guard)
        if op.index in self._choices:
            return f"c{op.index} = {spoiled(guard)}; {op.guarded(code)}"
        if not is_pure(op.instruction):
            before, after = self._effect(op)
            return self._use(op, [op.instruction.guard]) + op.guarded(f"{before} {{ {code} }} {after}")
        statement = op.guarded(f"{before} {{ {code} }}" if (before := self._shadows.follow(op)) else code)
        if guard == "0":
            return statement
        spoil = self._spoil(targets_of(op.instruction), "guard")
        return f"{{ u32 guard = {spoiled(guard)}; {statement} {spoil} }}"

    def _use(self, op: Op, operands: Iterable[Operand | None]) -> str:
        registers = dict.fromkeys(register for each in operands for register in registers_in(each))
        shadows = (shadow for each in registers if (shadow := self._shadows.of(each)) != "0")
        return "".join(f"if (KB_UNLIKELY({each})) kb_use(t, {op.site}, {each}); " for each in shadows)

    def _effect(self, op: Op) -> tuple[str, str]:
        """What goes before the statement, and what after."""
        is_async = bool(op.take("async"))
        match op.opcode:
            case "ld" | "ldu":
                return self._load(op)
            case "st" if not is_async:
                return self._store(op)
            case "atom" | "red" if not is_async and not op.take("v2", "v4", "v8"):
                return self._update(op)
            case "call":
                return self._call(op)
            case "shfl":
                return self._shuffle(op)
            case "vote" | "match" | "redux":
                return self._gather(op)
            case "ldmatrix" | "mma" | "wmma":
                return self._matrix(op)
            case "stmatrix":
                return self._use(op, op.operands[:1]) + self._offer(op.operands[1], 4), ""
            case "movmatrix":
                return self._offer(op.operands[1], 4), self._given(op.operands[0])
            case "wgmma" if is_product(op.instruction):
                return self._product(op)
            case "tex" | "tld4" | "suld":
                return self._use(op, op.operands[1:]), self._given(op.operands[0], op.types[0].size)
            case "prefetch" | "nanosleep":
                return "", ""
        after = self._shadows.assign(results_of(op.instruction), "0")
        return self._use(op, inputs_of(replace(op.instruction, guard=None))), after

    def _given(self, results: Operand, size: int | None = None) -> str:
        return " ".join(
            self._shadows.assign([each], f"KB_GIVEN({size or each.type.size}, {index})")
            for index, each in enumerate(items_of(results))
            if isinstance(each, Register)
        )

    def _listed(self, values: Operand, size: int) -> str:
        """As the functions that take any number of shadows want them."""
        return ", ".join([str(size), str(len(items_of(values))), *map(self._shadows.of, items_of(values))])

    def _if_any(self, values: Iterable[Operand], code: str) -> str:
        shadows = dict.fromkeys(self._shadows.of(one) for each in values for one in registers_in(each))
        shadows.pop("0", None)
        return f"if (KB_UNLIKELY({' | '.join(shadows)})) {{ {code} }}" if shadows else ""

    def _load(self, op: Op) -> tuple[str, str]:
        (target, address), results = op.operands[:2], results_of(op.instruction)
        if not self._loads(op.instruction):
            return "", self._shadows.assign(results, "0")
        after = self._given(target, op.type.size)
        for each in results if op.type.kind == "s" else ():
            if each.type.bits > op.type.bits:
                shadow = self._shadows.of(each)
                bits = f"(u{each.type.bits})(s{op.type.bits})kb_junk_bits({shadow})"
                after += self._if_any([each], f"{shadow} = kb_shadow({shadow}, 0, {bits});")
        if passed := parameter_at(op, address, take_space(op)):
            receive = f"kb_receive(t, {passed}, {op.type.size * len(items_of(target))});"
            return "", f"{self._shadows.assign(results, '0')} if (KB_MAY_HOLD_JUNK) {{ {receive} {after} }}"
        return self._use(op, [address]), after

    def _store(self, op: Op) -> tuple[str, str]:
        (address, values), space = op.operands[:2], take_space(op)
        listed = self._listed(values, op.type.size)
        if passed := parameter_at(op, address, space):
            return "", f"if (KB_MAY_HOLD_JUNK) kb_pass(t, {passed}, {listed});"
        store = f"kb_store_junk(t, {op.site}, {generic_address(op, address, space)}, {listed});"
        return self._use(op, [address]), self._if_any([values], store)

    def _update(self, op: Op) -> tuple[str, str]:
        address, *values = op.operands[op.opcode == "atom" :]
        before = f"{self._use(op, [address])} u64 updated = {generic_address(op, address, take_space(op))};"
        new = self._shadows.of_any(values)
        if "exch" not in op.instruction.modifiers:
            new = spoiled(either([new, "was"]))
        store = f"kb_store_junk(t, {op.site}, updated, {op.type.size}, 1, becomes);"
        after = f"u32 was = KB_GIVEN({op.type.size}, 0), becomes = {new}; if (KB_UNLIKELY(becomes)) {store}"
        return before, f"{after} {self._shadows.assign(results_of(op.instruction), 'was')}"

    def _call(self, op: Op) -> tuple[str, str]:
        """A function of the program's takes the shadows with its arguments. The system's use theirs."""
        function = op.function
        at, callee = next((n, each) for n, each in enumerate(op.operands) if not isinstance(each, Group))
        if not isinstance(callee, Name) or function.kernel.program.function(
            function.source.module, callee.name
        ):
            return self._use(op, [callee]), ""

        def passed(groups: Iterable[Operand]) -> list[str]:
            names = (each for group in groups if isinstance(group, Group) for each in group.items)
            return [
                f"{function.parameter_bytes(each)}, {function.variable(each).size}"
                for each in names
                if isinstance(each, Name)
            ]

        return (
            " ".join(f"kb_use_passed(t, {op.site}, {each});" for each in passed(op.operands[at:])),
            " ".join(f"kb_pass(t, {each}, 1, 0);" for each in passed(op.operands[:at])),
        )

    def _offer(self, values: Operand, size: int, offset: int = 0) -> str:
        return self._if_any([values], f"kb_offer(t, {offset}, {self._listed(values, size)});")

    def _shuffle(self, op: Op) -> tuple[str, str]:
        lane = spoiled(self._shadows.of_any(op.operands[2:4]))
        before = f"u32 lane = {lane}; {self._use(op, op.operands[4:])} {self._offer(op.operands[1], 4)}"
        value, *in_range = (registers_in(each) for each in items_of(op.operands[0]))
        after = [self._shadows.assign(each, "lane") for each in in_range]
        return before, " ".join([self._shadows.assign(value, "lane ?: KB_GIVEN(4, 0)"), *after])

    def _gather(self, op: Op) -> tuple[str, str]:
        how = _GATHERINGS.get(op.take(*_GATHERINGS) if op.opcode == "vote" else "", "KB_FROM_EACH")
        offer = self._offer(op.operands[1], 1 if op.opcode == "vote" else op.type.size)
        gathered = f"KB_MAY_HOLD_JUNK ? kb_gathered(t, {how}) : 0"
        return self._use(op, op.operands[2:]) + offer, self._shadows.assign(
            results_of(op.instruction), gathered
        )

    def _matrix(self, op: Op) -> tuple[str, str]:
        """The helpers in native/kernel know which element goes where."""
        if op.opcode == "ldmatrix" or "load" in op.instruction.modifiers:
            return self._use(op, op.operands[1:]), self._given(op.operands[0])
        stores = "store" in op.instruction.modifiers
        offers = (
            self._offer(fragment, registers[0].type.size, index * _FRAGMENT_SIZE)
            for index, fragment in enumerate(op.operands[1 : 2 if stores else 4])
            if (registers := registers_in(fragment))
        )
        if stores:
            return self._use(op, op.operands[::2]) + " ".join(offers), ""
        return " ".join(offers), self._given(op.operands[0])

    def _product(self, op: Op) -> tuple[str, str]:
        d, a = op.operands[:2]
        held = (*items_of(d), *(a.items if isinstance(a, Group) else ()))
        uses = self._use(op, op.operands[2 if isinstance(a, Group) else 1 :])
        return (
            f"{uses} u32 lent[] = {{{', '.join(map(self._shadows.of, held))}}}; kb_lent_shadows = lent;",
            " ".join(
                self._shadows.assign(registers_in(each), f"lent[{i}]") for i, each in enumerate(items_of(d))
            ),
        )
