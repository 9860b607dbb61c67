"""A hazard, as a rule sees it: places in the user's source."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import combinations_with_replacement, pairwise
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

from kbisect.code.sources import Sources
from kbisect.model import Cause, Hazard, Stack
from kbisect.repair.gap import Gap
from kbisect.repair.place import Place
from kbisect.repair.structure import statements_in

if TYPE_CHECKING:
    from kbisect.repair.numba_statement import Statement

_REACHES = (None, "warp", "block", "grid")


class Problem:
    def __init__(self, hazard: Hazard, others: Sequence[Hazard], sources: Sources) -> None:
        self.hazard, self._sources = hazard, sources
        self._read = cache(sources.read)  # nodes are equal only within one tree
        alike = [each for each in (hazard, *others) if _lines(each) == _lines(hazard)]
        self.reach = max((each.reach for each in alike), key=_REACHES.index)
        self.has_rival_writes = any(
            all(access.action != "read" for access in each.accesses) and _lines(each) & _lines(hazard)
            for each in (hazard, *others)
        )

    def barriers(self, at: Place | Statement) -> list[str]:
        """The statements that could order a race there, the cheapest first."""
        if self.hazard.cause != Cause.RACE or not self.reach:
            return []
        scopes = [self.reach]
        if self.reach == "warp":
            # A block of one warp does not show whether a larger one would race between warps.
            has_several = any(prod(each.launch.block) > 32 for each in self.hazard.accesses)
            scopes = ["warp", "block"] if has_several else ["block", "warp"]
        return list(filter(None, map(at.barrier, scopes)))

    @cached_property
    def chains(self) -> list[list[Place]]:
        """For each access, its statement and then those that called it, in device code."""
        return [self._places(access.frames, access.action) for access in self.hazard.accesses]

    @cached_property
    def statements(self) -> list[Place]:
        """The innermost statement of each access; for a macro, the statements of its body."""
        places = (each for chain in self.chains if chain for each in (*self._in_macro(chain[0]), chain[0]))
        return list({(each.source.path, each.statement.start_byte): each for each in places}.values())

    @cached_property
    def pairs(self) -> list[tuple[Place, Place]]:
        """Both accesses as statements of one function, from the innermost that holds both to the kernel."""
        if len(self.chains) != 2:
            return []
        levels: list[tuple[Place, Place]] = []
        for first, second in zip(*map(reversed, self.chains), strict=False):
            if first.function != second.function:
                break
            levels.insert(0, (first, second))
            if first != second:
                break
        pairs: list[tuple[Place, Place]] = []
        if levels and levels[0][0] == levels[0][1]:
            pairs += combinations_with_replacement(self._in_macro(levels[0][0]), 2)
        for first, second in levels:
            pairs.append((first, second))
            if first == second and len(self.hazard.accesses[0].frames) > 1:
                pairs += _with_like_calls(first)
        return pairs

    @property
    def gaps(self) -> list[Gap]:
        in_order = (sorted(pair, key=lambda place: place.statement.start_byte) for pair in self.pairs)
        return [gap for upper, lower in in_order if (gap := Gap.between(upper, lower))]

    @property
    def loops(self) -> list[Place]:
        """Those that hold both accesses, innermost first."""
        return [loop for first, second in self.pairs for loop in first.loops_with(second)]

    @property
    def launch_chains(self) -> list[list[Place]]:
        """For each access, the host statement that queued its work and then its callers. Earliest first."""
        launches = sorted((each.launch for each in self.hazard.accesses), key=lambda launch: launch.number)
        return [self._places(launch.stack()) for launch in launches]

    @property
    def host_chain(self) -> list[Place]:
        """The statement in which the host itself touches the memory, and then its callers."""
        return self._places(self.hazard.host_stack)

    @property
    def numba_statements(self) -> list[Statement]:
        return list(dict.fromkeys(chain[0] for chain in self._numba_chains if chain))

    @property
    def numba_pairs(self) -> list[tuple[Statement, Statement]]:
        """Like `pairs`, with the upper statement first."""
        levels = zip(*map(reversed, self._numba_chains), strict=False) if len(self._numba_chains) == 2 else ()
        return [
            (one, other) if one.line <= other.line else (other, one)
            for one, other in reversed(list(levels))
            if one.function is other.function
        ]

    @cached_property
    def _numba_chains(self) -> list[list[Statement]]:
        return [list(self._numba_chain(access.frames)) for access in self.hazard.accesses]

    def _numba_chain(self, stack: Stack) -> Iterator[Statement]:
        for frame in stack:
            if (path := Path(frame.file or "")).suffix == ".py" and self._sources.may_edit(frame.file):
                from kbisect.repair.numba_statement import statement_at  # libcst is slow to import

                if statement := statement_at(path, self._sources.contents(path) or b"", frame.line or 0):
                    yield statement

    def _places(self, stack: Stack, action: str = "") -> list[Place]:
        texts = ((self._read(frame.file), frame) for frame in stack if self._sources.may_edit(frame.file))
        found = ((text, text.action_at(frame.line or 0, frame.column)) for text, frame in texts if text)
        return [Place(text, statement, action) for text, statement in found if statement]

    def _in_macro(self, place: Place) -> list[Place]:
        for name in dict.fromkeys(re.findall(r"\b[A-Za-z_]\w*(?=\s*[(;])", str(place).partition("{")[0])):
            for text in filter(None, (place.source, *map(self._read, self._sources.files))):
                body = text.macro_body(name) if name.encode() in text.data else None
                if body and statements_in(body.root):
                    return [
                        replace(each, action="read" if each.statement.type == "declaration" else "write")
                        for each in Place(body, body.root).find("expression_statement", "declaration")
                        if re.search(r"\[|sync", str(each))
                    ]
        return []


def _lines(hazard: Hazard) -> set[Stack]:
    return {access.frames for access in hazard.accesses}


def _with_like_calls(place: Place) -> Iterator[tuple[Place, Place]]:
    """PTX can confuse two inlined calls of one function, so either access may belong to a neighbour."""

    def callees(statement: Place) -> set[str]:
        return {call.operator for call in statement.expressions("call_expression")}

    for upper, lower in pairwise(each for each in place.block if callees(each) & callees(place)):
        if place in (upper, lower):
            yield replace(upper, action="read"), replace(lower, action="write")
