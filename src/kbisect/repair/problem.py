"""A hazard, as a rule sees it: places in the user's source."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, pairwise
from pathlib import Path

from tree_sitter import Node

from kbisect.code import source
from kbisect.code.source import Source, text_of, walk
from kbisect.model import Access, Hazard, Stack
from kbisect.repair.edits import Editor
from kbisect.repair.structure import statements_in

_REACHES = (None, "warp", "block", "grid")


@dataclass(frozen=True)
class Place:
    source: Source
    statement: Node
    action: str = ""  # read, write, atomic or sync

    @property
    def editor(self) -> Editor:
        return Editor(self.source)

    @property
    def function(self) -> Node | None:
        return source.enclosing(self.statement, *source.FUNCTIONS)


def _lines(hazard: Hazard) -> set[Stack]:
    return {access.frames for access in hazard.accesses}


def _with_like_calls(place: Place) -> Iterator[tuple[Place, Place]]:
    """PTX can confuse two inlined calls of one function, so either access may belong to a neighbour."""

    def callees(node: Node) -> set[str]:
        return {source.callee_of(call) for call in walk(node, "call_expression")}

    own = place.statement
    alike = [each for each in statements_in(own.parent or own) if callees(each) & callees(own)]
    for upper, lower in pairwise(alike):
        if own in (upper, lower):
            yield Place(place.source, upper, "read"), Place(place.source, lower, "write")


class Problem:
    def __init__(
        self,
        hazard: Hazard,
        others: Sequence[Hazard],
        may_edit: Callable[[str | None], bool],
        files: Sequence[Path],
    ) -> None:
        self.hazard, self.may_edit, self._files = hazard, may_edit, files
        alike = [each for each in (hazard, *others) if _lines(each) == _lines(hazard)]
        self.reach = max((each.reach for each in alike), key=_REACHES.index)
        self.has_rival_writes = any(
            all(access.action != "read" for access in each.accesses) and _lines(each) & _lines(hazard)
            for each in (hazard, *others)
        )
        self.block_size = max(
            (x * y * z for x, y, z in (each.launch.block for each in hazard.accesses)), default=0
        )

    @property
    def scopes(self) -> list[str]:
        """Of the barriers that could order a race, the cheapest first."""
        # A block of one warp does not show whether a larger one would race between warps.
        if self.reach == "warp":
            return ["warp", "block"] if self.block_size > 32 else ["block", "warp"]
        return [self.reach] if self.reach else []

    def chain(self, access: Access) -> list[Place]:
        """The statement of an access, then those that called it, in device code."""
        return self.places(access.frames, access.action)

    def places(self, stack: Stack, action: str = "") -> list[Place]:
        texts = ((source.read(frame.file), frame) for frame in stack if self.may_edit(frame.file))
        found = ((text, text.action_at(frame.line or 0, frame.column)) for text, frame in texts if text)
        return [Place(text, statement, action) for text, statement in found if statement]

    @cached_property
    def statements(self) -> list[Place]:
        """The innermost statement of each access; for a macro, the statements of its body."""
        innermost = [chain[0] for chain in map(self.chain, self.hazard.accesses) if chain]
        return list(
            {
                (each.source.path, each.statement.start_byte): each
                for place in innermost
                for each in (*self._in_macro(place), place)
            }.values()
        )

    def pairs(self) -> Iterator[tuple[Place, Place]]:
        """Both accesses as statements of one function, from the innermost that holds both to the kernel."""
        if len(self.hazard.accesses) != 2:
            return
        levels = []
        for first, second in zip(*(self.chain(each)[::-1] for each in self.hazard.accesses), strict=False):
            if first.function != second.function:
                break
            levels.append((first, second))
            if first.statement != second.statement:
                break
        if levels and levels[-1][0].statement == levels[-1][1].statement:
            yield from combinations_with_replacement(self._in_macro(levels[-1][0]), 2)
        for first, second in reversed(levels):
            yield first, second
            if first.statement == second.statement and len(self.hazard.accesses[0].frames) > 1:
                yield from _with_like_calls(first)

    def _in_macro(self, place: Place) -> list[Place]:
        for name in dict.fromkeys(
            re.findall(r"\b[A-Za-z_]\w*(?=\s*[(;])", text_of(place.statement).partition("{")[0])
        ):
            for text in filter(None, (place.source, *map(source.read, self._files))):
                if (
                    name.encode() in text.data
                    and (body := text.macro_body(name))
                    and statements_in(body.root)
                ):
                    inner = walk(body.root, "expression_statement", "declaration")
                    return [
                        Place(body, each, "write" if each.type != "declaration" else "read")
                        for each in inner
                        if re.search(r"\[|sync", text_of(each))
                    ]
        return []
