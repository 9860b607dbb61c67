"""Parses a function's body, giving the names of its nested scopes one flat namespace."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from kbisect.device.cpu.ptx.module import Function, parse_variable
from kbisect.device.cpu.ptx.syntax import (
    Address,
    Body,
    Group,
    Instruction,
    Literal,
    Name,
    Operand,
    Register,
    Type,
    parse_integer,
    parse_type,
)
from kbisect.model import Frame, Stack

_STATEMENT = re.compile(r"\s*(?:([{}])|\.loc\s([^\n]*)|([\w$%]+)\s*:(?!:)|([^;]*);)")
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([\w.:]+)\s*(.*)", re.S)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,])+")
_LOCATION = re.compile(
    r"\s*(\d+)\s+(\d+)\s+(\d+)(?:.*function_name\s+([\w$]+).*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?"
)
_OFFSET = re.compile(r"(.+?)\s*(?:\+\s*(-?\w+)|(-\s*\d\w*))")


@dataclass
class _Scope:
    number: int
    outer: _Scope | None
    registers: dict[str, Type] = field(default_factory=dict)
    families: dict[str, Type] = field(default_factory=dict)  # %r<12> declares %r0 to %r11
    names: set[str] = field(default_factory=set)

    def flat(self, name: str) -> str:
        return f"{re.sub(r'[^0-9A-Za-z]', lambda odd: f'_{ord(odd[0]):x}', name)}_{self.number}"

    def resolve(self, name: str) -> Register | Name:
        if found := self.registers.get(name) or self.families.get(name.rstrip("0123456789")):
            return Register("r" + self.flat(name), found)
        if name in self.names:
            return Name("n" + self.flat(name))
        return self.outer.resolve(name) if self.outer else Name(name)


def parse_body(function: Function) -> Body:
    return _Reader(function).read()


class _Reader:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._body = Body([], {}, {}, {}, set())
        self._chains: dict[tuple[str, ...], Stack] = {}

    def read(self) -> Body:
        scope, scopes, label = _Scope(0, None), 0, ""
        frames: Stack = ()
        statements: list[tuple[str, _Scope, Stack]] = []
        tables: list[tuple[str, str, _Scope]] = []
        for brace, location, new_label, text in _STATEMENT.findall(self._function.text):
            if brace:
                scopes += 1
                scope = _Scope(scopes, scope) if brace == "{" else scope.outer or scope
            elif location:
                frames = self._locate(location, frames)
            elif new_label:
                scope.names.add(new_label)
                self._body.labels[label := "n" + scope.flat(new_label)] = len(statements)
            elif text.startswith(".branchtargets"):
                tables.append((label, text.removeprefix(".branchtargets"), scope))
            elif text.startswith("."):
                self._declare(text, scope)
            elif text.strip():
                statements.append((text, scope, frames))
        # Only now are all labels known.
        self._body.instructions.extend(self._instruction(*statement) for statement in statements)
        for label, targets, scope in tables:
            self._body.jump_tables[label] = [
                scope.resolve(target.strip()).name for target in targets.split(",")
            ]
        return self._body

    def _locate(self, location: str, before: Stack) -> Stack:
        found = _LOCATION.match(location)
        if not found or found[2] == "0":
            return before
        module = self._function.module
        function = module.inlined_names.get(found[4], "") if found[4] else self._function.name
        chain: Stack = (Frame(function, module.files.get(int(found[1])), int(found[2]), int(found[3])),)
        if found[4]:
            caller = Frame(self._function.name, module.files.get(int(found[5])), int(found[6]), int(found[7]))
            chain += self._chains.get(found.group(5, 6, 7), (caller,))
        self._chains[found.group(1, 2, 3)] = chain
        return chain

    def _declare(self, text: str, scope: _Scope) -> None:
        if registers := re.fullmatch(r"\.reg\s*\.(\w+)\s+([^.]*)", text):
            if declared := parse_type(registers[1]):
                for name in registers[2].split(","):
                    stem, family, _ = name.strip().partition("<")
                    (scope.families if family else scope.registers)[stem] = declared
        elif not text.startswith((".callprototype", ".pragma")) and (variable := parse_variable(text)):
            scope.names.add(variable.name)
            self._body.variables["n" + scope.flat(variable.name)] = variable

    def _instruction(self, text: str, scope: _Scope, frames: Stack) -> Instruction:
        found = _INSTRUCTION.match(text)
        guard, mnemonic, rest = found.groups("") if found else ("", text, "")
        opcode, *modifiers = mnemonic.split(".")
        predicate = self._operand(guard, scope) if guard else None
        return Instruction(
            opcode,
            tuple(modifiers),
            self._operands(rest, scope),
            predicate if isinstance(predicate, Register) else None,
            frames,
        )

    def _operands(self, text: str, scope: _Scope) -> tuple[Operand, ...]:
        return tuple(self._operand(part.strip(), scope) for part in _OPERAND.findall(text) if part.strip())

    def _operand(self, text: str, scope: _Scope) -> Operand:
        if text[0] in "{(":
            return Group(self._operands(text[1:-1], scope))
        if text[0] == "[":
            base, offset = _split_offset(text[1:-1].strip())
            return Address(self._operand(base, scope), offset)
        if "|" in text:
            return Group(tuple(self._operand(part.strip(), scope) for part in text.split("|")))
        if text[0] in "-0123456789":
            return Literal(text)
        name, offset = _split_offset(text.lstrip("! "))
        resolved = scope.resolve(name)
        if isinstance(resolved, Name):
            return replace(resolved, offset=offset)
        self._body.registers.add(resolved)
        return replace(resolved, negated=True) if text[0] == "!" else resolved


def _split_offset(text: str) -> tuple[str, int]:
    found = _OFFSET.fullmatch(text)
    if not found or "," in text:
        return text, 0
    return found[1], parse_integer(found[2] or found[3].replace(" ", ""))
