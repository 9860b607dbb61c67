"""The user's build comes back from saved objects, and nothing of a patch passes for up to date."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support import wait_until

from kbisect.commands.setup import open_engine
from kbisect.model import Test, Variant
from kbisect.report.progress import Progress
from kbisect.support.settings import Settings

# A compiler that runs again gives another stamp, since the sources come back with new times.
LIBRARY = '#include "my word.h"\nconst char* said() { return "original " WORD " " __TIMESTAMP__; }\n'
SOURCES = {
    "lib.c": LIBRARY,
    "my word.h": '#define WORD "word"\n',
    "app_test.c": "#include <stdio.h>\nconst char* said();\nint main() { puts(said()); }\n",
}
MAKEFILE = """\
app_test: app_test.o lib.o
\tgcc -o $@ $^
\t{after_link}
%.o: %.c
\tgcc -MMD {flags} -c $< -o $@
\t{after_compile}
-include lib.d
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.18)
project(app C)
add_library(lib {kind} lib.c)
add_executable(app_test app_test.c)
target_link_libraries(app_test lib)
"""
PATCH = """\
import sys, pathlib, test_putting_back as here
with here.patched(pathlib.Path(sys.argv[1]), "app_test") as builder:
    pathlib.Path("hold").touch()
    builder.finish()
"""


def with_make(project, after_link="", after_compile="", flags=""):
    text = MAKEFILE.format(after_link=after_link, after_compile=after_compile, flags=flags)
    return built(project, {"Makefile": text.encode()}, "make")


def built(project, files, command):
    project.write({**SOURCES, **files})
    os.utime(project.root / "lib.c", (1e9, 1e9))
    project.shell(command)
    return project


@contextmanager
def patched(root, program):
    test = Test(root / program, directory=root)
    with open_engine([test], Settings(root, "cpu"), Progress(quiet=True)) as (_, builder):
        builder.build(Variant())
        builder.build(Variant(edits={root / "lib.c": LIBRARY.replace("original", "patched").encode()}))
        assert subprocess.check_output(test.program).startswith(b"patched")
        yield builder


def patch_and_put_back(project, program="app_test"):
    with patched(project.root, program) as builder:
        assert builder.finish() == []


def test_make_is_up_to_date_with_the_very_same_files(project):
    with_make(project)
    before = {each: each.read_bytes() for each in project.root.iterdir() if each.is_file()}
    patch_and_put_back(project)
    assert {each: each.read_bytes() for each in project.root.iterdir() if each.is_file()} == before
    project.shell("make -q")


@pytest.mark.parametrize(("generator", "kind"), [("Unix Makefiles", "STATIC"), ("Ninja", "SHARED")])
def test_cmake_is_up_to_date_and_still_knows_the_headers(project, generator, kind):
    setup = f"cmake -B build -G '{generator}' && cmake --build build"
    before = built(project, {"CMakeLists.txt": CMAKE.format(kind=kind)}, setup).shell("build/app_test")
    patch_and_put_back(project, "build/app_test")
    assert project.shell("build/app_test") == before
    assert "ing C" not in project.shell("cmake --build build")
    (project.root / "my word.h").write_text('#define WORD "new"\n')
    assert "original new" in project.shell("cmake --build build && build/app_test")


def test_the_other_steps_of_the_build_run(project):
    before = with_make(project, after_link="cp $@ installed").shell("./installed")
    patch_and_put_back(project)
    assert project.shell("./installed") == before


@pytest.mark.parametrize("step", ["echo x >> $@", "sh grow.sh"])
def test_an_object_that_the_build_goes_on_to_change_is_changed_once(project, step):
    (project.root / "grow.sh").write_text("[ -e lib.o ] && echo x >> lib.o; true")
    size = (with_make(project, after_compile=step).root / "lib.o").stat().st_size
    patch_and_put_back(project)
    assert (project.root / "lib.o").stat().st_size == size


def test_a_compiler_that_writes_more_than_its_object_runs(project):
    with_make(project, flags="-save-temps")
    patch_and_put_back(project)
    assert '"original "' in (project.root / "lib.i").read_text()


def test_a_last_edit_is_not_buried_under_a_saved_object(project):
    with patched(with_make(project).root, "app_test") as builder:
        (project.root / "my word.h").write_text('#define WORD "new"\n')
        builder.finish()
    assert project.shell("make -s && ./app_test").startswith("original new")


def test_a_kill_between_the_object_and_the_link_leaves_no_patch(project):
    with_make(project, after_compile="@[ ! -e hold ] || { mv hold held; sleep 1000; }")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-c", PATCH, project.root], cwd=project.root, env=environment
    ) as run:
        wait_until(lambda: (project.root / "held").exists() or run.poll() is not None)
        assert project.shell("./app_test").startswith("patched")
        run.kill()
    wait_until(lambda: not (project.root / ".kbisect/journal.json").exists())
    assert project.shell("make -s && ./app_test").startswith("original word")
