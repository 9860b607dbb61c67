"""Edits as data, laid out like the code around them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tree_sitter import Node

from kbisect.code.source import Source, walk
from kbisect.repair.structure import neighbour, statements_in

Lines = Sequence[str]

_VERBATIM = "\f"  # starts a line that keeps its own indentation, such as a #pragma
_BLOCKS = (
    "compound_statement",
    "translation_unit",
    "case_statement",
    "preproc_if",
    "preproc_ifdef",
    "preproc_else",
    "preproc_elif",
)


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
    sources: dict[Path, Source] = {}
    files: dict[Path, bytes] = {}
    limits: dict[Path, int] = {}
    for edit in sorted(dict.fromkeys(edits), key=lambda each: (each.start, each.end), reverse=True):
        path = edit.source.path.resolve()
        if edit.end <= limits.get(path, edit.end):
            data = files.get(path, edit.source.data)
            files[path] = data[: edit.start] + edit.text.encode(errors="surrogateescape") + data[edit.end :]
            limits[path], sources[path] = edit.start, edit.source
    saved = {path: text for path in files if (text := sources[path].saved_as(files[path])) is not None}
    return saved if len(saved) == len(files) else {}


class Editor:
    """Lines are given without the indentation of their place; a leading tab stands for one level more."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def lines_of(self, first: Node, last: Node | None = None) -> list[str]:
        """The text of one statement, or of all from `first` to `last`."""
        return self._lines(first.start_byte, (last or first).end_byte, self._indent(first))

    def contents_of(self, body: Node) -> list[str]:
        """What stands between the braces, comments and pragmas too."""
        if body.type != "compound_statement":
            return self.lines_of(body)
        inside = self.source.data[body.start_byte + 1 : body.end_byte - 1]
        start = body.start_byte + 1 + len(inside) - len(inside.lstrip())
        indent = self._indent(body.named_children[0]) if body.named_children else ""
        lines = self._lines(start, body.start_byte + 1 + len(inside.rstrip()), indent)
        is_unindented = lines[0].startswith("#") and self.source.data[start - 1] == ord("\n")
        return [_VERBATIM * is_unindented + lines[0], *lines[1:]]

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
            if lacks_semicolon and parent.type in _BLOCKS:
                lines = [*lines[:-1], lines[-1].removesuffix(";")]
            end = min(end, macro.stop)
        if parent.type in _BLOCKS:
            return [Edit(self.source, first.start_byte, end, self._laid_out(lines, first))]
        header_end = first.prev_sibling.end_byte if first.prev_sibling else first.start_byte
        between = self.source.data[header_end : first.start_byte].decode(errors="surrogateescape")
        kept = [_VERBATIM + line.rstrip() for line in between.split("\n")[1:-1] if line.strip(" \t\r\\")]
        comment = first.prev_sibling is not None and first.prev_sibling.type == "comment"
        braced = ["", "{", *_indented([*kept, *lines]), "}"] if comment else self.block("", [*kept, *lines])
        return [Edit(self.source, header_end, end, self._laid_out(braced, parent))]

    def insert_after(self, statement: Node, lines: Lines) -> list[Edit]:
        rest = re.compile(rb"[ \t]*(//[^\r\n]*|/\*.*?\*/[ \t]*)?(?=\r?\n)").match(
            self.source.data, statement.end_byte
        )
        if not rest or self.source.macro or not statement.parent or statement.parent.type not in _BLOCKS:
            return self.replace(statement, [*self.lines_of(statement), *lines])
        return [Edit(self.source, rest.end(), rest.end(), self._laid_out(["", *lines], statement))]

    def insert_before(self, statement: Node, lines: Lines) -> list[Edit]:
        """Above its comments and pragmas."""
        if previous := neighbour(statement, -1):
            is_adjacent = not re.search(
                rb"^\s*#\s*(if|el|endif)", self.source.data[previous.end_byte : statement.start_byte], re.M
            )
            if is_adjacent:
                return self.insert_after(previous, lines)
        parent = statement.parent
        if (
            parent
            and parent.type == "compound_statement"
            and not previous
            and not self.source.macro
            and parent.start_point[0] < statement.start_point[0]
        ):
            end = re.compile(rb"[^\r\n]*").match(self.source.data, parent.start_byte)
            assert end
            return [Edit(self.source, end.end(), end.end(), self._laid_out(["", *lines], statement))]
        return self.replace(statement, [*lines, *self.lines_of(statement)])

    def remove(self, statement: Node) -> list[Edit]:
        if statement.parent and statement.parent.type not in _BLOCKS:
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


def _indented(lines: Lines) -> list[str]:
    return [f"\t{line}" if line else "" for line in lines]
