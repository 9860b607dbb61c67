"""What the CPU device showed of some of tests/cases, kept in traces/ as YAML.

`python tests/engine/recordings.py [CASE]...` records them again, which needs nvcc and gdb.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from enum import Enum
from functools import partial
from pathlib import Path

import yaml

from kbisect import model
from kbisect.commands.setup import open_engine
from kbisect.engine.core import Engine
from kbisect.engine.observe import examine
from kbisect.model import (
    CallChain,
    Capture,
    Failure,
    Finding,
    Launch,
    Observation,
    Plan,
    Test,
    Trace,
    Variant,
)
from kbisect.report.progress import Progress
from kbisect.support.settings import Settings
from kbisect.workspace.discovery import find_test

TRACES, CASES = Path(__file__).with_name("traces"), Path(__file__).parents[1] / "cases"


@dataclass(frozen=True)
class Recording:
    finding: Finding  # without its diagnosis
    answers: tuple[Capture, ...]  # to the experiments


def load(case):
    return Recording(**yaml.load((TRACES / f"{case}.yaml").read_text(), _Loader))


class _Loader(yaml.CSafeLoader):
    def noun(self, name, node):
        if name == "CallChain":
            return CallChain(partial(tuple, self.construct_sequence(node, deep=True)))
        if name == "Set":
            return frozenset(self.construct_sequence(node))
        if isinstance(node, yaml.ScalarNode):
            return (Path if name == "Path" else getattr(model, name))(node.value)
        return getattr(model, name)(**self.construct_mapping(node, deep=True))


_Loader.add_multi_constructor("!", _Loader.noun)
_Loader.add_constructor(
    "tag:yaml.org,2002:seq", lambda self, node: tuple(self.construct_sequence(node, True))
)


class _Dumper(yaml.SafeDumper):
    """Tags each noun with its class, leaves out its defaults, and writes equal ones once."""

    def __init__(self, stream, root):
        super().__init__(stream, width=110)
        self._root, self._written, self._threads = root, {}, {}

    def represent_data(self, data):
        if isinstance(data, Enum):
            return self.represent_scalar(f"!{type(data).__name__}", data.value)
        if isinstance(data, Path):
            return self.represent_scalar("!Path", self._portable(str(data)))
        if isinstance(data, str):
            return self.represent_str(self._portable(data))
        if isinstance(data, frozenset):
            return self._listed("!Set", sorted(data))
        if isinstance(data, tuple):
            return self._listed("tag:yaml.org,2002:seq", data)
        if isinstance(data, CallChain):
            return self._once(self._listed("!CallChain", data()))
        if is_dataclass(data):
            return self._once(self._mapped(f"!{type(data).__name__}", self._members(data)))
        if isinstance(data, dict):
            return self._mapped("tag:yaml.org,2002:map", data)
        return super().represent_data(data)

    def generate_anchor(self, node):
        return super().generate_anchor(node).replace("id", node.tag[1:].lower())

    def _members(self, noun):
        given = {each.name: getattr(noun, each.name) for each in fields(noun) if _is_given(noun, each)}
        given.pop("arguments" if isinstance(noun, Launch) else "", None)  # only rules read them
        if isinstance(noun, Observation | Capture):
            self._threads = {}
        # The host's threads are numbered afresh in each run, so that recording again changes nothing.
        if isinstance(noun, Launch | Failure) and noun.thread:
            given["thread"] = self._threads.setdefault(noun.thread, len(self._threads) + 1)
        return given

    def _listed(self, tag, items):
        nodes = [self.represent_data(each) for each in items]
        return yaml.SequenceNode(tag, nodes, flow_style=all(map(_is_plain, nodes)))

    def _mapped(self, tag, items):
        pairs = [(self.represent_data(key), self.represent_data(value)) for key, value in items.items()]
        return yaml.MappingNode(
            tag, pairs, flow_style=all(_is_plain(each) for pair in pairs for each in pair)
        )

    def _once(self, node):
        return self._written.setdefault(repr(node), node)

    def _portable(self, text):
        text = re.sub(r"_INTERNAL_[0-9a-f]{8}_", "_INTERNAL_", text)  # nvcc's hash of the file's path
        return re.sub(r"(?<![\w.])/(?:[^\s/]+/)+", "system/", text.replace(f"{self._root}/", ""))


def _is_plain(node):
    return isinstance(node, yaml.ScalarNode) or (isinstance(node, yaml.SequenceNode) and node.flow_style)


def _is_given(noun, member):
    default = member.default if member.default_factory is MISSING else member.default_factory()
    return member.name != "seconds" and getattr(noun, member.name) != default


@dataclass(frozen=True)
class _Listening(Engine):
    caught: list[Capture] = field(default_factory=list)

    def catch(self, *arguments):
        self.caught.append(super().catch(*arguments))
        return self.caught[-1]


def _observed(case, root):
    described = json.loads((CASES / case / "case.json").read_text())
    shutil.copytree(CASES / case / "project", root)
    subprocess.run(f"git init -q && {described['setup']}", shell=True, cwd=root, check=True)
    name, *arguments = described["test"]
    test = find_test(name, tuple(arguments), root)
    with open_engine([test], Settings(root, "cpu"), Progress()) as (engine, _):
        engine = _Listening(**vars(engine))
        finding = examine(engine, engine.build(Variant()), test)
    test = Test(Path(test.name))
    runs = tuple(Observation(test, run.conditions, run.status, run.failed, run.trace) for run in finding.runs)
    # Of an experiment's trace, only how far it got is of use.
    answers = tuple(
        replace(each, plan=Plan(test), trace=Trace(tuple(one for one in each.trace.launches if one.kernel)))
        for each in engine.caught
        if not each.conditions.checking
    )
    return Recording(Finding(test, runs, replace(finding.capture, plan=Plan(test))), answers)


def record(case):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve() / case
        recording = _observed(case, root)
        text = yaml.dump(vars(recording), Dumper=lambda stream, **_: _Dumper(stream, root))
    (TRACES / f"{case}.yaml").write_text(f"# Recorded by: python tests/engine/recordings.py {case}\n{text}")


if __name__ == "__main__":
    for each in sys.argv[1:] or sorted(path.stem for path in TRACES.glob("*.yaml")):
        record(each)
