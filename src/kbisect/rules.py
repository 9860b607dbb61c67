"""The public API for patch rules. See docs/rules.md."""

from tree_sitter import Node

from kbisect.code.source import Source, arguments_of, callee_of, text_of, walk
from kbisect.model import Cause
from kbisect.repair.barriers import Gap, at_end_of, barriers_for, gaps, has_barrier, loops_around
from kbisect.repair.edits import Edit, Editor
from kbisect.repair.library import Sighting
from kbisect.repair.problem import Place, Problem

__all__ = [
    "Cause",
    "Edit",
    "Editor",
    "Gap",
    "Node",
    "Place",
    "Problem",
    "Sighting",
    "Source",
    "arguments_of",
    "at_end_of",
    "barriers_for",
    "callee_of",
    "gaps",
    "has_barrier",
    "loops_around",
    "text_of",
    "walk",
]
