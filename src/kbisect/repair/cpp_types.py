"""What the name of a C++ type tells."""

import re

from tree_sitter import Node

from kbisect.code.source import text_of

_SIZES = {
    "bool": 1,
    "char": 1,
    "short": 2,
    "half": 2,
    "nv_bfloat16": 2,
    "int": 4,
    "float": 4,
    "long": 8,
    "longlong": 8,
    "double": 8,
    "size_t": 8,
}
_INTEGER = re.compile(
    r"(\b(unsigned|signed|long|short|u?int|u?int\d+_t|s?size_t|ptrdiff_t|\w*(ind(ex|x)|size)_?t(ype)?)\s*)+",
    re.I,
)


def size_of(name: str) -> int | None:
    """Of the built-in types, and of CUDA's vectors of them."""
    words = [each for each in re.findall(r"\w+", name) if each not in ("std", "const", "volatile", "signed")]
    word = "int" if words == ["unsigned"] else next((each for each in words if each != "unsigned"), "")
    word = word.removeprefix("__").removeprefix("u")
    if word in _SIZES:
        return _SIZES[word]
    if bits := re.fullmatch(r"int(\d+)_t", word):
        return int(bits[1]) // 8
    return _SIZES[word[:-1]] * int(word[-1]) if word[:-1] in _SIZES and word[-1] in "1234" else None


def is_integer(name: str) -> bool:
    return bool(_INTEGER.fullmatch(name.removeprefix("std::")))


def template_arguments(function: Node, instance: str) -> dict[str, str]:
    """By the names of its template's parameters, from a name such as `sum<float, 256u>`."""
    listed = function.parent and function.parent.child_by_field_name("parameters")
    names = [
        re.findall(r"\w+", text_of(each).partition("=")[0])[-1:]
        for each in (listed.named_children if listed else ())
    ]
    inside = instance.partition("<")[2].removesuffix(">")
    while (flat := re.sub(r"<[^<>]*>|\([^()]*\)", "", inside)) != inside:
        inside = flat
    return {
        name[0]: value.strip()
        for name, value in zip(names, inside.split(","), strict=False)
        if name and value
    }
