"""Where a barrier can stand between two accesses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from tree_sitter import Node

from kbisect.code.source import ancestors
from kbisect.repair.edits import Edit, Editor, Lines
from kbisect.repair.place import Place
from kbisect.repair.structure import statements_in


@dataclass(frozen=True)
class Gap:
    """Two statements of one block, each holding one of the accesses."""

    above: Place
    below: Place
    starts_with_write: bool
    is_between_blocks: bool = False  # of a cluster

    @staticmethod
    def between(upper: Place, lower: Place, is_between_blocks: bool = False) -> Gap | None:
        block = next((each for each in ancestors(upper.statement) if lower in upper.at(each)), None)
        statements = map(upper.at, statements_in(block) if block else ())
        holders = [each for each in statements if upper in each or lower in each]
        return (
            Gap(holders[0], holders[1], upper.action != "read", is_between_blocks)
            if len(holders) == 2
            else None
        )

    @property
    def upper(self) -> Node:
        return self.above.statement

    @property
    def lower(self) -> Node:
        return self.below.statement

    @property
    def editor(self) -> Editor:
        return self.below.editor

    @property
    def has_barrier(self) -> bool:
        """One for the whole block, or for all of its cluster."""
        block = self.above.block
        between = block[block.index(self.above) + 1 : block.index(self.below)]
        scopes = ("block", "cluster", "grid")[self.is_between_blocks :]
        return any(each.waits_for in scopes for each in between)

    def fillings(self, lines: Lines) -> Iterator[list[Edit]]:
        """The ways to put the lines here: first outside the `if`s around it that not all threads take."""
        branches = takewhile(lambda each: not each.is_loop, self.below.around)
        varying = [each for each in branches if each.condition.varies_by_thread]
        if varying and "warp" not in lines[-1]:
            yield varying[-1].cut(lines, [self.below])
        yield self.below.insert_before(lines)
