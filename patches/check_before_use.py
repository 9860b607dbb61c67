"""Moves a bounds check in front of the read that it is for.

Matches: an overrun in a condition like `a[i] == x && i < n`.
Does: swaps the two sides.
Why: `&&` and `||` evaluate their left side first, so a check on the right comes too late.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 9
HANDLES = ("out-of-bounds",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.suspects:
        for both in place.expressions("binary_expression"):
            if both.operator not in ("&&", "||") or both.has_effects or place.at(both.node).holder != place:
                continue
            use, check = both.operands[0], both.operands[-1]
            indices = {name for each in use.elements for name in re.findall(r"\w+", str(each.index))}
            is_check = check.is_plain and check.bare.operator in ("<", "<=", ">", ">=")
            if is_check and indices & set(re.findall(r"[A-Za-z_]\w*", str(check))):
                yield [
                    place.editor.replace_text(use.node, str(check)),
                    place.editor.replace_text(check.node, str(use)),
                ]
