"""Makes one stream wait for the work of another, in PyTorch, CuPy or Numba.

Matches: work on two streams that uses the same memory, where Python chooses the streams.
Does: has the later work's stream wait for the earlier's. In Numba, the host waits.
Why: `with stream:` only chooses where work goes. It orders nothing with what came before, or comes after.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kbisect.rules import Edit, Problem

if TYPE_CHECKING:
    from kbisect.rules import HostStatement

COST = 10
HANDLES = ("stream-order",)

# For each module: its name for the caller's stream, and how one stream waits for another.
_DIALECTS = {
    "torch": ("{0}.cuda.current_stream()", "{later}.wait_stream({earlier})"),
    "cupy": ("{0}.cuda.get_current_stream()", "{later}.wait_event({earlier}.record())"),
    "numba.cuda": ("{0}.default_stream()", "{earlier}.synchronize()"),
}


def propose(problem: Problem) -> Iterator[list[Edit]]:
    launches = sorted((each.launch for each in problem.hazard.accesses), key=lambda each: each.number)
    earlier, later = (
        [each for each in problem.python_chain(one.stack()) if not problem.is_test(each)] for one in launches
    )
    (source, leaves), (target, enters) = _stream_of(earlier), _stream_of(later)
    if source == target:
        return
    # Outside the `with`, the current stream is the caller's again.
    spots = [(enters, True)] if enters else []
    spots += [(each, True) for each in later if source and leaves and each.function == leaves.function]
    spots += [(leaves, False)] if leaves and not target else []
    for spot, is_before in spots:
        for module, (current, wait) in _DIALECTS.items():
            if name := spot.name_for(module):
                line = wait.format(
                    earlier=source or current.format(name), later=target or current.format(name)
                )
                yield spot.replace([line, spot] if is_before else [spot, line])
                if (
                    is_before
                    and target
                    and isinstance(spot.tree, ast.With)
                    and spot.tree.items[0].optional_vars
                ):
                    yield from _inside(spot, wait, current.format(name), source, target)


def _inside(
    block: HostStatement, wait: str, current: str, source: str | None, target: str
) -> Iterator[list[Edit]]:
    """A stream that the `with` itself makes has no name above it."""
    outer, first = block.unused_name("outer_stream"), block.within[1]
    changes: dict[HostStatement, list[HostStatement | str]] = {
        first: [wait.format(earlier=source or outer, later=target), first]
    }
    yield block.rewrite(changes if source else changes | {block: [f"{outer} = {current}", block]})


def _stream_of(chain: Sequence[HostStatement]) -> tuple[str | None, HostStatement | None]:
    """Its name, and the statement that chooses it. Nothing for the default stream."""
    for statement in chain:
        for call in statement.calls:
            given = [each.value for each in call.keywords if each.arg == "stream"]
            if (
                isinstance(call.func, ast.Subscript)
                and isinstance(call.func.slice, ast.Tuple)
                and statement.name_for("numba.cuda")
            ):
                given += call.func.slice.elts[2:3]
            if given:
                return statement.text_of(given[0]), statement
        for block, item in statement.contexts:
            chosen = item.context_expr
            if (
                isinstance(chosen, ast.Call)
                and re.search(r"\bstream$|StreamContext$", ast.unparse(chosen.func))
                and chosen.args
            ):
                return block.text_of(chosen.args[0]), block
            if item.optional_vars and re.search(r"Stream\(", ast.unparse(chosen)):
                return block.text_of(item.optional_vars), block
            if isinstance(chosen, (ast.Name, ast.Attribute, ast.Subscript)):
                return block.text_of(chosen), block
    return None, None
