"""Writes the messages as C++ structs, and compiles the one unit that turns those into JSON and back."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin

from msgspec.structs import FieldInfo, fields

from kbisect.devices import messages
from kbisect.devices.messages import Message, Part, Request
from kbisect.support import tools
from kbisect.support.cache import cached, digest

NATIVE = Path(__file__).parent / "native"

_CLASSES = [each for each in vars(messages).values() if isinstance(each, type) and issubclass(each, Part)]
_REPLIES = {messages.Problem, *(request.reply for request in get_args(messages.AnyRequest))}
_SCALARS = {int: "uint64_t", messages.U32: "uint32_t", bool: "bool", str: "std::string", bytes: "std::string"}


@cache
def fingerprint() -> str:
    sources = (Path(__file__), Path(messages.__file__), *sorted(NATIVE.iterdir()))
    return digest(tools.output_of(["g++", "--version"]), *(path.read_bytes() for path in sources))


def write_header(folder: Path) -> None:
    """messages.h. A field with no default in Python has none there, so g++ warns where one is left out."""
    includes = [f"#include <{name}>" for name in ("array", "cstdint", "optional", "string", "vector")]
    lines = ["#pragma once", *includes, "namespace kb::messages {"]
    for each in _CLASSES:
        lines += _declaration(each)
    (folder / "messages.h").write_text("\n".join([*lines, "}\n"]))


def compiled() -> Path:
    """The library is slow to compile, so no other unit includes it."""
    return cached(f"runtime/codec-{fingerprint()}.o", _compile)


def _compile(out: Path) -> None:
    import nlohmann_json

    write_header(out.parent)
    lines = ['#include "codec.h"', "namespace kb::messages {"]
    for each in _CLASSES:
        lines += _definitions(each)
    # The program under test may use the same library, and must not get ours.
    hidden = ["-fvisibility=hidden", "-fvisibility-inlines-hidden", "-fno-gnu-unique"]
    flags = ["-std=c++17", "-O1", "-fPIC", "-DNDEBUG", *hidden]
    includes = [f"-I{folder}" for folder in (NATIVE, out.parent, nlohmann_json.get_include())]
    tools.output_of(
        ["g++", *flags, *includes, "-c", "-x", "c++", "-", "-o", out], stdin="\n".join([*lines, "}"])
    )


def _declaration(kind: type[Part]) -> Iterator[str]:
    name = kind.__name__
    yield f"struct {name} {{"
    if issubclass(kind, Request) and kind is not Request:
        yield f"using Reply = {kind.reply.__name__};"
    for field in fields(kind):
        yield f"{_cpp_type(field.type)} {field.name}{'' if field.required else ' = {}'};"
    yield "};"
    if kind in _REPLIES:
        yield f"bool decode(const std::string& line, {name}& message);"
    elif issubclass(kind, Message):
        yield f"std::string encode(const {name}& message);"


def _definitions(kind: type[Part]) -> Iterator[str]:
    """As templates, so that only the direction in which each travels is compiled."""
    name = kind.__name__
    yield f"template <class J> void pack(J& json, const {name}& value) {{"
    if issubclass(kind, Message):
        yield f'put(json, "type", std::string("{name}"));'
    yield from (f'put{_suffix(field)}(json, "{field.name}", value.{field.name});' for field in fields(kind))
    yield f"}}\ntemplate <class J> void unpack(const J& json, {name}& value) {{"
    for field in fields(kind):
        condition = "" if field.required else f'if (json.contains("{field.name}")) '
        yield f'{condition}get{_suffix(field)}(json, "{field.name}", value.{field.name});'
    yield "}"
    if kind in _REPLIES:
        yield f"bool decode(const std::string& line, {name}& message) {{"
        yield f'return parse(line, "{name}", message); }}'
    elif issubclass(kind, Message):
        yield f"std::string encode(const {name}& message) {{ return line_of(message); }}"


def _suffix(field: FieldInfo) -> str:
    return "_bytes" if field.type is bytes else ""


def _cpp_type(hint: Any) -> str:
    if hint in _SCALARS:
        return _SCALARS[hint]
    if not (arguments := get_args(hint)):
        return str(hint.__name__)
    element = _cpp_type(arguments[0])
    if type(None) in arguments:
        return f"std::optional<{element}>"
    if get_origin(hint) is list or ... in arguments:
        return f"std::vector<{element}>"
    return f"std::array<{element}, {len(arguments)}>"
