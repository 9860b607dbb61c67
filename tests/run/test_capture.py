"""Every way in which a test can fail gives its place and its values."""

import os
import subprocess
from types import SimpleNamespace

import pytest
from samples import ASSERTS, HEADERS, RACY, WRONG, host_test, one_file
from support import answer

from kbisect.code.toolkit import find_toolkit
from kbisect.harness.log import collecting
from kbisect.harness.native.capture import describe
from kbisect.harness.native.check import check_at
from kbisect.harness.native.stops import Debuggee, Traps, debugging
from kbisect.model import Frame

GOT = "  int got = first_of_reversed();\n"
GTEST = "#include <gtest/gtest.h>\nint first_of_reversed();\nTEST(A, Passes) { EXPECT_EQ(1, 1); }\n"

STYLES = {
    "prints FAIL and exits 0": host_test(
        GOT + '  puts("0 FAILED so far");\n  if (got != 63) printf("FAIL: %d\\n", got);  // HERE'
    ),
    "complains, then gives a verdict": host_test(
        GOT
        + (
            "  if (got != 63)\n"
            '    printf("bad value, expected 63\\n");  // HERE\n'
            '  puts(got == 63 ? "PASS" : "FAIL");\n'
            "  return got != 63;"
        )
    ),
    "streams and returns": host_test(
        GOT
        + '  if (got != 63) {\n    std::cerr << "oops " << got << std::endl;  // HERE\n    return 2;\n  }',
        "#include <iostream>",
    ),
    "caught exception": host_test(
        "  try { throw 1; } catch (int) {}\n  try {\n"
        + GOT
        + '    if (got != 63) throw std::runtime_error("no");  // HERE\n'
        "  } catch (const std::exception& e) {\n"
        '    fprintf(stderr, "error: %s\\n", e.what());\n'
        "    return 1;\n"
        "  }"
    ),
    "the first of several": host_test(GOT + '  if (got != 63) puts("FAILED");  // HERE\n  assert(got == 0);'),
    "says where it is wrong and exits 0": host_test(
        GOT
        + (
            '  puts("max error at 3 is fine");\n'
            '  if (got != 63) printf("Mismatch at 0: %d\\n", got), exit(0);  // HERE'
        )
    ),
    "glog": host_test(GOT + "  CHECK_EQ(got, 63);  // HERE", "#include <glog/logging.h>"),
    "gtest": GTEST
    + "TEST(A, Fails) {\n  EXPECT_GT(first_of_reversed(), 62);  // HERE\n  EXPECT_TRUE(false);\n}\n",
    "gtest exception": HEADERS
    + GTEST
    + "TEST(A, Throws) {\n"
    + GOT
    + '  if (got != 63) throw std::logic_error("no");  // HERE\n}\n',
}


@pytest.mark.parametrize("style", STYLES)
def test_check_is_found_with_its_value(project, style):
    libraries = "-lgtest_main -lgtest" if "gtest" in style else "-lglog" * ("glog" in style)
    report = project.with_make({"lib.cu": WRONG, "app_test.cc": STYLES[style]}, libraries).run("app_test")
    failure = report["failure"]
    assert (failure["file"], failure["line"]) == ("app_test.cc", project.line_of("app_test.cc", "HERE"))
    assert 7 in failure["values"].values()
    assert answer(report) == ("diagnosed", "logic", "reverse")
    assert failure["test_case"] == ({"gtest": "A.Fails", "gtest exception": "A.Throws"}.get(style))


def test_value_that_cannot_be_read_is_absent_with_a_reason(project):
    report = project.with_make(
        {"lib.cu": WRONG, "app_test.cc": host_test("  assert(first_of_reversed() == 63);")}
    ).run("app_test")
    assert report["failure"]["values"] == {}
    assert "call" in report["failure"]["unreadable"]["first_of_reversed()"]
    assert answer(report) == ("diagnosed", "logic", "reverse")


def test_wrapper_script_is_seen_through(project):
    needs_setting = ASSERTS.replace("  int got", '  if (!getenv("MODE")) return 0;\n  int got')
    project.with_make(
        {
            "lib.cu": RACY,
            "app_test.cc": needs_setting,
            "check.sh": '#!/bin/sh\ndate >/dev/null\nMODE="a b" ./app_test || exit 4\n',
        }
    )
    report = project.run("--build", "make app_test", project.shell("chmod +x check.sh") or "check.sh")
    assert answer(report) == ("fixed", "race", "reverse")
    assert report["failure"]["expression"] == "assert(got == 63)"


def test_arguments_reach_the_test_as_they_are(project):
    odd = ["a b", "$(touch owned)", "'\"\\", "line\nbreak", "", "=====", "é"]
    text = ASSERTS.replace("main()", "main(int count, char** words)").replace(
        "  int got", "  if (count != 8 || words[4][4] != 10) return 0;\n  puts(words[6]);\n  int got"
    )
    report = project.with_make({"lib.cu": WRONG, "app_test.cc": text}).run("app_test", "--", *odd)
    assert report["failure"]["values"] == {"got": 7}
    assert not (project.root / "owned").exists()


def test_signal_in_host_code(project):
    text = host_test(GOT + "  volatile int* volatile nowhere = nullptr;\n  *nowhere = got;  // HERE")
    report = project.with_make({"lib.cu": WRONG, "app_test.cc": text}).run("app_test")
    assert answer(report) == ("diagnosed", "host", None)
    assert (report["failure"]["kind"], report["failure"]["line"]) == (
        "signal",
        project.line_of("app_test.cc", "HERE"),
    )


def test_hang_in_host_code_gives_the_stack_at_the_time_out(project):
    text = host_test("  volatile int got = first_of_reversed();\n  while (got != 63) {}  // HERE")
    report = project.with_make({"lib.cu": WRONG, "app_test.cc": text}).run("--timeout", "2", "app_test")
    assert answer(report) == ("diagnosed", "hang", None)
    assert report["failure"]["line"] == project.line_of("app_test.cc", "HERE")


def test_merely_slow_is_no_hang(project):
    text = host_test("  for (volatile long i = first_of_reversed(); i < 1L << 50; i++) {}")
    done = project.with_make({"lib.cu": WRONG, "app_test.cc": text}).kbisect(
        "run", "--device", "cpu", "--timeout", "1", "app_test"
    )
    assert done.returncode == 125
    assert "still making progress" in done.stderr


def test_device_assert_explains_the_errors_after_it(project):
    kernels = (
        "__global__ void picky(int* in) { assert(in[threadIdx.x] < 9); }\n"
        "__global__ void later(int* out) { *out = 1; }"
    )
    text = one_file(
        kernels, "picky<<<1, 32>>>(in); later<<<1, 1>>>(out);", "assert(cudaGetLastError() == cudaSuccess);"
    )
    report = project.with_make({"app_test.cu": text}).run("app_test")
    assert answer(report) == ("diagnosed", "logic", "picky")
    assert "thread 9 fails assert(in[threadIdx.x] < 9)" in report["kernels"][0]["evidence"][0]


@pytest.mark.parametrize(
    "text",
    [
        GTEST.replace("EXPECT_EQ(1, 1)", "GTEST_SKIP()"),
        host_test(
            '  if (!getenv("USE_GPU")) return puts("no GPU: skipping") < 0;\n'
            "  assert(first_of_reversed() == 63);"
        ),
    ],
    ids=["all skipped", "the GPU half never ran"],
)
def test_success_that_checked_nothing(project, text):
    report = project.with_make(
        {"lib.cu": WRONG, "app_test.cc": text}, "-lgtest_main -lgtest" * ("gtest" in text)
    ).run("app_test")
    assert answer(report) == ("diagnosed", "unchecked", None)


@pytest.mark.parametrize(
    ("text", "ordinal"),
    [
        ("void f() {\n assert(ok); HERE\n assert(ok);\n}", 0),
        ("void f() {\n assert(ok);\n assert(ok); HERE\n}", 1),
        ("void f() {\n assert( ok /* still */\n );\n\n // assert(ok);\n assert (ok); HERE\n}", 1),
        ('void f() {\n assert(!ok);\n puts("assert(ok)");\n assert(ok); HERE\n}', 0),
        ("void g() { assert(ok); }\nvoid f() {\n assert(ok); HERE\n}", 0),
        ("void f() {\n assert(ok);\n for (;;) { assert(ok); }\n if (a) {\n assert(ok); HERE\n }\n}", 2),
        ("void f() {\n run([] { assert(ok); });\n run([] {\n assert(ok); HERE\n });\n}", 1),
        ("void f() {\n bad = g();\n if (bad) abort(); HERE\n}", 0),
        ("void f() {\n if (bad) abort();\n bad = g();\n if (bad)\n abort(); HERE\n}", 1),
        ('TEST_CASE("a") { CHECK(ok); }\nTEST_CASE("b") {\n CHECK(ok);\n CHECK(ok); HERE\n}', 1),
    ],
)
def test_equal_checks_of_a_function_are_counted(tmp_path, text, ordinal):
    (file := tmp_path / "test.cc").write_text(text.replace("HERE", ""))
    line = text[: text.index("HERE")].count("\n") + 1
    assert check_at(Frame("f", str(file), line)).ordinal == ordinal


TWO_CHECKS = """\
#include <cassert>
#include <chrono>
namespace tests {
template <class Real> static void walk(int wrong) {
  long started = std::chrono::steady_clock::now().time_since_epoch().count();
  volatile int num_states = 4, got[4] = {};
  for (int state = 0; state < num_states; state++) {
    got[state] = state == 2 && wrong == 1;
    assert(got[state] == 0);
    got[state] = state == 2 && wrong == 2;
    assert(got[state] == 0);
  }
  assert(started);
}
}
int main(int, char** words) { tests::walk<float>(words[1][0] - '0'); }
"""


def compiled(folder, text, level):
    (source := folder / f"test{level}.cc").write_text(text)
    subprocess.run(["g++", "-g", level, source, "-o", source.with_suffix("")], check=True)
    return source.with_suffix("")


def caught(program, argument):
    no_device = SimpleNamespace(overhead=0, own_faults=())
    command, environment = [str(program), argument], dict(os.environ)
    with collecting() as log, debugging(command, program.parent, environment, log) as gdb:
        debuggee = Debuggee(gdb, no_device, log, Traps(), is_rank=False)
        return describe(debuggee, debuggee.advance(60), None, find_toolkit(), ())


def test_failure_is_the_same_after_a_rebuild_and_differs_from_an_equal_check(tmp_path):
    plain = compiled(tmp_path, TWO_CHECKS, "-O0")
    moved = compiled(tmp_path, TWO_CHECKS.replace("    assert", "\n    // Moved.\n    assert"), "-O2")
    failures = [caught(plain, "1"), caught(plain, "2"), caught(moved, "2")]
    assert [each.ordinal for each in failures] == [0, 1, 1]
    assert {(each.frame.function, each.expression) for each in failures} == {
        ("tests::walk<float>", "assert(got[state] == 0)")
    }


def test_every_integer_shows_but_only_indices_are_compared(tmp_path):
    program = compiled(tmp_path, TWO_CHECKS, "-O0")
    first, second = caught(program, "1"), caught(program, "1")
    assert first.sizes["num_states"] == 4
    assert first.sizes["started"] != second.sizes["started"]
    assert first.indices == second.indices == {"state": 2}
    assert first.values == second.values


def test_halves_are_read_as_numbers(project):
    program = """
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        #include <cassert>
        void assert_near(half got, const nv_bfloat16& want) { assert(float(got) == float(want)); }
        __global__ void fill(half* out) { *out = 1.5f; }
        int main() {
          half* out;
          cudaMallocManaged(&out, 2);
          fill<<<1, 1>>>(out);
          cudaDeviceSynchronize();
          assert_near(*out, -2.25f);
        }
    """
    report = project.with_make({"app.cu": program}).run("app_test")
    assert report["failure"]["values"] == {"got": 1.5, "want": -2.25, "*out": 1.5}
