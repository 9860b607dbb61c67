"""Run folders and the cache are bounded, and can be cleared."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from samples import RACY

from kbisect.workspace.runs import KEPT

MB = 10**6
NEW_FOLDERS = "for _ in range({}): print(runs.new_run_folder(Path.cwd()).name)"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("KBISECT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start(project, code):
    imports = (
        "from pathlib import Path\nfrom kbisect.support import cache\nfrom kbisect.workspace import runs\n"
    )
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", imports + code], cwd=project.root, stdin=pipe, stdout=pipe, text=True
    )


def finish(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output.split()


@contextmanager
def at_work(project, code):
    """Another kbisect, which has done that and is still running."""
    process = start(project, f"{code}\nprint(flush=True)\nopen(0).read()")
    process.stdout.readline()
    yield
    finish(process)


def put(folder, name, size=1, age=0):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    os.utime(path, (1e9 - age, 1e9 - age))
    return path


def kernel(number):
    return f"kernels/{number:024x}.so"


def folders(project):
    return {path.name for path in project.root.glob(".kbisect/[0-9]*")}


def test_runs_that_start_together_get_a_folder_each(project):
    processes = [start(project, "open(0).read()\n" + NEW_FOLDERS.format(100)) for _ in range(3)]
    for process in processes:
        process.stdin.close()
        process.stdin = None
    assert len({name for process in processes for name in finish(process)}) == 300


def test_least_recently_used_run_folders_go(project):
    finish(start(project, NEW_FOLDERS.format(KEPT + 3)))
    for path in project.root.glob(".kbisect/0*/.*"):
        os.utime(path, (1e9, 1e9))
    project.kbisect("repro", ".kbisect/0001")
    (project.root / ".kbisect/last").write_text(str(project.root / ".kbisect/0002"))
    before = folders(project)
    project.write({"k.cu": RACY}).kbisect("scan", "--fix")
    assert before - folders(project) == {"0003", "0004", "0005"}


def test_clean_takes_only_the_folders_that_kbisect_chose(project, tmp_path):
    project.write({"k.cu": RACY, "sub/k.cu": RACY})
    for options in (
        [],
        [],
        [],
        ["--out", ".kbisect/0002/mine"],
        ["--out", ".kbisect/2024"],
        ["--out", "out"],
    ):
        project.kbisect("scan", "--fix", *options)
    state = project.root / ".kbisect"
    names = ("journal.json", "k.cu.17.original", "bisect-0123.json", "0900/notes")
    precious = [*(put(state, name) for name in names), put(tmp_path, "elsewhere/file")]
    precious += [state / "0002/mine/fix.diff", state / "2024/fix.diff", project.root / "out/fix.diff"]
    (state / "0800").symlink_to(tmp_path / "elsewhere")
    (state / "last").write_text(str(state / "0003"))
    project.root /= "sub"
    project.kbisect("scan", "--fix")

    assert "Would remove 3 run folders" in project.kbisect("clean", "--dry-run").stdout
    assert "Removed 3 run folders" in project.kbisect("clean").stdout
    assert [path for path in precious if not path.exists()] == []
    assert sorted(path.name for path in project.root.parent.glob("**/.kbisect/0*")) == [
        "0002",
        "0800",
        "0900",
    ]
    assert "First: kbisect run" in project.kbisect("repro").stderr


def test_run_folder_with_a_file_of_the_users_stays_whole(project, tmp_path):
    project.write({"k.cu": RACY})
    for _ in range(4):
        project.kbisect("scan", "--fix")
    state = project.root / ".kbisect"
    (state / "0001/fix.diff").write_text("edited")
    put(state, "0002/repro/repro")
    (state / "0003/link").symlink_to(put(tmp_path, "elsewhere/file").parent)
    before = set(state.glob("000[123]/**/*"))

    finish(start(project, NEW_FOLDERS.format(KEPT)))
    assert folders(project) & {"0001", "0002", "0003", "0004"} == {"0001", "0002", "0003"}
    for options, verb in ((["--dry-run"], "Would remove"), ([], "Removed")):
        said = project.kbisect("clean", "runs", *options).stdout
        assert f"{verb} {KEPT} run folders" in said
        assert "0001 stays: fix.diff was changed" in said and "0002 stays: repro/repro is not" in said
    assert set(state.glob("0*/**/*")) == before


def test_folder_of_a_run_at_work_stays(project):
    with at_work(project, "runs.new_run_folder(Path.cwd())"):
        assert ".kbisect/0001 is in use" in project.kbisect("clean", "runs").stdout
        assert folders(project) == {"0001"}
    project.kbisect("clean", "runs")
    assert folders(project) == set()


def test_clean_takes_from_the_cache_only_what_kbisect_made(project, store):
    digest = "0123456789abcdef01234567"
    ours = [
        put(store, name)
        for name in (
            kernel(1),
            f"compiled/{digest}.ptx",
            f"compiled/{digest}-12-34.d",
            f"cupy/{'a' * 40}.cubin",
            f"triton/{'A2' * 26}/scale.ptx",
            "inductor/kbisect/fxgraph/ab/abcd/graph",
            f"runtime/core-{digest}.o",
            f"runtime/{digest}/libcuda.so.1",
            f"runtime/{digest}/kbisect-draft-x1/api.o",
        )
    ]
    others = (
        "notes",
        "kernels/mine.so",
        f"other/{digest}.o",
        "runtime/a/libb.so",
        "triton/a/b",
        "inductor/a",
    )
    theirs = {put(store, name) for name in others}
    project.kbisect("clean", "runs")
    project.kbisect("clean", "--dry-run")
    assert all(path.exists() for path in ours)
    assert project.kbisect("clean", "cache").returncode == 0
    assert {path for path in store.rglob("*") if path.is_file()} == {*theirs, store / "kbisect.lock"}
    assert not (store / "runtime" / digest).exists()


def test_tritons_files_for_a_kernel_go_together(project, store, monkeypatch):
    ages = {"A/old.ptx": 9, "A/new.json": 0, "B/one.ptx": 5, "B/two.json": 5}
    paths = [put(store, f"triton/{'2' * 51}{name}", MB, age) for name, age in ages.items()]
    monkeypatch.setenv("KBISECT_CACHE_MB", "3")
    finish(start(project, "cache.root()"))
    assert [path.exists() for path in paths] == [True, True, False, False]


def test_cache_is_trimmed_to_its_limit_least_recently_used_first(project, store, monkeypatch):
    paths = [put(store, kernel(age), MB, age) for age in range(4)]
    use_oldest = f"cache.cached({kernel(3)!r}, None)"
    finish(start(project, use_oldest))
    monkeypatch.setenv("KBISECT_CACHE_MB", "2")
    finish(start(project, use_oldest))
    assert all(path.exists() for path in paths), "it was looked through only a moment ago"
    os.utime(store / "kbisect.lock", (1e9, 1e9))
    finish(start(project, "cache.root()"))
    assert [path.exists() for path in paths] == [True, False, False, True]


def test_nothing_is_taken_from_under_a_run(project, store, monkeypatch):
    path = put(store, kernel(1))
    with at_work(project, "cache.root()"):
        monkeypatch.setenv("KBISECT_CACHE_MB", "0")
        os.utime(store / "kbisect.lock", (1e9, 1e9))
        finish(start(project, "cache.root()"))
        done = project.kbisect("clean", "cache")
        assert (done.returncode, "another kbisect" in done.stderr, path.exists()) == (125, True, True)
    finish(start(project, "cache.root()"))
    assert not path.exists()


def test_limit_that_is_no_number(project):
    done = project.kbisect("exec", "true", env={"KBISECT_CACHE_MB": "2G"})
    assert (done.returncode, "KBISECT_CACHE_MB" in done.stderr) == (125, True)
