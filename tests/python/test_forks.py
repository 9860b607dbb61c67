"""A PyTorch test is forked from a server, and cannot tell."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import replace
from pathlib import Path

import pytest

from kbisect import model
from kbisect.devices.cpu.device import CpuDevice
from kbisect.engine.interfaces import Context
from kbisect.harness import forks
from kbisect.harness.process import run_to_the_end
from kbisect.harness.python.environment import toolkit_for
from kbisect.model import Conditions

pytestmark = pytest.mark.end_to_end

# Only a fork has the server's imports without asking for them.
IS_FORK = "'torch.distributed.tensor' in __import__('sys').modules"
SURROUNDINGS = """
import ctypes, json, os, random, re, sys, time
early = "torch" in sys.modules
import importlib.util
origin = importlib.util.find_spec("torch").origin
import numpy, torch
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
folder = os.environ["KBISECT_RUN"]
seen = {
    "start": [early, origin, sys.argv, sys.orig_argv, sys.path, os.getcwd(), __file__, __name__],
    "environment": {name: value.replace(folder, "") for name, value in os.environ.items()},
    "native": [getenv(b"KBISECT_SEED").decode(), ctypes.CDLL(None).time(None), sorted(os.listdir(folder))],
    "streams": [sys.stdin.read(), sys.stdout.seekable(), len(os.listdir("/proc/self/fd"))],
    "leads": os.getsid(0) == os.getpid(),
    "dice": [random.random(), numpy.random.rand(), torch.rand(1).item(), hash("a")],
    "device": [torch.rand(2, device="cuda").tolist(), torch.empty(2, device="cuda").tolist()],
    "threads": (torch.ones(512, 512) @ torch.ones(512, 512)).sum().item(),
}
unflushed = open(os.dup(2), "w")
unflushed.write(json.dumps(seen))
"""


class Script:
    """One file for all these tests, so that they share a server. Each writes it anew, as a trial would."""

    def __init__(self, folder):
        self.path = folder / "check.py"
        self.context = Context(CpuDevice(), toolkit_for(sys.executable), 60, folder)
        self.test = model.Test(self.path, ("an argument",), folder, interpreter=(sys.executable,))

    def run(self, text, seed=0, timeout=60, **changes):
        os.environ.pop("PYTEST_CURRENT_TEST", None)  # a server is for one environment
        self.path.write_text(textwrap.dedent(text))
        conditions = Conditions("random", seed=seed, fill_seed=seed)
        context = replace(self.context, timeout=timeout)
        return run_to_the_end(replace(self.test, **changes), conditions, context)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    yield Script(tmp_path_factory.mktemp("forks"))
    forks._servers.close()


@pytest.fixture
def script(shared):
    forks._servers.cold_programs.clear()
    return shared


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def comes_true(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_fork_sees_what_a_cold_start_sees(script):
    script.run("import torch._dynamo", seed=1)  # which the server then imports too, and numpy.random with it
    assert script.run("import sys, torch; print('torch._dynamo' in sys.modules)", seed=1).output == "True\n"
    warm = script.run(SURROUNDINGS, seed=2)
    forks._servers.cold_programs.add(script.path)
    cold = script.run(SURROUNDINGS, seed=2)
    assert json.loads(warm.output) == json.loads(cold.output)
    assert (warm.status, warm.trace.has_kernels) == (cold.status, cold.trace.has_kernels)


@pytest.mark.parametrize(
    ("ending", "status"),
    [("raise SystemExit(7)", 7), ("1 / 0", 1), ("os.kill(os.getpid(), 10)", -10), ("time.sleep(99)", None)],
)
def test_fork_ends_as_a_process_does_and_takes_its_children_along(script, ending, status):
    start = "import os, subprocess, time, torch\nprint(subprocess.Popen(['sleep', '99']).pid, flush=True)\n"
    run = script.run(start + ending, timeout=60 if status else 3)
    assert run.status == status
    assert comes_true(lambda: not is_alive(run.output.split()[0]))


def test_variable_that_no_import_reads_needs_no_cold_start(script):
    assert (
        script.run(f"import os; os.environ['MINE'] = '1'\nimport torch; print({IS_FORK})").output == "True\n"
    )


def test_variable_that_an_import_reads_gets_a_cold_start(script):
    text = "import os; print('once'); os.environ['OMP_NUM_THREADS'] = '1'\nimport torch\n"
    assert script.run(f"{text}print(torch.get_num_threads(), {IS_FORK})").output == "once\n1 False\n"


@pytest.mark.parametrize("package", ["torch", "sympy"])
def test_users_module_shadows_the_servers(script, tmp_path, package):
    (tmp_path / f"{package}.py").write_text("print('mine'); raise SystemExit")
    text = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\nimport torch, {package}\n"
    assert script.run(text).output == "mine\n"


def test_server_that_dies_is_replaced_and_fails_no_test(script):
    text = f"import os, time, torch\nif {IS_FORK}: os.kill(os.getppid(), 9); time.sleep(99)\nprint('cold')"
    run = script.run(text)
    assert (run.status, run.output) == (0, "cold\n")


def test_users_module_that_an_import_pulls_in_is_never_kept(script, tmp_path):
    for version in ("one", "another"):
        (tmp_path / "opt_einsum.py").write_text(f"mine = {version!r}")
        run = script.run(
            "import torch, opt_einsum; print(opt_einsum.mine)", environment={"PYTHONPATH": str(tmp_path)}
        )
        assert run.output == f"{version}\n"


def test_nothing_outlives_a_killed_kbisect(project):
    waiting = """
        import os, pathlib, time
        import torch

        def test_waits():
            pathlib.Path("draft").write_text(f"{os.getpid()} {os.getppid()}")
            os.rename("draft", "pids")
            time.sleep(99)
    """
    project.write({"test_waits.py": waiting})
    command = [sys.executable, "-m", "kbisect", "run", "--device=cpu", "test_waits.py"]
    with subprocess.Popen(command, cwd=project.root) as kbisect:
        has_started = comes_true((project.root / "pids").exists)
        kbisect.send_signal(signal.SIGKILL)
    assert has_started
    fork, server = map(int, (project.root / "pids").read_text().split())
    assert server != kbisect.pid
    assert comes_true(lambda: not is_alive(fork) and not is_alive(server))
