"""Which lanes of a warp get past some conditions, where the shape of the block alone decides that."""

import operator
from collections.abc import Callable, Mapping, Sequence
from math import prod

from kbisect.model.kernels import Triple
from kbisect.repair.terms import Term

_OPERATIONS: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "not": operator.not_,
    "name": int,
    "cast": int,
}


def mask_of(conditions: Sequence[tuple[Term, bool]], block: Triple) -> int | None:
    """Each comes with the answer that leads on. Nothing if the lanes differ by warp, by size or by data."""
    varying = [(test, wanted) for test, wanted in conditions if test.has("lane", "element", "unknown")]
    masks = [0] * -(-prod(block) // 32)
    try:
        for thread in range(prod(block)):
            place = {
                "x": thread % block[0],
                "y": thread // block[0] % block[1],
                "z": thread // block[0] // block[1],
            }
            masks[thread // 32] |= (
                all(bool(_value(test, place)) == wanted for test, wanted in varying) << thread % 32
            )
    except (KeyError, ArithmeticError, ValueError):
        return None
    return distinct.pop() if len(distinct := set(masks) - {0}) == 1 else None


def _value(term: Term, place: Mapping[str, int]) -> int:
    if isinstance(term.node, Term):  # what a helper was given
        return _value(term.node, place)
    if term.kind == "lane":
        return place[term.text.removeprefix("threadIdx.")]
    if term.kind in ("number", "given") and term.value is not None:
        return term.value
    return _OPERATIONS[term.kind](*(_value(each, place) for each in term.parts))
