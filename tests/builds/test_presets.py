"""CMake's presets, --build-dir, and a project that is not configured yet."""

import json

import pytest
from racy_project import FILES, assert_exec_has_lines, assert_fixed, assert_other_commands_work

from kbisect.support.errors import CannotJudge
from kbisect.workspace.builds.presets import Presets

HEAD = """\
cmake_minimum_required(VERSION 3.22)
set(CMAKE_CUDA_ARCHITECTURES 80-real)
project(app {})
enable_testing()
"""
RACY_CMAKE = (
    HEAD.format("CXX CUDA")
    + "add_executable(app_test app_test.cc lib.cu)\nadd_test(NAME it COMMAND app_test)\n"
)
# Each test passes only in its preset's environment.
PLAIN_CMAKE = (
    HEAD.format("C")
    + """
add_executable(app app.c)
add_executable(broken broken.c)
add_test(NAME quick COMMAND app)
add_test(NAME long COMMAND app again)
add_test(NAME labelled COMMAND app once more)
set_tests_properties(labelled PROPERTIES LABELS flaky)
"""
)
PLAIN = {
    "CMakeLists.txt": PLAIN_CMAKE,
    "app.c": '#include <stdlib.h>\n#include <size.h>\nint main() { return !getenv("MODE"); }\n',
    "broken.c": "nonsense",
    "hidden/size.h": "#define SIZE 64\n",
}
PRESETS = {
    "version": 6,
    "configurePresets": [
        {
            "name": "base",
            "hidden": True,
            "generator": "Ninja",
            "binaryDir": "${sourceParentDir}/out/${presetName}",
            "environment": {"CPATH": "${fileDir}/hidden:$penv{CPATH}"},
        },
        {"name": "release", "inherits": "base", "cacheVariables": {"CMAKE_BUILD_TYPE": "Release"}},
        {"name": "multi", "inherits": "base", "generator": "Ninja Multi-Config"},
    ],
    "buildPresets": [
        {"name": "ci", "configurePreset": "multi", "configuration": "Release", "targets": "app"},
    ],
    "testPresets": [
        {
            "name": "any",
            "hidden": True,
            "filter": {"exclude": {"label": "flaky"}},
            "environment": {"MODE": None},
        },
        {
            "name": "ci",
            "inherits": "any",
            "configurePreset": "multi",
            "configuration": "Release",
            "filter": {"include": {"name": "quick|labelled"}},
            "environment": {"MODE": "${presetName}"},
        },
    ],
    "workflowPresets": [
        {"name": "all", "steps": [{"type": "configure", "name": "multi"}, {"type": "build", "name": "ci"}]}
    ],
}
PRESET_FILE = {"CMakePresets.json": json.dumps(PRESETS)}


def run_once(project, *arguments):
    return project.kbisect("run", "--device", "cpu", "--test-only", *arguments)


def test_build_and_test_presets_do_as_in_cmake(project, tmp_path):
    project.write(PLAIN | PRESET_FILE)
    done = run_once(project, "--preset", "ci")
    assert (done.returncode, done.stdout.count("passed")) == (0, 1), done.stderr
    assert (tmp_path / "out/multi/Release/app").exists()
    assert "100% tests passed, 0 tests failed out of 1" in project.shell("ctest --preset ci")
    project.write({"kbisect.toml": 'preset = "ci"\n'})
    assert run_once(project, "long").returncode == 0  # a name overrules the filter
    assert run_once(project, "--preset", "release", "app").returncode == 1
    assert Presets(project.root).named("all").targets == ("app",)
    assert project.shell("git status --short") == ""


def test_build_dir_chooses_among_folders(project, tmp_path):
    cmake = HEAD.format("C") + "add_executable(app app.c)\n"
    project.write({"CMakeLists.txt": cmake, "app.c": "int main() { return STATUS; }"})
    project.shell("cmake -B build -DCMAKE_C_FLAGS=-DSTATUS=1 && cmake --build build")
    project.shell("cmake -B ../other -DCMAKE_C_FLAGS=-DSTATUS=0")
    assert run_once(project, "app").returncode == 1
    assert run_once(project, "--build-dir", "../other", "app").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "not configured yet. Give --preset with one of: release, multi."),
        (["--preset", "base"], "there is no preset named base. There are: release, multi, ci, all."),
        (["--build-dir", "hidden"], "hidden is no build folder"),
    ],
)
def test_wrong_choice_is_one_clear_line(project, arguments, words):
    done = run_once(project.write(PLAIN | PRESET_FILE), *arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (125, 1)
    assert words in done.stderr


@pytest.mark.parametrize(
    "presets",
    ["{", '{"configurePresets": [{"name": "a", "inherits": "a"}]}', '{"buildPresets": [{"name": "a"}]}'],
)
def test_damaged_presets_count_only_if_asked_for(tmp_path, presets):
    (tmp_path / "CMakePresets.json").write_text(presets)
    assert Presets(tmp_path).all_configurations() == []
    with pytest.raises(CannotJudge, match="cannot be read"):
        Presets(tmp_path).named("a")


def test_bare_run_finds_the_folder_of_a_preset(project, tmp_path):
    kernels = "#include <size.h>\n" + FILES["lib.cu"].replace("box[64]", "box[SIZE]").replace("\n", " ", 1)
    project.write(
        {
            **FILES,
            **PRESET_FILE,
            "lib.cu": kernels,
            "CMakeLists.txt": RACY_CMAKE,
            "hidden/size.h": "#define SIZE 64\n",
        }
    )
    project.shell(
        "cmake --preset release -DCMAKE_CXX_FLAGS_RELEASE=-O2 -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache"
    )
    assert_fixed(project.run())
    assert_exec_has_lines(project, tmp_path / "out/release/app_test")


@pytest.mark.slow
def test_every_command_with_a_preset(project):
    project.write({**FILES, **PRESET_FILE, "CMakeLists.txt": RACY_CMAKE})
    assert_fixed(project.run("--preset", "multi"))
    assert_other_commands_work(project, "it", "--preset", "multi")


def test_project_with_no_build_folder_is_configured_aside(project):
    cmake = HEAD.format("C") + "add_executable(app app.c)\nadd_test(NAME it COMMAND app)\n"
    project.write({"CMakeLists.txt": cmake + "nonsense()\n", "app.c": "int main() { return 1; }"})
    assert "nonsense" in run_once(project).stderr
    project.write({"CMakeLists.txt": cmake})
    assert run_once(project).returncode == 1
    assert "Configuring" not in run_once(project, "it").stderr
    assert project.shell("git status --short --ignored") == "!! .kbisect/\n"
    assert "Removed .kbisect/builds." in project.kbisect("clean", "runs").stdout
    assert not (project.root / ".kbisect/builds").exists()
