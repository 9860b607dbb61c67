"""Builds, suites, users' patches, the terminal's answer, and the tree after every kind of exit."""

import json
import os
import signal
import subprocess
import time

import pytest
from samples import ASSERTS, RACY, SOUND, WRONG
from support import KBISECT, TESTS, answer, execute, wait_until

from kbisect.code.toolkit import find_toolkit

FILES = {"lib.cu": RACY, "app_test.cc": ASSERTS}
FIXED = ("fixed", "race", "reverse")
CMAKE = """
    cmake_minimum_required(VERSION 3.20)
    set(CMAKE_CUDA_ARCHITECTURES 80)
    project(app LANGUAGES CXX CUDA)
    enable_testing()
    add_executable(app_test app_test.cc lib.cu)
    add_test(NAME reversal COMMAND app_test)
"""


def diff(project, old, new):
    (project.root / "lib.cu").write_text(RACY.replace(old, new))
    return project.shell("git diff && git checkout -q lib.cu").encode()


def test_example_goes_on_from_one_failure_to_the_next(project):
    project.copy(TESTS.parent / "examples" / "sparse-matrix").shell("make clean && rm -rf .kbisect")
    done = project.kbisect("run", "--device", "cpu", "cu-sparse-matrix-test")
    assert done.returncode == 1
    assert len(done.stdout.splitlines()) <= 50
    assert "git apply .kbisect/0001/fix.diff" in done.stdout
    report = json.loads((project.root / ".kbisect/0001/report.json").read_text())
    assert [(each["kernel"], each["outcome"]) for each in report["trials"]] == [
        ("trace_dense", "progressed"),
        ("row_norms", "fixed"),
    ]
    assert report["failure"]["sizes"] == {"rows": 38, "cols": 19}
    assert report["failure"]["values"]["b"] == pytest.approx(1.35749)
    assert report["rebuilds"]["trials"] == 1
    launch = report["kernels"][0]["launch"]
    assert launch["block"] == [256, 1, 1]
    assert any("TestTraceMatSmat" in frame["function"] for frame in launch["stack"])
    assert project.shell("git status --short") == ""


def test_build_is_left_unpatched_and_up_to_date(project):
    assert answer(project.with_make(FILES).run("app_test")) == FIXED
    project.shell("make -q app_test")
    assert execute(project.root / "app_test").returncode != 0


def test_apply_keeps_the_fix_and_uncommitted_work(project):
    project.with_make(FILES)
    (project.root / "lib.cu").write_bytes(
        ("// mine\n" + RACY).replace("\n", "\r\n").replace("  ", "\t").encode()
    )
    assert project.run("--apply", "app_test")["fix"]["applied"]
    assert (project.root / "lib.cu").read_bytes() == ("// mine\n" + SOUND).replace("\n", "\r\n").replace(
        "  ", "\t"
    ).encode()
    assert project.run("app_test")["verdict"] == "passed"


def test_bare_run_takes_ctests_tests_under_ninja(project):
    project.write({**FILES, "CMakeLists.txt": CMAKE}).shell("cmake -S . -B build -G Ninja")
    assert [answer(each) for each in project.run()["tests"]] == [FIXED]


def test_old_style_cmake_whose_commands_are_hidden(project):
    cmake = (
        "cmake_minimum_required(VERSION 3.10)\n"
        "project(app CXX)\n"
        "find_package(CUDA)\n"
        "set(CUDA_NVCC_FLAGS -gencode arch=compute_75,code=sm_75)\n"
        "cuda_add_executable(app_test app_test.cc lib.cu)\n"
    )
    toolkit = find_toolkit().include.parent
    root = toolkit.parents[1] if toolkit.parent.name == "targets" else toolkit
    project.write({**FILES, "CMakeLists.txt": cmake}).shell(
        f"cmake -S . -B build -DCUDA_TOOLKIT_ROOT_DIR={root}"
    )
    assert answer(project.run("app_test")) == FIXED


def test_opaque_build_command_with_machine_code_only(project):
    project.write(
        {
            **FILES,
            "build.sh": "nvcc -g -gencode arch=compute_80,code=sm_80 lib.cu app_test.cc -o app_test\n",
            "kbisect.toml": 'build = "sh build.sh"\n',
        }
    )
    assert answer(project.run("app_test")) == FIXED


def test_suite_gets_one_patch_and_untested_kernels_are_mentioned(project):
    unreached = (
        "__global__ void unreached(int* out) {\n"
        "  __shared__ int s[64];\n"
        "  s[threadIdx.x] = 1;\n"
        "  *out = s[63 - threadIdx.x];\n"
        "}\n"
    )
    rules = "".join(
        f"{name}: {library}.cu app_test.cc\n\tnvcc -arch=sm_80 $^ -o $@\n"
        for name, library in (("a", "lib"), ("b", "lib"), ("c", "other"), ("d", "sound"))
    )
    project.write(
        {
            **FILES,
            "other.cu": RACY.replace("reverse(", "flip(").replace("reverse<", "flip<") + unreached,
            "sound.cu": SOUND,
            "Makefile": f"test: a b c d\n\t./a && ./b\n\tfor t in c d; do ./$$t; done\n{rules}".encode(),
        }
    )
    report = project.run()
    assert [each["verdict"] for each in report["tests"]] == ["fixed", "fixed", "fixed", "passed"]
    assert report["tests_by_kernel"] == {"reverse": ["a", "b"], "flip": ["c"]}
    assert project.added_lines(report) == ["__syncthreads();"] * 2
    assert "unreached" in [each["kernel"] for each in report["tests"][2]["untested"]]


def test_users_patches_are_tried_first_and_trimmed(project):
    project.with_make(FILES)
    right = diff(
        project, "  data[threadIdx.x] = box", "  __syncthreads();\n  data[threadIdx.x] = box"
    ).replace(b"+  __sync", b"+  /* mine */ __sync")
    patches = {
        "patches/1-useless.patch": diff(
            project, "  box[threadIdx.x] =", "  __syncwarp();\n  box[threadIdx.x] ="
        ),
        "patches/2-typo.diff": diff(project, "  box[threadIdx.x] =", "  nonsense;\n  box[threadIdx.x] ="),
        "patches/3-stale.patch": right.replace(b"box[64]", b"crate[64]"),
        "patches/4-cheat.patch": (
            b"--- a/app_test.cc\n+++ b/app_test.cc\n@@ -9 +9 @@\n-  assert(got == 63);\n+  (void)got;\n"
        ),
        "more/5-right.patch": right + b"@@ -14,2 +15,3 @@\n   return host[0];\n+  // not needed\n }\n",
    }
    report = project.write(patches).run("--patches", "more", "app_test")
    assert [each["outcome"] for each in report["trials"]] == [
        "no-change",
        "build-failed",
        "did-not-apply",
        "did-not-apply",
        "fixed",
    ]
    assert project.added_lines(report) == ["/* mine */ __syncthreads();"]


def test_users_patch_can_fix_what_no_rule_can(project):
    project.with_make({**FILES, "lib.cu": WRONG})
    patch = (
        b"--- lib.cu\n"
        b"+++ lib.cu\n"
        b"@@ -5 +5 @@\n"
        b"-  data[threadIdx.x] = box[threadIdx.x ^ 7];\n"
        b"+  data[threadIdx.x] = box[63 - threadIdx.x];\n"
    )
    assert answer(project.write({"patches/index.diff": patch}).run("app_test")) == (
        "fixed",
        "logic",
        "reverse",
    )


def test_rule_from_the_manual(project):
    manual = (TESTS.parent / "docs" / "rules.md").read_text()
    rule = manual.partition("```python\n")[2].partition("```")[0]
    project.with_make(
        {
            **FILES,
            "lib.cu": "#define BLOCK_SYNC() __syncthreads()\n" + RACY,
            "patches/block_sync.py": rule,
            "patches/unrelated.py": "raise SystemExit(9)",
        }
    )
    assert project.kbisect("patches").stdout.startswith("block-sync")
    assert project.added_lines(project.run("app_test")) == ["BLOCK_SYNC();"]


@pytest.mark.parametrize(("text", "status"), [(RACY, 1), (SOUND, 0), ("nonsense", 125)])
def test_test_only_exits_by_the_result(project, text, status):
    assert (
        project.with_make({**FILES, "lib.cu": text})
        .kbisect("run", "--device", "cpu", "--test-only", "app_test")
        .returncode
        == status
    )


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["nothing"], 125, "no test named nothing"),
        (["lib.cu"], 125, "not a program"),
        (["--timeout", "0", "app_test"], 2, "--timeout"),
        ([], 125, "no tests were found"),
    ],
)
def test_bad_usage_is_one_clear_line(project, arguments, status, words):
    done = project.with_make(FILES).kbisect("run", *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("ending", ["interrupt", "kill", "kill the watchdog too"])
def test_sources_come_back_after(project, ending):
    project.with_make(FILES)
    library, journal = project.root / "lib.cu", project.root / ".kbisect" / "journal.json"
    with subprocess.Popen([*KBISECT, "run", "--device", "cpu", "app_test"], cwd=project.root) as process:
        wait_until(lambda: library.read_text() == SOUND)
        process.send_signal(signal.SIGSTOP)
        assert "another kbisect" in project.kbisect("run", "app_test").stderr
        if ending == "kill the watchdog too":
            os.kill(int(project.shell(f"pgrep -P {process.pid} -f watchdog.py")), signal.SIGKILL)
        process.send_signal(signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
        process.send_signal(signal.SIGCONT)
    assert process.returncode == (130 if ending == "interrupt" else -9)
    if ending == "kill the watchdog too":
        assert library.read_text() == SOUND
    else:
        wait_until(lambda: not journal.exists())
        assert library.read_text() == RACY
        time.sleep(0.2)  # the watchdog lets go of the lock as it exits
    assert project.kbisect("run", "--device", "cpu", "--test-only", "app_test").returncode == 1
    assert library.read_text() == RACY


def test_build_folder_outside_the_repository(project, tmp_path):
    build = tmp_path / "my build é"
    project.write({**FILES, "CMakeLists.txt": CMAKE}).shell(f"cmake -S . -B '{build}' -G Ninja")
    done = subprocess.run(
        [*KBISECT, "run", "--device", "cpu", "app_test"], cwd=build, capture_output=True, text=True
    )
    subprocess.run(done.stdout.partition("To keep the fix:")[2], shell=True, cwd=build, check=True)
    assert (project.root / "lib.cu").read_text() == SOUND


def test_suite_goes_on_past_a_test_that_cannot_run(project):
    rules = "a: refused.cu\n\tnvcc $^ -o $@\nb: lib.cu app_test.cc\n\tnvcc $^ -o $@\n"
    refused = "int main() { return cudaIpcCloseMemHandle(0); }"
    report = project.write({**FILES, "refused.cu": refused, "Makefile": rules.encode()}).run("a", "b")
    assert [answer(each) for each in report["tests"]] == [("diagnosed", "environment", None), FIXED]
    assert "cudaIpcCloseMemHandle" in report["tests"][0]["summary"]
