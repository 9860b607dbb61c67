import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest
from samples import RACY
from support import KBISECT

_COLOUR = re.compile(rb"\x1b\[(\d+;)*[349]\d")


def one_line(done):
    assert done.stdout == ""
    [line] = done.stderr.splitlines()
    assert line.startswith("kbisect: ")
    return done.returncode, line


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["rnu"], 2, "`kbisect --help`"),
        (["run", "--timeot", "3"], 2, "`kbisect run --help`"),
        (["run", "--timeout", "nan"], 2, "not a finite number"),
        (["validate"], 2, "CHANGE"),
        (["scan", "two\nlines\x1b]0;title\x07"], 2, "does not exist"),
        (["exec", "no\x1b[2Jthing"], 125, "[2Jthing is not a program"),
    ],
)
def test_bad_input_is_one_line_of_text(project, arguments, status, words):
    returned, line = one_line(project.kbisect(*arguments))
    assert (returned, words in line, line.isprintable()) == (status, True, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("device = cpu", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ('device = "tpu"', "device: 'tpu' is not one of"),
        ("timeout = -1", "timeout: -1"),
        ("build_timeout = 0", "build-timeout: 0"),
        ("build-timeout = inf", "not a finite number"),
        ('patches = ["gone"]', "does not exist"),
        ('out = "a\\u0000"', "NUL"),
        ("version = 2\nnovelty = 1", "newer kbisect"),
    ],
    ids=lambda text: text[:20],
)
def test_broken_settings_are_one_line_that_names_the_file(project, text, words):
    status, line = one_line(project.write({"kbisect.toml": text}).kbisect("run", "app_test"))
    assert (status, "kbisect.toml" in line, words in line, "--help" in line) == (2, True, True, False)


def with_failing_command(project, error, **environment):
    script = f"""
import kbisect.cli, kbisect.cli.patches
def fail(**_): raise {error}
kbisect.cli.patches.command.callback = fail
kbisect.cli.main()
"""
    command = [KBISECT[0], "-c", script, "patches"]
    return subprocess.run(
        command, cwd=project.root, env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("KeyError('two\\nlines')", "KBISECT_TRACEBACK=1"),
        ("EOFError()", "internal error"),
        ("BrokenPipeError(32, 'Broken pipe')", "Broken pipe"),
        ("OSError(28, 'No space left', 'a.cu')", "a.cu: No space left"),
    ],
)
def test_an_unexpected_error_is_no_verdict(project, error, words):
    status, line = one_line(with_failing_command(project, error))
    assert (status, words in line) == (125, True)


def test_the_traceback_can_be_had(project):
    done = with_failing_command(project, "KeyError(1)", KBISECT_TRACEBACK="1")
    assert (done.returncode, "in fail" in done.stderr) == (125, True)


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), (["patches"], 0), (["scan", "--fix"], 1)])
def test_a_closed_pipe_is_quiet_and_keeps_the_status(project, arguments, status):
    project.write({"k.cu": RACY})
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*KBISECT, *arguments], cwd=project.root, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, b"")


def test_output_that_cannot_be_written_is_an_error():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*KBISECT, "--help"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (125, b"kbisect: No space left on device\n")


@pytest.mark.parametrize(
    ("is_terminal", "environment", "is_coloured"),
    [(True, {}, True), (True, {"NO_COLOR": "1"}, False), (False, {}, False)],
)
def test_colour_is_for_terminals_that_want_it(project, is_terminal, environment, is_coloured):
    project.with_make({"app_test.cu": "#include <cassert>\nint main(int n, char**) { assert(n == 2); }"})
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    usual = {name: value for name, value in os.environ.items() if not re.search("COLOR|^TTY_", name)}
    command, shown = [*KBISECT, "run", "--device", "cpu", "app_test"], b""
    with subprocess.Popen(
        command, cwd=project.root, stdout=writer, stderr=writer, env=usual | {"TERM": "xterm"} | environment
    ):
        os.close(writer)
        with suppress(OSError):  # how a terminal ends
            while data := os.read(reader, 65536):
                shown += data
    os.close(reader)
    assert b"DIAGNOSED" in shown
    assert bool(_COLOUR.search(shown)) == is_coloured
    assert is_terminal or not re.search(rb"[\x1b\r]", shown)


def test_build_timeout_reaches_the_build(project):
    project.write({"kbisect.toml": 'build = "sleep 1000"\nbuild_timeout = 1'})
    done = project.kbisect("run", "--device", "cpu", "./app_test")
    assert (done.returncode, "did not end in 1 s" in done.stderr) == (125, True)
