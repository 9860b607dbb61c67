"""Reads the precision of a kernel's arithmetic from its instructions."""

from collections.abc import Iterator

from kbisect.code.ptx.syntax import Instruction, parse_type
from kbisect.devices.cpu.translate.conversions import rounds_to_bfloat, widens_bfloat
from kbisect.devices.cpu.translate.kernel import Translation
from kbisect.model import Numerics, Precision

_PRECISIONS = {
    "f64": Precision.DOUBLE,
    "f32": Precision.SINGLE,
    "tf32": Precision.TF32,
    "f16": Precision.HALF,
    "bf16": Precision.BFLOAT16,
}
_CARRIERS = ("ld", "ldu", "st")


def numerics_of(translation: Translation) -> Numerics:
    code = [site.instruction for site in translation.sites]
    uses = {use for each in code for use in _uses(each)}
    return Numerics(
        max((precision for precision, _ in uses), key=lambda each: (each.epsilon, each), default=None),
        any(precision.is_narrow and rounds for precision, rounds in uses),
        any(each.opcode in ("atom", "red") for each in code),
    )


def _uses(instruction: Instruction) -> Iterator[tuple[Precision, bool]]:
    """Each precision, and whether the result is rounded to it. The result's type comes first."""
    if widens_bfloat(instruction) or rounds_to_bfloat(instruction):
        yield Precision.BFLOAT16, rounds_to_bfloat(instruction)
    elif instruction.opcode not in _CARRIERS:
        types = [found.lane.name for each in instruction.modifiers if (found := parse_type(each))]
        for place, name in enumerate(types):
            if name in _PRECISIONS:
                yield _PRECISIONS[name], not place and "load" not in instruction.modifiers
