"""The preprocessor's lines: `#if` with its branches, and `#define`."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

_COMMENT_OR_STRING = re.compile(rb"""//[^\n]*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""")
_BLANKS = bytes(each if each == ord("\n") else ord(" ") for each in range(256))
_REST = rb"(?:.*\\\r?\n)*[^\r\n]*"
_DIRECTIVE = re.compile(rb"^[ \t]*#" + _REST, re.M)
_CONDITIONAL = re.compile(rb"^[ \t]*#[ \t]*(if|el(?=se|if)|endif)" + _REST, re.M)
_DEFINE = re.compile(rb"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?(%b)" % _REST, re.M)


@dataclass(frozen=True)
class Macro:
    name: str
    parameters: list[str]
    body: range  # without a comment at its end


@dataclass(frozen=True)
class Conditional:
    """From an `#if` to its `#endif`."""

    test: bytes  # its first line, without white space
    directives: list[range]
    is_whole: bool  # each branch holds whole statements or declarations, and no piece of one

    @property
    def branches(self) -> list[range]:
        return [range(above.stop, below.start) for above, below in pairwise(self.directives)]

    @property
    def is_disabled(self) -> bool:
        """Is its first branch never compiled?"""
        return self.test == b"#if0"


def blank(text: bytes) -> bytes:
    return text.translate(_BLANKS)


def macros_in(data: bytes) -> dict[str, list[Macro]]:
    """A name has several definitions where an `#if` chooses between them."""
    macros = defaultdict(list)
    for found in _DEFINE.finditer(data):
        name, parameters = found[1].decode(), re.findall(r"\w+", (found[2] or b"").decode(errors="replace"))
        body = _COMMENT_OR_STRING.sub(
            lambda part: blank(part[0]) if part[0][:1] == b"/" else part[0], found[3]
        )
        macros[name].append(
            Macro(name, parameters, range(found.start(3), found.start(3) + len(body.rstrip())))
        )
    return dict(macros)


def conditional_lines(data: bytes) -> list[bytes]:
    return [found[0].strip() for found in _CONDITIONAL.finditer(data)]


def conditionals_in(data: bytes) -> list[Conditional]:
    """Inner ones first."""
    if not _CONDITIONAL.search(data):
        return []
    code = _COMMENT_OR_STRING.sub(lambda found: blank(found[0]), data)
    rest = bytearray(_DIRECTIVE.sub(lambda found: blank(found[0]), code))
    found: list[Conditional] = []
    unclosed: list[list[range]] = []
    for line in _CONDITIONAL.finditer(code):
        unclosed += [[]] * (line[1] == b"if")
        if unclosed:
            unclosed[-1].append(range(*line.span()))
        if unclosed and line[1] == b"endif":
            lines = unclosed.pop()
            test = b"".join(code[lines[0].start : lines[0].stop].split())
            branches = Conditional(test, lines, True).branches
            before = bytes(rest[: lines[0].start].rstrip()[-1:])
            is_whole = before in b";{}:" and all(_is_whole(rest[each.start : each.stop]) for each in branches)
            found.append(Conditional(test, lines, is_whole))
            for each in branches[1:] if not is_whole else ():  # or their brackets would count twice
                rest[each.start : each.stop] = b" " * len(each)
    return found


def _is_whole(code: bytearray) -> bool:
    code = code.strip()
    is_balanced = code.count(b"{") == code.count(b"}") and code.count(b"(") == code.count(b")")
    return is_balanced and code[-1:] in b";}" and not re.match(rb"\}|else\b", code)
