"""Hazards that are written by hand, with the launch's values, for the rules that need those."""

import difflib
import textwrap
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kbisect.code.sources import Sources
from kbisect.code.toolkit import Toolkit
from kbisect.model import Access, Argument, Cause, Definition, Facts, Frame, Hazard, Kernel, Launch, Region
from kbisect.repair.library import Library

_CAUSES = {
    "uninitialized": Cause.UNINITIALIZED,
    "wrong-result": Cause.LOGIC,
    "stream-order": Cause.STREAM,
    "race": Cause.RACE,
    "skipped-barrier": Cause.BARRIER,
}


@dataclass(frozen=True)
class Array:
    length: int
    size: int = 4


def triple(sides):
    return (*sides, 1, 1)[:3] if isinstance(sides, tuple) else (sides, 1, 1)


class Scene:
    """One file, and one launch of its kernel `work`. A statement is named by a piece of its text."""

    def __init__(
        self,
        root,
        text,
        grid=8,
        block=128,
        name="work.cu",
        instance="work",
        signature="",
        shared=0,
        **arguments,
    ):
        self.text, self.path = textwrap.dedent(text), root / name
        self.path.write_text(self.text)
        self._arguments = {
            key: Argument(place << 32, 8, (place << 32, value.length * value.size))
            if isinstance(value, Array)
            else Argument(value, 4)
            for place, (key, value) in enumerate(arguments.items(), 1)
        }
        kernel = Kernel(
            Definition("work", str(self.path), self.stack("work(")[0].line), instance, signature=signature
        )
        self.launch = partial(
            Launch,
            kind="launch",
            name="work",
            kernel=kernel,
            grid=triple(grid),
            block=triple(block),
            shared=shared,
            arguments=lambda: tuple(self._arguments.values()),
        )

    def stack(self, chain):
        """` <- ` leads from a statement to its caller."""
        lines = self.text.splitlines()
        found = (
            next((n, line, piece) for n, line in enumerate(lines, 1) if piece in line)
            for piece in chain.split(" <- ")
            if piece
        )
        return tuple(Frame("work", str(self.path), n, line.index(piece) + 1) for n, line, piece in found)

    def patches(
        self,
        at,
        array="",
        kind="out-of-bounds",
        action="read",
        launched="",
        allocated="",
        is_below=False,
        **facts,
    ):
        """For a hazard in an argument's array, or else in the shared one of that name."""
        given = self._arguments.get(array)
        start, size = given.allocation if given else (0, 1024 if array else None)
        region = Region(
            -4 if is_below else size or 0,
            size,
            None if given else array or None,
            allocation_stack=self.stack(allocated),
        )
        access = Access(action, self.launch(1, stack=partial(self.stack, launched)), self.stack(at))
        return self.proposals(
            kind,
            [access],
            space="global" if given else "shared",
            address=start + region.offset,
            facts=Facts(region, size=4, **facts),
        )

    def proposals(self, kind, accesses, **rest):
        """Each as its rule's name, with `?` for a guess, and then the lines that it removes and adds."""
        candidates = self._candidates(kind, accesses, **rest)
        return [
            [each.patch + "?" * each.is_guess, *self._changes(each.files[self.path].decode())]
            for each in candidates
        ]

    def texts(self, kind, accesses):
        return {each.patch: each.files[self.path].decode() for each in self._candidates(kind, accesses)}

    def _candidates(self, kind, accesses, **rest):
        hazard = Hazard(
            _CAUSES.get(kind, Cause.MEMORY),
            kind,
            accesses[0].launch.kernel,
            None,
            tuple(accesses),
            frozenset([1]),
            **rest,
        )
        sources = Sources(
            self.path.parent,
            Toolkit(Path("/no/bin/nvcc"), Path("/no/include")),
            [self.path],
            {self.path: self.text.encode()}.get,
        )
        library = Library(self.path.parent)
        candidates = library.candidates(hazard, [], sources)
        assert not library.failures
        return candidates

    def _changes(self, new):
        lines = difflib.unified_diff(
            *([line.strip() for line in each.splitlines()] for each in (self.text, new)), n=0
        )
        return [each for each in list(lines)[2:] if each[0] in "+-"]
