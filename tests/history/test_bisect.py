import json
import shutil
import signal
import subprocess

import pytest
from repositories import branch, commit, head, merge, start, state
from samples import ASSERTS, RACY, SOUND, WRONG, host_test
from support import KBISECT, wait_until

from kbisect.commands.bisect.notebook import Notebook


def bisect(project, *arguments, status=0, device="cpu", env=None):
    before = state(project)
    done = project.kbisect("bisect", "--json", "--device", device, *arguments, "app_test", env=env)
    assert (done.returncode, state(project)) == (status, before), done.stderr
    return json.loads(done.stdout) if done.stdout else done.stderr


def edits(project, library, count):
    """Commits that change the library's text, and nothing that it does."""
    return [commit(project, {"lib.cu": f"{library}// {head(project)}\n"}) for _ in range(count)]


def test_commit_that_broke_it_with_its_hunk_and_the_users_work_kept(project):
    good = start(project, SOUND)
    edits(project, SOUND, 4)
    [culprit, *_] = edits(project, RACY, 3)
    project.shell("echo '// staged' >> app_test.cc && git add app_test.cc && echo nonsense >> lib.cu")
    report = bisect(project, "--good", good, "--bad", "main")
    assert (report["commit"], report["kernels"][0]["name"]) == (culprit, "reverse")
    assert report["confidence"] >= 0.99
    assert [(each["function"], each["lines"]) for each in report["hunks"]] == [
        ("reverse", ["-  __syncthreads();"])
    ]
    assert report["rebuilds"]["trials"] <= 2 + 3


def test_commit_that_mended_it_inside_nested_merges(project):
    broken = start(project, RACY)
    for number in range(3):
        branch(project, f"side{number}", {"app_test.cc": f"{ASSERTS}// {number}\n"})
        merge(project, f"side{number}")
    project.shell("git checkout -qb outer")
    edits(project, RACY, 1)
    _, culprit, _ = branch(project, "inner", *({"lib.cu": text} for text in (RACY, SOUND, SOUND + "//\n")))
    commit(project, {"NEWS": "outer"})
    inner = merge(project, "inner")
    project.shell("git checkout -q main")
    commit(project, {"app_test.cc": ASSERTS})
    outer = merge(project, "outer")
    edits(project, SOUND, 2)
    report = bisect(project, "--broken", broken, "--fixed", "HEAD")
    assert (report["commit"], report["merges"]) == (culprit, [outer, inner])


@pytest.mark.slow
def test_merge_of_two_sound_sides_that_clash(project):
    start(
        project,
        '#include "a.h"\n#include "b.h"\n'
        + SOUND.replace("__syncthreads();", "if (A || B) __syncthreads();"),
    )
    project.write({"a.h": "#define A 1\n", "b.h": "#define B 1\n"})
    good = head(project)
    branch(project, "side", {"a.h": "#define A 0\n"})
    commit(project, {"b.h": "#define B 0\n"})
    clash = merge(project, "side")
    assert bisect(project, "--good", good)["commit"] == clash


def test_commits_that_do_not_build_or_fail_otherwise_are_skipped(project):
    good = start(project, SOUND)
    other = SOUND.replace("  return host[0];", "  return *(volatile int*)0;")
    skipped = [
        commit(project, {"lib.cu": text}) for text in ("nonsense", other, "more nonsense", other + "//")
    ]
    edits(project, SOUND, 1)
    [culprit] = edits(project, WRONG, 1)
    report = bisect(project, "--good", good)
    assert report["commit"] == culprit
    assert (
        {name for name, each in report["tested"].items() if each["skipped"]}
        == set(skipped) & report["tested"].keys()
        != set()
    )


@pytest.mark.slow
def test_skipped_neighbours_leave_the_answer_open(project):
    good = start(project, SOUND)
    candidates = [
        commit(project, {"lib.cu": text})
        for text in (SOUND + "nonsense", SOUND.replace("return host[0]", "throw 1"), RACY)
    ]
    report = bisect(project, "--good", good, status=125)
    assert (report["commit"], report["candidates"]) == (None, candidates)
    assert "fails in another way" in report["tested"][candidates[1]]["skipped"]


def test_commits_that_the_test_is_not_built_from_cost_no_build(project):
    good = start(project, SOUND)
    others = [{"README.md": f"{number}", "tools/other.cc": f"// {number}"} for number in range(20)]
    culprit = [commit(project, files) for files in (*others[:7], {"lib.cu": RACY}, *others[7:])][7]
    report = bisect(project, "--good", good)
    assert (report["commit"], report["rebuilds"]["trials"]) == (culprit, 2)


@pytest.mark.parametrize("name", ["wanted.txt", "Makefile"])
@pytest.mark.slow
def test_data_and_flags_count_as_what_it_is_built_from(project, name):
    body = (
        "  int wanted;\n"
        '  if (fscanf(fopen("wanted.txt", "r"), "%d", &wanted) != 1) return 2;\n'
        "  assert(first_of_reversed() == wanted + OFF);\n"
    )
    start(project, SOUND, host_test(body, "#ifndef OFF\n#define OFF 0\n#endif"))
    good = commit(project, {"wanted.txt": "63"})
    edits(project, SOUND, 1)
    text = (project.root / name).read_bytes()
    culprit = commit(project, {name: text.replace(b"63", b"64").replace(b"g++ -O2", b"g++ -O2 -DOFF=1")})
    edits(project, SOUND, 1)
    assert bisect(project, "--good", good)["commit"] == culprit


@pytest.mark.slow
def test_flaky_test_on_a_gpu(project, stand_in):
    sound, racy = (text.replace("64", "32").replace("63", "31") for text in (SOUND, RACY))
    good = start(project, sound, ASSERTS.replace("63", "31"))
    edits(project, sound, 2)
    [culprit, *_] = edits(project, racy, 3)
    report = bisect(project, "--good", good, "--no-screen", device="gpu", env=stand_in)
    assert report["commit"] == culprit
    assert any(0 < each["failed"] < each["runs"] for each in report["tested"].values())


@pytest.mark.slow
def test_test_that_is_flaky_by_itself(project):
    every_seventh = (
        '  FILE* log = fopen("builds", "a");\n'
        "  fputc(0, log);\n"
        "  fflush(log);\n"
        "  int got = first_of_reversed();\n"
        "  assert(got == 63 || ftell(log) % 7 != 6);\n"
    )
    good = start(project, SOUND, host_test(every_seventh))
    edits(project, SOUND, 1)
    [culprit, _] = edits(project, WRONG, 2)
    assert bisect(project, "--good", good)["commit"] == culprit


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_search_goes_on_after_an_interruption(project, ending):
    good = start(project, SOUND)
    edits(project, SOUND, 5)
    [culprit, *_] = edits(project, RACY, 9)
    before = state(project)
    command = [*KBISECT, "bisect", "--device=cpu", "--good", good, "app_test"]
    with subprocess.Popen(command, cwd=project.root) as process:
        wait_until(
            lambda: any(
                json.loads(each.read_text())["builds"] >= 3
                for each in project.root.glob(".kbisect/bisect-*.json")
            )
        )
        process.send_signal(ending)
    wait_until(
        lambda: subprocess.run(["flock", "-n", project.root / ".kbisect/lock", "true"]).returncode == 0
    )
    assert state(project) == before
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert "Going on with an interrupted search" in done.stderr
    assert good[:7] not in done.stderr
    assert f"Commit    {culprit[:7]} files" in done.stdout
    assert not list(project.root.glob(".kbisect/bisect-*"))


@pytest.mark.slow
def test_ends_that_make_no_question_are_refused(project):
    first = start(project, RACY)
    second, third = commit(project, {"lib.cu": RACY + "//"}), commit(project, {"lib.cu": SOUND})
    assert "must pass, but it fails" in bisect(project, "--good", first, "--bad", second, status=125)
    assert "does not fail at" in bisect(project, "--good", first, "--bad", third, status=125)
    assert "--broken and --fixed" in bisect(project, "--good", third, "--bad", first, status=125)
    assert "no commit nowhere" in bisect(project, "--good", "nowhere", status=125)
    assert "Give --good" in bisect(project, "--good", first, "--fixed", third, status=2)


def toolkits(tmp_path, count):
    """The real nvcc, with a number of its own."""
    for number in range(count):
        (nvcc := tmp_path / f"cuda-{number}/bin/nvcc").parent.mkdir(parents=True)
        nvcc.write_text(f'#!/bin/sh\nexec {shutil.which("nvcc")} -DRELEASE={number} "$@"\n')
        nvcc.chmod(0o755)
    return [str(tmp_path / f"cuda-{number}") for number in range(count)]


@pytest.mark.parametrize("system", ["path", "variable", "cmake", "meson", "ninja", "database"])
@pytest.mark.slow
def test_toolkit_that_broke_it(project, tmp_path, system):
    homes = toolkits(tmp_path, 4)
    start(project, SOUND.replace("  __syncthreads();", "#if RELEASE < 2\n  __syncthreads();\n#endif"))
    if system == "variable":
        makefile = (project.root / "Makefile").read_text().replace("nvcc", "$(TOOLKIT)/bin/nvcc")
        project.write({"Makefile": f"TOOLKIT := {homes[0]}\n{makefile}".encode()})
    if system == "cmake":
        cmake = (
            "cmake_minimum_required(VERSION 3.20)\nproject(app LANGUAGES CXX "
            "CUDA)\nadd_executable(app_test app_test.cc lib.cu)\n"
        )
        project.write({"CMakeLists.txt": cmake}).shell(
            "git rm -q Makefile && cmake -S . -B builds -G Ninja -DCMAKE_CUDA_ARCHITECTURES=80"
        )
    if system == "meson":
        meson = "project('app', 'cpp', 'cuda')\nexecutable('app_test', 'app_test.cc', 'lib.cu')\n"
        project.write({"meson.build": meson}).shell("git rm -q Makefile && meson setup builds -Ddebug=false")
    if system in ("ninja", "database"):
        ninja = "rule nvcc\n  command = nvcc $in -o $out\nbuild app_test: nvcc lib.cu app_test.cc\n"
        project.write({"build.ninja": ninja}).shell("git rm -q Makefile && echo '.ninja*' >> .gitignore")
    if system == "database":
        project.shell("ninja -t compdb > compile_commands.json && rm build.ninja")
    assert bisect(project, *(f"--toolkit={each}" for each in homes))["toolkit"] == homes[2]
    assert project.run("app_test")["verdict"] == "passed"


def test_toolkit_that_broke_a_python_test(project, tmp_path):
    homes = toolkits(tmp_path, 3)
    test = """
        import os
        from numba import cuda

        def test_it():
            assert cuda.to_device([1]).copy_to_host()[0] == 1
            assert os.environ["CUDA_HOME"].endswith("0")
    """
    project.write({"test_it.py": test})
    done = project.kbisect("bisect", "--json", *(f"--toolkit={each}" for each in homes), "test_it.py")
    report = json.loads(done.stdout or pytest.fail(done.stderr))
    assert (report["toolkit"], "could not check" in report["notes"][0]) == (homes[1], True)


def test_version_1_of_the_search_state_opens(tmp_path):
    target = {
        "identity": ["check", None, "main", "assert(x)"],
        "schedule": "random",
        "seed": 1,
        "blocking": False,
        "functions": ["k"],
        "report": {},
    }
    stored = {
        "version": 1,
        "question": {},
        "target": target,
        "evidence": {"abc": {"passes": 2, "failures": 1, "why_skipped": None}},
        "inputs": {"sources": ["k.cu"], "opaque_folders": [], "mentioned": []},
        "builds": 3,
    }
    (path := tmp_path / "bisect.json").write_text(json.dumps(stored))
    Notebook.open(path, {}).save()
    assert json.loads(path.read_text()) == stored
