"""Edits as data, laid out like the code around them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tree_sitter import Node

from kbisect.code.preprocessor import conditional_lines
from kbisect.code.source import Source, walk
from kbisect.repair.structure import (
    BLOCKS,
    BRANCHES,
    CONDITIONALS,
    neighbour,
    statements_in,
    through_branches,
)

Lines = Sequence[str]

_VERBATIM = "\f"  # starts a line that keeps its own indentation, such as a #pragma
_FIRST_LINE = re.compile(rb"(?:.*\\\r?\n)*[^\r\n]*")
_LINE_END = re.compile(rb"[ \t]*(//[^\r\n]*|/\*.*?\*/[ \t]*)?(?=\r?\n)")


@dataclass(frozen=True)
class Edit:
    source: Source
    start: int
    end: int
    text: str


def apply(edits: Iterable[Edit]) -> dict[Path, bytes]:
    """The new contents of each file. Of edits that overlap, the later in the file is kept.

    Nothing if they are to a Python string that cannot hold them.
    """
    by_file: dict[Path, list[Edit]] = {}
    for edit in edits:
        by_file.setdefault(edit.source.path.resolve(), []).append(edit)
    saved = {
        path: text
        for path, own in by_file.items()
        if (text := own[0].source.saved_as(spliced(own[0].source.data, own))) is not None
    }
    return saved if len(saved) == len(by_file) else {}


def overlap(one: Edit, other: Edit) -> bool:
    is_in_one_file = one != other and one.source.path == other.source.path
    return is_in_one_file and one.start < other.end and other.start < one.end


def spliced(data: bytes, edits: Iterable[Edit]) -> bytes:
    limit = len(data)
    for edit in sorted(dict.fromkeys(edits), key=lambda each: (each.start, each.end), reverse=True):
        if edit.end <= limit:
            data = data[: edit.start] + edit.text.encode(errors="surrogateescape") + data[edit.end :]
            limit = edit.start
    return data


def difference(old: Source, new: bytes) -> list[Edit]:
    start = _common_length(old.data, new)
    kept = _common_length(old.data[start:][::-1], new[start:][::-1])
    text = new[start : len(new) - kept].decode(errors="surrogateescape")
    return [Edit(old, start, len(old.data) - kept, text)] * (new != old.data)


def _common_length(one: bytes, other: bytes) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (first, second) in pairs if first != second), min(len(one), len(other)))


class Editor:
    """Lines are given without the indentation of their place; a leading tab stands for one level more."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def lines_of(self, first: Node, last: Node | None = None) -> list[str]:
        """The text of one statement, or of all from `first` to `last`."""
        return self.lines_between(first.start_byte, (last or first).end_byte, first)

    def contents_of(self, body: Node) -> list[str]:
        """What stands between the braces, comments and pragmas too."""
        if body.type != "compound_statement":
            return self.lines_of(body)
        return self.lines_between(body.start_byte + 1, body.end_byte - 1, [*body.named_children, body][0])

    def lines_between(self, start: int, end: int, like: Node) -> list[str]:
        """The text between two offsets, less the indentation of that statement."""
        text, space = self.source.data[start:end], b" \t\r\n\\"
        if not text.strip(space):
            return []
        start += len(text) - len(text.lstrip(space))
        end -= (
            0 if self.source.macro and end > self.source.macro.stop else len(text) - len(text.rstrip(space))
        )
        lines = self._lines(start, end, self._indent(like))
        is_unindented = lines[0].startswith("#") and self.source.data[start - 1] == ord("\n")
        return [_VERBATIM * is_unindented + lines[0], *lines[1:]]

    def end_with_comment(self, statement: Node) -> int:
        """The offset after it, and after the comment on its line."""
        rest = _LINE_END.match(self.source.data, statement.end_byte)
        return rest.end() if rest else statement.end_byte

    def block(self, header: str, lines: Lines) -> list[str]:
        opening = [header, "{"] if self._braces_stand_alone else [f"{header} {{"]
        return [*opening, *_indented(lines), "}"]

    def guarded(self, condition: str, lines: Lines) -> list[str]:
        is_simple = len(lines) == 1 and not lines[0].startswith(("if", "{")) and lines[0].count(";") == 1
        return [f"if ({condition}) {lines[0]}"] if is_simple else self.block(f"if ({condition})", lines)

    def replace_text(self, node: Node, text: str) -> Edit:
        return Edit(self.source, node.start_byte, node.end_byte, text)

    def replace(self, first: Node, lines: Lines, last: Node | None = None) -> list[Edit]:
        """Puts statements in place of one, with braces if it stood alone under an `if` or a loop."""
        parent, end = first.parent, (last or first).end_byte
        assert parent
        if macro := self.source.macro:
            lacks_semicolon = end > macro.stop
            if parent.type == "translation_unit" and len(statements_in(parent)) == 1:
                lines = (
                    [*self.block("do", lines)[:-1], "} while (0);"]
                    if lacks_semicolon
                    else ["{", *_indented(lines), "}"]
                )
            if lacks_semicolon and parent.type in BLOCKS:
                lines = [*lines[:-1], lines[-1].removesuffix(";")]
            end = min(end, macro.stop)
        if first.type in CONDITIONALS:  # its line may have no indentation to go on from
            start = len(self.source.data[: first.start_byte].rstrip(b" \t"))
            return [Edit(self.source, start, end, self._laid_out(["", *lines], first).lstrip("\r\n"))]
        if parent.type in BLOCKS:
            return [Edit(self.source, first.start_byte, end, self._laid_out(lines, first))]
        header_end = first.prev_sibling.end_byte if first.prev_sibling else first.start_byte
        between = self.source.data[header_end : first.start_byte].decode(errors="surrogateescape")
        kept = [_VERBATIM + line.rstrip() for line in between.split("\n")[1:-1] if line.strip(" \t\r\\")]
        comment = first.prev_sibling is not None and first.prev_sibling.type == "comment"
        braced = ["", "{", *_indented([*kept, *lines]), "}"] if comment else self.block("", [*kept, *lines])
        return [Edit(self.source, header_end, end, self._laid_out(braced, parent))]

    def insert_after(self, statement: Node, lines: Lines) -> list[Edit]:
        rest = _LINE_END.match(self.source.data, statement.end_byte)
        parent, macro = statement.parent, self.source.macro
        if not parent or parent.type not in BLOCKS or (macro and not neighbour(statement, 1)):
            return self.replace(statement, [*self.lines_of(statement), *lines])
        end = rest.end() if rest and not macro else statement.end_byte
        return [Edit(self.source, end, end, self._laid_out(["", *lines], statement))]

    def insert_before(self, statement: Node, lines: Lines) -> list[Edit]:
        """Above its comments and pragmas."""
        parent, data = statement.parent, self.source.data
        if not parent or parent.type not in BLOCKS or (self.source.macro and len(statements_in(parent)) == 1):
            return self.replace(statement, [*lines, *self.lines_of(statement)])
        previous = neighbour(statement, -1)
        start = previous.end_byte if previous else parent.start_byte
        rest = (_LINE_END if previous else _FIRST_LINE).match(data, start)
        if (
            rest
            and rest.end() < statement.start_byte
            and not self.source.macro
            and (previous or parent.type in ("compound_statement", *BRANCHES))
            and _is_one_branch(data[rest.end() : statement.start_byte])
        ):
            return [Edit(self.source, rest.end(), rest.end(), self._laid_out(["", *lines], statement))]
        if statement.type in CONDITIONALS:
            return self.replace(statement, [*lines, *self.lines_of(statement)])
        text = self._laid_out([*lines, "@"], statement).removesuffix("@")
        return [Edit(self.source, statement.start_byte, statement.start_byte, text)]

    def remove(self, statement: Node) -> list[Edit]:
        if statement.parent and statement.parent.type not in BLOCKS:
            return [self.replace_text(statement, "{}")]
        before, after = self.source.data[: statement.start_byte], self.source.data[statement.end_byte :]
        # The line goes too, if nothing else stands on it.
        is_last_on_line = not after.partition(b"\n")[0].strip(b" \t\r\\")
        blank = re.search(rb"([ \t]*\\?\r?\n)?[ \t]*\Z" if is_last_on_line else rb"[ \t]*\Z", before[-200:])
        return [
            Edit(self.source, statement.start_byte - len(blank[0] if blank else b""), statement.end_byte, "")
        ]

    def _lines(self, start: int, end: int, indent: str) -> list[str]:
        macro = self.source.macro
        text = self.source.data[start : min(end, macro.stop) if macro else end].decode(
            errors="surrogateescape"
        )
        first, *rest = re.split(
            r"[ \t]*\\\r?\n" if macro else r"\r?\n", text + (";" if macro and end > macro.stop else "")
        )
        return [
            first,
            *(
                line.removeprefix(indent) if line.startswith(indent) or not line.strip() else _VERBATIM + line
                for line in rest
            ),
        ]

    def _laid_out(self, lines: Lines, place: Node) -> str:
        """The first line continues the one that is there."""
        line_end = "\r\n" if self.source.lines[place.start_point[0]].endswith(b"\r") else "\n"
        indent, unit = self._indent(place), self._unit(place)
        if self.source.macro:
            line_end, indent = f" \\{line_end}", indent or unit

        def spelt(line: str, indent: str) -> str:
            text = line.lstrip("\t")
            return (
                text[1:]
                if text.startswith(_VERBATIM)
                else (indent + unit * (len(line) - len(text)) + text if text else "")
            )

        if lines[0].startswith(_VERBATIM) and place.prev_sibling:
            lines = [lines[0][1:], *lines[1:]]
        return line_end.join([spelt(lines[0], ""), *(spelt(line, indent) for line in lines[1:])])

    def _indent(self, node: Node) -> str:
        node = next(iter(through_branches(node)), node) if node.type in BRANCHES else node
        line = self.source.lines[node.start_point[0]]
        return line[: len(line) - len(line.lstrip())].decode()

    def _unit(self, near: Node) -> str:
        scope = near
        while scope.parent and scope.type != "function_definition":
            scope = scope.parent
        blocks = (each for each in walk(scope, "compound_statement") if each.named_children and each.parent)
        steps = Counter(
            self._indent(each.named_children[0]).removeprefix(self._indent(each.children[-1]))
            for each in blocks
        )
        return next((step for step, _ in steps.most_common() if step), "    ")

    @property
    def _braces_stand_alone(self) -> bool:
        data = self.source.data
        return len(re.findall(rb"\n[ \t]+\{[ \t]*\r?\n", data)) > len(
            re.findall(rb"\n[ \t]+\S.*\) \{[ \t]*\r?\n", data)
        )


def _is_one_branch(code: bytes) -> bool:
    """Does it end in the branch of the preprocessor in which it starts?"""
    depth = 0
    for line in conditional_lines(code):
        word = line[1:].lstrip()
        if not depth and not word.startswith(b"if"):
            return False
        depth += word.startswith(b"if") - word.startswith(b"endif")
    return not depth


def _indented(lines: Lines) -> list[str]:
    return [f"\t{line}" if line else "" for line in lines]
