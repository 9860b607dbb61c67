"""What a bisection has learnt, saved after every run so that it can go on after an interruption."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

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
        notebook = cls(path, question)
        if not path.exists():
            return notebook
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] > VERSION:
                raise CannotJudge(f"{path} was written by a newer kbisect")
            if stored["question"].get("checkout") != question.get("checkout"):
                return notebook  # the same commits were built from other files
            notebook.target, notebook.builds = Target(**stored["target"]), stored["builds"]
            notebook.evidence.update({name: Evidence(**each) for name, each in stored["evidence"].items()})
            notebook.inputs = Inputs(**{name: frozenset(each) for name, each in stored["inputs"].items()})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise CannotJudge(f"{path} is damaged. Delete it to start again.") from None
        return notebook

    def save(self) -> None:
        assert self.target
        stored = {
            "version": VERSION,
            "question": self.question,
            "target": asdict(self.target),
            "evidence": {name: asdict(each) for name, each in self.evidence.items()},
            "inputs": {name: sorted(each) for name, each in asdict(self.inputs).items()},
            "builds": self.builds,
        }
        write_whole(self.path, json.dumps(stored).encode())
