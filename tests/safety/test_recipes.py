"""Learning how a project is built runs none of its recipes."""

import os
import shlex
import stat

import pytest
from samples import ASSERTS, RACY
from support import answer

from kbisect.commands.setup import open_engine
from kbisect.model import Entry, Revision, Variant
from kbisect.model import Test as Program
from kbisect.report.progress import Progress
from kbisect.support.settings import Settings
from kbisect.workspace.builds.detection import custom_build, detect_build
from kbisect.workspace.builds.watching import watch_compilers
from kbisect.workspace.discovery import projects_tests

APP = "app: a.o\n\tgcc a.o -o app\na.o: a.c\n\tgcc $(FLAGS) -c $< -o $@\n"
MAIN = "int main() {}\n"
# Each of these would make the file `ran` under `make -n -B`.
TRAPS = {
    "included file": "include local.cfg\nlocal.cfg:\n\ttouch ran\n",
    "included file that is out of date": "include local.cfg\nlocal.cfg: a.c\n\t@touch ran\n",
    "included file that is absent": "-include absent.mk\nabsent.mk:\n\ttouch ran\n",
    "the makefile itself": "Makefile: FORCE\n\ttouch ran\nFORCE:\n",
    "line with make": "app: local.cfg\nlocal.cfg:\n\ttouch ran && $(MAKE) --version\n",
    "line with make that is due": ".PHONY: due\napp: due\ndue:\n\ttouch ran && ${MAKE} --version\n",
    "line with a plus": ".PHONY: due\napp: due\ndue:\n\t+touch ran\n",
    "one shell": ".ONESHELL:\n.PHONY: due\napp: due\ndue:\n\ttouch ran\n\t$(MAKE) --version\n",
    "shell function": "app: local.cfg\nlocal.cfg:\n\t$(shell touch ran)\n",
    "file function": "app: local.cfg\nlocal.cfg:\n\t$(file >ran,)\n",
    "own shell": "override SHELL := /bin/bash\noverride .SHELLFLAGS := -ec\napp: due\ndue:\n\t+touch ran\n",
    "a target's own flags": "due: .SHELLFLAGS := -c\napp: due\ndue:\n\t+touch ran\n",
    "synchronised output": "MAKEFLAGS += -j2 -Orecurse\napp: due\ndue:\n\t+touch ran\n",
    "in a make that ends its options": "app: due\ndue:\n\t$(MAKE) MAKEFLAGS= -- inner\ninner:\n\ttouch ran\n",
    "in a second make": "app: due\ndue:\n\t$(MAKE) inner\ninner:\n\t+touch ran\n",
}


def built(project, files, command="gcc -c a.c && gcc a.o -o app"):
    for name, text in files.items():
        (project.root / name).parent.mkdir(exist_ok=True)
        (project.root / name).write_text(text)
    project.shell(command)
    return project.root


def lines_of(build, root):
    return {(os.path.relpath(each.directory, root), shlex.join(each.words)) for each in build.recipes}


@pytest.mark.parametrize("trap", TRAPS)
def test_commands_are_learnt_and_no_recipe_runs(project, trap):
    root = built(project, {"local.cfg": "", "a.c": MAIN, "Makefile": APP + TRAPS[trap]})
    for build in (detect_build(root / "app", root), custom_build("make app", root)):
        assert lines_of(build, root) == {(".", "gcc -c a.c -o a.o"), (".", "gcc a.o -o app")}
        build.make_variables()
    assert not (root / "ran").exists()


@pytest.mark.parametrize(
    "makefile",
    [
        "FLAGS = $(shell echo -DLATE)\n",
        "FLAGS := $(shell echo -DLATE)\n",
        "SHELL := /bin/bash\nFLAGS = $(shell [[ a == a* ]] && echo -DLATE)\n",
    ],
)
def test_values_from_the_shell_are_still_filled_in(project, makefile):
    root = built(project, {"a.c": MAIN, "Makefile": makefile + APP})
    assert (".", "gcc -DLATE -c a.c -o a.o") in lines_of(detect_build(root / "app", root), root)


@pytest.mark.parametrize("finder", ["VPATH = my\n", "vpath %.c my\n"])
def test_source_that_make_has_to_look_for(project, finder):
    root = built(project, {"my/a.c": MAIN, "Makefile": finder + APP}, "make")
    assert (".", "gcc -c my/a.c -o a.o") in lines_of(detect_build(root / "app", root), root)


@pytest.mark.parametrize(
    "line",
    [
        "$(MAKE) -C sub",
        "@cd sub && $(MAKE)",
        "(cd sub; $(MAKE)) 2>&1",
        "for d in sub; do $(MAKE) -C $$d || exit 1; done",
        "$(MAKE) -j$$(nproc) -C sub",
        "list='sub'; for d in $$list; do (cd $$d && $(MAKE)); done",
        "if true; then FLAGS=-DDOWN $(MAKE) -C sub; fi",
    ],
)
def test_make_that_starts_another_is_followed_with_its_variables(project, line):
    top = f"export FLAGS = -DDOWN\nall:\n\t{line}\n"
    root = built(project, {"sub/a.c": MAIN, "sub/Makefile": APP, "Makefile": top}, "make")
    build = custom_build("make", root)
    assert build.plan.is_whole
    assert lines_of(build, root) == {("sub", "gcc -DDOWN -c a.c -o a.o"), ("sub", "gcc a.o -o app")}


@pytest.mark.parametrize(
    "makefile",
    [
        "all:\n\td=`echo sub`; $(MAKE) -C $$d FLAGS=-DSEEN\n",
        "all:\n\texport FLAGS=-DSEEN; $(MAKE) -C sub\n",
        "all:\n\tcd sub && gcc `echo -DSEEN` -c a.c -o a.o && gcc a.o -o app\n",
        "all:\n\t@echo '$(MAKE) -C sub FLAGS=-DSEEN' | sh\n",
    ],
)
def test_what_only_running_would_tell_is_not_guessed_but_watched(project, makefile):
    root = built(project, {"sub/a.c": MAIN, "sub/Makefile": APP, "Makefile": makefile}, "true")
    build = custom_build("make", root)
    assert (build.plan.is_whole, build.recipes) == (False, [])
    watched = watch_compilers(build.run)
    assert [each.words[1:] for each in watched] == [
        ("-DSEEN", "-c", "a.c", "-o", "a.o"),
        ("a.o", "-o", "app"),
    ]
    assert {each.directory for each in watched} == {root / "sub"}


def test_cmake_project_with_an_external_one(project):
    cmake = (
        "cmake_minimum_required(VERSION 3.20)\nproject(app C)\ninclude(ExternalProject)\n"
        'ExternalProject_Add(vendor SOURCE_DIR ${CMAKE_SOURCE_DIR}/vendor CONFIGURE_COMMAND ""\n'
        '  BUILD_IN_SOURCE 1 BUILD_ALWAYS 1 BUILD_COMMAND "$(MAKE)" INSTALL_COMMAND "")\n'
        "add_executable(app a.c)\nadd_dependencies(app vendor)\n"
    )
    vendor = "all:\ninclude local.cfg\nlocal.cfg:\n\ttouch ran\n"
    files = {"a.c": MAIN, "CMakeLists.txt": cmake, "vendor/Makefile": vendor, "vendor/local.cfg": ""}
    root = built(project, files, "cmake -S . -B build && make -C build")
    build = detect_build(root / "build/app", root)
    assert build.plan.is_whole
    assert {each.output.name for each in build.recipes} == {"a.c.o", "app"}
    assert not (root / "vendor/ran").exists()


def test_tests_are_listed_without_running_their_target(project):
    files = {
        "sub/a.c": MAIN,
        "sub/Makefile": APP + "run: app\n\tfor t in app; do ./$$t --quick; done\n",
        "Makefile": "test:\n\ttouch ran && cd sub && $(MAKE) run\n",
    }
    root = built(project, files, "make -C sub")
    assert [(each.program, each.arguments) for each in projects_tests(root)] == [
        (root / "sub/app", ("--quick",))
    ]
    assert not (root / "ran").exists()


def test_kernels_behind_a_make_that_cannot_be_followed_are_screened(project):
    inner = b"../app_test: lib.cu app_test.cc\n\tnvcc -O2 -gencode arch=compute_80,code=sm_80 $^ -o $@\n"
    outer = b".PHONY: app_test\napp_test:\n\tcd `echo src` && $(MAKE)\n"
    project.write({"src/lib.cu": RACY, "src/app_test.cc": ASSERTS, "src/Makefile": inner, "Makefile": outer})
    project.shell("make")
    report = project.run("app_test")
    assert answer(report) == ("fixed", "race", "reverse")
    assert report["rebuilds"]["device_code_only"] == 1
    assert "got" in report["failure"]["values"]


def test_compiler_that_is_named_in_a_file_still_to_be_made(project):
    makefile = (
        b"include local.cfg\napp_test: lib.cu app_test.cc\n\t$(NVCC) -arch=sm_80 $^ -o $@\n"
        b"local.cfg:\n\techo 'NVCC = nvcc' > $@\n"
    )
    report = project.write({"lib.cu": RACY, "app_test.cc": ASSERTS, "Makefile": makefile}).run("app_test")
    assert (answer(report), report["rebuilds"]["device_code_only"]) == (("fixed", "race", "reverse"), 1)


def test_kernels_in_a_library_that_is_made_only_when_it_is_missing(project):
    library = b"lib.a: lib.cu\n\tnvcc -gencode arch=compute_80,code=sm_80 -c lib.cu\n\tar cr $@ lib.o\n"
    program = b"app_test: app_test.cc lib/lib.a\n\tnvcc $^ -o $@\n%.a:\n\t$(MAKE) -C ${@D} ${@F}\n"
    project.write({"lib/lib.cu": RACY, "lib/Makefile": library, "app_test.cc": ASSERTS, "Makefile": program})
    project.shell("make")
    report = project.run("--build=make", "app_test")
    assert answer(report) == ("fixed", "race", "reverse")
    project.shell("make -q && make -q -C lib")


def test_such_a_library_follows_the_version_and_is_never_left_with_it(project):
    library = b"lib.a: lib.c\n\tgcc -c lib.c\n\tar cr $@ lib.o\n"
    program = b"app: a.c lib/lib.a\n\tgcc $^ -o $@\n%.a:\n\t$(MAKE) -C ${@D} ${@F}\n"
    main = "#include <stdio.h>\nextern char word[];\nint main() { puts(word); }\n"
    project.write(
        {"lib/lib.c": 'char word[] = "mine";', "lib/Makefile": library, "a.c": main, "Makefile": program}
    )
    root = project.root
    project.shell("make")
    with open_engine([Program(root / "app", (), root)], Settings(root, "cpu"), Progress(quiet=True)) as (
        _,
        builder,
    ):
        builder.build(
            Variant(Revision({root / "lib/lib.c": Entry(b'char word[] = "theirs";', stat.S_IFREG | 0o644)}))
        )
        assert project.shell("./app") == "theirs\n"
    assert project.shell("make > /dev/null && ./app") == "mine\n"


@pytest.mark.parametrize("rule", ["all", "app"])
def test_no_built_in_rule_is_taken_for_a_program_that_the_makefile_builds_otherwise(project, rule):
    files = {"app.c": MAIN, "b.c": "int b;", "Makefile": f"{rule}:\n\tgcc -o app app.c b.c\n"}
    root = built(project, files, "make")
    assert lines_of(detect_build(root / "app", root), root) == {(".", "gcc -o app app.c b.c")}


def test_built_in_rule_that_the_makefile_relies_on(project):
    root = built(project, {"app.c": MAIN, "Makefile": "other:\nall: app\n"}, "make app")
    assert lines_of(detect_build(root / "app", root), root) == {(".", "cc app.c -o app")}


def test_listing_ctests_tests_keeps_the_log_of_its_last_run(project):
    cmake = (
        "cmake_minimum_required(VERSION 3.20)\nproject(app NONE)\nenable_testing()\n"
        "add_test(NAME greeting COMMAND echo hello)\nadd_test(NAME unwanted COMMAND true)\n"
        'file(WRITE ${CMAKE_BINARY_DIR}/CTestCustom.cmake "set(CTEST_CUSTOM_TESTS_IGNORE unwanted)")\n'
    )
    root = built(project, {"CMakeLists.txt": cmake}, "cmake -S . -B 'my build' && cd 'my build' && ctest")
    assert [(each.arguments, each.directory) for each in projects_tests(root)] == [
        (("hello",), root / "my build")
    ]
    assert "hello" in (root / "my build/Testing/Temporary/LastTest.log").read_text()


def test_such_a_program_is_there_until_the_next_build(project):
    kernel = "__global__ void k(int* out) {\n  *out = 0;\n}\nint main() { return 0; }\n"
    root = built(project, {"a.cu": kernel, "Makefile": "app:\n\tnvcc a.cu -o app\n"}, "make")
    screened, whole = (
        Variant(edits={root / "a.cu": kernel.replace(old, new).encode()})
        for old, new in (("= 0", "= 7"), ("return 0", "return 7"))
    )
    with open_engine([Program(root / "app", (), root)], Settings(root, "cpu"), Progress(quiet=True)) as (
        engine,
        builder,
    ):
        assert (engine.build(screened).is_whole, project.shell("./app; echo $?")) == (False, "0\n")
        assert (engine.build(whole).is_whole, project.shell("./app; echo $?")) == (True, "7\n")
        builder.finish()
    assert project.shell("./app; echo $?") == "0\n"
