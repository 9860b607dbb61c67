"""Cuts a kernel, and only what it needs, out of preprocessed source."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from kbisect.code.source import Source, declared_name, text_of, walk

_MARKER = re.compile(r'# (\d+) "(.*)"')
_ON_DEVICE = re.compile(
    r"\b(__(global|device|constant|shared|managed)__|constexpr)\b|__attribute__\(\((global|device|constant)"
)
_DEVICE_MACRO = re.compile(r"\b[A-Z_]*(DEVICE|HD|GLOBAL|KERNEL)[A-Z_]*\b")
_TYPES = ("struct_specifier", "class_specifier", "union_specifier", "enum_specifier")
_MACROS = ("preproc_def", "preproc_function_def", "preproc_call")
_LIBRARY_NAMESPACES = {"cub", "nvcuda", "wmma", "cooperative_groups"}

Place = tuple[str, int]


class Line(NamedTuple):
    text: str
    origin: Place | None = None


def users_lines(preprocessed: str, directory: Path, is_system: Callable[[str], bool]) -> list[Line]:
    """With the macros of the command line, less nvcc's own."""
    lines, file, number, is_wanted = [], "", 0, False
    for text in preprocessed.split("\n"):
        if marker := _MARKER.match(text):
            number = int(marker[1])
            file = marker[2] if marker[2].startswith("<") else str((directory / marker[2]).resolve())
            is_wanted = file == "<command-line>" or not is_system(file)
            continue
        if is_wanted and text.strip() and not text.startswith("#define __"):
            lines.append(Line(text.rstrip(), (file, number)))
        number += 1
    return lines


@dataclass(frozen=True)
class _Item:
    """One declaration, outside any function or class."""

    node: Node
    namespaces: tuple[str, ...]
    lines: tuple[Line, ...]

    @cached_property
    def core(self) -> Node:
        node = self.node
        while node.type == "template_declaration":
            node = node.named_children[-1]
        return node

    @cached_property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"[A-Za-z_]\w*", re.sub(r"//.*", "", self.text)))

    @cached_property
    def names(self) -> set[str]:
        """Those by which it may be needed."""
        core = self.core
        if core.type in _MACROS:
            return set(re.findall(r"#\s*(?:define|undef)\s+(\w+)", self.text))
        if core.type == "using_declaration":
            return set(re.findall(r"(\w+)\s*;", self.text))
        declarators = core.children_by_field_name("declarator")
        kind = core if core.type in _TYPES else core.child_by_field_name("type")
        names = set()
        if kind and kind.type in _TYPES and core.type != "function_definition":
            enumerators = walk(kind, "enumerator") if kind.type == "enum_specifier" else ()
            names = set(map(declared_name, (kind, *enumerators)))
        if core.type in ("function_definition", "declaration") and not self._is_for_device:
            return names - {""}
        owners = (
            text_of(each).partition("<")[0].partition("::")[0]
            for part in declarators
            for each in walk(part, "qualified_identifier")
            if core.type == "function_definition" and each.parent == part and each == part.children[0]
        )
        return {*names, *map(declared_name, (core, *declarators)), *owners} - {""}

    @property
    def _is_for_device(self) -> bool:
        head = re.sub(r"//.*", "", self.text).partition("{")[0]
        if self.core.type == "declaration":
            is_constant = re.match(r"[^(=]*\bconst\b[^(=]*(=|$)", head)
            return "__global__" not in head and bool(is_constant or _ON_DEVICE.search(head))
        return bool(_ON_DEVICE.search(head) or _DEVICE_MACRO.search(head))

    @property
    def has_code(self) -> bool:
        return any(walk(self.node, "function_definition"))

    def holds_any(self, places: Collection[Place]) -> bool:
        return any(line.origin in places for line in self.lines)


def parsed(lines: Sequence[Line]) -> Source:
    return Source(Path(), "\n".join(line.text for line in lines).encode(errors="surrogateescape"))


def slice_of(lines: Sequence[Line], kernel: str, executed: Collection[Place], prunes: bool) -> list[Line]:
    """`executed` are the places in the kernel's PTX. With `prunes`, overloads that have none are left out."""
    source = parsed(lines)
    items = list(_items(source.root, (), source, lines))
    running = [each for each in items if each.holds_any(executed) and each.core.type not in _MACROS]
    kept, wanted = set(running), {kernel}
    definitions = Counter(name for each in items if each.has_code for name in each.names)
    rivals = {name for each in running for name in each.names if definitions[name] > 1} if prunes else set()
    while True:
        wanted |= {word for each in kept for word in each.words}
        more = {
            each for each in items if each.names & wanted and not (each.names & rivals and each.has_code)
        } - kept
        if not more:
            break
        kept |= more
    spaces = {name for each in kept for name in each.namespaces}
    own = {name for each in items for name in each.namespaces}
    for each in items:
        if not each.text.lstrip().startswith("using namespace"):
            continue
        if each.names & (own - spaces):  # nothing is left of that namespace
            kept.discard(each)
        elif each.names & (spaces | _LIBRARY_NAMESPACES):
            kept.add(each)
    return list(_laid_out([each for each in items if each in kept]))


def _items(
    scope: Node, namespaces: tuple[str, ...], source: Source, lines: Sequence[Line]
) -> Iterator[_Item]:
    for node in scope.named_children:
        body = node.child_by_field_name("body")
        if node.type == "namespace_definition" and body:
            yield from _items(body, (*namespaces, text_of(node.child_by_field_name("name"))), source, lines)
        elif node.type == "linkage_specification" and body and body.type == "declaration_list":
            yield from _items(body, namespaces, source, lines)
        elif node.type != "comment":
            node = body if node.type == "linkage_specification" and body else node
            yield _Item(node, namespaces, tuple(_lines_of(node, source, lines)))


def _lines_of(node: Node, source: Source, lines: Sequence[Line]) -> Iterator[Line]:
    """Without comments, which may name people, and as far left as they go."""
    data = bytearray(source.data[node.start_byte : node.end_byte])
    for comment in walk(node, "comment"):
        span = slice(comment.start_byte - node.start_byte, comment.end_byte - node.start_byte)
        data[span] = re.sub(rb"[^\n]", b"\0", data[span])
    text = data.replace(b"\0", b"").decode(errors="surrogateescape") + ";" * (node.type in _TYPES)
    first = lines[node.start_point[0]].text
    indent = first[: len(first) - len(first.lstrip())]
    for each, line in zip(text.split("\n"), lines[node.start_point[0] :], strict=False):
        if each.strip():
            yield Line(each.removeprefix(indent).rstrip(), line.origin)


def _laid_out(items: Sequence[_Item]) -> Iterator[Line]:
    inside: tuple[str, ...] = ()
    for item in items:
        if item.namespaces != inside and item.core.type not in _MACROS:
            yield from (Line("}") for _ in inside)
            yield from (Line(f"namespace {name} {{".replace("  ", " ")) for name in item.namespaces)
            inside = item.namespaces
        yield from item.lines
        yield from [Line("")] * (len(item.lines) > 3)
    yield from (Line("}") for _ in inside)
