"""A PTX module's functions and variables. Bodies stay text until a kernel needs them."""

from __future__ import annotations

import codecs
import math
import os
import re
from dataclasses import dataclass, field
from functools import cached_property

from kbisect.device.cpu.ptx.syntax import Variable, parse_type

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.S)
_LINE_DIRECTIVE = re.compile(r"\s*\.(?:version|target|address_size|file)\b[^\n]*")
_HEAD = re.compile(r"[^;{=]*[;{=]")
_BRACE = re.compile(r"[{}]")
_FUNCTION = re.compile(
    r"\.(entry|func)\s*(?:\.attribute\(.*?\)\s*)?(?:\((.*?)\))?\s*([\w$%]+)\s*(?:\((.*?)\))?(.*)", re.S
)
_DECLARED = re.compile(r"(?<![\w.$])([A-Za-z_$%][\w$]*)\s*((?:\[\s*\d*\s*\]\s*)*)$")


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    is_kernel: bool
    is_visible: bool
    results: list[Variable]
    parameters: list[Variable]
    max_threads: int
    text: str
    module: Module = field(repr=False)


class Module:
    def __init__(self, text: str) -> None:
        self.text = text
        self.functions: dict[str, Function] = {}
        self.variables: dict[str, Variable] = {}
        self.files = {
            int(number): _unquote(path)
            for number, path in re.findall(r'^\s*\.file\s+(\d+)\s+"(.*?)"', text, re.M)
        }
        self.architecture = int(found[1]) if (found := re.search(r"\.target\s+sm_(\d+)", text)) else 0
        self._read(_COMMENT.sub(lambda match: match[1] or "", text))

    def _read(self, text: str) -> None:
        position = 0
        while head := _LINE_DIRECTIVE.match(text, position) or _HEAD.match(text, position):
            position = head.end()
            if head.re is _LINE_DIRECTIVE:
                continue
            words, ending = head[0][:-1].strip(), head[0][-1]
            if ending == "{":
                position = _after_closing_brace(text, position)
                self._add_function(words, text[head.end() : position - 1])
            elif not re.search(r"\.(func|entry|alias|pragma)\b", words):
                position = text.index(";", position - 1) + 1
                if variable := parse_variable(words, text[head.end() : position - 1]):
                    self.variables[variable.name] = variable

    def _add_function(self, head: str, body: str) -> None:
        if not (found := _FUNCTION.search(head)):
            return
        kind, results, name, parameters, tuning = found.groups("")
        bounds = re.search(r"\.(?:max|req)ntid\s+([\d,\s]+)", tuning)
        max_threads = math.prod(map(int, bounds[1].split(","))) if bounds else 1024
        is_visible = ".visible" in head or ".weak" in head
        self.functions[name] = Function(
            name,
            kind == "entry",
            is_visible,
            _parameters(results),
            _parameters(parameters),
            max_threads,
            body,
            self,
        )

    @cached_property
    def inlined_names(self) -> dict[str, str]:
        """The names that `.loc` directives give by label."""
        section = self.text.partition(".debug_str")[2]
        strings = re.findall(r"([\w$]+):\s*((?:\.b8[\d,\s]+)+)", section)
        return {
            label: bytes(map(int, re.findall(r"\b\d+", data))).rstrip(b"\0").decode(errors="replace")
            for label, data in strings
        }


def parse_variable(declaration: str, initial: str = "") -> Variable | None:
    words = re.findall(r"\.(\w+)", declaration)
    element = next(filter(None, map(parse_type, words)), None)
    space = next(
        (word for word in words if word in ("global", "const", "shared", "local", "param", "reg")), None
    )
    found = _DECLARED.search(declaration.strip())
    if not (element and space and found):
        return None
    values = tuple(filter(None, re.sub(r"[{}\s]", "", initial).split(",")))
    width = element.size * next((int(word[1]) for word in words if word in ("v2", "v4")), 1)
    count = math.prod(
        int(side) if side.strip() else len(values) for side in re.findall(r"\[(.*?)\]", found[2])
    )
    # After .ptr, .align speaks of what the parameter points to.
    aligned = re.search(r"\.align\s+(\d+)", declaration.partition(".ptr")[0])
    linkage = next((word for word in words if word in ("extern", "visible", "weak", "common")), "")
    return Variable(
        found[1],
        space,
        width * count,
        int(aligned[1]) if aligned else width,
        element,
        values,
        linkage,
        "managed" in words,
    )


def _parameters(text: str) -> list[Variable]:
    return [variable for part in text.split(",") if (variable := parse_variable(part))]


def _after_closing_brace(text: str, position: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, position):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    return len(text)


def _unquote(path: str) -> str:
    return os.path.normpath(os.fsdecode(codecs.decode(os.fsencode(path), "unicode_escape").encode("latin-1")))
