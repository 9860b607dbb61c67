"""Computes an index in 64 bits, where 32 overflow.

Matches: a product or a sum that wraps on its way to an address.
Does: casts its first factor, and widens the variables that carry the result.
Why: C++ multiplies two `int`s as an `int`, whatever the type that the result goes into.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Expression, Place, Problem, Values, text_of

COST = 10
HANDLES = ("index-overflow",)

_NARROW = re.compile(r"int|unsigned(\s+int)?|uint|(std::)?u?int32_t")
_SUMS, _PRODUCTS = ("+", "-"), ("*", "<<")


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.chains[0]:
        if place.function and (values := problem.values(place)):
            wide = "int64_t" if b"int64_t" in place.source.data else "long long"
            firsts = [one for each in _indices(place) for one in _to_cast(each, values)]
            casts = [place.editor.replace_text(each.node, f"({wide}){each}") for each in firsts]
            yield casts + _carriers(place, wide)


def _indices(place: Place) -> Iterator[Expression]:
    """The integers that it sets or returns, and its indices into arrays."""
    own = (each for each in place.expressions() if place.at(each.node).holder == place)
    for each in own:
        if (
            each.node.type in ("init_declarator", "assignment_expression", "return_statement")
            and each.operands
        ):
            if each.node.type != "assignment_expression" or each.operands[0].is_private:
                yield each.operands[-1]
        elif each.index:
            yield each.index


def _to_cast(index: Expression, values: Values) -> list[Expression]:
    """The first factor of each product that can be large, or else the first summand."""
    summands = _summands(index)
    products = [
        each for each in summands if each.operator in _PRODUCTS and each.node.type == "binary_expression"
    ]
    large = [each for each in products if values.may_reach(each, 2**28)]
    numbers = [each for each in summands if not values.term(each).has("array") or each.elements]
    chosen = large or (numbers[:1] if len(numbers) > 1 and values.may_reach(index, 2**31) else [])
    return [
        one for one in map(_first, chosen) if not re.match(r"\((long|int64|size_t)|static_cast", str(one))
    ]


def _summands(total: Expression) -> list[Expression]:
    if total.node.type == "pointer_expression" and total.operator == "&":
        return []
    total = total.bare
    is_sum = total.node.type == "binary_expression" and total.operator in _SUMS
    return [one for each in total.operands for one in _summands(each)] if is_sum else [total]


def _first(product: Expression) -> Expression:
    while product.bare.node.type == "binary_expression" and product.bare.operator in (*_SUMS, *_PRODUCTS):
        product = product.bare.operands[0]
    return product


def _carriers(place: Place, wide: str) -> list[Edit]:
    """The narrow variables that it sets, and those that are made from them."""
    assert place.function
    function = place.at(place.function)
    names = {each.name for each in place.expressions("init_declarator")} | {
        each.name for each in place.targets if each.is_private
    }
    for each in function.expressions("init_declarator", "assignment_expression"):
        words = {str(one) for part in _summands(each.operands[-1]) for one in _factors(part)}
        if names & words and (each.node.type == "init_declarator" or each.operands[0].is_private):
            names.add(each.name)
    declarations = (each.statement for each in function.find("declaration") if names & set(each.declared))
    types = [each.child_by_field_name("type") for each in declarations]
    types += [place.function.child_by_field_name("type")] * (place.statement.type == "return_statement")
    return [
        place.editor.replace_text(each, wide) for each in types if each and _NARROW.fullmatch(text_of(each))
    ]


def _factors(product: Expression) -> list[Expression]:
    product = product.bare
    is_product = product.node.type == "binary_expression" and product.operator in (*_SUMS, *_PRODUCTS)
    return [one for each in product.operands for one in _factors(each)] if is_product else [product]
