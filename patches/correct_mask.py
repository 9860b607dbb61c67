"""Makes the mask of a shuffle or a vote agree with the lanes that take part.

Matches: a warp collective whose mask leaves out a lane that calls it, or names one that never does.
Does: keeps the lanes outside a vote's mask away from it. Otherwise it uses the full mask, or one voted
on before the branch, or as a last resort `__activemask()`.
Why: with a wrong mask the result is undefined, and newer GPUs can hang.

The result of a vote, a match or a reduction is over the lanes of its mask (CUDA C++ Programming Guide,
"Warp Vote Functions" and the two sections after it). So a mask that the program computes is never
widened there. A wider mask leaves every defined result of a shuffle as it was.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from kbisect.rules import Edit, Expression, Place, Problem

COST = 12
HANDLES = ("missing-lanes", "outside-mask")

_FULL = "0xffffffffu"
_MEANS_ALL = re.compile(r"0xf{8}\w*|[-~][01]u?|\w*(full|all)\w*|", re.I)
_COLLECTIVE = r"__\w+_sync|__syncwarp"
_ASSEMBLY_MASK = re.compile(rb"\b(shfl|vote|match|redux)[\w.]*\.sync[^;\"]*,\s*([^,;\"]+);")
_AMONG_MEMBERS = {
    "__ballot_sync": "(__ballot_sync({full}, {value}) & {mask})",
    "__any_sync": "((__ballot_sync({full}, {value}) & {mask}) != 0)",
    "__all_sync": "((~__ballot_sync({full}, {value}) & {mask}) == 0)",
}


@dataclass(frozen=True)
class _Use:
    """A call of a collective, or of a wrapper that passes its mask on."""

    place: Place
    call: Expression
    position: int

    @property
    def mask(self) -> Expression | None:
        """Nothing where it is left to a default."""
        return next(iter(self.call.operands[self.position :]), None)

    def with_mask(self, mask: str) -> list[Edit]:
        arguments, end = self.call.operands, self.call.node.end_byte - 1
        if self.position == len(arguments):
            return [Edit(self.place.source, end, end, f", {mask}" if arguments else mask)]
        return [self.place.editor.replace_text(self.mask.node, mask)] if self.mask else []


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if not (chain := problem.chains[0]):
        return
    for first in (each for each in problem.statements if each == chain[0] or each.source.macro):
        source, statement = first.source, first.statement
        for found in _ASSEMBLY_MASK.finditer(source.data, statement.start_byte, statement.end_byte):
            if found[1] == b"shfl" or found[2][:1].isdigit():
                yield [Edit(source, *found.span(2), "0xffffffff")]
        for call in _calls(first, _COLLECTIVE):
            inner = _Use(first, call, 0)
            yield from _mends(problem, inner, _origin(inner, chain[first == chain[0] :]))


def _mends(problem: Problem, inner: _Use, outer: _Use) -> Iterator[list[Edit]]:
    """The mask is mended where it is written: a wrapper's other callers have masks of their own."""
    is_vote = not re.match("__shfl|__syncwarp", inner.call.operator)
    is_outside, mask = problem.hazard.kind == "outside-mask", outer.mask
    is_full = bool(_MEANS_ALL.fullmatch(mask.compact if mask else ""))
    may_widen = not is_vote or not mask or _is_constant(mask, outer.place)
    if is_vote and is_outside:
        yield from _for_members(inner, problem.hazard.accesses[0].launch.block)
    if may_widen and (is_outside or not is_full):
        yield _for_all_alike(outer.place, outer, _FULL)
    if may_widen or not is_outside:
        kept = f"{mask.enclosed} & " if mask and is_vote and not is_full and not is_outside else ""
        yield from _with_a_vote(outer, kept)
        yield _for_all_alike(outer.place, outer, f"{kept}__activemask()")


def _calls(place: Place, callee: str) -> list[Expression]:
    return [each for each in place.expressions("call_expression") if re.fullmatch(callee, each.operator)]


def _origin(use: _Use, callers: list[Place]) -> _Use:
    for caller in callers:
        name, parameters = use.place.signature
        calls = _calls(caller, re.escape(name))
        if not use.mask or str(use.mask.bare) not in parameters or not calls:
            break
        use = _Use(caller, calls[0], parameters.index(str(use.mask.bare)))
    return use


def _is_constant(mask: Expression, place: Place) -> bool:
    """A number, or a name for one. It may be a slip of the pen."""
    name = re.escape(text := mask.bare.compact)
    definition = (
        rf"(#\s*define\s+{name}\s+|\bconst\w*\b[\w\s]*\b{name}\s*=\s*)\(?(0x)?[\da-fA-F]+\w*\)?\s*[;\r\n/]"
    )
    is_defined = re.search(definition, place.source.data.decode(errors="replace"))
    return bool(re.fullmatch(r"\d\w*|[A-Z_]+", text) or is_defined) and not mask.varies_by_thread


def _for_members(use: _Use, block: tuple[int, int, int]) -> Iterator[list[Edit]]:
    """Only they call it. Or else all lanes vote, and only the members' votes count."""
    place, mask, before = use.place, use.mask, []
    if not mask:
        return
    members, call = mask.enclosed, str(use.call)
    if mask.has_effects:
        members = place.unused_name("members")
        before, call = (
            place.insert_before([f"const unsigned {members} = {mask};"]),
            call.replace(str(mask), members, 1),
        )
    is_flat = block[1:] == (1, 1) and "threadIdx.y" not in place.source.data.decode(errors="replace")
    thread = (
        "threadIdx.x" if is_flat else "(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z))"
    )
    value = use.call.operands[-1]
    if not value.has_effects:
        yield [
            *before,
            place.editor.replace_text(use.call.node, f"(({members} >> {thread} % 32) & 1 ? {call} : 0)"),
        ]
    # A helper's other callers may come with only some of their lanes.
    if place.is_in_kernel and (form := _AMONG_MEMBERS.get(use.call.operator)):
        yield [
            *before,
            place.editor.replace_text(use.call.node, form.format(full=_FULL, value=value, mask=members)),
        ]


def _alike(place: Place, use: _Use) -> list[_Use]:
    uses = (_Use(use.place, each, use.position) for each in _calls(place, re.escape(use.call.operator)))
    return [each for each in uses if str(each.mask) == str(use.mask)]


def _for_all_alike(place: Place, use: _Use, mask: str) -> list[Edit]:
    return [
        edit
        for each in _alike(place, use)
        if str(use.mask).lower().rstrip("u") != mask.rstrip("u")
        for edit in each.with_mask(mask)
    ]


def _with_a_vote(use: _Use, kept: str) -> Iterator[list[Edit]]:
    """Before an `if` around the call, the lanes find out which of them will take the same side."""
    place = use.place.at(use.call.node)
    # In a helper, it may not show which of them depends on the lane.
    branches = [each for each in place.branches if each.condition.varies_by_thread][:1] or place.branches[:2]
    for branch in (each for each in branches if not each.condition.has_effects):
        is_taken, name = place in branch.inside, place.unused_name("lanes")
        ballot = f"{'' if is_taken else '~'}__ballot_sync({_FULL}, {branch.condition})"
        masks = _for_all_alike(branch.inside if is_taken else place, use, kept + name)
        yield branch.insert_before([f"const unsigned {name} = {ballot};"]) + masks
