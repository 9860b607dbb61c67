"""Drives kbisect as a user does: through its command line, in a real project."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from functools import cache
from pathlib import Path

import jsonschema

TESTS = Path(__file__).parent
KBISECT = [sys.executable, "-m", "kbisect"]
SCHEMA = json.loads((TESTS.parent / "docs/report.schema.json").read_text())

MAKEFILE = """\
app_test: {objects}
\tnvcc -o $@ $^ {libraries}

%.o: %.cu
\tnvcc -O2 -arch=sm_80 -c $< -o $@

%.o: %.cc
\tg++ -O2 -c $< -o $@
"""


class Project:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True)
        self.shell("git init -q")

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(
                text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
            )
        return self.commit()

    def with_make(self, files, libraries=""):
        """Its test is app_test."""
        objects = " ".join(f"{Path(name).stem}.o" for name in files if name.endswith((".cu", ".cc")))
        return self.write(
            {**files, "Makefile": MAKEFILE.format(objects=objects, libraries=libraries).encode()}
        )

    def copy(self, folder):
        shutil.copytree(folder, self.root, dirs_exist_ok=True)
        return self.commit()

    def commit(self):
        self.shell("git add -A && git -c user.name=test -c user.email=test@example.org commit -qm files")
        return self

    def shell(self, command):
        done = subprocess.run(command, shell=True, cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def kbisect(self, *arguments, env=None):
        """All the JSON that it prints, or leaves in a new run folder, must keep to the schema."""
        before = set(self.root.glob(".kbisect/*/*.json"))
        done = subprocess.run(
            [*KBISECT, *map(str, arguments)],
            cwd=self.root,
            capture_output=True,
            text=True,
            env={**os.environ, **(env or {})},
        )
        documents = {done.stdout: arguments[0]} if "--json" in arguments and done.stdout else {}
        for path in set(self.root.glob(".kbisect/*/*.json")) - before:
            kind = {"report.json": arguments[0], "run.json": "run.json"}.get(path.name)
            if kind and done.returncode in (0, 1):
                documents[path.read_text()] = kind
        for text, kind in documents.items():
            check_schema(json.loads(text), kind)
        return done

    def run(self, *arguments, device="cpu", env=None):
        """The report of `kbisect run`, which must leave the sources as they were."""
        before = self.changes()
        done = self.kbisect("run", "--json", "--device", device, *arguments, env=env)
        assert done.returncode in (0, 1), done.stderr + done.stdout
        report = json.loads(done.stdout)
        assert done.returncode == any(each["verdict"] != "passed" for each in report.get("tests", [report]))
        assert "--apply" in arguments or self.changes() == before
        return report

    def changes(self):
        return self.shell("git diff")

    def added_lines(self, report):
        diff = (self.root / report["fix"]["path"]).read_text().splitlines()
        return [line[1:].strip() for line in diff if line.startswith("+") and not line.startswith("+++")]

    def line_of(self, name, text):
        lines = (self.root / name).read_text().splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)


@cache
def _validator(kind):
    return jsonschema.Draft202012Validator({"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{kind}"})


def check_schema(document, kind):
    """`kind` is a command, or a stored file's name."""
    if error := jsonschema.exceptions.best_match(_validator(kind).iter_errors(document)):
        raise AssertionError(f"docs/report.schema.json, {kind}: {error.json_path}: {error.message[-500:]}")


def answer(report):
    return report["verdict"], report["cause"], report["kernels"][0]["name"] if report["kernels"] else None


def compile_program(source, folder, *flags):
    """For the CPU device alone: PTX with lines, and no machine code."""
    program = folder / source.stem
    flags = (
        flags if any("arch" in flag for flag in flags) else ("-arch=compute_80", "-code=compute_80", *flags)
    )
    subprocess.run(
        ["nvcc", "-std=c++17", "-lineinfo", "-g", "--extended-lambda", *flags, source, "-o", program],
        check=True,
    )
    return program


def execute(program, *arguments, options=()):
    return subprocess.run(
        [*KBISECT, "exec", *options, "--", program, *arguments], capture_output=True, text=True
    )


def build_package(kind, source, folder):
    """A wheel or an sdist."""
    command = [sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", folder]
    subprocess.run(command, cwd=source, check=True)
    return next(folder.glob("*.whl" if kind == "wheel" else "*.tar.gz"))


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
