"""Runs a release on a tiny project, and keeps the files that it stores.

    python tests/stored/recording.py CHECKOUT_OF_THE_RELEASE tests/stored/NAME

The folder NAME holds the project's `history.fast-import`, and in `project` its settings and rules. Each scene
becomes a folder beside those, with what the release left in `.kbisect` and changed in the sources.
"""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = b"@ROOT@"
STATE = "state"  # git would ignore `.kbisect`
BISECT = ("bisect", "app_test", "--good", "good", "--bad", "main")


def git(root, *arguments, data=None):
    done = subprocess.run(["git", *arguments], cwd=root, input=data, capture_output=True, check=True)
    return done.stdout.decode()


def make_project(release, root):
    """Its commits have the same names every time."""
    shutil.copytree(release / "project", root, dirs_exist_ok=True)
    git(root, "init", "-q")
    git(root, "fast-import", "--quiet", data=(release / "history.fast-import").read_bytes())
    git(root, "checkout", "-qf", "main")


def bisect_state_name(question):
    """The question holds the test's path, so the name differs with the project's place."""
    data = json.dumps(question).encode()
    digest = hashlib.blake2b(len(data).to_bytes(8, "little") + data, digest_size=12)
    return f"bisect-{digest.hexdigest()}.json"


def restore(scene, root):
    """Puts the project in the state in which the release left it."""
    for name, mode in json.loads((scene / "modes.json").read_text()).items():
        stored, file = scene / name, root / name.replace(f"{STATE}/", ".kbisect/")
        file.unlink(missing_ok=True)
        if mode is None:
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        data = stored.read_bytes().replace(ROOT, bytes(root))
        if mode == "link":
            file.symlink_to(data.decode())
            continue
        if file.name == "bisect.json":
            file = file.with_name(bisect_state_name(json.loads(data)["question"]))
        file.write_bytes(data)
        file.chmod(int(mode, 8))


def keep(root, scene):
    changed = git(root, "ls-files", "-mdo", "--exclude-standard", "-x", "/tools", "-x", "kbisect.toml")
    state = [each for each in (root / ".kbisect").rglob("*") if each.is_file() and each.name != ".gitignore"]
    shutil.rmtree(scene, ignore_errors=True)
    modes = {}
    for file in sorted({*(root / name for name in changed.splitlines()), *state}):
        name = str(file.relative_to(root)).replace(".kbisect/", f"{STATE}/")
        if not os.path.lexists(file):
            modes[name] = None
            continue
        data = os.fsencode(file.readlink()) if file.is_symlink() else file.read_bytes()
        if file.match("bisect-*.json"):
            assert file.name == bisect_state_name(json.loads(data)["question"])
            name = f"{STATE}/bisect.json"
        if file.suffix == ".room":
            data = b""  # it only holds space on the disk
        modes[name] = "link" if file.is_symlink() else f"{file.stat().st_mode & 0o777:o}"
        (scene / name).parent.mkdir(parents=True, exist_ok=True)
        (scene / name).write_bytes(data.replace(bytes(root), ROOT))
    (scene / "modes.json").write_text(json.dumps(modes, indent=2) + "\n")


def start(root, *arguments, until=None):
    process = subprocess.Popen([sys.executable, "-m", "kbisect", *arguments], cwd=root)
    while until and not until():
        assert process.poll() is None
        time.sleep(0.005)
    return process


def kill_with_its_watchdog(process):
    process.send_signal(signal.SIGSTOP)
    for child in descendants(process.pid):
        os.kill(child, signal.SIGKILL)
    process.kill()
    process.wait()


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [each for child in children for each in (*descendants(child), child)]


def is_at_rest(root):
    return (root / ".kbisect/journal.room").exists()


def finished_run(root):
    assert start(root, "run", "app_test").wait() == 1


def killed_run(root):
    def is_patched():
        return "BLOCK_SYNC();" in (root / "reverse.cu").read_text() and is_at_rest(root)

    kill_with_its_watchdog(start(root, "run", "app_test", until=is_patched))


def killed_bisect(root):
    def is_old():
        return (root / "legacy/old.h").exists() and is_at_rest(root)

    kill_with_its_watchdog(start(root, *BISECT, until=is_old))


def interrupted_bisect(root):
    def knows_both_ends():
        states = root.glob(".kbisect/bisect-*.json")
        return any(len(json.loads(each.read_text())["evidence"]) > 1 for each in states)

    process = start(root, *BISECT, until=knows_both_ends)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130


if __name__ == "__main__":
    checkout, release = (Path(each).resolve() for each in sys.argv[1:])
    os.environ["PYTHONPATH"] = str(checkout / "src")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for scene in (finished_run, killed_run, killed_bisect, interrupted_bisect):
        with tempfile.TemporaryDirectory() as folder:
            make_project(release, root := Path(folder).resolve())
            scene(root)
            keep(root, release / scene.__name__)
