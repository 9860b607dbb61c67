"""What can befall a command while it has the tree patched."""

import os
import shutil
import signal
import sys

import pytest
from guarded import COMMANDS, RECOVER, each_command, each_command_slowly
from support import wait_until

pytestmark = pytest.mark.end_to_end

EDIT = b"// typed meanwhile\n"
# The command line, with a limit on builds that the test's own patched build alone can reach.
IMPATIENT = """
from kbisect import cli
from kbisect.support import tools

def attempt(command, *others, seconds=3600, plain=tools.attempt, **options):
    is_patched = command[0] == "make" and "syncthreads" in open("lib.cu").read()
    return plain(command, *others, seconds=1 if is_patched else seconds, **options)

tools.attempt = attempt
cli.main()
"""


def edit(guarded):
    guarded.library.write_bytes(text := guarded.library.read_bytes() + EDIT)
    return text


def assert_edit_survived(guarded, text, said):
    """Without the patch that it was made on."""
    [copy], [saved] = (guarded.root.glob(f".kbisect/*.{kind}") for kind in ("original", "saved"))
    assert (copy.read_bytes(), saved.read_bytes()) == (guarded.original, text)
    assert guarded.library.read_bytes() == guarded.original + EDIT
    assert "was edited" in " ".join(said.split())
    assert copy.name in "".join(said.split())
    guarded.library.write_bytes(guarded.original)
    guarded.assert_as_before()


@each_command_slowly
def test_second_run_is_refused_and_an_edit_survives_the_first(guarded, command):
    with guarded.held_in_a_patched_build(COMMANDS[command]) as process:
        assert guarded.kbisect(COMMANDS[command]) == (
            125,
            f"kbisect: another kbisect is at work in {guarded.root}\n",
        )
        text = edit(guarded)
        _, said = guarded.release(process)
    assert_edit_survived(guarded, text, said)


@pytest.mark.parametrize("has_watchdog", [True, False])
def test_edit_before_recovery_is_told_of_by_the_next_run(guarded, has_watchdog):
    with guarded.held_in_a_patched_build(COMMANDS["run"]) as process:
        text = edit(guarded)
        if has_watchdog:
            process.kill()
            assert "was edited" in process.communicate()[0]
        else:
            guarded.kill_with_the_watchdog(process)
    assert_edit_survived(guarded, text, guarded.kbisect(RECOVER)[1])


def test_program_whose_link_was_cut_off_is_made_again(guarded):
    guarded.project.shell("rm app_test && touch app_test && touch lib.cu")
    assert guarded.kbisect(RECOVER)[0] == 1


def test_validate_reads_its_change_only_after_recovery(guarded):
    with guarded.held_in_a_patched_build(COMMANDS["validate"]) as process:
        guarded.kill_with_the_watchdog(process)
    status, said = guarded.kbisect(COMMANDS["validate"])
    assert (status, "An earlier run was cut off" in said) == (0, True), said
    guarded.assert_as_before()


def test_signal_to_every_process_spares_the_watchdog_and_a_detached_one_is_found(guarded):
    with guarded.held_in_a_patched_build(COMMANDS["run"], then="(setsid sleep 987 &); sleep 986") as process:
        (guarded.folder / "go").touch()
        wait_until(lambda: b"sleep\x00986\x00" in guarded.processes().values())
        [watchdog] = guarded.watchdogs()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            guarded.kill([watchdog], number)
        process.kill()
        process.communicate()
    wait_until(lambda: not guarded.watchdogs())
    guarded.assert_as_before()


@each_command
def test_build_that_hangs_is_stopped_and_judges_nothing(guarded, command):
    arguments = [sys.executable, "-c", IMPATIENT, *COMMANDS[command], "--device=cpu"]
    with guarded.started(arguments, WHEN_PATCHED="setsid sleep 987") as process:
        said = process.communicate()[0]
    assert (process.returncode, "did not end in 1 s" in said) == (125, True), said
    guarded.assert_as_before()


@each_command
def test_full_disk_is_named_and_judges_nothing(guarded, command, full_disk):
    flag = guarded.folder / "full"
    status, said = guarded.kbisect(
        COMMANDS[command], LD_PRELOAD=full_disk, FULL_WHEN=str(flag), WHEN_PATCHED=f": > '{flag}'"
    )
    assert (status, "No space left" in said.splitlines()[-1]) == (125, True), said
    assert "build-failed" not in said
    guarded.assert_as_before()


@each_command
def test_gdb_that_dies(guarded, command):
    """It is killed once it has started the test, and leaves a child of its own."""
    (tools := guarded.folder / "bin").mkdir()
    (tools / "dying").write_text("break main\ncommands\nshell kill -9 $GDB\nend\n")
    (tools / "gdb").write_text(
        "#!/bin/sh\nsetsid sleep 987 > /dev/null 2>&1 &\n"
        f"GDB=$$ exec '{shutil.which('gdb')}' -x '{tools}/dying' \"$@\"\n"
    )
    (tools / "gdb").chmod(0o755)
    status, said = guarded.kbisect(COMMANDS[command], PATH=f"{tools}:{os.environ['PATH']}")
    assert (status, "gdb" in said.splitlines()[-1]) == (125, True), said
    guarded.assert_as_before()
