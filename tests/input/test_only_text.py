"""Names and output reach shells, gdb and the terminal as text alone."""

import re
import subprocess

import pytest
from samples import ASSERTS, RACY
from support import answer
from unruly_runs import line_of, unruly_in

from kbisect.code.symbols import Symbolizer
from kbisect.harness.frameworks import Catch2
from kbisect.report.progress import Progress
from kbisect.workspace.builds.detection import detect_build

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b2J\r\u202e"
MARKUP = "[bold]:smile:[link=x]"
TERMINAL = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "500"}
# gdb quotes a path for the shell only if it holds certain characters, so the first has none of them.
NAMES = ["a`owned`|owned", f"-x '\"\\ $(owned);owned\nshell owned #={MARKUP}{ESCAPES}\udcff"]


def assert_is_only_text(screen):
    """But for kbisect's own colours and spinner."""
    rest = re.sub(r"\x1b\[([\d;]*m|\?25[hl]|2K|1A)", "", screen)
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", rest), repr(rest)


@pytest.fixture
def trap(tmp_path, monkeypatch):
    """The command `owned` leaves a mark."""
    (command := tmp_path / "bin/owned").parent.mkdir()
    command.write_text(f"#!/bin/sh\ntouch {tmp_path}/mark\n")
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(command.parent), prepend=":")
    yield
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize("name", NAMES, ids=["backquotes", "everything"])
def test_name_of_a_test_and_its_folder(project, trap, name):
    unruly_in(project.root / name, name)
    done = project.kbisect("run", "--device", "cpu", f"./{name}/{name}", env=TERMINAL)
    assert f"unruly.cu:{line_of('CHECK')}: assert(got == 2)" in done.stdout, done.stderr
    assert (MARKUP in done.stdout) == (MARKUP in name)
    assert_is_only_text(done.stdout + done.stderr)


@pytest.mark.parametrize("name", ["a:=$(shell owned)", "--eval=$(shell owned)"])
def test_name_of_a_test_is_no_word_of_makes(project, trap, name):
    project.write({"Makefile": b"all:\n\ttrue\n"})
    assert detect_build(project.root / name, project.root) is None


def test_what_a_test_prints(project, trap):
    unruly_in(project.root)
    words = f'^done,x=[\n*stopped\nFAILED $(owned) [/red] {MARKUP} {ESCAPES}"\n'
    done = project.kbisect("run", "--device", "cpu", "unruly", "--", "says", words, env=TERMINAL)
    assert f"FAILED $(owned) [/red] {MARKUP}" in done.stdout, done.stderr
    assert_is_only_text(done.stdout + done.stderr)


def test_folder_of_a_project_that_is_patched(project, trap):
    """nvcc itself gives a shell the folder in double quotes, so $, ` and " are beyond kbisect."""
    project.root = project.root.rename(project.root.with_name(f"a;owned '|owned& {MARKUP}\x1b[2J"))
    report = project.with_make({"lib.cu": RACY, "app_test.cc": ASSERTS}).run("app_test")
    assert answer(report) == ("fixed", "race", "reverse")


def test_scanned_files_name(project):
    done = project.write({f"{MARKUP}{ESCAPES}\nforged.cu": RACY}).kbisect("scan", env=TERMINAL)
    assert re.search(rf"{re.escape(MARKUP)}.*forged\.cu:\d", done.stdout), done.stderr
    assert_is_only_text(done.stdout)


def test_progress(capsys, monkeypatch):
    for name, value in TERMINAL.items():
        monkeypatch.setenv(name, value)
    progress = Progress()
    with progress.step(f"step {MARKUP}{ESCAPES}\udcff"):
        progress.say(f"said {MARKUP}{ESCAPES}\udcff")
    screen = capsys.readouterr().err
    assert f"step {MARKUP}" in screen and f"said {MARKUP}" in screen
    assert_is_only_text(screen.replace("\r\x1b[", "\x1b["))


def test_name_of_a_test_case_is_no_option():
    assert Catch2().only("--out=notes.txt") == ("\\--out=notes.txt",)


def test_source_with_line_ends_in_its_name_keeps_its_frame(tmp_path):
    (file := tmp_path / "a\n0x1\nb\x0c.c").write_text("int main() {}\n")
    subprocess.run(["gcc", "-g", file, "-o", program := tmp_path / "program"], check=True)
    address = re.search(r"(\w+) T main", subprocess.check_output(["nm", program], text=True))[1]
    [frame] = Symbolizer().stack([(str(program), int(address, 16))])
    assert (frame.function, frame.file, frame.line) == ("main", str(file), 1)
