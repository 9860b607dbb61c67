"""Each instruction against the PTX manual's definition, written with Python's unbounded integers."""

import operator
import random

import pytest


def signed(value, bits=32):
    value &= (1 << bits) - 1
    return value - (value >> bits - 1 << bits)


def samples(rng, bits):
    edges = [0, 1, 2, bits - 1, bits, bits + 1, 255, (1 << bits - 1) - 1, 1 << bits - 1, (1 << bits) - 1]
    return rng.choice([rng.choice(edges), rng.getrandbits(bits), rng.getrandbits(bits), rng.getrandbits(6)])


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def extract(a, position, length, bits, is_signed):
    position, length = position & 255, length & 255
    sign = is_signed and length and a >> min(position + length - 1, bits - 1) & 1
    return sum(
        (a >> position + i & 1 if i < length and position + i < bits else sign) << i for i in range(bits)
    )


def insert(a, b, position, length, bits):
    field = (1 << (length & 255)) - 1 << (position & 255)
    return b & ~field | a << (position & 255) & field


def permute(a, b, c):
    chosen = [((b << 32 | a) >> 8 * (c >> 4 * i & 7) & 255, c >> 4 * i & 8) for i in range(4)]
    return sum(((byte >> 7) * 255 if spread else byte) << 8 * i for i, (byte, spread) in enumerate(chosen))


def parts(value, bits, kind):
    return [
        signed(value >> at, bits) if kind == "s" else value >> at & (1 << bits) - 1
        for at in range(0, 32, bits)
    ]


def typed(kind, n):
    t, v = f"{kind}{n}", (lambda x: signed(x, n)) if kind == "s" else int
    is_defined = lambda a, b: b and not (kind == "s" and v(b) == -1)  # noqa: E731
    yield f"add.{t} d, a, b;", (n, n), n, operator.add
    yield f"sub.{t} d, a, b;", (n, n), n, operator.sub
    yield f"mul.lo.{t} d, a, b;", (n, n), n, operator.mul
    yield f"mul.hi.{t} d, a, b;", (n, n), n, lambda a, b: v(a) * v(b) >> n
    yield f"mad.hi.{t} d, a, b, c;", (n, n, n), n, lambda a, b, c: (v(a) * v(b) >> n) + c
    yield f"div.{t} d, a, b;", (n, n), n, lambda a, b: truncated(v(a), v(b)) if is_defined(a, b) else None
    yield (
        f"rem.{t} d, a, b;",
        (n, n),
        n,
        lambda a, b: v(a) - v(b) * truncated(v(a), v(b)) if is_defined(a, b) else None,
    )
    yield f"min.{t} d, a, b;", (n, n), n, lambda a, b: min(v(a), v(b))
    yield f"sad.{t} d, a, b, c;", (n, n, n), n, lambda a, b, c: abs(v(a) - v(b)) + c
    yield f"shr.{t} d, a, b;", (n, 32), n, lambda a, b: v(a) >> min(b, n)
    yield f"setp.le.{t} p, a, b; selp.u32 d, 1, 0, p;", (n, n), 32, lambda a, b: v(a) <= v(b)
    yield f"cvt.sat.s8.{t} d, a;", (n,), 32, lambda a: max(-128, min(127, v(a)))
    yield f"cvt.u64.{t} d, a;", (n,), 64, v
    if n < 64:
        yield f"mad.wide.{t} d, a, b, c;", (n, n, 2 * n), 2 * n, lambda a, b, c: v(a) * v(b) + c
    if n > 16:
        yield (
            f"and.b32 b, b, 127; and.b32 c, c, 127; bfe.{t} d, a, b, c;",
            (n, 32, 32),
            n,
            lambda a, b, c: extract(a, b & 127, c & 127, n, kind == "s"),
        )
        yield f"bfind.{t} d, a;", (n,), 32, lambda a: (~v(a) if v(a) < 0 else a).bit_length() - 1


def untyped(n):
    yield f"shl.b{n} d, a, b;", (n, 32), n, lambda a, b: a << min(b, n)
    yield f"popc.b{n} d, a;", (n,), 32, int.bit_count
    yield f"clz.b{n} d, a;", (n,), 32, lambda a: n - a.bit_length()
    yield f"brev.b{n} d, a;", (n,), n, lambda a: int(f"{a:0{n}b}"[::-1], 2)
    yield (
        f"and.b32 c, c, 127; and.b32 e, e, 127; bfi.b{n} d, a, b, c, e;",
        (n, n, 32, 32),
        n,
        lambda a, b, c, e: insert(a, b, c & 127, e & 127, n),
    )
    yield f"abs.s{n} d, a;", (n,), n, lambda a: abs(signed(a, n))
    yield f"add.cc.u{n} d, a, b; addc.u{n} d, c, e;", (n,) * 4, n, lambda a, b, c, e: c + e + (a + b >> n)
    yield f"sub.cc.u{n} d, a, b; subc.u{n} d, c, e;", (n,) * 4, n, lambda a, b, c, e: c - e - (a < b)
    yield (
        f"mad.lo.cc.u{n} d, a, b, c; madc.hi.u{n} d, a, b, e;",
        (n,) * 4,
        n,
        lambda a, b, c, e: (a * b + c >> n) + e,
    )


def atomics():
    updates = {
        "add.u32": operator.add,
        "min.s32": lambda a, b: min(signed(a), signed(b)),
        "max.u32": max,
        "xor.b32": operator.xor,
        "exch.b32": lambda a, b: b,
        "inc.u32": lambda a, b: 0 if a >= b else a + 1,
        "dec.u32": lambda a, b: b if a == 0 or a > b else a - 1,
    }
    for name, update in updates.items():
        yield f"atom.relaxed.gpu.{name} d, [row], b; ld.u32 d, [row];", (32, 32), 32, update


def dot_products():
    for first, second in ("uu", "us", "ss"):

        def dot(a, b, c, bits=8, skip=0, kinds=(first, second)):
            return c + sum(map(operator.mul, parts(a, bits, kinds[0]), parts(b, 8, kinds[1])[skip:]))

        yield f"dp4a.{first}32.{second}32 d, a, b, c;", (32,) * 3, 32, dot
        yield (
            f"dp2a.hi.{first}32.{second}32 d, a, b, c;",
            (32,) * 3,
            32,
            lambda a, b, c, dot=dot: dot(a, b, c, 16, 2),
        )


INSTRUCTIONS = [
    *(each for kind in "us" for n in (16, 32, 64) for each in typed(kind, n)),
    *untyped(32),
    *untyped(64),
    *atomics(),
    *dot_products(),
    ("prmt.b32 d, a, b, c;", (32,) * 3, 32, permute),
    ("lop3.b32 d, a, b, c, 0xCA;", (32,) * 3, 32, lambda a, b, c: a & b | ~a & c),
    ("shf.l.wrap.b32 d, a, b, c;", (32,) * 3, 32, lambda a, b, c: (b << 32 | a) << (c & 31) >> 32),
    ("shf.r.clamp.b32 d, a, b, c;", (32,) * 3, 32, lambda a, b, c: (b << 32 | a) >> min(c, 32)),
    ("add.sat.s32 d, a, b;", (32, 32), 32, lambda a, b: max(-(2**31), min(2**31 - 1, signed(a) + signed(b)))),
    ("mul24.hi.s32 d, a, b;", (32, 32), 32, lambda a, b: signed(a, 24) * signed(b, 24) >> 16),
    ("slct.b32.s32 d, a, b, c;", (32,) * 3, 32, lambda a, b, c: a if signed(c) >= 0 else b),
    ("mov.b64 d, {a, b};", (32, 32), 64, lambda a, b: b << 32 | a),
]


@pytest.mark.parametrize(
    ("code", "widths", "result", "oracle"), INSTRUCTIONS, ids=[each[0] for each in INSTRUCTIONS]
)
def test_instruction(probe, code, widths, result, oracle):
    rng = random.Random(code)
    rows = [[samples(rng, bits) for bits in widths] for _ in range(1024)]
    rows = [row for row in rows if oracle(*row) is not None]
    got = probe(code, widths, result, rows)
    assert [
        (row, value) for row, value in zip(rows, got, strict=True) if value != oracle(*row) % (1 << result)
    ][:3] == []


def shuffled(values, lane, mode, delta, width):
    base = lane // width * width
    source = {"up": lane - delta, "down": lane + delta, "bfly": lane ^ delta, "idx": base + delta % width}[
        mode
    ]
    return values[source if (mode == "bfly" or source >= base) and source < base + width else lane]


COLLECTIVES = {
    **{
        (
            f"shfl.sync.{mode}.b32 d, a, {delta}, {(32 - width) << 8 | (0 if mode == 'up' else 31)}, -1;"
        ): lambda v, lane, key=(mode, delta, width): shuffled(v, lane, *key)
        for mode in ("up", "down", "bfly", "idx")
        for delta, width in ((3, 32), (9, 8), (2, 4))
    },
    "setp.gt.u32 p, a, 3; vote.sync.ballot.b32 d, p, -1;": lambda v, _: sum(
        (x > 3) << i for i, x in enumerate(v)
    ),
    "setp.gt.u32 p, a, 0; vote.sync.all.pred q, p, -1; selp.u32 d, 1, 0, q;": lambda v, _: all(v),
    "match.any.sync.b32 d, a, -1;": lambda v, lane: sum((x == v[lane]) << i for i, x in enumerate(v)),
    "redux.sync.add.u32 d, a, -1;": lambda v, _: sum(v),
    "redux.sync.min.u32 d, a, -1;": lambda v, _: min(v),
}


@pytest.mark.parametrize("code", COLLECTIVES)
def test_warp_collective(probe, code):
    rng = random.Random(code)
    values = [rng.randrange(24) for _ in range(512)]
    want = [COLLECTIVES[code](values[index // 32 * 32 :][:32], index % 32) for index in range(len(values))]
    assert probe(code, (32,), 32, [[value] for value in values]) == want
