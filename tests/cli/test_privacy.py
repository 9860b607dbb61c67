"""What is taken out of text for posting, and what must be left as it is."""

import os
import re
import shlex
import socket
import time
from pathlib import Path

import pytest
from repositories import branch, start
from samples import ASSERTS, RACY, SOUND
from support import TESTS

from kbisect.model import Test
from kbisect.report.privacy.scrubber import Scrubber
from kbisect.report.privacy.secrets import secret_operands
from kbisect.report.privacy.variables import REPORTED

ROOT = Path("/work/shop")


@pytest.fixture
def scrubber(monkeypatch, tmp_path):
    def make(arguments="", user="alice", host="gpu-17.lab.example.org", variables=(), **more):
        home = "/root" if user == "root" else f"/u/{user}"
        monkeypatch.setattr(os, "environ", {"LOGNAME": user, "HOME": home, **dict(variables)})
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        (tmp_path / "input.bin").touch()
        return Scrubber(ROOT, tmp_path, arguments=shlex.split(arguments), **more)

    return make


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("--token swordfish -v", "--token *** -v"),
        ("--api-key=swordfish", "--api-key=***"),
        ("--password -x --pin 1234", "--password *** --pin ***"),
        ("DB=swordfish -pswordfish swordfish --odd swordfish", "DB=*** -p*** *** --odd ***"),
        ("c3dvcmRmaXNo== https://ada:pw@example.org/x", "*** ***"),
        ("--size 1024x768 -n 3 --eps=1e-4 -j8 --key-bits 128 fp16", None),
        ("--gtest_filter=Sum.Large* -k reduce input.bin ./new.bin", None),
    ],
)
def test_arguments_are_shown_only_if_known_to_be_harmless(scrubber, given, shown):
    title = " ".join(["app_test", *shlex.split(given)])
    assert scrubber(given).title(title) == f"app_test {shown or given}"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (
            "--build 'TOKEN=abc make -j4 && ./post --user ada'",
            "--build 'TOKEN=*** make -j4 && ./post --user ***'",
        ),
        ("'--build=cmake -DKEY:STRING=abc -DX=ON'", "'--build=cmake -DKEY:STRING=*** -DX=ON'"),
        ("--launcher 'mpirun -np 2 -H a1,a2 -x PAT=abc'", "--launcher 'mpirun -np 2 -H *** -x PAT=***'"),
        ("--slurm '-A lab --time=10:00 --export=ALL,K=v'", "--slurm '-A *** --time=10:00 --export=***'"),
        ("--out /u/alice/o t -- --token abc", "--out ~/o t -- --token ***"),
    ],
)
def test_commands_within_the_command(scrubber, given, shown):
    assert scrubber().command(["kbisect", "run", *shlex.split(given)]) == f"kbisect run {shown}"


@pytest.mark.parametrize(
    ("source", "secret"),
    [
        ({"arguments": "--token swordfish"}, "swordfish"),
        ({"arguments": "--pin 483920"}, "483920"),
        ({"arguments": "x9Kq27Lm"}, "x9Kq27Lm"),
        ({"arguments": "--db postgres://ada:swordfish@db/x"}, "swordfish"),
        ({"commands": ["make NGC_API_KEY=swordfish"]}, "swordfish"),
        ({"commands": ["--export=ALL,TOKEN=swordfish"]}, "swordfish"),
        ({"commands": ["sh -c 'login --password swordfish'"]}, "swordfish"),
        ({"variables": {"NVIDIA_NGC_PAT": "swordfish"}}, "swordfish"),
        ({"variables": {"DATABASE": "x9Kq27Lm"}}, "x9Kq27Lm"),
        ({"variables": {"PROXY": "http://ada:swordfish@proxy:3128"}}, "swordfish"),
        ({"variables": {"TOKEN": "x9Kq27LmP04zR8tY6wB3"}}, "x9Kq27LmP04zR8"),
        ({"tests": [Test(Path("t"), ("--secret", "swordfish"))]}, "swordfish"),
        ({"tests": [Test(Path("t"), environment={"apiKey": "swordfish"})]}, "swordfish"),
        ({"known_secrets": list(secret_operands({"token": '0x55 "swordfish"', "key": 5}))}, "swordfish"),
    ],
)
def test_secret_that_the_test_prints(scrubber, source, secret):
    assert scrubber(**source).text(f"denied '{secret}'.") == "denied '***'."


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/work/shop/k.cu -I/u/alice/inc /home/bob/x ../../home/bob/x", "./k.cu -I~/inc ~/x ~/x"),
        ("\x1b[31m/u/alice/x\x1b[0m \x1b[2J\x07\u202e", "~/x ?[2J??"),
        ("/scratch/alice/run_alice malice /work/shopping", "/scratch/USER/run_USER malice /work/shopping"),
        ("on gpu-17, gpu-17.lab.example.org and node042", "on HOST, HOST and HOST"),
        ("from https://ada:pw@git.corp.example/a/b.git: no", "from https://***: no"),
        (
            "https://x:pw@github.com/a/b?sig=1 https://github.com.example/a",
            "https://github.com/a/b https://***",
        ),
        ("git@corp.example:a/b.git ada@example.org", "USER@HOST USER@HOST"),
        (f"Bearer x9Kq27LmP0 password: hunter2 ghp_{'a' * 36}", "Bearer *** password: *** ***"),
    ],
)
def test_places_names_and_evident_secrets(scrubber, text, shown):
    assert scrubber(commands=["mpirun --host node042:2"]).text(text) == shown


@pytest.mark.parametrize("user", ["root", "test", "max"])
def test_ordinary_text_is_left_alone(scrubber, user):
    variables = {"TOKENIZERS_PARALLELISM": "false", "KEY_COUNT": "1024", "MODE": "reverse", "PWD": "/work"}
    made = scrubber("--mode reverse --pass 2 --seed 123456", user, "cuda", variables)
    text = (
        "the test fails in reverse at test/root/max.cu:2: max(a) = 1024, sum[i]/root is false, key=483920, "
        "token = tokens[i], seed 123456, 1.2345678e-05, cuda::std::max, x@self.weight, memcpy@GLIBC_2.14"
    )
    assert made.text(text) == text
    assert made.text(f"/scratch/{user}/x {user}@cuda user={user}") == "/scratch/USER/x USER@HOST user=USER"


def test_source_loses_only_folders_and_unmistakable_secrets(scrubber):
    made = scrubber("--key float --token x9Kq27Lm --password swordfish")
    code = "--- a/work/shop/k.cu\n+  float alice = key=value, token = next;  // https://example.org/paper\n"
    assert made.source(code) == code
    assert made.source('#define WORD "swordfish"') == '#define WORD "***"'
    assert made.source('"/u/alice/x", "/data/alice/y", "x9Kq27Lm"') == '"~/x", "/data/USER/y", "***"'


def test_user_without_a_name(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "getuid", lambda: 1_234_567)
    assert Scrubber(ROOT, ROOT).text("/work/shop/x ~/y") == "./x ~/y"


def test_only_the_variables_in_the_manual_are_shown(scrubber):
    variables = {"NVCC_APPEND_FLAGS": "-O2 -DLICENCE=abc", "CUDA_VISIBLE_DEVICES": "0,1", "CUDA_OURS": "x"}
    shown = {"NVCC_APPEND_FLAGS": "-O2 -DLICENCE=***", "CUDA_VISIBLE_DEVICES": "0,1"}
    assert scrubber().variables(variables) == shown
    manual = (TESTS.parent / "docs/repro.md").read_text().partition("Only these variables")[2]
    assert set(re.findall(r"`([A-Z\d_]+)`", manual)) == REPORTED


@pytest.mark.parametrize("piece", ["a", "1,", "a=", "/a", "a.", "a@", "x://", "--a ", "a: "])
def test_long_text_takes_no_longer_than_its_length(scrubber, piece):
    made, began = scrubber(variables={"X": piece * 30_000 + "!"}), time.process_time()
    made.text(piece * 30_000)
    assert time.process_time() - began < 1


def test_review_and_ci_files_of_validate(project):
    start(project, RACY)
    name = "change.diff"
    branch(project, "change", {"lib.cu": SOUND, "app_test.cc": ASSERTS.replace("== 63", "== 63 /* max */")})
    project.shell(f"git diff main change > {name}")
    arguments = ("-n", "3", "--token", "swordfish", f"{Path.home()}/x.bin", "/scratch/max")
    options = ("--device", "cpu", "--out", "o", "--junit", "o/junit.xml", "--sarif", "o/out.sarif")
    done = project.kbisect("validate", name, "app_test", *options, "--", *arguments, env={"LOGNAME": "max"})
    assert done.returncode == 0, done.stderr
    texts = [(project.root / "o" / each).read_text() for each in ("review.md", "junit.xml", "out.sarif")]
    shown = "-n 3 --token *** ~/x.bin ***"
    assert f"`app_test {shown}`" in texts[0] and "/* max */" in texts[0] and shown in texts[1]
    private = ("swordfish", f"{Path.home()}/", "/scratch/max", str(project.root))
    assert [each for each in private if each in "".join(texts)] == []
    assert shown in " ".join(done.stdout.partition("Privacy")[2].split())


def test_error_in_junit(project):
    project.write({"Makefile": "all:"})
    build = "echo no entry for $NVIDIA_NGC_PAT in $PWD; false"
    options = ("--device", "cpu", "--build", build, "--junit", "junit.xml")
    assert project.kbisect("run", "app_test", *options, env={"NVIDIA_NGC_PAT": "swordfish"}).returncode == 125
    assert "no entry for *** in ." in (project.root / "junit.xml").read_text()


def test_header_and_serial_number_among_the_arguments(tmp_path):
    arguments = ["--header", "X-Api-Key: plainword", "--license", "1234-5678-9012-3456"]
    scrubber = Scrubber(tmp_path, tmp_path, arguments=arguments)
    assert scrubber.text("sent plainword and 1234-5678-9012-3456") == "sent *** and ***"
