"""The journal and the lock by themselves, in states that are hard to reach from the command line."""

import base64
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from kbisect import model
from kbisect.commands.setup import open_engine
from kbisect.model import Entry, Revision, Variant
from kbisect.report.progress import Progress
from kbisect.support import tools
from kbisect.support.errors import CannotJudge
from kbisect.support.settings import Settings
from kbisect.workspace.builds.detection import custom_build
from kbisect.workspace.builds.side_ptx import compile_cached
from kbisect.workspace.tree import borrowed

ORIGINAL = b"".join(b"line %d\n" % number for number in range(100))
LONGER, SHORTER = b"a barrier\n" + ORIGINAL, ORIGINAL[30:]
FILE = stat.S_IFREG | 0o644
# With no watchdog, as if that had been killed.
PRELUDE = f"""
import os, sys
from contextlib import suppress
from pathlib import Path
from kbisect.model import Entry
from kbisect.workspace.lock import locked
file, LONGER, SHORTER = Path.cwd() / "k.cu", {LONGER}, {SHORTER}
log = (held := locked(Path.cwd(), print)).__enter__().log
def put(data, file=file):
    log.write({{file: Entry(data, {FILE})}})
"""


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "tree").mkdir()
    (folder / "k.cu").write_bytes(ORIGINAL)
    return folder


def cut_off(root, code, **variables):
    return subprocess.run(
        [sys.executable, "-c", f"{PRELUDE}{code}\nos._exit(0)"],
        cwd=root,
        env={**os.environ, "TMPDIR": str(root.parent), **variables},
        capture_output=True,
        text=True,
    )


def recover(root):
    warnings = []
    with borrowed(root, warnings.append):
        return " ".join(warnings)


def bench_of(root, command="true", **options):
    (root / "app").touch()
    settings = Settings(root, "cpu", command, **options)
    return [model.Test(root / "app", (), root)], settings, Progress(quiet=True)


@pytest.mark.parametrize("version", ["LONGER", "SHORTER"])
@pytest.mark.parametrize("code", ["cut(); put({})", "put({}); cut(); log.roll_back()"])
def test_write_that_a_kill_cuts_short_is_undone(root, full_disk, version, code):
    code = "cut = lambda: os.putenv('CUT_SHORT', '.cu')\n" + code.format(version)
    assert cut_off(root, code, LD_PRELOAD=full_disk).returncode == -signal.SIGKILL
    assert (root / "k.cu").read_bytes() not in (ORIGINAL, LONGER, SHORTER)
    assert "half written" in recover(root)
    assert (root / "k.cu").read_bytes() == ORIGINAL


@pytest.mark.parametrize(("edited", "left"), [(b"", [b""]), (LONGER[:-8], [ORIGINAL[:-8]]), (None, [])])
def test_edit_that_only_deletes_is_not_taken_for_a_torn_write(root, edited, left):
    cut_off(root, "put(LONGER)")
    (root / "k.cu").unlink() if edited is None else (root / "k.cu").write_bytes(edited)
    assert "was edited" in recover(root)
    assert [each.read_bytes() for each in root.glob("k.cu")] == left


def test_roll_back_with_no_room_at_all_keeps_the_journal(root, full_disk):
    code = "put(SHORTER); put(b'new', Path.cwd() / 'new.cu'); Path('full').touch(); log.roll_back()"
    done = cut_off(root, code, LD_PRELOAD=full_disk, FULL_WHEN="full", NO_REFUND="1")
    assert "The originals are safe" in done.stderr
    assert ((root / "k.cu").read_bytes(), (root / "new.cu").exists()) == (SHORTER, False)
    recover(root)
    assert (root / "k.cu").read_bytes() == ORIGINAL


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_journal_goes_with_its_tree(root, carry):
    cut_off(root, "put(LONGER)")
    recover(other := Path(carry(root, root.with_name("other"))))
    assert (other / "k.cu").read_bytes() == ORIGINAL
    assert [each.read_bytes() for each in root.glob("k.cu")] == [LONGER] * (carry is shutil.copytree)


def test_file_outside_the_tree_is_put_back_only_by_the_tree_that_patched_it(root):
    (outside := root.with_name("outside.h")).write_bytes(ORIGINAL)
    cut_off(root, f"put(LONGER, Path('{outside}'))")
    with pytest.raises(OSError, match="from another tree"):
        recover(shutil.copytree(root, root.with_name("copy")))
    assert outside.read_bytes() == LONGER
    recover(root)
    assert outside.read_bytes() == ORIGINAL


@pytest.mark.parametrize("name", ["../planted", "link/planted", ".git/hooks/planted"])
def test_planted_journal_writes_nothing_outside_the_sources(root, name):
    (root / "link").symlink_to(root.parent)
    (root / ".kbisect").mkdir()
    entry = {"original": base64.b64encode(b"x").decode(), "mode": FILE, "written": [""], "recent": []}
    stored = {"version": 1, "root": "/any", "seal": "", "files": {f"/any/{name}": entry}}
    stored |= {"touched": [], "folders": []}
    (root / ".kbisect/journal.json").write_text(json.dumps(stored))
    with pytest.raises(OSError, match=r"from another tree|behind a symbolic link"):
        recover(root)
    assert not (root / name).exists()


@pytest.mark.parametrize("name", ["lock", ".gitignore", "journal.new", "last"])
def test_planted_link_is_not_written_through(root, name):
    (root / ".kbisect").mkdir()
    (root / ".kbisect" / name).symlink_to(root / "k.cu")
    with pytest.raises(CannotJudge, match="symbolic link"):
        recover(root)
    assert (root / "k.cu").read_bytes() == ORIGINAL


@pytest.mark.parametrize("damage", [lambda _: "", lambda _: "[]", lambda text: text[:-9], str.upper])
def test_damaged_journal_is_named_and_kept(root, damage):
    cut_off(root, "put(LONGER)")
    (path := root / ".kbisect/journal.json").write_text(damage(path.read_text()))
    with pytest.raises(OSError, match=r"journal\.json is damaged"):
        recover(root)
    assert path.exists()


def test_folder_and_link_to_another_can_swap(root):
    (elsewhere := root.with_name("elsewhere")).mkdir()
    (elsewhere / "k.h").write_text("not the project's")
    (root / "folder").mkdir()
    (root / "folder/k.h").write_text("mine")
    (root / "link").symlink_to(elsewhere)
    link = Entry(bytes(elsewhere), stat.S_IFLNK)
    with borrowed(root, pytest.fail) as tree:
        tree.lay({root / "folder": link, root / "folder/k.h": None})
        tree.lay({root / "link": None, root / "link/k.h": Entry(b"old", FILE)})
        assert (root / "link/k.h").read_text() == "old"
    assert ((root / "folder/k.h").read_text(), (root / "link").readlink()) == ("mine", elsewhere)
    assert (elsewhere / "k.h").read_text() == "not the project's"


def test_build_products_do_not_keep_a_file_from_coming_back(root):
    with borrowed(root, (warnings := []).append) as tree:
        tree.lay({root / "k.cu": None, root / "k.cu/inner.cu": Entry(b"", FILE)})
        (root / "k.cu/inner.o").touch()
    assert ((root / "k.cu").read_bytes(), "in the way" in warnings[0]) == (ORIGINAL, True)


def test_run_in_an_enclosing_folder_keeps_off_a_patched_one(root):
    with borrowed(root, pytest.fail) as inner, borrowed(root.parent, pytest.fail) as outer:
        inner.show({root / "k.cu": LONGER})
        with pytest.raises(CannotJudge, match="another kbisect"):
            outer.show({root / "k.cu": SHORTER})
    assert (root / "k.cu").read_bytes() == ORIGINAL


def test_apply_does_not_write_over_an_edit(root):
    fix = {root / "k.cu": LONGER}
    with open_engine(*bench_of(root)) as (_, builder):
        builder.with_lines(builder.build(Variant()))  # so that the fix is built once more at the end
        builder.build(Variant(edits=fix))
        (root / "k.cu").write_bytes(b"mine")
        with pytest.raises(CannotJudge, match="was edited"):
            builder.finish(fix)
    assert (root / "k.cu").read_bytes() == b"mine"


def test_apply_saves_an_edit_that_the_fix_may_not_know(root):
    with open_engine(*bench_of(root)) as (_, builder):
        (root / "k.cu").write_bytes(b"mine")
        [warning] = builder.finish({root / "k.cu": LONGER})
    [copy] = root.glob(".kbisect/*.original")
    assert (copy.read_bytes(), str(copy) in warning) == (b"mine", True)


def test_program_with_a_source_that_only_another_version_has_is_out_of_date(root):
    (root / "Makefile").write_text("app: $(wildcard *.c)\n\tgcc $^ -o $@\n")
    (root / "main.c").write_text("int main() {}\n")
    with open_engine(*bench_of(root, "make")) as (engine, _):
        engine.build(Variant())
        engine.build(Variant(Revision({root / "extra.c": Entry(b"int only_there;\n", FILE)})))
        assert b"only_there" in (root / "app").read_bytes()
    assert subprocess.run(["make", "-q"], cwd=root).returncode == 1


def test_settings_limit_a_build(root):
    arguments = bench_of(root, "sleep 987", build_timeout=0.5)
    with pytest.raises(tools.NeverEnds, match=r"0\.5 s"), open_engine(*arguments) as (_, builder):
        builder.build(Variant())


def test_build_that_prints_for_ever_is_stopped(root):
    with pytest.raises(tools.NeverEnds, match="printing"):
        custom_build("yes", root).run()


def test_server_that_a_build_starts_neither_holds_it_up_nor_outlives_the_run(root):
    with borrowed(root, pytest.fail):
        server = Path("/proc", custom_build("setsid sleep 987 & echo $!", root).run().strip(), "cmdline")
        assert server.read_bytes()
    assert not server.exists() or not server.read_bytes()


def test_source_that_changes_under_the_compiler_is_not_cached(root):
    (root / "k.c").write_text("int before;\n")
    (compiler := root / "cc").write_text(
        '#!/bin/sh\ngcc "$@" && [ "$1" = -S ] && grep -q before k.c && sleep 0.05 && '
        'echo "int after;" > k.c\ntrue\n'
    )
    compiler.chmod(0o755)
    outputs = [compile_cached([str(compiler), "-S", "k.c"], root, ".s")[0].read_text() for _ in range(2)]
    assert ("before" in outputs[0], "after" in outputs[1]) == (True, True)


def test_interrupt_that_something_swallows_still_stops_the_work(root):
    steps = []
    with pytest.raises(KeyboardInterrupt), borrowed(root, pytest.fail) as tree:
        tree.show({root / "k.cu": LONGER})
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        tree.steadily(lambda: steps.append("built"))
    assert (steps, (root / "k.cu").read_bytes()) == ([], ORIGINAL)
