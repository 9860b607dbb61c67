"""What users have stored must open in every later release. These samples are version 1, and never change."""

import json
from hashlib import sha256

import pytest

from kbisect.workspace.journal import Journal


def journal_of(file, version=1):
    entry = {"original": "b3JpZ2luYWwK", "written": [sha256(b"patched\n").hexdigest()]}
    (path := file.with_name("journal.json")).write_text(
        json.dumps({"version": version, "files": {str(file): entry}, "touched": []})
    )
    return path


def test_journal_puts_the_source_back(tmp_path):
    (file := tmp_path / "k.cu").write_text("patched\n")
    assert Journal.load(journal_of(file)).roll_back() == []
    assert file.read_text() == "original\n"


def test_journal_loses_neither_a_later_edit_nor_the_original(tmp_path):
    (file := tmp_path / "k.cu").write_text("patched, then edited\n")
    [warning] = Journal.load(journal_of(file)).roll_back()
    [copy] = tmp_path.glob("*.original")
    assert (file.read_text(), copy.read_text()) == ("patched, then edited\n", "original\n")
    assert str(copy) in warning


def test_journal_takes_an_emptied_file_for_a_write_that_was_cut_short(tmp_path):
    (file := tmp_path / "k.cu").touch()
    Journal.load(journal_of(file)).roll_back()
    assert file.read_text() == "original\n"


def test_newer_journal_is_left_alone(tmp_path):
    with pytest.raises(OSError, match="newer kbisect"):
        Journal.load(journal_of(tmp_path / "k.cu", version=2))


def test_settings_as_windows_saves_them(project):
    text = (
        "version = 1\n"
        'device = "cpu"\n'
        'build = "make"\n'
        'patches = ["more"]\n'
        'out = "out"\n'
        "timeout = 5\n"
        "apply = false\n"
        "json = true\n"
        'schedule = "random"\n'
        "seed = 3\n"
    )
    project.write({"kbisect.toml": text.replace("\n", "\r\n").encode("utf-8-sig"), "more/a.patch": "x"})
    assert json.loads(project.kbisect("patches").stdout)["patches"][0]["name"] == "a.patch"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"timeot = 5", "no setting 'timeot'"),
        (b'timeout = "5"', "timeout must be"),
        (b"device = cpu", "not valid TOML"),
        ('out = "caf\u00e9"'.encode("latin-1"), "UTF-8"),
        (b"version = 2", "newer"),
    ],
)
def test_bad_settings_name_their_fault(project, text, words):
    done = project.write({"kbisect.toml": text}).kbisect("patches")
    assert done.returncode == 2
    assert words in done.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [("VERSION = 2\npropose = 1", "newer"), ("", "neither propose"), ("def (", "cannot be loaded")],
)
def test_bad_rules_name_their_fault(project, text, words):
    done = project.write({"patches/mine.py": f"import kbisect.rules\n{text}\n"}).kbisect("patches")
    assert done.returncode == 125
    assert "mine.py" in done.stderr
    assert words in done.stderr


def test_run_folder_is_reported_on(project):
    test = {
        "program": "/gone/app_test",
        "arguments": ["-n"],
        "directory": "/gone",
        "environment": {},
        "launcher": [],
        "interpreter": [],
        "case": "",
    }
    run = {
        "version": 1,
        "command": ["kbisect", "run"],
        "directory": str(project.root),
        "build": None,
        "timeout": 600.0,
        "tests": [test],
        "commit": "0123456789ab",
        "driver": "580.65",
        "environment": {"CUDA_VISIBLE_DEVICES": "0"},
    }
    empty = dict.fromkeys(("card", "schedule", "advice", "failure", "fix")) | {
        name: [] for name in ("kernels", "hazards", "trials", "launches")
    }
    report = {
        "schema": 1,
        "test": "app_test",
        "device": "gpu",
        "seed": 0,
        "cause": "host",
        "summary": "No kernel.",
        "launch_count": 0,
        **empty,
    }
    project.write({"old/run.json": json.dumps(run), "old/report.json": json.dumps(report)})
    assert project.kbisect("repro", "old").returncode == 0
    text = (project.root / "old/repro/report.md").read_text()
    assert all(each in text for each in ("0123456789ab", "580.65", "CUDA_VISIBLE_DEVICES=0", "host code"))
    project.write({"old/run.json": json.dumps({**run, "version": 2})})
    assert "newer kbisect" in project.kbisect("repro", "old").stderr
