"""Every command, on a project full of ignored, untracked and generated files."""

import os
import signal
import subprocess

import pytest
from guarded import CCACHE, TEST
from repositories import branch, commit, state
from samples import RACY, SOUND
from support import KBISECT, wait_until

from kbisect.cli import kbisect
from kbisect.commands.setup import open_engine
from kbisect.model import Revision, Variant
from kbisect.model import Test as Program
from kbisect.report.progress import Progress
from kbisect.support.entries import read_entry
from kbisect.support.settings import Settings

MAKEFILE = b"""\
include Makefile.config
-include settings.generated
app_test: lib.o app_test.o vendor/stamp table.cc
\t$(NVCC) -arch=compute_80 -o $@ lib.o app_test.o table.cc
lib.o: lib.cu
\t./ccache $(NVCC) -arch=compute_80 -code=compute_80 --no-compress -c lib.cu -o lib.o
app_test.o: app_test.cc
\tg++ -g -c $< -o $@
Makefile.config: Makefile.config.example
\t@cp Makefile.config.example $@
settings.generated:
\techo '# by make' > $@
table.cc: table.txt
\tsed 's,^,// ,' table.txt > $@
vendor/stamp: vendor.tar
\trm -rf vendor && tar xf vendor.tar && $(MAKE) -C vendor
test: app_test
\trm -rf results && $(MAKE) --version
\t./app_test
check help:
\t+rm -rf results
"""
MINE = {
    "Makefile.config": "NVCC = nvcc # mine\n",
    "settings.generated": "# mine\n",
    "vendor/tuned.h": "// mine\n",
    "vendor/notes.txt": "mine\n",
    "results/last-week.csv": "1,2\n",
    "table.cc": "// mine\n",
    "local.env": "mine\n",
    "draft.cu": "// untracked\n",
    **dict.fromkeys(("report.json", "run.json", "review.md", "fix.diff", "paper/Makefile"), "mine\n"),
    **dict.fromkeys(("paper/report.md", "paper/report.html", "paper/data/a.npy"), "mine\n"),
}
IGNORED = "*.o\napp_test\nMakefile.config\n*.generated\ntable.cc\nvendor/\nresults/\nlocal.env\n"


def inputs(project, version):
    """What the build copies, converts and unpacks."""
    files = {"Makefile": "stamp:\n\ttouch stamp\n", "tuned.h": f"// {version}\n"}
    (folder := project.root.with_name("packed") / "vendor").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    project.shell(f"tar cf vendor.tar -C '{folder.parent}' vendor")
    return {"Makefile.config.example": f"NVCC = nvcc # {version}\n", "table.txt": f"{version}\n"}


@pytest.fixture
def crowded(project, objects, monkeypatch):
    """The tag `good` and the branch `change` pass, and have other templates and archives."""
    monkeypatch.setenv("OBJECTS", str(objects))
    project.shell("git checkout -qb main")
    (project.root / "ccache").write_bytes(CCACHE)
    (project.root / "ccache").chmod(0o755)
    files = {"lib.cu": SOUND, "app_test.cc": TEST, "Makefile": MAKEFILE, "local.env": "old\n"}
    project.write({**files, **inputs(project, "old")}).shell("git tag good && git rm -q local.env")
    commit(project, {".gitignore": IGNORED, **inputs(project, "now")})
    commit(project, {"lib.cu": RACY})
    branch(project, "change", {"lib.cu": SOUND, **inputs(project, "next")})
    project.shell("make")
    for name, text in MINE.items():
        (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / name).write_text(text)
    project.shell("make")
    return project


def snapshot(project):
    """All but the build's own products and kbisect's folder."""
    found = {"git": state(project)}
    for place, folders, names in os.walk(project.root):
        folders[:] = set(folders) - {".git", ".kbisect"}
        for name in set(names) - {"app_test", "lib.o", "app_test.o"}:
            path = project.root / place / name
            found[str(path.relative_to(project.root))] = path.read_bytes()
    return found


def test_every_command_leaves_every_file_as_it_was(crowded):
    cpu = "--device=cpu"
    commands = [
        (["doctor", "--gpu-arch=sm_80", "app_test"], 0),
        (["exec", "--", "./app_test"], 1),
        (["run", cpu], 1),
        (["run", cpu, "--test-only", "--build=make app_test", "app_test"], 1),
        (["run", cpu, "--out=.", "app_test"], 2),
        (["repro", "--budget=0"], 0),
        (["repro", "--out=paper"], 2),
        (["validate", cpu, "change", "app_test"], 0),
        (["validate", cpu, "change", "app_test", "--out=."], 2),
        (["bisect", cpu, "--good=good", "app_test"], 0),
        (["scan", "--fix"], 1),
        (["scan", "--fix", "--out=."], 2),
        (["explain", "results/last-week.csv"], 0),
        (["patches"], 0),
        (["clean", "runs"], 0),
    ]
    assert {arguments[0] for arguments, _ in commands} == set(kbisect.list_commands(None))
    before = snapshot(crowded)
    for arguments, status in commands:
        done = crowded.kbisect(*arguments)
        assert snapshot(crowded) == before, arguments
        assert done.returncode == status, (arguments, done.stdout + done.stderr)
    crowded.shell("make")
    assert snapshot(crowded) == before


def test_what_another_versions_build_wrote_over_comes_back_after_a_kill(crowded, tmp_path):
    before, held = snapshot(crowded), tmp_path / "held"
    command = [*KBISECT, "validate", "--device=cpu", "change", "app_test"]
    hook = f"grep -q next Makefile.config && touch '{held}' && sleep 987"
    with subprocess.Popen(
        command, cwd=crowded.root, env={**os.environ, "WHEN_PATCHED": hook}, stderr=subprocess.PIPE, text=True
    ) as process:
        wait_until(lambda: held.exists() or process.poll() is not None)
        process.send_signal(signal.SIGKILL)
        said = process.communicate()[1]
    assert (held.exists(), snapshot(crowded)) == (True, before)
    [kept] = crowded.root.glob(".kbisect/kept-*/yours")
    assert ((kept / "vendor/tuned.h").read_text(), str(kept) in said) == ("// mine\n", True)


@pytest.mark.parametrize(
    ("changed", "mine", "comes_back"),
    [
        ("local.mk.example", "local.mk", True),
        ("cmake/config.h.in", "src/config.h", True),
        ("tuning.default.c", "tuning.c", True),
        ("vendor-1.2.tar.gz", "vendor/deep/tuned.h", True),
        ("mylib.pc.in", "mylib/notes.txt", False),
        ("settings.yaml", "unlike/anything.txt", False),
    ],
)
def test_file_that_a_script_writes_over_is_not_lost(project, changed, mine, comes_back):
    script = f"cmp -s {changed} seen.o || {{ cp {changed} {mine}; cp {changed} seen.o; }}; touch app\n"
    root = project.write({changed: "usual", "build.sh": script}).root
    (root / mine).parent.mkdir(parents=True, exist_ok=True)
    project.shell(f"sh build.sh && echo mine > {mine} && sleep 0.02")
    settings = Settings(root, "cpu", "sh build.sh")
    with open_engine([Program(root / "app", (), root)], settings, Progress(quiet=True)) as (_, builder):
        builder.build(
            Variant(Revision({root / changed: read_entry(root / changed)._replace(data=b"another")}))
        )
        assert (root / mine).read_text() == "another"
        [warning] = builder.finish()
    [place] = [root] if comes_back else root.glob(".kbisect/kept-*/before")
    assert ((place / mine).read_text(), str(root / mine) in warning) == ("mine\n", True)
