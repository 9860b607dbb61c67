"""Meson projects. `meson test` itself says what each result should be."""

import json
import subprocess

import pytest
from racy_project import FILES, MACHINE_CODE, assert_exec_has_lines, assert_fixed, assert_other_commands_work
from support import KBISECT

from kbisect.workspace.discovery import find_tests, projects_tests

MESON = f"""
    project('app', 'cpp', 'cuda')
    kernels = shared_library('kernels', 'lib.cu', cuda_args: {MACHINE_CODE.split()})
    test('reversal', executable('app_test', 'app_test.cc', link_with: kernels, build_by_default: false))
"""
LISTING = """
    project('app', 'c')
    app = executable('app', 'app.c')
    data = custom_target(output: 'data.txt', command: ['touch', '@OUTPUT@'])
    variables = environment({'SET': 'new'})
    variables.append('GROWN', 'end')
    test('plain', app, args: ['a b'], env: variables, workdir: meson.current_source_dir(), depends: data)
    test('twice', app, suite: 'one', should_fail: true, timeout: 0)
    test('twice', app, suite: 'two', timeout: 7)
"""


def test_bare_run_with_a_shared_library_and_ccache(project):
    project.write({**FILES, "meson.build": MESON}).shell("meson setup build")
    assert_fixed(project.run())
    assert "no work to do" in project.shell("ninja -C build app_test")
    assert project.shell("git status --short") == ""
    assert_exec_has_lines(project, "build/app_test")


def test_properties_of_tests(project, tmp_path, monkeypatch):
    monkeypatch.setenv("GROWN", "start")
    project.write({"app.c": "int main() {}", "meson.build": LISTING}).shell("meson setup out/debug")
    plain, one, two = projects_tests(project.root)
    assert (plain.arguments, plain.directory) == (("a b",), project.root)
    assert plain.environment == {"SET": "new", "GROWN": "start:end"}
    assert (project.root / "out/debug/data.txt").exists()
    assert [
        (each.ctest.name, each.ctest.criteria.will_fail, each.ctest.criteria.seconds) for each in (one, two)
    ] == [
        ("one:twice", True, None),
        ("two:twice", False, 7),
    ]
    assert find_tests("app", (), project.root, "meson compile -C out/debug") == [plain, one, two]
    project.write({"meson.build": LISTING + "    test('later', app)\n"})
    assert find_tests("later", ("x",), project.root / "out/debug")[0].arguments == ("x",)


@pytest.mark.slow
def test_every_command_with_a_folder_outside(project, tmp_path):
    folder = tmp_path / "my build"
    project.write({**FILES, "meson.build": MESON}).shell(f"meson setup '{folder}' --buildtype release")
    done = subprocess.run([*KBISECT, "run", "--device", "cpu", "--json"], cwd=folder, capture_output=True)
    assert_fixed(json.loads(done.stdout))
    project.write({"kbisect.toml": f'build-dir = "{folder}"\n'})
    assert_fixed(project.run("reversal"))
    assert_exec_has_lines(project, folder / "app_test")
    assert_other_commands_work(project, "app_test")


@pytest.mark.slow
def test_project_that_was_never_configured(project):
    assert_fixed(project.write({**FILES, "meson.build": MESON}).run("app_test"))
    assert project.shell("git status --short --ignored") == "!! .kbisect/\n"
