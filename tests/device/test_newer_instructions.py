"""What sm_89 and sm_90 add for one thread's registers, against the PTX manual's definitions."""

import operator
import random
from fractions import Fraction
from itertools import pairwise

import pytest
from test_float_instructions import check, decode, encode, finite

# The bits of the fraction, the bias, and the largest code that is a number.
BYTES = {"e4m3": (3, 7, 0x7E), "e5m2": (2, 15, 0x7B)}


def value_of(code, name):
    fraction, bias, _ = BYTES[name]
    exponent, mantissa = divmod(code % 128, 1 << fraction)
    size = (mantissa + (1 << fraction) if exponent else 2 * mantissa) * Fraction(2) ** (
        exponent - bias - fraction
    )
    return -size if code >= 128 else size


def nearest(value, name):
    """Of all the finite codes, and of two the even one."""
    code = min(range(BYTES[name][2] + 1), key=lambda each: (abs(value_of(each, name) - abs(value)), each % 2))
    return code | (value < 0) << 7


@pytest.mark.parametrize("name", BYTES)
@pytest.mark.parametrize("relu", ["", ".relu"])
def test_two_floats_round_to_two_bytes(probe, name, relu):
    rng, steps = random.Random(name), [value_of(code, name) for code in range(BYTES[name][2] + 1)]
    ties = [encode((low + high) / 2, "f32", "rn") for low, high in pairwise(steps)]
    rows = [[tie, finite(rng, "f32")] for tie in ties] + [[tie + 1, tie - 1 | 1 << 31] for tie in ties]
    got = probe(f"cvt.rn.satfinite{relu}.{name}x2.f32 d, a, b;", (32, 32), 16, rows, 89)

    def oracle(word):
        return nearest(max(decode(word, "f32"), 0) if relu else decode(word, "f32"), name)

    check([word >> 8 for word in got], rows, lambda a, b: oracle(a), 8)
    check([word & 255 for word in got], rows, lambda a, b: oracle(b), 8)


@pytest.mark.parametrize("name", BYTES)
def test_every_byte_widens_exactly_and_comes_back(probe, name):
    codes = [code for code in range(256) if code % 128 <= BYTES[name][2] and code != 128]
    halves = [encode(value_of(code, name), "f16", "rn") for code in codes]
    got = probe(f"cvt.rn.f16x2.{name}x2 d, a;", (16,), 32, [[code << 8 | codes[5]] for code in codes], 89)
    assert got == [half << 16 | halves[5] for half in halves]
    back = probe(f"cvt.rn.satfinite.{name}x2.f16x2 d, a;", (32,), 16, [[word] for word in got], 89)
    assert back == [code << 8 | codes[5] for code in codes]


@pytest.mark.parametrize(
    ("code", "bits", "row", "want"),
    [
        ("cvt.rn.satfinite.e4m3x2.f32 d, a, b;", 16, [0x7FC00000, 0xFF800000], 0x7FFE),
        ("cvt.rn.satfinite.e5m2x2.f32 d, a, b;", 16, [0x7F800000, 0x7FC00000], 0x7B7F),
        ("cvt.rn.satfinite.f16x2.f32 d, a, b;", 32, [0x7F800000, 0xC8000000], 0x7BFFFBFF),
        ("cvt.rn.satfinite.bf16.f32 d, a;", 16, [0x7F7FFFFF, 0], 0x7F7F),
        ("cvt.rn.tf32.f32 d, a;", 32, [0x3F803000, 0], 0x3F804000),
        ("cvt.rz.relu.tf32.f32 d, a;", 32, [0xBF803000, 0], 0),
        ("max.relu.s32 d, a, b;", 32, [-5 % 2**32, -2 % 2**32], 0),
        ("min.relu.s16x2 d, a, b;", 32, [0x0007FFFE, 0x00090003], 0x00070000),
        ("max.u16x2 d, a, b;", 32, [0x0007FFFE, 0x00090003], 0x0009FFFE),
        ("add.s16x2 d, a, b;", 32, [0x0007FFFE, 0x00090003], 0x00100001),
    ],
)
def test_edges(probe, code, bits, row, want):
    assert probe(code, (32, 32), bits, [row], 90) == [want]


@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_bfloat_arithmetic(probe, name):
    rng = random.Random(name)
    rows = [[finite(rng, "bf16"), finite(rng, "bf16")] for _ in range(500)]
    got = probe(f"{name}.rn.bf16 d, a, b;", (16, 16), 16, rows, 90)
    check(
        got,
        rows,
        lambda a, b: encode(getattr(operator, name)(decode(a, "bf16"), decode(b, "bf16")), "bf16", "rn"),
        16,
    )
