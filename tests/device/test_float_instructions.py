"""Each instruction against exact rational arithmetic, rounded once as IEEE 754 says."""

import math
import operator
import random
from fractions import Fraction

import pytest

FORMATS = {
    "f16": (16, 10),
    "bf16": (16, 7),
    "f32": (32, 23),
    "f64": (64, 52),
}  # bits, and those of the fraction
MODES = ("rn", "rz", "rm", "rp")


def bias(name):
    bits, fraction = FORMATS[name]
    return (1 << bits - fraction - 2) - 1


def decode(word, name, flush=False):
    bits, fraction = FORMATS[name]
    exponent, mantissa = word % (1 << bits - 1) >> fraction, word % (1 << fraction)
    size = (mantissa + (1 << fraction) if exponent else 2 * mantissa * (not flush)) * Fraction(2) ** (
        exponent - bias(name) - fraction
    )
    return -size if word >> bits - 1 else size


def whole(value, mode):
    return {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode](value)


def encode(value, name, mode, flush=False):
    bits, fraction = FORMATS[name]
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent = max(exponent - (size < Fraction(2) ** exponent), 1 - bias(name)) if size else 1 - bias(name)
    word = abs(whole(value / Fraction(2) ** (exponent - fraction), mode)) + (
        exponent + bias(name) - 1 << fraction
    )
    infinity = 2 * bias(name) + 1 << fraction
    if word >= infinity:
        word = infinity if mode in ("rn", "rm" if value < 0 else "rp") else infinity - 1
    return (value < 0) << bits - 1 | (0 if flush and word < 1 << fraction else word)


def finite(rng, name):
    bits, fraction = FORMATS[name]
    exponent = rng.choice(
        [
            0,
            1,
            2 * bias(name),
            rng.randrange(2 * bias(name)),
            *(bias(name) + rng.randint(-6, 12) for _ in range(6)),
        ]
    )
    mantissa = rng.getrandbits(fraction) >> (cut := rng.choice([0, 0, rng.randrange(fraction)])) << cut
    return rng.getrandbits(1) << bits - 1 | exponent << fraction | mantissa


def root(value):
    scale = 1 << 1200
    below = math.isqrt(int(value * scale * scale))
    return Fraction(2 * below + (below * below != value * scale * scale), 2 * scale)


OPERATIONS = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "fma": (3, lambda a, b, c: a * b + c),
    "div": (2, lambda a, b: a / b if b else None),
    "rcp": (1, lambda a: 1 / a if a else None),
    "sqrt": (1, lambda a: root(a) if a > 0 else None),
}
ARITHMETIC = [
    *((name, mode, kind, False) for name in OPERATIONS for mode in MODES for kind in ("f32", "f64")),
    *((name, "rn", "f32", True) for name in OPERATIONS),
    *((name, "rn", "f16", False) for name in ("add", "sub", "mul", "fma")),
    ("fma", "rn", "f16", True),
    ("fma", "rn", "bf16", False),
]


def check(got, rows, oracle, bits):
    """The sign of a zero is not modelled."""

    def unsigned_zero(word):
        return 0 if word == 1 << bits - 1 else word

    assert [
        (row, hex(value))
        for row, value in zip(rows, got, strict=True)
        if unsigned_zero(value) != unsigned_zero(oracle(*row))
    ][:3] == []


@pytest.mark.parametrize(("name", "mode", "kind", "flush"), ARITHMETIC)
def test_arithmetic(probe, name, mode, kind, flush):
    (count, operation), bits, rng = OPERATIONS[name], FORMATS[kind][0], random.Random(name + mode + kind)

    def exact(*words):
        return operation(*(decode(word, kind, flush) for word in words))

    rows = [
        row
        for row in ([finite(rng, kind) for _ in range(count)] for _ in range(600))
        if exact(*row) is not None
    ]
    got = probe(
        f"{name}.{mode}{'.ftz' * flush}.{kind} d, {', '.join('abc'[:count])};", (bits,) * count, bits, rows
    )
    check(got, rows, lambda *row: encode(exact(*row), kind, mode, flush), bits)


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_pairs_are_two_independent_halves(probe, kind):
    rng = random.Random(kind)
    rows = [[finite(rng, kind) << 16 | finite(rng, kind) for _ in range(3)] for _ in range(500)]
    got = probe(f"fma.rn.{kind}x2 d, a, b, c;", (32,) * 3, 32, rows)
    for shift in (0, 16):
        halves = [[word >> shift & 0xFFFF for word in row] for row in rows]
        check(
            [word >> shift & 0xFFFF for word in got],
            halves,
            lambda a, b, c: encode(decode(a, kind) * decode(b, kind) + decode(c, kind), kind, "rn"),
            16,
        )


NARROWING = [("f32", "f64"), ("f16", "f32"), ("f16", "f64")]


@pytest.mark.parametrize(
    ("to", "source", "mode"),
    [*((*pair, mode) for pair in NARROWING for mode in MODES), ("bf16", "f32", "rn"), ("bf16", "f32", "rz")],
)
def test_narrowing(probe, to, source, mode):
    rng = random.Random(to + source + mode)
    rows = [[finite(rng, source)] for _ in range(1000)]
    got = probe(f"cvt.{mode}.{to}.{source} d, a;", (FORMATS[source][0],), FORMATS[to][0], rows)
    check(got, rows, lambda a: encode(decode(a, source), to, mode), FORMATS[to][0])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("integer", "kind"), [("s32", "f32"), ("u32", "f64"), ("u64", "f32"), ("s64", "f64"), ("s16", "f16")]
)
def test_conversions_with_integers(probe, integer, kind, mode):
    rng, bits, float_bits = random.Random(integer + kind + mode), int(integer[1:]), FORMATS[kind][0]
    low = -(1 << bits - 1) if integer[0] == "s" else 0
    rows = [[finite(rng, kind)] for _ in range(500)]
    want = [max(low, min(low + (1 << bits) - 1, whole(decode(a, kind), mode))) % (1 << bits) for (a,) in rows]
    assert probe(f"cvt.{mode}i.{integer}.{kind} d, a;", (float_bits,), bits, rows) == want
    rows = [[rng.getrandbits(rng.choice([bits, bits, 9]))] for _ in range(500)]
    got = probe(f"cvt.{mode}.{kind}.{integer} d, a;", (bits,), float_bits, rows)
    check(got, rows, lambda a: encode(Fraction((a - low) % (1 << bits) + low), kind, mode), float_bits)


NAN, ONE, TWO, INFINITY = 0x7FFFFFFF, 0x3F800000, 0x40000000, 0x7F800000


@pytest.mark.parametrize(
    ("code", "row", "want"),
    [
        ("min.f32 d, a, b;", [NAN, ONE], ONE),
        ("max.f32 d, a, b;", [1 << 31, 0], 0),
        ("add.sat.f32 d, a, b;", [TWO, ONE], ONE),
        ("add.sat.f32 d, a, b;", [NAN, ONE], 0),
        ("add.rm.f32 d, a, b;", [ONE, ONE | 1 << 31], 1 << 31),
        ("cvt.rzi.s32.f32 d, a;", [NAN, 0], 0),
        ("cvt.rzi.s32.f32 d, a;", [INFINITY, 0], 0x7FFFFFFF),
        ("setp.ne.f32 p, a, b; selp.u32 d, 1, 0, p;", [NAN, ONE], 0),
        ("setp.ltu.f32 p, a, b; selp.u32 d, 1, 0, p;", [NAN, ONE], 1),
        ("copysign.f32 d, a, b;", [1 << 31, TWO], TWO | 1 << 31),
    ],
)
def test_special_values(probe, code, row, want):
    assert probe(code, (32, 32), 32, [row]) == [want]


MINUS, HUGE, EDGE = 1 << 31, 0x7F000000, 0x7E800000  # 2^127 and 2^126


@pytest.mark.parametrize(
    ("form", "want"),
    [
        ("approx", [0, MINUS, NAN, TWO]),
        ("approx.ftz", [0, MINUS, NAN, TWO]),
        ("full", [ONE, ONE | MINUS, INFINITY, TWO]),
    ],
)
def test_only_the_fast_division_has_a_limited_range(probe, form, want):
    """PTX ISA 9.7.3.8."""
    rows = [[HUGE, HUGE], [HUGE, HUGE | MINUS], [INFINITY, HUGE], [HUGE, EDGE]]
    assert probe(f"div.{form}.f32 d, a, b;", (32, 32), 32, rows) == want


@pytest.mark.parametrize(("name", "of_three"), [("rcp", 1 / 3), ("rsqrt", 3**-0.5)])
def test_gross_approximations_of_a_double_have_only_an_upper_word(probe, name, of_three):
    """PTX ISA 9.7.3.14 and 9.7.3.17."""
    subnormal, infinity, sign = 1 << 51, 0x7FF << 52, 1 << 63
    rows = [[subnormal], [subnormal | sign], [infinity], [infinity | 1 << 51], [0x4008 << 48]]
    *special, inexact = probe(f"{name}.approx.ftz.f64 d, a;", (64,), 64, rows)
    assert special == [infinity, infinity | sign, 0, NAN << 32]
    assert (inexact % (1 << 32), float(decode(inexact, "f64"))) == (0, pytest.approx(of_three, rel=2e-6))


@pytest.mark.parametrize(
    ("name", "of_zeros", "of_infinities"),
    [
        ("rcp", [INFINITY, INFINITY | MINUS], [0, MINUS]),
        ("sqrt", [0, MINUS], [INFINITY, NAN]),
        ("rsqrt", [INFINITY, INFINITY | MINUS], [0, NAN]),
        ("sin", [0, MINUS], [NAN, NAN]),
        ("cos", [ONE, ONE], [NAN, NAN]),
        ("lg2", [INFINITY | MINUS] * 2, [INFINITY, NAN]),
        ("ex2", [ONE, ONE], [INFINITY, 0]),
    ],
)
def test_tables_of_the_approximate_instructions(probe, name, of_zeros, of_infinities):
    """With .ftz, a subnormal is a zero."""
    rows = [[0], [MINUS], [1], [MINUS | 1], [INFINITY], [INFINITY | MINUS], [NAN]]
    assert probe(f"{name}.approx.ftz.f32 d, a;", (32,), 32, rows) == [*of_zeros * 2, *of_infinities, NAN]
