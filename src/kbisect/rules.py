"""The public API for patch rules, and all that the built-in ones use. See docs/rules.md."""

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from tree_sitter import Node

from kbisect.code.source import Source, arguments_of, callee_of, text_of, walk
from kbisect.model import Cause
from kbisect.repair.edits import Edit, Editor
from kbisect.repair.expression import Expression
from kbisect.repair.gap import Gap
from kbisect.repair.launch_site import LaunchSite
from kbisect.repair.limits import Bound
from kbisect.repair.lockstep import in_step
from kbisect.repair.padding import Fill
from kbisect.repair.place import Place
from kbisect.repair.problem import Problem
from kbisect.repair.rule import Guess, Sighting
from kbisect.repair.terms import Check, Term
from kbisect.repair.values import Values

if TYPE_CHECKING:
    from kbisect.repair.host_statement import HostStatement
    from kbisect.repair.numba_statement import NumbaStatement
    from kbisect.repair.python_values import PythonValues
    from kbisect.repair.triton_statement import TritonCall, TritonStatement

__all__ = [
    "Bound",
    "Cause",
    "Check",
    "Edit",
    "Editor",
    "Expression",
    "Fill",
    "Gap",
    "Guess",
    "HostStatement",
    "LaunchSite",
    "Node",
    "NumbaStatement",
    "Place",
    "Problem",
    "PythonValues",
    "Sighting",
    "Source",
    "Term",
    "TritonCall",
    "TritonStatement",
    "Values",
    "arguments_of",
    "at_end_of",
    "barriers_for",
    "callee_of",
    "gaps",
    "has_barrier",
    "in_step",
    "loops_around",
    "text_of",
    "walk",
]


# These need libcst, which is slow to import.
_LAZY = {
    "HostStatement": "host_statement",
    "NumbaStatement": "numba_statement",
    "PythonValues": "python_values",
    "TritonCall": "triton_statement",
    "TritonStatement": "triton_statement",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"kbisect.repair.{_LAZY[name]}"), name)


# Version 1 of the rule format also offers these methods as functions, which take and give bare nodes.


def gaps(problem: Problem) -> Iterator[Gap]:
    return iter(problem.gaps)


def has_barrier(gap: Gap) -> bool:
    return gap.has_barrier


def barriers_for(problem: Problem, node: Node) -> list[str]:
    return problem.barriers(problem.statements[0].at(node)) if problem.statements else []


def loops_around(problem: Problem) -> Iterator[tuple[Place, Node]]:
    return ((one, loop.statement) for one, other in problem.pairs for loop in one.loops_with(other))


def at_end_of(editor: Editor, loop: Node, text: str) -> list[Edit]:
    return Place(editor.source, loop).append([text])
