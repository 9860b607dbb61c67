"""Ninja by itself, scripts, wrappers of nvcc, ccache, and compile_commands.json."""

import json
import shutil

import pytest
from racy_project import FILES, MACHINE_CODE, assert_exec_has_lines, assert_fixed, assert_other_commands_work
from samples import ASSERTS, SOUND

from kbisect.workspace.builds.detection import custom_build, detect_build
from kbisect.workspace.builds.watching import watch_compilers
from kbisect.workspace.discovery import find_tests, projects_tests
from kbisect.workspace.unlisted import named_like_tests

NVCC = shutil.which("nvcc")
NINJA = f"""\
rule compile
  command = nvcc {MACHINE_CODE} -c $in -o $out
rule link
  command = nvcc $in -o $out
rule run
  command = ./$in --all
build obj/lib.o: compile lib.cu
build obj/app_test.o: compile app_test.cc
build bin/app_test: link obj/lib.o obj/app_test.o
build test: run bin/app_test
default bin/app_test
"""
# Nothing but running it shows the compiler's arguments, and they are gone afterwards.
SCRIPT = f"""\
set -e
mkdir -p out
echo '{MACHINE_CODE} -DSIZE=64' > out/flags
for file in lib.cu app_test.cc; do ccache {NVCC} --options-file out/flags -c $file -o out/$file.o; done
rm out/flags
{NVCC} out/*.o -o out/app_test
"""
NEEDS_FLAGS = {**FILES, "lib.cu": FILES["lib.cu"].replace("box[64]", "box[SIZE]")}
COMPILING = [
    f"nvcc {MACHINE_CODE} -DSIZE=64 -c ../lib.cu -o lib.o",
    "g++ -O2 -c ../app_test.cc -o app_test.o",
]


@pytest.fixture(autouse=True)
def _own_ccache(tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))


def with_database(project, more=()):
    """A build that kbisect has no way to start, with a second program in it."""
    commands = [*COMPILING, "g++ -c ../other.cc -o other.o", *more]
    folder = project.root / "out"
    entries = [{"directory": str(folder), "command": each, "file": each.split()[-3]} for each in commands]
    files = {
        "other.cc": "int main() {}",
        ".gitignore": "out\n",
        "out/compile_commands.json": json.dumps(entries),
    }
    return project.write(NEEDS_FLAGS | files)


def test_ninja_alone(project):
    project.write({**FILES, "build.ninja": NINJA})
    assert [(each.program, each.arguments) for each in projects_tests(project.root)] == [
        (project.root / "bin/app_test", ("--all",))
    ]
    assert find_tests("app_test", (), project.root)[0].program == project.root / "bin/app_test"
    assert_fixed(project.run())
    assert "no work to do" in project.shell("ninja")
    assert_exec_has_lines(project, "bin/app_test")


def test_programs_are_taken_by_name_where_no_test_is_listed(project):
    project.write({**FILES, "build.ninja": NINJA.replace("test: run", "test: phony")})
    assert [each.program for each in named_like_tests(project.root)] == [project.root / "bin/app_test"]


def test_ninjas_response_files_and_options_are_read(project):
    rules = "rule link\n  command = gcc @$out.rsp -o $out\n  rspfile = $out.rsp\n  rspfile_content = $in\n"
    project.write({"a.c": "int main() {}", "out/build.ninja": rules + "build app: link ../a.c\n"})
    project.shell("cp out/build.ninja out/other.ninja")
    for build in (
        detect_build(project.root / "out/app", project.root),
        custom_build("ninja -j 2 -Cout -f other.ninja app", project.root),
    ):
        assert [each.sources for each in build.recipes] == [[project.root / "a.c"]]
    assert not (project.root / "out/app.rsp").exists()


def test_response_files_are_read_in_every_form(project):
    project.write(
        {"one": "-DA --options-file=two,three", "two": "'-DB=x y'", "three": "-DC", "loop": "@loop"}
    )
    [recipe] = custom_build("nvcc -optf one a.cu", project.root).recipes
    assert recipe.words == ("nvcc", "-DA", "-DB=x y", "-DC", "a.cu")
    assert not custom_build("nvcc @loop a.cu", project.root).plan.is_whole
    script = custom_build("echo '-c a.c' > gone && gcc @gone && rm gone", project.write({"a.c": ""}).root)
    assert [each.words[1:] for each in watch_compilers(script.run)] == [("-c", "a.c")]


def test_script_with_ccache_and_a_response_file(project):
    project.write({**NEEDS_FLAGS, "build.sh": SCRIPT, "kbisect.toml": 'build = "sh build.sh"\n'})
    assert_fixed(project.run())
    assert_exec_has_lines(project, "out/app_test")
    project.write({"build.sh": SCRIPT.replace("=64", "=128")})  # what was watched no longer holds
    assert "machine code" in project.kbisect("exec", "out/app_test").stderr


def test_wrapper_that_calls_nvcc_by_its_path(project):
    rules = (
        "app_test: lib.o other.o app_test.cc\n\tnvcc $^ -o $@\n"
        "lib.o: lib.cu\n\tsh cuda.sh -c $< -o $@\nother.o: other.cu\n\tnvcc -c $< -o $@\n"
    )
    wrapper = f'exec {NVCC} {MACHINE_CODE} -DSIZE=64 "$@"\n'
    files = {"Makefile": rules.encode(), "cuda.sh": wrapper, "other.cu": "__global__ void other() {}\n"}
    assert_fixed(project.write(NEEDS_FLAGS | files).run("app_test"))
    assert_exec_has_lines(project, "app_test")


def test_database_alone_gives_lines_and_a_fix(project):
    with_database(project).shell(f"cd out && {' && '.join(COMPILING)} && nvcc lib.o app_test.o -o app_test")
    before = project.shell("ls -l --full-time out")
    assert_exec_has_lines(project, "out/app_test")
    assert_fixed(project.run())
    assert project.shell("ls -l --full-time out") == before


@pytest.mark.parametrize("text", ["[{", '[{"directory": "."}]', '{"a": 1}'])
def test_damaged_database_is_named(project, text):
    project.write({"compile_commands.json": text, "a.c": "int main() {}"}).shell("gcc a.c -o app")
    done = project.kbisect("run", "--device", "cpu", "--test-only", "app")
    assert done.returncode == 0
    assert "compile_commands.json is no compilation database" in done.stderr


@pytest.mark.slow
def test_database_where_the_compiler_cannot_be_watched(project):
    inner = " && ".join([*COMPILING, "nvcc *.o -o app_test"])
    script = f"cd out && env -u LD_PRELOAD -u NVCC_APPEND_FLAGS sh -c '{inner}'"
    report = with_database(project).write({"build.sh": script}).run("--build", "sh build.sh", "app_test")
    assert (report["verdict"], report["hazards"][0]["line"]) == ("fixed", 3)


@pytest.mark.slow
def test_database_whose_program_cannot_be_linked_again(project):
    with_database(project).write({"app_test.cc": "int helper();\nint unused = helper();\n" + ASSERTS})
    project.write({"helper.cc": "int helper() { return 0; }"})
    project.shell(f"cd out && {' && '.join(COMPILING)} && nvcc lib.o app_test.o ../helper.cc -o app_test")
    done = project.kbisect("run", "--device", "cpu", "out/app_test")
    assert "no copy of out/app_test can be built" in done.stderr
    assert "lib.cu:4" in done.stdout
    assert "--build COMMAND" in " ".join(done.stdout.split())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ninja", "script", "database"])
def test_every_command(project, kind):
    if kind == "database":
        with_database(project, ["nvcc lib.o app_test.o -o app_test"]).write(FILES)
    else:
        project.write({**FILES, ".gitignore": "out\nbin\nobj\n.ninja*\n"})
        project.write({"build.ninja": NINJA} if kind == "ninja" else {"build.sh": SCRIPT})
    options = ("--build", "sh build.sh") * (kind == "script")
    assert_fixed(project.run("app_test", *options))
    assert_other_commands_work(project, "app_test", *options)


@pytest.mark.slow
def test_plain_build_folder_with_its_programs_elsewhere(project):
    rules = "test: ../bin/app\n\t../bin/app\n"
    rules += "../bin/app: ../lib.cu ../app_test.cc\n\tmkdir -p ../bin\n\tnvcc $^ -o $@\n"
    project.write({**FILES, "make/Makefile": rules.encode()})
    assert_fixed(project.run("--build-dir", "make", "--apply"))
    assert (project.root / "lib.cu").read_text() == SOUND
