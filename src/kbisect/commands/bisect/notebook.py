"""What a bisection has learnt, saved after every run so that it can go on after an interruption."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from kbisect.engine.belief import Evidence
from kbisect.support.entries import write_whole
from kbisect.support.errors import CannotJudge
from kbisect.workspace.builds.inputs import Inputs

VERSION = 1


@dataclass
class Target:
    """The failure that is followed."""

    identity: list[str | int | None]  # version 1 may lack the ordinal at its end
    schedule: str
    seed: int
    blocking: bool
    functions: list[str]  # the blamed kernels, and the helpers in which their hazards lie
    report: dict[str, Any]


@dataclass
class Notebook:
    path: Path
    question: dict[str, Any]
    target: Target | None = None
    evidence: dict[str, Evidence] = field(default_factory=lambda: defaultdict(Evidence))
    inputs: Inputs = field(default_factory=Inputs)
    builds: int = 0

    @classmethod
    def open(cls, path: Path, question: dict[str, Any]) -> "Notebook":
        """Empty, unless the same question was asked before and not answered."""
        if not path.exists():
            return cls(path, question)
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] > VERSION:
                raise CannotJudge(f"{path} was written by a newer kbisect")
            if stored["question"].get("checkout") != question.get("checkout"):
                return cls(path, question)  # the same commits were built from other files
            notebook = msgspec.convert(stored | {"path": path}, cls)
        except (ValueError, KeyError, TypeError, AttributeError, msgspec.ValidationError):
            raise CannotJudge(f"{path} is damaged. Delete it to start again.") from None
        return replace(notebook, evidence=defaultdict(Evidence, notebook.evidence))

    def save(self) -> None:
        assert self.target
        stored = {name: value for name, value in vars(self).items() if name != "path"}
        write_whole(self.path, json.dumps({"version": VERSION, **msgspec.to_builtins(stored)}).encode())
