"""Seeded PTX kernels. Those of even seeds are sound by construction, and the others have one fault.

`python random_kernels.py [tangle] SEED` prints one. A hazard's line is that of this text.
"""

import random
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count
from math import prod

MAX_BLOCK, MAX_THREADS, INPUT_BYTES, LOCAL_BYTES = 320, 4096, 1 << 16, 64
BLOCKS = [(32,), (64,), (128,), (256,), (7,), (33,), (100,), (320,), (16, 16), (5, 9), (8, 4, 2), (3, 7, 5)]
WIDTHS = {1: "u8", 2: "u16", 4: "u32", 8: "v2.u32", 16: "v4.u32"}
VARIABLES = {"b16": 2, "b32": 5, "b64": 2, "f32": 3, "f64": 1}

# `in` is only read, and has an unwritten word at its end. `out` starts written. `fresh` starts unwritten,
# with one word for each thread. `salt` differs at each launch.
HEAD = """\
.version 7.8
.target sm_80
.address_size 64
.file 1 "/generated.ptx"
.func (.param .b32 result) churn(.param .b32 value, .param .b64 from) {
.reg .b32 x, y; .reg .b64 at; .reg .pred p;
ld.param.b32 x, [value]; ld.param.b64 at, [from];
and.b32 y, x, 3; setp.eq.u32 p, y, 0; @p bra done;
again: mad.lo.u32 x, x, 5, y; sub.u32 y, y, 1; setp.ne.u32 p, y, 0; @p bra again;
ld.u32 y, [at]; xor.b32 x, x, y;
done: st.param.b32 [result], x; ret;
}
.visible .entry generated(.param .u64 in_, .param .u64 out_, .param .u64 fresh_, .param .u32 salt_) {
.reg .b64 in, out, fresh;
.reg .b32 t, n, block, id, total, lane, live, victim, salt, x, y;"""
NUMBERING = """\
ld.param.u64 in, [in_]; ld.param.u64 out, [out_]; ld.param.u64 fresh, [fresh_]; ld.param.u32 salt, [salt_];
mov.u32 t, %tid.z; mov.u32 n, %ntid.z; mov.u32 block, %ctaid.z; mov.u32 total, %nctaid.z;
mov.u32 x, %ntid.y; mov.u32 y, %tid.y; mad.lo.u32 t, t, x, y; mul.lo.u32 n, n, x;
mov.u32 x, %ntid.x; mov.u32 y, %tid.x; mad.lo.u32 t, t, x, y; mul.lo.u32 n, n, x;
mov.u32 x, %nctaid.y; mov.u32 y, %ctaid.y; mad.lo.u32 block, block, x, y; mul.lo.u32 total, total, x;
mov.u32 x, %nctaid.x; mov.u32 y, %ctaid.x; mad.lo.u32 block, block, x, y; mul.lo.u32 total, total, x;
mad.lo.u32 id, block, n, t; mul.lo.u32 total, total, n; mov.u32 lane, %laneid;
sub.u32 x, t, lane; sub.u32 x, n, x; shl.b32 live, 1, x; sub.u32 live, live, 1;"""
# Launched after each generated kernel, to show what that has left for later checks.
READER = """\
.version 7.8
.target sm_80
.address_size 64
.visible .entry reader(.param .u64 from_, .param .u64 to_) {
.reg .b32 x, y, id; .reg .b64 from, to;
ld.param.u64 from, [from_]; ld.param.u64 to, [to_];
mov.u32 x, %ctaid.x; mov.u32 y, %ntid.x; mov.u32 id, %tid.x; mad.lo.u32 id, x, y, id;
mad.wide.u32 from, id, 4, from; mad.wide.u32 to, id, 4, to;
ld.global.u32 x, [from]; st.global.u32 [to], x; ret;
}
"""
FAULTS = (
    *("no barrier", "no second barrier", "no syncwarp", "no second syncwarp", "shuffle for syncwarp"),
    *("lanes overlap", "warps overlap", "blocks overlap", "plain meets atomic", "same value"),
    *("global overrun", "shared overrun", "local overrun", "misaligned"),
    *("unwritten global", "unwritten shared", "left unwritten"),
    *("mask omits caller", "mask names absent lane", "skipped barrier", "not finite", "no stream wait"),
    *("any floats", "copy not awaited", "reads too early"),
)


@dataclass(frozen=True)
class Case:
    ptx: str
    fault: str | None
    shapes: list  # a grid and a block for each launch
    out_bytes: int
    has_two_streams: bool


@dataclass(frozen=True)
class Array:
    space: str
    base: str  # a register
    size: int  # of an element


def generate(seed):
    chance = random.Random(seed)
    fault = FAULTS[seed // 2 % len(FAULTS)] if seed % 2 else None
    kernel = Kernel(chance, fault)
    ptx, shapes = kernel.text(), []
    for block in [chance.choice(BLOCKS[1:4]), *chance.sample(BLOCKS, 2)]:
        many = MAX_THREADS // prod(block)
        grid = chance.choice([(1,), (2,), (3, 2), (2, 2, 3), (many,), (many,)])
        shapes.append([(*sides, 1, 1)[:3] for sides in (grid, block)])
    return Case(ptx, fault, shapes, kernel.out_bytes, fault == "no stream wait" or chance.random() < 0.3)


def tangle(seed):
    chance = random.Random(seed)
    kernel = Tangle(chance, None)
    shapes = [[(chance.choice([1, 2, 40]), 1, 1), (chance.choice([32, 40, 64]), 1, 1)] for _ in range(60)]
    return Case(kernel.text(), "tangle", shapes, kernel.out_bytes, False)


class Writer:
    """Registers, labels and branches."""

    def __init__(self, chance):
        self.chance, self.pick = chance, chance.choice
        self.declarations, self.lines, self._numbers = [], [], count()

    def emit(self, opcode, *operands):
        self.lines.append(f"{opcode} {', '.join(map(str, operands))};")

    def register(self, kind):
        name = f"%{kind}_{next(self._numbers)}"
        self.declarations.append(f".reg .{kind} {name};")
        return name

    def new(self, opcode, *operands, kind="b32"):
        self.emit(opcode, result := self.register(kind), *operands)
        return result

    def test(self, relation, a, b):
        return self.new(f"setp.{relation}.u32", a, b, kind="pred")

    def label(self):
        return f"L{next(self._numbers)}"

    def place(self, label):
        self.lines.append(f"{label}:")

    @contextmanager
    def when(self, condition):
        self.emit(f"@!{condition} bra", end := self.label())
        yield
        self.place(end)

    @contextmanager
    def repeated(self, times):
        """At least once."""
        left = self.new("mov.u32", times)
        self.place(top := self.label())
        yield left
        self.emit("sub.u32", left, left, 1)
        self.emit(f"@{self.new('setp.gt.s32', left, 0, kind='pred')} bra", top)


class Kernel(Writer):
    """A statement takes `mask`, the lanes that reach it together. That is "live" if the whole block does."""

    def __init__(self, chance, fault):
        super().__init__(chance)
        self.fault, self.out_bytes, self.setup = fault, 0, []
        self.variables = {kind: [self.register(kind) for _ in range(n)] for kind, n in VARIABLES.items()}
        self.returns_early, self.counters = chance.random() < 0.3, None
        # Each kernel has only some kinds of statement, or one that forces threads would hide the rest.
        self.simple = [Kernel.integers, Kernel.load, *chance.sample(self.SIMPLE, 3)]

    def text(self):
        self.emit("mov.u32", "victim", self.drawn("total"))
        for kind, names in self.variables.items():
            for name in names:
                self.convert(name, kind, self.new("mad.lo.u32", "id", self.number() | 1, self.number()))
        self.local = self.array("local", 1, LOCAL_BYTES)
        for offset in range(0, LOCAL_BYTES, 16):
            self.emit("st.local.v4.u32", f"[{self.local.base}+{offset}]", self.values(16))
        with self.when(self.test("ne", "id", "victim")) if self.fault == "left unwritten" else nullcontext():
            self.store(Array("global", "fresh", 4), "id")
        start, self.lines = self.lines, []
        self.main()
        self.finish()
        lines = [*HEAD.splitlines(), " ".join(self.declarations), *NUMBERING.splitlines(), *start]
        lines += [*self.setup, *["bar.sync 0;"] * bool(self.setup), *self.lines]
        first = len(HEAD.splitlines()) + 1
        located = (f".loc 1 {first + 2 * at + 2} 1\n{line}" for at, line in enumerate(lines[first:]))
        return "\n".join([*lines[:first], *located, "ret;\n}\n"])

    def main(self):
        length = self.chance.randint(4, 7)
        fault_at, return_at = self.chance.randrange(length), self.chance.randrange(length)
        for at in range(length):
            if at == fault_at and self.fault:
                self.misbehave()
            if at == return_at and self.returns_early:
                self.leave()
            self.statement("live", depth=0)

    def finish(self):
        if self.counters:
            self.emit("bar.sync", 0)
            self.read(self.counters, self.new("and.b32", "t", 3))
        for kind, names in self.variables.items():
            for name in names:
                array = self.array("global", int(kind[1:]) // 8)
                self.emit(f"st.global.{kind}", f"[{self.address(array, 'id')}]", name)

    # Values

    def number(self):
        return self.chance.getrandbits(self.pick([2, 5, 15, 31]))

    def any(self, kind="b32"):
        return self.pick(self.variables[kind])

    def below(self, limit):
        return self.new("rem.u32", self.new("shr.u32", self.any(), self.pick([0, 3, 11])), limit)

    def drawn(self, limit):
        """The same in all threads, and another at each launch."""
        mixed = self.new("mul.lo.u32", "salt", self.chance.getrandbits(31) | 1)
        return self.new("mul.hi.u32", mixed, limit)

    def convert(self, target, kind, word):
        if kind[0] == "f":
            self.emit(f"cvt.rn.{kind}.s32", target, self.new("rem.s32", word, 1000))
            self.emit(f"mul.rn.{kind}", target, target, "0.37")
        else:
            self.emit({"b16": "cvt.u16.u32", "b32": "mov.b32", "b64": "cvt.s64.s32"}[kind], target, word)

    def mix(self, word):
        self.emit("mad.lo.u32", target := self.any(), target, 33, word)

    def condition(self):
        match self.chance.randrange(6):
            case 0:
                return self.test(self.pick(["lt", "ge", "eq"]), "t", self.pick([0, 1, 16, 32, 45]))
            case 1:
                return self.test(self.pick(["eq", "ne"]), self.new("and.b32", "id", self.pick([1, 6, 32])), 0)
            case 2:
                return self.test("ne", self.new("rem.u32", "block", 3), 1)
            case 3:
                return self.new("setp.lt.f32", self.any("f32"), self.any("f32"), kind="pred")
        return self.test(self.pick(["eq", "ne"]), self.below(self.pick([2, 3, 40])), 0)

    def predicate(self):
        return f"@{self.pick(['', '!'])}{self.condition()} " if self.chance.random() < 0.25 else ""

    def integers(self):
        for _ in range(4):
            bits, sign = self.pick([16, 32, 32, 64]), self.pick("su")
            kind, typed = f"b{bits}", f"{sign}{bits}"
            target, a, b = (self.any(kind) for _ in range(3))
            match self.chance.randrange(8):
                case 7:
                    self.emit("add.cc.u32", self.any(), self.any(), self.any())
                    self.mix(self.new(self.pick(["addc.u32", "subc.u32"]), self.any(), self.any()))
                case 0 | 1:
                    name = self.pick(["add", "sub", "mul.lo", "mul.hi", "min", "max"])
                    self.emit(f"{self.predicate()}{name}.{typed}", target, a, b)
                case 2:
                    self.emit(
                        f"{self.pick(['div', 'rem'])}.{typed}",
                        target,
                        a,
                        self.new(f"or.{kind}", b, 2, kind=kind),
                    )
                case 3:
                    self.emit(self.pick([f"shl.{kind}", f"shr.{typed}"]), target, a, self.below(70))
                case 4:
                    self.emit(
                        f"selp.{kind}", target, a, b, self.new(f"setp.lt.{typed}", a, target, kind="pred")
                    )
                case 5:
                    self.emit(f"mad.wide.{sign}32", wide := self.any("b64"), self.any(), self.any(), wide)
                    self.mix(self.new(self.pick(["popc.b64", "clz.b64", "cvt.u32.u64"]), wide))
                case 6:
                    name = self.pick(["prmt.b32", "shf.l.wrap.b32", "sad.u32", "mad.hi.s32"])
                    self.mix(self.new(name, self.any(), self.any(), self.any()))
            # Or the values would soon all be zero.
            self.emit(f"xor.{kind}", target, target, self.number() & 0x7FFF)

    def floats(self):
        """They stay finite."""
        for _ in range(3):
            kind = self.pick(["f32", "f32", "f64"])
            target, a, b = (self.any(kind) for _ in range(3))
            rounding, guard = self.pick(["rn", "rn", "rn", "rz", "rm", "rp"]), self.predicate()
            positive = self.new(f"add.rn.{kind}", self.new(f"abs.{kind}", b, kind=kind), "0.5", kind=kind)
            match self.chance.randrange(6):
                case 0:
                    self.emit(f"{guard}{self.pick(['add', 'sub', 'mul'])}.{rounding}.{kind}", target, a, b)
                case 1:
                    self.emit(f"{guard}fma.{rounding}.{kind}", target, a, b, target)
                case 2:
                    self.emit(f"{guard}div.{rounding}.{kind}", target, a, positive)
                case 3:
                    self.emit(f"{guard}{self.pick(['sqrt', 'rcp'])}.rn.{kind}", target, positive)
                case 4:
                    self.mix(self.new(f"cvt.{rounding}i.{self.pick('su')}32.{kind}", a))
                    self.convert(target, kind, self.any())
                case 5:
                    half = self.new("cvt.rn.f16.f32", self.any("f32"), kind="b16")
                    self.emit("cvt.f32.f16", self.any("f32"), self.new("add.f16", half, half, kind="b16"))
                    self.emit("sin.approx.f32", self.any("f32"), self.any("f32"))
                    for each in self.variables["f32"]:
                        self.clamp(each, "f32")
            self.clamp(target, kind)

    def clamp(self, name, kind):
        if self.fault == "any floats":
            return
        self.emit(f"min.{kind}", name, name, "999.5")
        self.emit(f"max.{kind}", name, name, "-999.5")

    # Memory

    def array(self, space, size, length=MAX_THREADS):
        if space == "global":
            offset, self.out_bytes = self.out_bytes, self.out_bytes + size * length
            return Array(space, self.new("add.u64", "out", offset, kind="b64"), size)
        name = f"{space}{self.label()}"
        self.declarations.append(f".{space} .align 16 .b8 {name}[{size * length}];")
        return Array(space, self.new("mov.u64", name, kind="b64"), size)

    @contextmanager
    def at_start(self):
        """What is written here runs in every thread, before a first barrier."""
        self.lines, self.setup = self.setup, self.lines
        yield
        self.lines, self.setup = self.setup, self.lines

    def address(self, array, index):
        return self.new("mad.wide.u32", index, array.size, array.base, kind="b64")

    def generic(self, array, index):
        return self.new(f"cvta.{array.space}.u64", self.address(array, index), kind="b64")

    def operand(self, array, index):
        if self.chance.random() < 0.25:
            return "", f"[{self.generic(array, index)}]"
        return f".{array.space}", f"[{self.address(array, index)}]"

    def values(self, size, names=None):
        names = names or [self.any() for _ in range(size // 4 or 1)]
        return f"{{{', '.join(names)}}}" if size > 4 else names[0]

    def store(self, array, index, guard=""):
        space, where = self.operand(array, index)
        self.emit(f"{guard}st{space}.{WIDTHS[array.size]}", where, self.values(array.size))

    def read(self, array, index, guard=""):
        names = [self.new("mov.u32", 1) for _ in range(array.size // 4 or 1)]
        space, where = self.operand(array, index)
        width = WIDTHS[array.size].replace("u", self.pick("su"))
        self.emit(f"{guard}ld{space}.{width}", self.values(array.size, names), where)
        for name in names:
            self.mix(name)

    def size(self):
        return self.pick([1, 2, 4, 4, 4, 8, 16])

    def own_index(self):
        """Below three times the most threads, and no other thread's."""
        return self.pick([
            lambda: "id",
            lambda: self.new("add.u32", "id", 3),
            lambda: self.new("mul.lo.u32", "id", self.pick([2, 3])),
            lambda: self.new("sub.u32", "total", "id"),
            lambda: self.new("xor.b32", "id", self.pick([1, 6, 33])),
            lambda: self.new("and.b32", self.new("mul.lo.u32", "id", 1237), MAX_THREADS - 1),
        ])()  # fmt: skip

    def load(self):
        array = Array("global", "in", size := self.size())
        index = self.pick([self.own_index, lambda: "block", lambda: "t", lambda: self.below(4096)])()
        self.read(array, self.new("and.b32", index, INPUT_BYTES // size - 1), self.predicate())

    def write(self):
        self.store(self.array("global", self.size(), 3 * MAX_THREADS), self.own_index(), self.predicate())

    def in_place(self):
        array, index = self.array("global", self.size(), 3 * MAX_THREADS), self.own_index()
        for step in (*self.chance.choices([self.read, self.store], k=2), self.read, self.store):
            step(array, index, self.predicate())

    def use_local(self):
        for step in (self.store, self.read):
            step(Array("local", self.local.base, size := self.size()), self.below(LOCAL_BYTES // size))

    def any_space(self):
        """One instruction, whose lanes point into all three spaces."""
        shared = self.array("shared", 4, MAX_BLOCK)
        pointer = self.generic(self.array("global", 4), "id")
        for other in (
            self.generic(shared, "t"),
            self.generic(Array("local", self.local.base, 4), self.below(16)),
        ):
            self.emit("selp.b64", pointer, pointer, other, self.condition())
        self.emit("st.u32", f"[{pointer}]", self.any())
        self.mix(self.new("ld.u32", f"[{pointer}]"))

    def call(self):
        pointer, result = self.generic(Array("global", "in", 4), self.below(4096)), self.register("b32")
        self.lines.append(
            f"{{ .param .b32 a; .param .b64 b; .param .b32 r; st.param.b32 [a], {self.any()}; "
            f"st.param.b64 [b], {pointer}; call (r), churn, (a, b); ld.param.b32 {result}, [r]; }}"
        )
        self.mix(result)

    def atomic(self):
        names = ["add.u32", "add.u32", "add.f32", "add.f32", "add.f64", "add.u64", "min.s32", "max.u32"]
        name = self.pick([*names, "or.b32", "xor.b32", "inc.u32", "exch.b32", "cas.b32"])
        kind = name[-3:] if name[-3] == "f" else f"b{name[-2:]}"
        if kind == "b32" and self.chance.random() < 0.5:
            array, index = self.shared_counters(), self.below(4)
        else:
            array = self.array("global", int(kind[1:]) // 8)
            index = self.pick([lambda: 0, lambda: "block", lambda: "id", lambda: self.below(50)])()
        space, where = self.operand(array, self.new("mov.u32", index))
        operands = [self.any(kind) for _ in range(1 + name.startswith("cas"))]
        if name[:3] not in ("exc", "cas") and self.chance.random() < 0.3:
            self.emit(f"{self.predicate()}red{space}.{name}", where, *operands)
            return
        old = self.new(f"atom{space}.{name}", where, *operands, kind=kind)
        if self.chance.random() < 0.4:
            self.emit(f"mov.{kind}", target := self.any(kind), old)
            if kind[0] == "f":
                self.clamp(target, kind)

    def shared_counters(self):
        if not self.counters:
            with self.at_start():
                self.counters = self.array("shared", 4, 4)
                self.store(self.counters, "t", f"@{self.test('lt', 't', 4)} ")
        return self.counters

    SIMPLE = (floats, floats, write, in_place, use_local, any_space, call, atomic)

    # Threads together

    def slots(self, space):
        """An array with an element for each thread of this block."""
        size = self.size()
        if space == "global":
            return Array(space, self.address(self.array(space, size), self.new("sub.u32", "id", "t")), size)
        if not self.returns_early:
            return self.array(space, size, MAX_BLOCK)
        with self.at_start():
            self.store(array := self.array(space, size, MAX_BLOCK), "t")
        return array

    def partner_in(self, mask):
        lane = self.pick([
            lambda: self.new("xor.b32", "lane", self.pick([1, 4, 16])),
            lambda: self.new("and.b32", self.new("add.u32", "lane", 1), 31),
            lambda: self.new("bfind.u32", mask),
            lambda: self.below(32),
        ])()  # fmt: skip
        is_there = self.test("ne", self.new("bfe.u32", mask, lane, 1), 0)
        return self.new("selp.b32", lane, "lane", is_there)

    def swap_in_block(self, skipped=None):
        array = self.slots(self.pick(["shared", "shared", "global"]))
        self.store(array, "t")
        if skipped != 0:
            self.emit("bar.sync", 0)
        offset = self.pick([1, 32, 37]) if skipped is not None else self.pick([1, 32, self.any()])
        self.read(
            array, self.new("rem.u32", self.new("add.u32", self.pick(["t", "t", "block"]), offset), "n")
        )
        if skipped != 1:
            self.emit("bar.sync", 0)

    def swap_in_warp(self, mask, skipped=None):
        array = self.slots(self.pick(["shared", "shared", "global"]))
        self.store(array, "t")
        if skipped != 0:
            self.emit("bar.warp.sync", mask)
        elif self.fault == "shuffle for syncwarp":
            self.shuffle(mask)
        self.read(array, self.new("add.u32", self.new("sub.u32", "t", "lane"), self.partner_in(mask)))
        if skipped != 1:
            self.emit("bar.warp.sync", mask)

    def tree(self):
        array = self.slots("shared")
        self.store(array, "t")
        self.emit("bar.sync", 0)
        with self.repeated(9) as left:
            step = self.new("shl.b32", 1, self.new("sub.u32", left, 1))
            other = self.new("add.u32", "t", step)
            with self.when(self.test("lt", "t", step)), self.when(self.test("lt", other, "n")):
                self.read(array, other)
                self.store(array, "t")
            self.emit("bar.sync", 0)
        self.read(array, self.new("mov.u32", 0))
        self.mix(self.new("bar.red.popc.u32", 0, self.condition()))

    def copy_async(self, waits=True):
        size = self.pick([4, 8, 16])
        array, source = self.array("shared", size, MAX_BLOCK), Array("global", "in", size)
        places = (f"[{self.address(*each)}]" for each in ((array, "t"), (source, self.pick(["t", "id"]))))
        self.emit("cp.async.ca.shared.global", *places, size, self.new("selp.b32", size, 0, self.condition()))
        self.emit("cp.async.commit_group")
        self.emit("cp.async.wait_group", int(not waits))
        self.read(array, "t")

    def multiply_matrices(self, mask):
        rows = self.array("shared", 16, MAX_BLOCK)
        a, b = [self.register("b32") for _ in range(4)], [self.any(), self.any()]
        d = [self.register("b32") for _ in range(4)]
        with self.when(self.test("eq", mask, 0xFFFFFFFF)):
            self.store(rows, "t")
            self.emit("bar.warp.sync", -1)
            where = self.address(rows, self.new("xor.b32", "t", self.pick([0, 5])))
            self.emit(
                f"ldmatrix.sync.aligned.m8n8.x4{self.pick(['', '.trans'])}.shared.b16",
                self.values(16, a),
                f"[{where}]",
            )
            self.emit("bar.warp.sync", -1)
            fragments = (self.values(16, each) for each in (d, a, b, None))
            self.emit("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32", *fragments)
            for each in d:
                self.mix(each)

    def shuffle(self, mask):
        self.mix(self.new("shfl.sync.idx.b32", self.any(), self.partner_in(mask), 31, mask))

    def shuffle_whole_warp(self, mask):
        mode, width = self.pick(["up", "down", "bfly", "idx"]), self.pick([32, 32, 8])
        bounds = (32 - width) << 8 | (0 if mode == "up" else 31)
        with self.when(self.test("eq", mask, 0xFFFFFFFF)):
            value, valid = self.register("b32"), self.register("pred")
            self.emit(
                f"shfl.sync.{mode}.b32", f"{value}|{valid}", self.any(), self.pick([1, 2, 7]), bounds, -1
            )
            self.mix(self.new("selp.b32", value, 5, valid))

    def vote(self, mask):
        match self.chance.randrange(5):
            case 4:
                self.mix(self.new("activemask.b32"))
            case 0:
                self.mix(self.ballot(self.condition(), mask))
            case 1:
                agreed = self.new(
                    f"vote.sync.{self.pick(['all', 'any', 'uni'])}.pred", self.condition(), mask, kind="pred"
                )
                self.mix(self.new("selp.b32", 3, 8, agreed))
            case 2:
                self.mix(self.new("match.any.sync.b32", self.below(3), mask))
            case 3:
                self.mix(
                    self.new(f"redux.sync.{self.pick(['add.u32', 'min.s32', 'xor.b32'])}", self.any(), mask)
                )

    def ballot(self, condition, mask):
        """Without a mask there is none, and so no later statement that needs one."""
        return mask and self.new("vote.sync.ballot.b32", condition, mask)

    # Control

    def statement(self, mask, depth):
        sort = self.chance.random()
        if sort < 0.35 and depth < 2:
            return self.pick([self.branch, self.branch, self.loop, self.uniform_loop])(mask, depth + 1)
        if sort < 0.5 and mask == "live":
            return self.pick([self.swap_in_block, self.swap_in_block, self.tree, self.copy_async])()
        if sort < 0.65 and mask:
            together = [
                self.shuffle,
                self.shuffle_whole_warp,
                self.vote,
                self.swap_in_warp,
                self.multiply_matrices,
            ]
            return self.pick(together)(mask)
        return self.pick(self.simple)(self)

    def body(self, mask, depth):
        for _ in range(self.chance.randint(1, 2)):
            self.statement(mask, depth)

    def branch(self, mask, depth):
        condition, end = self.condition(), self.label()
        mask = self.pick([mask, mask, None])
        taken = self.ballot(condition, mask)
        with self.when(condition):
            self.body(taken, depth)
            self.emit("bra", end)
        if self.pick([True, False]):
            self.body(mask and self.new("xor.b32", mask, taken), depth)
        self.place(end)

    def loop(self, mask, depth):
        """Each lane leaves it in its own time."""
        mask, end = self.pick([mask and self.new("mov.b32", mask), None]), self.label()
        with self.repeated(4) as left:
            stays = self.pick(
                [self.condition, lambda: self.test("gt", left, self.new("and.b32", "lane", 3))]
            )()
            if mask:
                self.emit("mov.b32", mask, self.ballot(stays, mask))
            self.emit(f"@!{stays} bra", end)
            self.body(mask, depth)
        self.place(end)

    def uniform_loop(self, mask, depth):
        with self.repeated(self.pick([2, self.new("and.b32", "block", 3)])):
            self.body(mask, depth)

    def leave(self):
        leaves = self.condition()
        self.emit("xor.b32", "x", "live", self.ballot(leaves, "live"))
        self.emit("mov.b32", "live", "x")
        with self.when(leaves):
            self.write()
            self.lines.append("ret;")

    # Faults. Most are in one thread of the whole grid.

    def misbehave(self):
        is_victim = self.test("eq", "id", "victim")
        match self.fault:
            case "no barrier":
                self.swap_in_block(skipped=0)
            case "no second barrier":
                with self.repeated(2):
                    self.swap_in_block(skipped=1)
            case "no syncwarp" | "shuffle for syncwarp":
                self.swap_in_warp("live", skipped=0)
            case "no second syncwarp":
                with self.repeated(2):
                    self.swap_in_warp("live", skipped=1)
            case "lanes overlap" | "warps overlap" | "blocks overlap" | "plain meets atomic":
                self.overlap(is_victim)
            case "same value":
                self.emit("st.global.u32", f"[{self.address(self.array('global', 4), 'block')}]", "n")
            case "mask omits caller":
                without = self.new("and.b32", "live", self.new("not.b32", self.new("shl.b32", 1, "lane")))
                self.pick([self.shuffle, self.vote])(self.new("selp.b32", without, "live", is_victim))
            case "mask names absent lane":
                with self.when(self.test("ne", "id", "victim")):
                    self.pick([self.shuffle, self.vote, self.swap_in_warp])("live")
                self.swap_in_block()
            case "skipped barrier":
                with self.when(self.test("ne", "id", "victim")):
                    self.emit("bar.sync", 0)
                self.write()
            case "not finite":
                zero = self.new("selp.f32", "0.0", "1.0", is_victim, kind="f32")
                self.emit("div.rn.f32", self.any("f32"), self.pick([zero, "1.0"]), zero)
            case "any floats":
                for kind in ("f32", "f64"):
                    for name in self.variables[kind]:
                        where = self.address(Array("global", "in", 8), self.below(4096))
                        self.emit(f"ld.global.{kind}", name, f"[{where}]")
                self.floats(), self.floats(), self.atomic()
            case "copy not awaited":
                self.copy_async(waits=False)
            case "reads too early":
                array = self.array("shared", self.size(), MAX_BLOCK)
                self.read(array, "t", f"@{is_victim} ")
                self.store(array, "t")
            case "left unwritten" | "no stream wait":
                pass
            case _:
                self.stray(is_victim)

    def overlap(self, is_victim):
        """The victim uses one byte of another thread's element."""
        distance = {"warps overlap": 32, "blocks overlap": "n"}.get(self.fault, 1)
        if self.fault != "blocks overlap" and self.pick([True, False]):
            array, own, limit = self.slots("shared"), "t", "n"
        else:
            array, own, limit = self.array("global", self.size()), "id", "total"
        other = self.address(array, self.new("rem.u32", self.new("add.u32", own, distance), limit))
        byte = Array(array.space, other, 1), self.new("mov.u32", self.chance.randrange(array.size))
        owners, victims = self.pick(
            [(self.store, self.store), (self.store, self.read), (self.read, self.store)]
        )
        if self.fault == "plain meets atomic":
            words = self.array("global", 4)
            array, own, byte = words, self.below(3), (words, self.new("mov.u32", 1))

            def owners(array, index):
                self.emit("red.global.add.u32", f"[{self.address(array, index)}]", 1)

        steps = [lambda: owners(array, own), lambda: victims(*byte, f"@{is_victim} ")]
        for step in self.chance.sample(steps, 2):
            step()

    def stray(self, is_victim):
        """The victim's element is one that it may not use."""
        use = self.pick([self.read, self.store])
        match self.fault:
            case "global overrun":
                array, own, wrong = Array("global", "fresh", 4), "id", self.pick(["total", "total", 1 << 28])
            case "shared overrun":
                array, own, wrong = self.array("shared", self.size(), MAX_BLOCK), "t", MAX_BLOCK
                self.store(array, own)
            case "local overrun":
                array, own, wrong = Array("local", self.local.base, 4), 3, LOCAL_BYTES // 4
            case "misaligned":
                base = self.address(Array("global", "fresh", 1), self.new("selp.b32", 2, 0, is_victim))
                array, own, wrong = Array("global", base, 4), "id", 0
            case "unwritten shared":
                array, own, wrong, use = self.array("shared", self.size(), MAX_BLOCK + 1), "t", "n", self.read
                self.store(array, own)
            case "unwritten global":
                array, own, wrong, use = Array("global", "in", 4), "id", INPUT_BYTES // 4, self.read
        use(array, self.new("selp.b32", wrong, own, is_victim))


class Tangle(Kernel):
    """A few threads use a few bytes, with little order. Who and where varies, so only some launches race."""

    def main(self):
        space, length = self.pick(["shared", "global"]), self.pick([32, 128, 512])
        with self.at_start():
            words = self.array(space, 4, length // 4)
            if space == "shared":
                with self.repeated(4) as left:
                    index = self.new("mad.lo.u32", self.new("sub.u32", left, 1), 32, "t")
                    with self.when(self.test("lt", "t", 32)):
                        self.store(words, index, f"@{self.test('lt', index, length // 4)} ")
        sizes = self.pick([[4], [4], [4, 8, 16], list(WIDTHS)])
        with self.repeated(self.drawn(3)) if self.pick([True, False]) else nullcontext():
            for _ in range(self.chance.randint(2, 5)):
                self.use(Array(space, words.base, size := self.pick(sizes)), length // size)
                with (
                    self.when(self.test("ne", self.drawn(4), 0))
                    if self.pick([True, False])
                    else nullcontext()
                ):
                    self.wait()

    def one_of(self, *numbers):
        return self.new(
            "bfe.u64",
            int.from_bytes(bytes(numbers)),
            self.new("mul.lo.u32", self.drawn(len(numbers)), 8),
            8,
            kind="b64",
        )

    def use(self, array, length):
        first, count, stride = (
            self.new("cvt.u32.u64", self.one_of(*each))
            for each in ((0, 0, 0, 1, 16, 32), (0, 1, 1, 1, 2, 8, 32, 255), (1, 1, 1, 1, 0, 2))
        )
        index = self.new("rem.u32", self.new("mad.lo.u32", "t", stride, self.drawn(3)), length)
        block = self.new("shr.u32", self.drawn(5), 2) if array.space == "global" else "block"
        with self.when(self.test("eq", "block", block)):
            guard = f"@{self.test('lt', self.new('sub.u32', 't', first), count)} "
            where = f"[{self.address(array, index)}]"
            match self.chance.randrange(10 if array.size == 4 else 6):
                case 6 | 7:
                    self.emit(
                        f"{guard}red.{array.space}.{self.pick(['add', 'add', 'max'])}.u32", where, self.any()
                    )
                case 8:
                    self.emit(f"{guard}st.volatile.{array.space}.u32", where, self.any())
                case 9:
                    self.emit(f"{guard}ld.volatile.{array.space}.u32", self.any(), where)
                case number:
                    (self.read if number % 2 else self.store)(array, index, guard)

    def wait(self):
        match self.chance.randrange(9):
            case 0 | 1 | 2:
                self.emit("bar.sync", 0)
            case 3 | 4:
                self.emit("bar.warp.sync", "live")
            case 5:
                self.pick([self.shuffle, self.vote])("live")
            case 6:
                half = self.new("selp.b32", 0xFFFF, 0xFFFF0000, self.test("lt", "lane", 16))
                self.emit("bar.warp.sync", self.new("and.b32", half, "live"))
            case 7:
                leaves = self.test("eq", "t", self.drawn(4))
                self.emit("xor.b32", "x", "live", self.ballot(leaves, "live"))
                self.emit("mov.b32", "live", "x")
                self.emit(f"@{leaves} ret")
            case 8:
                self.emit("membar.gl")


if __name__ == "__main__":
    case = (tangle if "tangle" in sys.argv else generate)(int(sys.argv[-1]))
    print(f"{case.ptx}// {case.fault or 'sound'}; grids and blocks: {case.shapes}")
