"""The parts of a PTX function."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass, field
from functools import cache

from kbisect.model import Stack
from kbisect.support.errors import CannotJudge

_MAX_DIGITS = 140  # room for 128 bits, spelt in binary


class Unsupported(Exception):
    """PTX that the CPU device does not run."""


class Malformed(CannotJudge):
    """Text that is not PTX."""

    def __init__(self, place: str) -> None:
        super().__init__(f"the program's PTX cannot be read at {' '.join(place[:80].split())!a}")


@dataclass(frozen=True)
class Type:
    name: str
    kind: str  # b, s, u, f, bf, tf, e (an 8-bit float) or pred
    lane_bits: int
    lanes: int = 1

    @property
    def bits(self) -> int:
        return self.lane_bits * self.lanes

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind in ("f", "bf", "tf", "e")

    @property
    def lane(self) -> Type:
        return type_named(self.name.removesuffix("x2"))


@cache
def parse_type(name: str) -> Type | None:
    if name == "pred":
        return Type(name, "pred", 8)
    if name.removesuffix("x2") in ("e4m3", "e5m2"):
        return Type(name, "e", 8, 2 if name.endswith("x2") else 1)
    found = re.fullmatch(r"(b|s|u|f|bf|tf)(4|8|16|32|64|128)(x2)?", name)
    return Type(name, found[1], int(found[2]), 2 if found[3] else 1) if found else None


def type_named(name: str) -> Type:
    if found := parse_type(name):
        return found
    raise Unsupported


@dataclass(frozen=True)
class Register:
    name: str  # unique in its function, and valid in C
    type: Type
    negated: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Literal:
    text: str

    def bits(self, wanted: Type) -> int:
        try:
            return self._bits(wanted)
        except (ValueError, KeyError, OverflowError, struct.error):
            raise Unsupported(f"the constant {self.text[:80]!a} as .{wanted.name}") from None

    def _bits(self, wanted: Type) -> int:
        value: int | float
        if self.text[:2].lower() in ("0f", "0d"):
            raw = bytes.fromhex(self.text[2:])
            if len(raw) == wanted.size or not wanted.is_float:
                return int.from_bytes(raw)
            (value,) = struct.unpack(">f" if len(raw) == 4 else ">d", raw)
        elif re.match(r"-?\d*+[.eE]", self.text):
            value = float(self.text)
        else:
            value = parse_integer(self.text)
        if isinstance(value, int) and not wanted.is_float:
            return value & (1 << wanted.bits) - 1
        return int.from_bytes(struct.pack({16: ">e", 32: ">f", 64: ">d"}[wanted.bits], value))


def parse_integer(text: str) -> int:
    if len(text) > _MAX_DIGITS:
        raise ValueError(text)
    text = text.rstrip("Uu")
    return int(text, 8 if re.fullmatch(r"-?0\d+", text) else 0)


@dataclass(frozen=True)
class Name:
    """A variable, function, label or special register."""

    name: str
    offset: int = 0


@dataclass(frozen=True)
class Address:
    base: Operand
    offset: int
    coordinates: tuple[Operand, ...] = ()  # in a texture, a surface or a tensor


@dataclass(frozen=True)
class Group:
    """`{a, b}`, `(a, b)` or `a|b`."""

    items: tuple[Operand, ...]


Operand = Register | Literal | Name | Address | Group


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    size: int
    alignment: int
    element: Type
    initial: tuple[str, ...] = ()
    linkage: str = ""
    managed: bool = False


@dataclass(frozen=True, eq=False)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Register | None
    frames: Stack

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(frozen=True)
class Body:
    instructions: list[Instruction]
    labels: dict[str, int]  # to the index of the instruction that follows
    jump_tables: dict[str, list[str]]
    variables: dict[str, Variable]
    registers: set[Register]


def registers_in(operand: Operand | None) -> list[Register]:
    match operand:
        case Register():
            return [operand]
        case Address(base, _, coordinates):
            return registers_in(Group((base, *coordinates)))
        case Group(items):
            return [register for item in items for register in registers_in(item)]
    return []
