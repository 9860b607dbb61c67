"""The CUDA text in a Python file's string literals, as a file of its own with the same line numbers."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import libcst as cst

from kbisect.code.python_syntax import Syntax, syntax_of

PLACEHOLDER = re.compile(r"_py(\d+)_")  # stands for what Python fills in

_DEVICE_CODE = re.compile(r"__global__|__device__|__shared__|threadIdx|__sync\w+\(")
_STATEMENT = re.compile(r"[=(\[].*;\s*(\\n)?$", re.M)
_GENERATORS = re.compile(r"(Elementwise|Reduction)Kernel$")
_FIELD = r"\{[\w.\[\]!:]*\}"
_LINE_END = "\v"  # one that is spelt \n in the middle of a line
_ESCAPES = {r"\\": "\\", r"\n": _LINE_END, r"\t": "\t", r"\"": '"', r"\'": "'"}

Literal = cst.SimpleString | cst.FormattedString


@dataclass(frozen=True)
class _Spelling:
    """How a literal writes its text."""

    quote: str
    escapes: dict[str, str]
    fields: str  # the pattern of what Python fills in
    line_break: str  # in Python, what starts a new line of CUDA

    def spelt(self, text: str) -> str:
        needless = {"\t", *({'"', "'"} - {self.quote})}
        table = {plain: escape for escape, plain in self.escapes.items() if plain not in needless}
        return text.translate(str.maketrans(table))


@dataclass(frozen=True)
class _Line:
    start: int  # columns in the Python line
    end: int
    cuda: str
    spelling: _Spelling


class Strings:
    def __init__(self, syntax: Syntax | None) -> None:
        self._syntax, self._python = syntax, syntax.lines if syntax else []
        self._fields: list[str] = []
        self._lines: dict[int, _Line] = {}
        self.snippets: list[list[int]] = []  # the lines of each, from 0
        for literals in _cuda_literals(syntax) if syntax else ():
            self._add(literals)
        self.lines = [
            self._lines[number].cuda if number in self._lines else "" for number in range(len(self._python))
        ]

    def with_text(self, text: str) -> bytes | None:
        """The Python file in which the CUDA text is this. Nothing if it cannot be spelt."""
        assert self._syntax
        python, lines = list(self._python), text.split("\n")
        matcher = difflib.SequenceMatcher(None, self.lines, lines, autojunk=False)
        for tag, first, last, new_first, new_last in reversed(matcher.get_opcodes()):
            if tag == "equal":
                continue
            if tag != "replace" and first - 1 in self._lines:
                first, new_first = first - 1, new_first - 1
            elif tag != "replace":
                last, new_last = last + 1, new_last + 1
            if not self._lines.keys() >= set(range(first, last)):
                return None
            top, bottom = self._lines[first], self._lines[last - 1]
            known = {self._lines[each].cuda: self._as_written(each) for each in range(first, last)}
            spelt = (known.get(line) or self._spelt(line, top.spelling) for line in lines[new_first:new_last])
            python[first:last] = [
                python[first][: top.start]
                + top.spelling.line_break.join(spelt)
                + python[last - 1][bottom.end :]
            ]
        data = "".join(python).encode(self._syntax.module.encoding)
        return data if syntax_of(data) else None

    def _as_written(self, number: int) -> str:
        return self._python[number][self._lines[number].start : self._lines[number].end]

    def _spelt(self, line: str, spelling: _Spelling) -> str:
        return PLACEHOLDER.sub(lambda found: self._fields[int(found[1])], spelling.spelt(line))

    def _placeholder(self, python: str) -> str:
        if python not in self._fields:
            self._fields.append(python)
        return f"_py{self._fields.index(python)}_"

    def _add(self, literals: Sequence[Literal]) -> None:
        assert self._syntax
        lines: dict[int, _Line] = {}
        for literal in literals:
            spelling = _spelling_of(literal, literals, self._syntax)
            for number, start, end in _spans(literal, self._syntax):
                cuda = self._read(self._python[number][start:end], spelling)
                if left := lines.get(number):
                    between = self._python[number][left.end : start]
                    only_joins = re.fullmatch(r"""(\\n)?["']+[\s+]*\w*["']+""", between)
                    joint = "" if only_joins else self._placeholder(between)
                    lines[number] = replace(left, end=end, cuda=left.cuda + joint + cuda)
                else:
                    lines[number] = _Line(start, end, cuda, spelling)
        # An elementwise operation need not end its last statement.
        last = max((number for number in lines if lines[number].cuda.strip()), default=min(lines))
        if not re.search(r"([;}]|\*/)\s*$|//|#", lines[last].cuda):
            lines[last] = replace(lines[last], cuda=lines[last].cuda + ";")
        self._lines = lines | self._lines
        self.snippets.append([number for number in lines if self._lines[number] is lines[number]])

    def _read(self, written: str, spelling: _Spelling) -> str:
        pattern = "|".join([*map(re.escape, spelling.escapes), spelling.fields])
        return re.sub(
            pattern, lambda found: spelling.escapes.get(found[0]) or self._placeholder(found[0]), written
        )


@lru_cache(maxsize=32)
def strings_in(data: bytes) -> Strings:
    may_have_any = _DEVICE_CODE.search(text := data.decode("latin-1")) or "Kernel(" in text
    return Strings(syntax_of(data) if may_have_any else None)


def _cuda_literals(syntax: Syntax) -> Iterator[list[Literal]]:
    """Those that are joined into one text come together."""
    groups: dict[cst.CSTNode, list[Literal]] = {}
    for literal in syntax.find(cst.SimpleString, cst.FormattedString):
        if not any(isinstance(each, cst.FormattedString) for each in syntax.ancestors(literal)):
            groups.setdefault(_whole_of(literal, syntax), []).append(literal)
    generated = [
        argument.value
        for call in syntax.find(cst.Call)
        if _GENERATORS.search(syntax.text(call.func))
        for position, argument in enumerate(call.args)
        if (
            argument.keyword.value in ("operation", "map_expr", "preamble")
            if argument.keyword
            else position == 2
        )
    ]
    names = {each.value for each in generated if isinstance(each, cst.Name)}
    generated += [
        each.value for each in syntax.find(cst.Assign) if syntax.text(each.targets[0].target) in names
    ]
    for whole, literals in groups.items():
        text = "\n".join(syntax.text(each).rstrip("\"'") for each in literals)
        is_docstring = isinstance(syntax.parent(whole), cst.Expr)
        is_operation = any(each in generated for each in (whole, *syntax.ancestors(whole)))
        if not is_docstring and (is_operation or _DEVICE_CODE.search(text) or _STATEMENT.search(text)):
            yield literals


def _applies(node: cst.CSTNode | None, operator: type[cst.BaseBinaryOp]) -> bool:
    """libcst's matchers take half a second to import."""
    return isinstance(node, cst.BinaryOperation) and isinstance(node.operator, operator)


def _whole_of(node: cst.CSTNode, syntax: Syntax) -> cst.CSTNode:
    while (parent := syntax.parent(node)) and (
        isinstance(parent, cst.ConcatenatedString) or _applies(parent, cst.Add)
    ):
        node = parent
    # The lines of a "\n".join([...]).
    above = list(syntax.ancestors(node))[:4]
    is_listed = len(above) == 4 and isinstance(above[0], cst.Element)
    return (
        above[1]
        if is_listed and isinstance(above[3], cst.Call) and syntax.text(above[3].func).endswith(".join")
        else node
    )


def _spans(literal: Literal, syntax: Syntax) -> Iterator[tuple[int, int, int]]:
    """Each line with the columns between the quotes, less the line end that it may spell."""
    span = syntax.span(literal)
    for number in range(span.start.line - 1, span.end.line):
        line = syntax.lines[number].rstrip("\r\n")
        start = (
            span.start.column + len(literal.prefix + literal.quote) if number == span.start.line - 1 else 0
        )
        end = span.end.column - len(literal.quote) if number == span.end.line - 1 else len(line)
        ending = "r" not in literal.prefix and re.search(r"(?<!\\)(\\n\\?|\\)$", line[start:end])
        yield number, start, start + ending.start() if ending else end


def _spelling_of(literal: Literal, literals: Sequence[Literal], syntax: Syntax) -> _Spelling:
    text = "".join(map(syntax.text, literals))
    escapes, fields = {} if "r" in literal.prefix else dict(_ESCAPES), [r"\$\{\w+\}|\$\w+"]
    fields += map(
        re.escape, re.findall(r"""\.replace\(\s*["']([^"'\s;]*\w\w[^"'\s;]*)["']""", "".join(syntax.lines))
    )
    if isinstance(literal, cst.FormattedString):
        escapes |= {"{{": "{", "}}": "}"}
        parts = (each for each in literal.parts if isinstance(each, cst.FormattedStringExpression))
        fields += [re.escape(syntax.text(each)) for each in parts]
    elif "{" in text and not re.search("[{}]", re.sub(r"\{\{|\}\}|" + _FIELD, "", text)):
        escapes |= {"{{": "{", "}}": "}"}
        fields.append(_FIELD)
    is_interpolated = _applies(syntax.parent(_whole_of(literal, syntax)), cst.Modulo)
    if is_interpolated or re.search(r"%\(\w+\)[sd]|%%|\[%[sd]\]", text):
        escapes["%%"] = "%"
        fields.append(r"%(?:\(\w+\))?[\d.]*[sdifegr]")
    return _Spelling(literal.quote, escapes, "|".join(fields), _line_break(literal, literals, syntax))


def _line_break(literal: Literal, literals: Sequence[Literal], syntax: Syntax) -> str:
    newline, written = syntax.module.default_newline, syntax.text(literal)
    if len(literal.quote) == 3:
        return newline
    escape = "" if "r" in literal.prefix else r"\n"
    if "\n" in written:
        return f"{escape}\\{newline}"
    index = min(literals.index(literal), len(literals) - 2)
    between = (
        re.sub(r"[ \t]*#[^\r\n]*", "", syntax.between(*literals[index : index + 2])) if index >= 0 else ""
    )
    if not re.fullmatch(r"[ ,+\\]*\r?\n[ \t+]*", between):
        return escape or " "
    ends_its_lines = any(syntax.text(each)[:-1].endswith(r"\n") for each in literals)
    return escape * ends_its_lines + literal.quote + between + written[: len(literal.prefix) + 1]
