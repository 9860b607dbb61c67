"""A small project that each command patches, and what must hold of it however the command ends."""

import os
import signal
import stat
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from repositories import branch, commit, state
from samples import RACY, SOUND
from support import KBISECT, Project, wait_until

COMMANDS = {
    "run": ["run", "app_test"],
    "validate": ["validate", "change", "app_test"],
    "bisect": ["bisect", "--good=good", "app_test"],
}
each_command = pytest.mark.parametrize("command", COMMANDS)
each_command_slowly = pytest.mark.parametrize(
    "command", [pytest.param(each, marks=[pytest.mark.slow] * (each == "bisect")) for each in COMMANDS]
)
# Without these, permissions bind root as they do any user.
_POWERS = "-dac_override,-dac_read_search,-fowner"
UNPRIVILEGED = [] if os.getuid() else ["setpriv", f"--bounding-set={_POWERS}", f"--inh-caps={_POWERS}"]
RECOVER = ["run", "--test-only", "app_test"]
TEST = """\
#include <assert.h>
int first_of_reversed();
int main() {
  assert(first_of_reversed() == 63);
}
"""
MAKEFILE = b"""\
app_test: lib.o app_test.o
\tnvcc -arch=compute_80 -o $@ $^
lib.o: lib.cu
\t./ccache nvcc -arch=compute_80 -code=compute_80 --no-compress -c lib.cu -o lib.o
app_test.o: app_test.cc
\tg++ -g -c $< -o $@
"""
# nvcc runs once for each text. Tests act in the middle of a patched build through $WHEN_PATCHED.
CCACHE = b"""\
#!/bin/sh
if grep -q syncthreads lib.cu; then eval "$WHEN_PATCHED"; fi
[ -n "$UNCACHED" ] && exec "$@"
kept="$OBJECTS/$(cksum < lib.cu)"
[ -f "$kept" ] && exec dd status=none if="$kept" of=lib.o
"$@" && cp lib.o "$kept.new" && mv "$kept.new" "$kept"
"""
NOTES = "\n// Far enough from the kernel for git to merge.\n"
MINE = b'const char* mine = "uncommitted work";\n'


def make_project(root, encode=str.encode):
    """The test passes at the tag `good` and on the branch `change`. The user has uncommitted work."""
    project = Project(root)
    project.shell("git checkout -qb main && git config core.autocrlf false")
    (root / "ccache").write_bytes(CCACHE)
    (root / "ccache").chmod(0o755)
    sound, racy = encode(SOUND + NOTES), encode(RACY + NOTES)
    files = {"lib.cu": sound, "app_test.cc": encode(TEST), "Makefile": MAKEFILE, "old/notes.md": "gone"}
    project.write({**files, ".gitignore": "*.o\napp_test\n"}).shell("git tag good && git rm -qr old")
    commit(project, {"lib.cu": racy, "new/notes.md": "came"})
    branch(project, "change", {"lib.cu": sound, "added/notes.md": "added"})
    (root / "lib.cu").write_bytes(racy + MINE)
    return project


class Guarded:
    def __init__(self, project, folder, objects):
        self.project, self.folder, self.library = project, folder, project.root / "lib.cu"
        (folder / "tmp").mkdir()
        self._mark = {"SAFETY_TEST": str(folder)}
        self._environment = {
            "OBJECTS": str(objects),
            "TMPDIR": str(folder / "tmp"),
            "XDG_STATE_HOME": str(folder / "state"),
        }
        self.prefix = []
        self.make()
        self.remember()

    @property
    def root(self):
        return self.project.root

    def remember(self):
        self.before, self.original = self.snapshot(), self.library.read_bytes()

    def snapshot(self):
        found = {"git": (self.root / ".git").exists() and state(self.project)}
        for place, folders, names in os.walk(self.root):
            folders[:] = set(folders) - {".git", ".kbisect"}
            for path in (Path(place, name) for name in (*folders, *names)):
                if path.name != "app_test" and path.suffix != ".o":
                    mode = path.lstat().st_mode
                    held = path.readlink() if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
                    found[str(path.relative_to(self.root))] = mode, held
        return found

    def make(self):
        subprocess.run(["make", "-s"], cwd=self.root, env={**os.environ, **self._environment}, check=True)

    @contextmanager
    def started(self, arguments, **variables):
        with subprocess.Popen(
            [*self.prefix, *arguments],
            cwd=self.root,
            env={**os.environ, **self._environment, **self._mark, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                yield process
            except BaseException:
                self.kill(self.processes())
                raise

    def start(self, arguments, **variables):
        return self.started([*KBISECT, arguments[0], "--device=cpu", *arguments[1:]], **variables)

    def kbisect(self, arguments, **variables):
        with self.start(arguments, **variables) as process:
            said = process.communicate()[0]
        assert "Traceback" not in said, said
        return process.returncode, said

    @contextmanager
    def held_in_a_patched_build(self, arguments, then=":", **variables):
        """The first such build runs `then` once the block is left by `release`."""
        held, go = self.folder / "held", self.folder / "go"
        hook = f"[ -e '{held}' ] || {{ : > '{held}'; until [ -e '{go}' ]; do sleep 0.05; done; {then}; }}"
        with self.start(arguments, WHEN_PATCHED=hook, **variables) as process:
            wait_until(lambda: held.exists() or process.poll() is not None)
            assert held.exists(), process.communicate()[0]
            yield process

    def release(self, process):
        (self.folder / "go").touch()
        said = process.communicate()[0]
        assert "Traceback" not in said, said
        return process.returncode, said

    def processes(self):
        """Those that this test started, with their command lines."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.fsencode(f"SAFETY_TEST={self.folder}\0") in (folder / "environ").read_bytes():
                    found[int(folder.name)] = (folder / "cmdline").read_bytes()
        return found

    def watchdogs(self):
        return [pid for pid, command in self.processes().items() if b"watchdog.py" in command]

    def kill(self, pids, number=signal.SIGKILL):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill_with_the_watchdog(self, process):
        """Its other children are left running."""
        process.send_signal(signal.SIGSTOP)
        self.kill(self.watchdogs())
        process.kill()
        process.wait()

    def assert_as_before(self):
        assert self.processes() == {}
        assert self.snapshot() == self.before
        assert not (self.root / ".kbisect/journal.json").exists()
        assert list((self.folder / "tmp").glob("kbisect*")) == []
        self.make()  # which does nothing for a program that passes for up to date
        program = (self.root / "app_test").read_bytes()
        assert (b".entry" in program, b"bar.sync" in program) == (True, False)
        assert b"uncommitted work" in program
