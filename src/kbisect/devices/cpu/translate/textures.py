"""Textures and surfaces."""

from kbisect.code.ptx.syntax import Address, Group, Operand, Unsupported, type_named
from kbisect.devices.cpu.translate.memory import vector_length
from kbisect.devices.cpu.translate.op import U32, U64, Op, c_type, handles, items_of

_SIDES = {"1d": 1, "2d": 2, "3d": 3, "a1d": 1, "a2d": 2, "cube": 3, "acube": 3}
_F32 = type_named("f32")


def _place(op: Op, operand: Operand) -> tuple[str, str, str, list[str]]:
    """The geometry, the object, the layer and the coordinates."""
    geometry = op.need(*_SIDES)
    is_layered = geometry.startswith("a")
    if not isinstance(operand, Address) or len(operand.coordinates) < is_layered + _SIDES[geometry]:
        raise Unsupported
    layer = op.read(operand.coordinates[0], U32) if is_layered else "0"
    type_ = op.type if op.opcode in ("tex", "tld4") else U32
    coordinates = [op.read(each, type_) for each in operand.coordinates[is_layered:][: _SIDES[geometry]]]
    return geometry, op.read(operand.base, U64), layer, coordinates


@handles("tex", "tld4")
def fetch(op: Op) -> str:
    geometry, texture, layer, coordinates = _place(op, op.operands[1])
    op.need("v4")
    mode, extras = op.take("base", "level", "grad"), op.operands[2:]
    # Any more are an offset or a depth to compare with, which CUDA C++ cannot ask for.
    if op.types[0].bits != 32 or len(extras) != {"level": 1, "grad": 2}.get(mode, 0):
        raise Unsupported
    fields = {
        "texture": texture,
        "sides": len(coordinates),
        "is_cube": int("cube" in geometry),
        "has_integer_coordinates": int(not op.type.is_float),
        "gathered": 1 + "rgba".index(op.need(*"rgba")) if op.opcode == "tld4" else 0,
        "layer": layer,
        "at": f"{{{', '.join(coordinates)}}}",
    }
    if mode == "level":
        fields["level"] = f"kb_f32({op.read(extras[0])})" if op.type.is_float else op.read(extras[0])
    if mode == "grad":
        if "cube" in geometry:
            raise Unsupported
        rows = (", ".join(f"kb_f32({op.read(one, _F32)})" for one in items_of(each)[:3]) for each in extras)
        fields["gradients"] = "{{{{{}}}, {{{}}}}}".format(*rows)
    if not isinstance(results := op.operands[0], Group) or len(results.items) != 4:
        raise Unsupported
    asked = ", ".join(f".{name} = {value}" for name, value in fields.items())
    return f"u32 d[4]; kb_texture(t, {op.site}, &(kb_fetch){{{asked}}}, d); " + op.write_each(
        [f"d[{i}]" for i in range(4)], U32
    )


@handles("suld", "sust")
def surface(op: Op) -> str:
    op.need("b")
    op.take("ca", "cg", "cs", "cv", "wb", "wt")
    loads, count, boundary = op.opcode == "suld", vector_length(op), op.need("trap", "clamp", "zero")
    _, handle, layer, coordinates = _place(op, op.operands[loads])
    x, y, z, *_ = *coordinates, *(["0"] * (2 - len(coordinates))), layer
    access = f"KB_ACCESS({op.site}, sizeof v, {'KB_READ' if loads else 'KB_WRITE'})"
    values = "0" if loads else ", ".join(map(op.read, items_of(op.operands[1])))
    code = (
        f"{c_type(op.type)} v[{count}] = {{{values}}}; "
        f"u64 at = kb_surface(t, {access}, {handle}, {x}, {y}, {z}, KB_{boundary.upper()}); "
    )
    if not loads:
        return f"{code}if (at) kb_put(t, kb_target(t, at, {access}, v), v, sizeof v, 1);"
    return f"{code}if (at) memcpy(v, kb_source(t, at, {access}), sizeof v); " + op.write_each(
        [f"v[{i}]" for i in range(count)]
    )
