"""PTX is read alike however it is laid out, refused in one line if damaged, and never becomes C."""

import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
from fuzzing import CHANCE, ODDITIES, mutated, pumped, watchdog
from hypothesis import strategies as st
from support import TESTS

from kbisect.code.ptx.module import Module
from kbisect.code.ptx.program import Program, stable_name
from kbisect.devices.cpu.translate import op
from kbisect.devices.cpu.translate.kernel import translate
from kbisect.support.errors import CannotJudge

HEADER = ".version 7.8\n.target sm_80\n.address_size 64\n"
# What nvcc's larger output holds only here and there.
DENSE = (
    HEADER
    + """\
.global .align 4 .u32 counter = 5;
.const .align 4 .f32 weights[2] = {0f3F800000, 2.5};
.extern .func (.param .b32 status) vprintf(.param .b64 format, .param .b64 values);
.func (.param .b32 result) twice(.param .b32 x) {
  .reg .b32 %r<3>;
  ld.param.u32 %r1, [x];
  shl.b32 %r2, %r1, 1;
  st.param.b32 [result+0], %r2;
  ret;
}
.global .align 8 .u64 pointers[2] = {generic(counter)+4, twice};
.visible .entry dense(.param .u64 out) .maxntid 64, 2, 1 {
  .reg .b32 %r<5>; .reg .b64 %rd<4>; .reg .pred p;
  .shared .align 4 .b8 box[64];
  .local .align 4 .b8 depot[8];
  .loc 1 3 1
  ld.param.u64 %rd1, [out];
  mov.u32 %r1, %tid.x;
  mov.u64 %rd2, twice;
  mov.u64 %rd3, depot;
  table: .branchtargets again, last;
  brx.idx %r1, table;
again:
  .pragma "nounroll";
  .loc 1 9 2, function_name $L__info_string0, inlined_at 1 3 1
  ld.volatile.shared.u32 %r2, [box+4];
  atom.global.cas.b32 %r3, [counter], %r2, 1;
  shfl.sync.up.b32 %r4|p, %r3, 1, 0, -1;
  @!p bra again;
  { .param .b32 a; .param .b32 b;
    st.param.b32 [a], %r4;
    call.uni (b), twice, (a);
    shape: .callprototype (.param .b32 _) _ (.param .b32 _);
    call (b), %rd2, (a), shape;
    ld.param.b32 %r4, [b];
  }
last:
  st.global.v2.u32 [%rd1+-8], {%r4, %r2};
  ret;
}
.file 1 "/src/k.cu"
.section .debug_str {
$L__info_string0:
.b8 102,0
}
"""
)
GAPS = (" ", "\t", "\n", "\r\n", "/**/", '/* ; } "\n.target sm_52\n.file 1 "x" */', '// { " /* .file 1 "y"\n')
PAYLOADS = ["PAYLOAD", "PAYLOAD()", "*PAYLOAD", '"PAYLOAD"', "PAYLOAD,again", "0PAYLOAD", "\n#PAYLOAD\n"]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ptx")
    sources = [TESTS / f"device/programs/{name}.cu" for name in ("language", "groups", "matrices")]
    subprocess.run(
        ["nvcc", "-std=c++17", "-lineinfo", "-arch=sm_80", "-ptx", *sources], cwd=folder, check=True
    )
    return [path.read_text() for path in sorted(folder.glob("*.ptx"))]


def translations(text):
    program = Program([module := Module(text)])
    for each in program.variables:
        program.contents(*each)
    return [translate(program, each) for each in module.functions.values() if each.is_kernel]


def meaning(text):
    program = Program([module := Module(text)])
    kernels = [
        (
            each.traced_code,
            each.unsupported,
            each.function.max_threads,
            [site.instruction.frames for site in each.sites],
        )
        for each in translations(text)
    ]
    return module.architecture, module.files, [program.contents(*each) for each in program.variables], kernels


def respaced(text, chance):
    def spaced(found):
        if found[1]:
            return found[1]
        return chance.choice(GAPS) + (found[2] + chance.choice(GAPS) if found[2] else "")

    return re.sub(r'(".*?")|//.*\n|\s+|([,;()\[\]{}+|=])', spaced, text)


def kernel(body, above=""):
    return f"{HEADER}{above}\n.entry k() {{ .reg .b32 %r<3>; .reg .f32 f; .reg .pred p;\n{body}\n}}"


def assert_is_only_data(text):
    with suppress(CannotJudge):
        for each in translations(text):
            # The names that a function declares are spelt afresh, with a prefix and their scope's number.
            code = re.sub(r"\bj?[rn]\w+_\d+\b", "", each.code + each.traced_code, flags=re.A)
            assert "PAYLOAD" not in code
            assert code.isascii()
            assert not re.search(r"""["'\\#]|/[/*]""", re.sub(r'#include "scalar.h"|#define', "", code))


def test_dense_sample_is_ptx_however_it_is_spaced(tmp_path):
    for text in (DENSE, respaced(DENSE, Random(1))):
        (tmp_path / "k.ptx").write_text(text)
        subprocess.run(["nvcc", "-arch=sm_80", "-cubin", "k.ptx"], cwd=tmp_path, check=True)
    assert translations(DENSE)[0].unsupported == {}


def test_white_space_and_comments_change_nothing(fuzz, texts):
    wanted = {text: meaning(text) for text in (DENSE, *texts)}

    @fuzz(8, st.sampled_from(range(len(wanted))), CHANCE)
    def holds(number, chance):
        text = list(wanted)[number]
        assert meaning(respaced(text, chance)) == wanted[text]


def test_damaged_ptx_is_refused_or_stays_data(fuzz, texts):
    @fuzz(400, CHANCE)
    def holds(chance):
        text = chance.choice(texts) if chance.random() < 0.05 else DENSE
        assert_is_only_data(mutated(text, chance, ODDITIES + PAYLOADS * 3))


def test_no_word_of_ptx_becomes_code():
    for word in re.finditer(r"[\w%$]+", DENSE):
        for payload in PAYLOADS[1:5:3]:
            assert_is_only_data(DENSE[: word.start()] + payload + DENSE[word.end() :])


def test_any_instruction_is_translated_or_refused(fuzz):
    sources = "".join(path.read_text() for path in Path(op.__file__).parent.glob("*.py"))
    modifiers = sorted({*re.findall(r'"([a-z][\w:]*)"', sources), "m16n8k8"})
    types = ["pred", "b4", "u8", "s16", "b32", "s32", "u64", "b128", "f16x2", "bf16", "tf32", "f32", "f64"]
    operands = ["%r1", "f", "p", "_", "1", "1e99", "0f00", "[%r1]", "[k]", "{}", "{f,f}", "(f)", "%r1|p", "k"]

    @fuzz(40, CHANCE)
    def holds(chance):
        def some(words, most):
            return chance.choices(words, k=chance.randint(0, most))

        for opcode in sorted({opcode for opcode, _ in op.HANDLERS}):
            mnemonic = ".".join([opcode, *some(modifiers, 1), *some(types, 3)])
            assert_is_only_data(kernel(f"{mnemonic} {', '.join(some(operands + PAYLOADS, 5))};"))


def test_repetition_does_not_blow_up(fuzz):
    @fuzz(25, CHANCE)
    def holds(chance):
        assert_is_only_data(pumped(DENSE, chance, 100_000))


@pytest.mark.parametrize(
    "body", ["ld.param.u32 %r1, [PAYLOAD()];", "st.param.u32 [PAYLOAD()], 1;", "on: bra *PAYLOAD(), on;"]
)
def test_undeclared_name_is_not_spelt_in_c(body):
    assert_is_only_data(kernel(body))


@pytest.mark.parametrize("stretch", ["/* ", '\\"', "\n", "x", "x ", "9", "(", "[", "{", ".func(", "x+"])
def test_unclosed_repetition_ends(stretch):
    for text in (HEADER + stretch * 300_000, kernel(stretch * 300_000), kernel(f"mov {stretch * 300_000};")):
        with watchdog(), suppress(CannotJudge):
            translations(text)


def test_name_with_many_hashes():
    assert stable_name("10_INTERNAL_" * 5000) == "?" * 5000


@pytest.mark.parametrize(
    "text",
    [
        kernel("ret;")[:-1],
        kernel("ret"),
        kernel("bra nowhere;"),
        kernel("@nothing trap;"),
        kernel("ret;", ".global .u32 small[1] = {1, 2};"),
    ],
    ids=["cut short", "no semicolon", "no such label", "no such guard", "more values than room"],
)
def test_malformed_ptx_is_refused(text):
    with pytest.raises(CannotJudge, match="PTX cannot be read"):
        translations(text)


@pytest.mark.parametrize(
    "instruction",
    [
        "add.u32 %r1, %r2",
        "mov.u32 %r1, %r2+4",
        "mov.b32 %r1, {}",
        "cp.async.ca.shared.global [%r1], [%r2], 64",
    ],
)
def test_unknown_form_stops_only_the_thread_that_gets_there(instruction):
    assert translations(kernel(f"@p {instruction};"))[0].unsupported


def test_float_without_a_point():
    assert meaning(kernel("mov.f32 f, 1e3;")) == meaning(kernel("mov.f32 f, 0f447A0000;"))


def test_file_name_with_quotes_and_escapes(tmp_path):
    (file := tmp_path / 'a "b" \u00e9\\;{.cu').write_text("__global__ void k(int* out) { *out = 1; }")
    (tmp_path / "k.cu").write_text(f"#line 1 {json.dumps(str(file), ensure_ascii=False)}\n{file.read_text()}")
    subprocess.run(["nvcc", "-lineinfo", "-ptx", "k.cu"], cwd=tmp_path, check=True)
    assert Module((tmp_path / "k.ptx").read_text()).files == {1: str(file)}
