"""Tests that CMake registers. ctest itself says what each result should be."""

import json
import re
import subprocess
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from samples import RACY, SOUND, WRONG, host_test
from support import KBISECT, answer

from kbisect.cli.config import read_settings
from kbisect.engine.interfaces import Context
from kbisect.harness.process import run_to_the_end
from kbisect.model import Conditions, Trace
from kbisect.model import Test as Program
from kbisect.support.errors import CannotJudge, Unprepared
from kbisect.workspace.builds.checks import own_code
from kbisect.workspace.builds.detection import custom_build
from kbisect.workspace.builds.folders import folder_built_by
from kbisect.workspace.discovery import find_tests, projects_tests

HEAD = """\
cmake_minimum_required(VERSION 3.22)
set(CMAKE_CUDA_ARCHITECTURES 80)
project(app {})
enable_testing()
"""


def modifying(steps, check, first=""):
    return check, f'ENVIRONMENT_MODIFICATION "{steps}"' + f' ENVIRONMENT "{first}"' * bool(first)


# Each has a line of shell, and its properties.
ORACLE = {
    "passes": ("true", ""),
    "fails": ("false", ""),
    "wanted": ("echo sum 42; exit 3", 'PASS_REGULAR_EXPRESSION "never;sum 4[0-9]"'),
    "wanted_missing": ("echo sum 52", 'PASS_REGULAR_EXPRESSION "sum 4[0-9]"'),
    "wanted_and_says_fail": ("echo FAILED; echo fine >&2", "PASS_REGULAR_EXPRESSION fine"),
    "wanted_but_killed": ("echo fine; kill -SEGV $$", "PASS_REGULAR_EXPRESSION fine"),
    "start_of_input": ("echo a; echo b", "PASS_REGULAR_EXPRESSION ^b"),
    "end_of_input": ("echo a", "PASS_REGULAR_EXPRESSION a$"),
    "unended_line": ("printf a", 'PASS_REGULAR_EXPRESSION "^a\\n$"'),
    "carriage_return": (r"printf 'a\r\n'", 'PASS_REGULAR_EXPRESSION "^a\\n$"'),
    "dot_spans_lines": ("echo a; echo b", "PASS_REGULAR_EXPRESSION a.*b"),
    "no_counts": ("echo aa", "PASS_REGULAR_EXPRESSION a{2}"),
    "no_classes": ("echo 7", r"PASS_REGULAR_EXPRESSION [=[\d]=]"),
    "escapes": ("echo '(d+b)'", r"PASS_REGULAR_EXPRESSION [=[\(\d\+b\)]=]"),
    "backslash_in_brackets": (r"printf '%s' '\'", r"PASS_REGULAR_EXPRESSION [=[[/\]]=]"),
    "malformed": ("echo '(a'", 'PASS_REGULAR_EXPRESSION "(a"'),
    "forbidden": ("echo nan", 'FAIL_REGULAR_EXPRESSION "inf|nan"'),
    "forbidden_missing": ("echo 1.5", 'FAIL_REGULAR_EXPRESSION "inf|nan"'),
    "forbidden_missing_bad_status": ("false", "FAIL_REGULAR_EXPRESSION nan"),
    "wanted_and_forbidden": ("echo ok nan", "PASS_REGULAR_EXPRESSION ok FAIL_REGULAR_EXPRESSION nan"),
    "skip_words": ("echo later; false", "SKIP_REGULAR_EXPRESSION later FAIL_REGULAR_EXPRESSION later"),
    "skip_status": ("exit 9", "SKIP_RETURN_CODE 9"),
    "skip_status_zero": ("true", "SKIP_RETURN_CODE 0"),
    "other_status": ("exit 8", "SKIP_RETURN_CODE 9"),
    "will_fail": ("echo FAILED; false", "WILL_FAIL ON"),
    "will_fail_passes": ("true", "WILL_FAIL ON"),
    "will_fail_killed": ("kill -ABRT $$", "WILL_FAIL ON"),
    "will_fail_forbidden": ("echo nan", "WILL_FAIL ON FAIL_REGULAR_EXPRESSION nan"),
    "will_fail_wanted": ("echo ok; false", "WILL_FAIL ON PASS_REGULAR_EXPRESSION ok"),
    "disabled": ("false", "DISABLED ON"),
    "late": ("sleep 0.6", "TIMEOUT 0.2"),
    "in_time": ("true", "TIMEOUT 100"),
    "clock_restarts": ("echo go; sleep 3", 'TIMEOUT 2 TIMEOUT_AFTER_MATCH "100;go"'),
    "set": ('test "$A/$OUTER/${B-none}" = "a=1/in/"', 'ENVIRONMENT "A=a=1;OUTER=in;B="'),
    "no_value": ('test "${OUTER-none}" = none', "ENVIRONMENT OUTER"),
    "unset": modifying("OUTER=unset:", 'test "${OUTER-none}" = none'),
    "not_unset": ('test "${OUTER-none}" = none', ""),
    "reset": modifying("A=set:2;A=reset:;OUTER=set:x;OUTER=reset:", 'test "$A$OUTER" = 1out', "A=1"),
    "strings": modifying("OUTER=string_append:a;OUTER=string_prepend:b", 'test "$OUTER" = bouta'),
    "paths": modifying("OUTER=path_list_prepend:a:b;A=path_list_append:c", 'test "$OUTER $A" = "a:b:out c"'),
    "lists": modifying("A=cmake_list_append:2;A=cmake_list_prepend:0", 'test "$A" = "0;1;2"', "A=1"),
    "bad_operation": modifying("A=double:2", "true"),
    "folder": ("test -f CMakeLists.txt", "WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}"),
    "other_folder": ("test -f CMakeLists.txt", ""),
    "has_file": ("true", "REQUIRED_FILES CMakeCache.txt"),
    "lacks_file": ("true", "REQUIRED_FILES nothing.txt"),
    "clean": ("rm data/in data/out && rmdir data", "FIXTURES_CLEANUP Data"),
    "use": ("cp data/in data/out", "FIXTURES_REQUIRED Data REQUIRED_FILES data/in"),
    "fill": ("touch data/in", "FIXTURES_SETUP Data DEPENDS make"),
    "make": ("mkdir data", "FIXTURES_SETUP Data"),
    "serve": ("sleep 60 >/dev/null 2>&1 & echo $! >pid", "FIXTURES_SETUP Server"),
    "ask": ("grep -q sleeping /proc/$(cat pid)/status", "FIXTURES_REQUIRED Server"),
    "stop": ("kill $(cat pid)", "FIXTURES_CLEANUP Server"),
    "bad_setup": ("false", "FIXTURES_SETUP Bad"),
    "needs_bad": ("true", "FIXTURES_REQUIRED Bad"),
    "disabled_setup": ("false", "FIXTURES_SETUP Off DISABLED ON"),
    "needs_disabled": ("true", "FIXTURES_REQUIRED Off"),
    "second": ("test -f first.txt", "DEPENDS first"),
    "first": ("touch first.txt", ""),
}
_OTHERS = """
    add_test(NAME no_program COMMAND nothing_of_this_name)
    add_test(NAME behind_env COMMAND ${CMAKE_COMMAND} -E env --unset=OUTER A=1 sh -c [[test "$A$OUTER" = 1]])
"""


def outcome(test, folder):
    """On a device that does nothing."""
    session = SimpleNamespace(environment={}, folder=folder, overhead=0, trace=Trace)
    device = SimpleNamespace(card=None, attend=lambda *_: nullcontext(session))
    try:
        run = run_to_the_end(test, Conditions(), Context(device, None, 100, folder))
    except Unprepared:
        return "Not Run"
    return "Skipped" if run.why_unchecked else "Failed" if run.failed else "Passed"


@pytest.mark.end_to_end
def test_every_result_is_that_of_ctest(project, tmp_path, monkeypatch):
    monkeypatch.setenv("OUTER", "out")
    lines = (
        f"add_test(NAME {name} COMMAND sh ${{CMAKE_SOURCE_DIR}}/{name}.sh)\n"
        + f"set_tests_properties({name} PROPERTIES {properties})\n" * bool(properties)
        for name, (_, properties) in ORACLE.items()
    )
    scripts = {f"{name}.sh": line for name, (line, _) in ORACLE.items()}
    project.write({**scripts, "CMakeLists.txt": HEAD.format("NONE") + "".join(lines) + _OTHERS})
    log = project.shell("cmake -S . -B build && cd build && ctest; rm first.txt")
    same = {"Timeout": "Failed", "Exception": "Failed", "Subprocess": "Failed"}
    results = re.findall(r"Test +#\d+: (\w+) \.+[* ]*(Not Run \(Disabled\)|Not Run|\w+)", log)
    assert len(results) == len(ORACLE) + 2
    expected = {name: same.get(result, result) for name, result in results if "Disabled" not in result}
    tests = projects_tests(project.root)
    assert {each.ctest.name: outcome(each, tmp_path) for each in tests} == expected
    [use] = find_tests("use", (), project.root)
    assert [outcome(use, tmp_path), outcome(use, tmp_path)] == ["Passed"] * 2
    assert not (project.root / "build/data").exists()
    stored = json.loads(json.dumps(asdict(use), default=str))  # as in run.json
    assert msgspec.convert(stored, Program, dec_hook=lambda _, text: Path(text)) == use
    with pytest.raises(CannotJudge, match="DISABLED"):
        find_tests("disabled", (), project.root)


@pytest.mark.end_to_end
@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja Multi-Config"])
def test_names_are_found_before_anything_is_built(project, generator):
    cmake = """
        add_executable(app EXCLUDE_FROM_ALL app.c)
        add_test(NAME small COMMAND app "" "a;b")
        add_test(NAME large COMMAND app)
        set_tests_properties(large PROPERTIES WILL_FAIL ON)
    """
    project.write({"app.c": "int main() {}", "CMakeLists.txt": HEAD.format("C") + cmake})
    project.shell(f"cmake -S . -B build -G '{generator}'")
    [small] = find_tests("small", ("more",), project.root)
    assert (small.program.name, small.arguments, small.program.exists()) == (
        "app",
        ("", "a;b", "more"),
        False,
    )
    assert [each.ctest.name for each in find_tests("app", (), project.root)] == ["small", "large"]
    assert [each.ctest.problem for each in projects_tests(project.root)] == ["", ""]
    # By its path, it is still judged as ctest judges it. The build has to make it first.
    assert project.kbisect("run", "--test-only", "--device=cpu", "large").returncode == 1
    assert find_tests(str(small.program), (), project.root)[0].ctest.criteria.will_fail
    assert not find_tests(str(small.program), ("other",), project.root)[0].ctest.criteria.will_fail


FRAMEWORKS = {
    "gtest": (
        "find_package(GTest)\ninclude(GoogleTest)\ntarget_link_libraries(app GTest::gtest_main)\ngtest",
        "#include <gtest/gtest.h>\nTEST(A, One) {}\nTEST(A, Skips) { GTEST_SKIP(); }\n"
        'TEST(A, DISABLED_Off) { FAIL(); }\nTEST(A, Last) { ASSERT_FALSE(getenv("BAD")); }\n',
        "A.Last",
    ),
    "doctest": (
        "find_package(doctest)\ninclude(${doctest_DIR}/doctest.cmake)\ndoctest",
        "#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN\n#include <doctest/doctest.h>\n"
        'TEST_CASE("one") { CHECK(1); }\n'
        'TEST_CASE("the last") { CHECK(!getenv("BAD")); }\n',
        "the last",
    ),
    "Catch2": (
        "find_package(Catch2)\ninclude(Catch)\ncatch",
        '#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\nTEST_CASE("one") { CHECK(1); }\n'
        'TEST_CASE("the, last") { CHECK(!getenv("BAD")); }\n',
        "the, last",
    ),
}


@pytest.mark.end_to_end
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_program_stands_for_all_its_discovered_cases(project, tmp_path, monkeypatch, framework):
    setup, text, last = FRAMEWORKS[framework]
    cmake = f"add_executable(app app.cc)\n{setup}_discover_tests(app PROPERTIES ENVIRONMENT MODE=1)\n"
    project.write({"app.cc": text, "CMakeLists.txt": HEAD.format("CXX") + cmake})
    project.shell("cmake -S . -B build -G Ninja")
    # Either name builds it.
    found = {
        name: find_tests(name, (), project.root) for name in (last, "app")[:: -1 if "g" in framework else 1]
    }
    [whole], [case] = found["app"], found[last]
    assert (whole.arguments, whole.environment) == ((), {"MODE": "1"})
    assert [outcome(each, tmp_path) for each in (whole, case)] == ["Passed"] * 2
    monkeypatch.setenv("BAD", "1")
    assert [outcome(each, tmp_path) for each in (whole, case)] == ["Failed"] * 2


PRESETS = {
    "version": 4,
    "include": ["cmake/base.json"],
    "configurePresets": [
        {"name": name, "inherits": ["base"], "cacheVariables": {"CMAKE_BUILD_TYPE": name.title()}}
        for name in ("debug", "release")
    ],
    "buildPresets": [
        {"name": "any", "hidden": True, "configurePreset": "release"},
        {"name": "fast", "inherits": "any"},
    ],
}
BASE = {
    "version": 4,
    "configurePresets": [
        {
            "name": "base",
            "hidden": True,
            "generator": "Ninja",
            "environment": {"WHERE": "${sourceParentDir}/out"},
            "binaryDir": "$env{WHERE}/${presetName}",
        }
    ],
}
PRESET_FILES = {"CMakePresets.json": json.dumps(PRESETS), "cmake/base.json": json.dumps(BASE)}


@pytest.mark.end_to_end
def test_any_command_that_builds_a_cmake_folder_shows_its_recipes(project, tmp_path):
    cmake = HEAD.format("C") + "add_executable(app app.c)\nadd_test(NAME it COMMAND app)\n"
    project.write({**PRESET_FILES, "app.c": "int main() {}", "CMakeLists.txt": cmake})
    project.shell("cmake --preset release && cmake -S . -B build")
    program = tmp_path / "out/release/app"
    for command in ("cmake --build --preset=fast -j2", "true && cmake --build ../out/release"):
        assert [each.program for each in find_tests("it", (), project.root, command)] == [program]
    assert find_tests("it", (), project.root)[0].program == project.root / "build/app"
    assert folder_built_by("cmake --build --preset other", project.root) is None
    for command in ("cmake --build --preset fast", "sh build.sh"):
        assert program in [
            each.output for each in custom_build(command, project.root, 100, [program]).recipes
        ]
    assert not custom_build("sh build.sh", project.root, 100, [project.root / "app"]).recipes


def test_source_is_known_by_the_end_of_a_symbol(project):
    project.write(
        {"app": b"\0_GLOBAL__sub_I_check.cpp\0", "check.cpp": "int main() {}", "other.cpp": "int main() {}"}
    )
    assert own_code(project.root / "app", sorted(project.root.glob("*.cpp"))) == [project.root / "check.cpp"]


@pytest.mark.parametrize("place", ["project/build", "outside/sub"])
@pytest.mark.parametrize(
    ("command", "is_moved"),
    [("./build.sh", True), ("ninja -C build", True), ("ninja app", False), ("cmake --build .", False)],
)
def test_build_folder_has_the_settings_of_its_sources(project, tmp_path, place, command, is_moved):
    project.write({"kbisect.toml": f'build = "{command}"\nout = "results"\n'})
    (start := tmp_path / place).mkdir(parents=True)
    assert read_settings(start).get("build") == (command if "project" in place else None)
    (start / "build.ninja").touch()
    (start / "CMakeCache.txt").write_text(f"CMAKE_HOME_DIRECTORY:INTERNAL={project.root}\n")
    moved = f"cd {project.root} && " * is_moved
    assert read_settings(start) == {"build": moved + command, "out": project.root / "results"}


@pytest.mark.end_to_end
def test_preset_and_patches_from_an_outside_folder(project, tmp_path):
    test = host_test(
        "  int got = first_of_reversed(), bad = 0;\n  for (int i = 0; i < 3; i++)\n"
        '    if (got + i != 63 + i) bad++, printf("row %d is wrong\\n", i);\n  return bad;'
    )
    cmake = "add_executable(app_test check.cpp lib.cu)\nadd_test(NAME reversal COMMAND app_test)\n"
    patch = "--- lib.cu\n+++ lib.cu\n@@ -5 +5 @@\n-{0}threadIdx.x ^ 7];\n+{0}63 - threadIdx.x];\n"
    files = {
        "lib.cu": WRONG,
        "check.cpp": test,
        "CMakeLists.txt": HEAD.format("CXX CUDA") + cmake,
        "kbisect.toml": 'build = "cmake --build --preset fast"\ndevice = "cpu"\njson = true\n',
        "patches/index.diff": patch.format("  data[threadIdx.x] = box[").encode(),
    }
    project.write(files | PRESET_FILES).shell("cmake --preset release")
    done = subprocess.run(
        [*KBISECT, "run", "reversal"], cwd=tmp_path / "out/release", capture_output=True, text=True
    )
    assert done.returncode == 1, done.stderr
    failure = (report := json.loads(done.stdout))["failure"]
    assert answer(report) == ("fixed", "logic", "reverse")
    assert (failure["expression"], failure["values"]) == ("got + i != 63 + i", {"got": 7, "i": 0})
    assert "to see how kernels are compiled" not in done.stderr


@pytest.mark.end_to_end
def test_failure_that_only_ctest_sees_is_caught_and_mended(project):
    test = host_test(
        '  if (getenv("HOME") || !fopen("ready", "r")) return 0;\n  int got = first_of_reversed();\n'
        '  printf("first is %d\\n", got);\n  puts("done");'
    )
    cmake = """
        add_executable(app_test app_test.cc lib.cu)
        add_test(NAME wanted COMMAND app_test)
        add_test(NAME forbidden COMMAND app_test again)
        add_test(NAME prepare COMMAND touch ready)
        set_tests_properties(prepare PROPERTIES FIXTURES_SETUP Ready)
        set_tests_properties(wanted forbidden PROPERTIES FIXTURES_REQUIRED Ready
                             ENVIRONMENT_MODIFICATION HOME=unset:)
        set_tests_properties(wanted PROPERTIES PASS_REGULAR_EXPRESSION "first is 63")
        set_tests_properties(forbidden PROPERTIES FAIL_REGULAR_EXPRESSION "is ([^6]|6[^3]|63[0-9])")
    """
    project.write({"lib.cu": RACY, "app_test.cc": test, "CMakeLists.txt": HEAD.format("CXX CUDA") + cmake})
    project.shell("cmake -S . -B build -G Ninja")
    for report in project.run("--apply", "wanted", "forbidden")["tests"]:
        assert answer(report) == ("fixed", "race", "reverse")
        assert report["failure"]["line"] == project.line_of("app_test.cc", "first is")
        assert "_REGULAR_EXPRESSION" in report["failure"]["message"]
    assert (project.root / "lib.cu").read_text() == SOUND
