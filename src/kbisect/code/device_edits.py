"""Whether an edit can change nothing but device code. In doubt, it can change more."""

import ast
import re
from collections.abc import Iterator
from copy import deepcopy
from itertools import accumulate

from tree_sitter import Node

from kbisect.code import source
from kbisect.code.jit import jit_module

_MAY_REACH_HOST = re.compile(r"__host__|\bconst(expr|eval)\b|^[^(]*HOST")  # the last is a macro
_DEVICE_LAMBDA = re.compile(r"\[.*?\]\s*__device__\b", re.S)  # which the grammar does not know
_TOKENS = re.compile(
    rb"""//(?:\\\r?\n|[^\n\v])* | /\*(?s:.*?)(?:\*/|\Z) | R"(\w*)\((?s:.*?)(?:\)\1"|\Z)
    | "(?:\\.|[^"\\\n])*" | '(?:\\.\w*|[^'\\\n])' | \#(?:\\\r?\n|[^\n\v])* | [{}] | \.?\w+""",
    re.X,
)
_MAY_BE_CAPTURED = re.compile(rb"(?!__|atomic|(?:if|else)$)[A-Za-z_]\w*")


def is_device_edit(text: source.Source, old: bytes, new: bytes, first: int, last: int) -> bool:
    """`text` is parsed from `old`, which differs from `new` in its lines from `first` up to `last`."""
    if not text.python:
        return any(_is_within_body(each, old, new) for each in _device_functions(text, first, last))
    if (outline := _without_jit_body(old, first)) and outline == _without_jit_body(new, first):
        return True
    edited = source.parse(text.path, new).data
    is_within = any(
        _is_within_body(each, text.data, edited) for each in _device_functions(text, first, last)
    ) or any(_is_within(*span, text.data, edited) for span in _bare_snippets(text, old))
    return is_within and _is_all_in_strings(text, edited, new)


def functions_around(text: source.Source, first: int, last: int) -> list[Node]:
    """The functions and lambdas that hold the lines from `first` up to `last`, outermost first."""
    found, pending = [], [text.root]
    while pending:
        node = pending.pop()
        if node.start_point[0] <= min(first, last - 1) and max(first, last - 1) <= node.end_point[0]:
            found.append(node)
            pending += reversed(node.named_children)
    return [each for each in found if each.type in source.FUNCTIONS]


def _device_functions(text: source.Source, first: int, last: int) -> Iterator[Node]:
    for function in functions_around(text, first, last):
        header = source.text_of(function).partition("{")[0]
        is_on_device = function in text.device_functions or _DEVICE_LAMBDA.match(header)
        if is_on_device and not _MAY_REACH_HOST.search(header):
            yield function


def _is_within_body(function: Node, old: bytes, new: bytes) -> bool:
    body = function.child_by_field_name("body")
    # The host builds a lambda's closure, from what its body names and in that order.
    captures = function.child_by_field_name("captures")
    captures_by_use = bool(captures and any(source.walk(captures, "lambda_default_capture")))
    return body is not None and _is_within(body.start_byte + 1, body.end_byte - 1, old, new, captures_by_use)


def _is_within(start: int, end: int, old: bytes, new: bytes, keeps_names: bool = False) -> bool:
    """Are they the same outside that span of `old`, and does what is inside have no new effect outside?"""
    new_end = end + len(new) - len(old)
    if new_end < start or new[:start] != old[:start] or new[new_end:] != old[end:]:
        return False
    before, after = (_effects(body, keeps_names) for body in (old[start:end], new[start:new_end]))
    return before is not None and before == after


def _effects(body: bytes, with_names: bool) -> list[bytes] | None:
    """Its preprocessor lines, and perhaps its names. Nothing if a brace or a comment is not closed in it."""
    tokens = [found[0] for found in _TOKENS.finditer(body + b"}")]
    depths = list(accumulate((each == b"{") - (each == b"}") for each in tokens))
    if -1 not in depths or depths.index(-1) != len(depths) - 1:
        return None
    names = filter(_MAY_BE_CAPTURED.fullmatch, tokens) if with_names else ()
    return [*(each for each in tokens if each.startswith(b"#")), *dict.fromkeys(names)]


def _bare_snippets(text: source.Source, python: bytes) -> Iterator[tuple[int, int]]:
    """The spans of CUDA text that is in no function, such as an elementwise kernel's operation."""
    starts = list(accumulate((len(line) + 1 for line in text.lines), initial=0))
    has_generators = re.search(rb"(Elementwise|Reduction)Kernel\(", python)
    for lines in filter(None, text.python.snippets if text.python else ()):
        start, end = starts[min(lines)], starts[max(lines) + 1] - 1
        snippet = source.Source(text.path, text.data[start:end])
        is_cuda = has_generators or source.DEVICE_CODE.search(snippet.data)
        if is_cuda and not any(source.walk(snippet.root, "function_definition")):
            yield start, end


def _is_all_in_strings(text: source.Source, edited: bytes, python: bytes) -> bool:
    try:
        return text.saved_as(edited) == python
    except IndexError:  # Python fills in something new
        return False


def _without_jit_body(python: bytes, lines_above: int) -> str | None:
    """The syntax tree, less the body of the device function at that line. Nothing if there is none."""
    module = jit_module(python)
    if not (function := module.function_at(lines_above)):
        return None
    return ast.dump(deepcopy(module.tree, {id(function.body): []}))
