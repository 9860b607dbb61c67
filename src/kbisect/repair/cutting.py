"""Makes two of an `if`, so that a barrier can stand between them, where all threads reach it."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from kbisect.code.source import contains, declared_name, text_of, walk
from kbisect.repair.edits import Edit, Editor, Lines
from kbisect.repair.expression import Expression, condition_of
from kbisect.repair.structure import name_not_in, scope_of, statements_in, words_in

_Halves = tuple[list[str], list[str]]

_CONSTANT = re.compile(r"[A-Z][A-Z\d_]*|k[A-Z]\w*|(thread|block)Idx|(block|grid)Dim|warpSize|min|max")
_NEEDS_NO_THREAD = re.compile(r"\b(__shared__|constexpr|static|extern)\b")


class _WouldChangeMeaning(Exception):
    pass


def cut(editor: Editor, branch: Node, lines: Lines, at: Sequence[Node], instead: bool) -> list[Edit]:
    cutter = _Cutter(editor, branch, at, instead)
    try:
        upper, lower = cutter.halves(branch)
    except _WouldChangeMeaning:
        return []
    whole = [*cutter.above, *upper, *lines, *lower]
    names = walk(scope_of(branch), "identifier")
    clashes = any(text_of(each) in cutter.names and not contains(branch, each) for each in names)
    if clashes or (cutter.above and editor.source.macro):
        whole = ["{", *(f"\t{each}" if each else "" for each in whole), "}"]
    return editor.replace(branch, whole)


class _Cutter:
    def __init__(self, editor: Editor, branch: Node, at: Sequence[Node], instead: bool) -> None:
        self._branch, self._editor, self._at, self._instead = branch, editor, at, instead
        self.above: list[str] = []  # the variables that both halves use
        self.names: set[str] = set()
        end = max(each.start_byte for each in at)
        declared = (each for each in walk(branch, "init_declarator") if each.start_byte < end)
        self._unsettled = set(map(declared_name, declared))
        self._changed = {each.name for each in _maybe_changed(branch) if each.node.start_byte < end}

    def halves(self, node: Node) -> _Halves:
        if node.type == "if_statement":
            return self._of_branch(node)
        statements = statements_in(node)
        holder = next((each for each in statements if any(contains(each, one) for one in self._at)), None)
        if not holder:
            return self._editor.contents_of(node) if statements else [], []
        if node.type != "compound_statement":
            if node not in self._at:  # a loop, or a branch of the preprocessor
                raise _WouldChangeMeaning
            return [], [] if self._instead else self._editor.lines_of(node)
        index = statements.index(holder)
        start, upper = node.start_byte + 1, list[str]()
        for each in statements[:index]:
            if each.type == "declaration" and self._is_used_below(each, holder, node):
                upper += self._editor.lines_between(start, each.start_byte, each) + self._hoist(each, node)
                start = each.end_byte
        end = self._editor.end_with_comment(statements[index - 1]) if index else start
        upper += self._editor.lines_between(start, end, holder)
        if holder not in self._at:
            first, second = self.halves(holder)
            upper += self._editor.lines_between(end, holder.start_byte, holder) + first
            end = holder.end_byte
        else:
            second, end = [], holder.end_byte if self._instead else end
        has_more = any(each.start_byte >= end for each in statements)
        return upper, second + (self._editor.lines_between(end, node.end_byte - 1, holder) * has_more)

    def _of_branch(self, node: Node) -> _Halves:
        condition, clause = condition_of(node), node.child_by_field_name("condition")
        if not clause or clause.child_by_field_name("initializer") or any(walk(clause, "declaration")):
            raise _WouldChangeMeaning
        otherwise = node.child_by_field_name("alternative")
        sides = [
            *node.children_by_field_name("consequence"),
            *(otherwise.named_children[-1:] if otherwise else ()),
        ]
        uppers, lowers = zip(*map(self.halves, sides), strict=True)
        keyword = "if constexpr" if any(each.type == "constexpr" for each in node.children) else "if"
        test, first = str(condition), []
        if keyword == "if" and any(uppers) and any(lowers) and not self._is_steady(condition):
            name = name_not_in(" ".join([text_of(scope_of(node)), *self.names]), "taken")
            self.names.add(name)
            if node == self._branch:
                first = [f"const bool {name} = {test};"]
            else:
                self.above.append(f"bool {name} = false;")
                first = [f"{name} = {test};"]
            test = name
        return first + self._branch_of(keyword, test, *uppers), self._branch_of(keyword, test, *lowers)

    def _branch_of(self, keyword: str, test: str, taken: Lines, otherwise: Lines = ()) -> list[str]:
        block = self._editor.block
        if not taken:
            return block(f"{keyword} (!({test}))", otherwise) if otherwise else []
        lines = block(f"{keyword} ({test})", taken)
        return [*lines[:-1], *block("} else", otherwise)] if otherwise else lines

    def _is_steady(self, value: Expression) -> bool:
        """Is it the same on both sides of the cut?"""
        names = [Expression(each) for each in walk(value.node, "identifier")]
        is_local = all(each.is_private or _CONSTANT.fullmatch(str(each)) for each in names)
        return value.is_plain and is_local and self._changed.isdisjoint(map(str, names))

    def _is_used_below(self, declaration: Node, holder: Node, block: Node) -> bool:
        below = self._editor.source.data[holder.start_byte : block.end_byte].decode(errors="replace")
        is_constant = "constexpr" in words_in(declaration)  # which the size of a hoisted array may need
        return is_constant or not _names(declaration).isdisjoint(re.findall(r"\w+", below))

    def _hoist(self, declaration: Node, block: Node) -> list[str]:
        """Declares its variables above the `if`. Gives what is left in its place."""
        names = _names(declaration)
        uses = (each for each in walk(self._branch, "identifier") if text_of(each) in names)
        if any(not declaration.start_byte <= each.start_byte < block.end_byte for each in uses):
            raise _WouldChangeMeaning  # it would hide another of its name
        self.names |= names
        declarators = declaration.children_by_field_name("declarator")
        values = [Expression(value) for each in declarators if (value := each.child_by_field_name("value"))]
        if _NEEDS_NO_THREAD.search(text_of(declaration)) or all(
            self._is_steady(each)
            and not words_in(each.node) & self._unsettled
            and not re.search("[/%]", str(each))
            for each in values
        ):
            self.above += self._editor.lines_of(declaration)
            self._unsettled -= names
            return []
        kind = text_of(declaration)[: declarators[0].start_byte - declaration.start_byte].strip()
        return [line for each in declarators for line in self._declare_apart(kind, each)]

    def _declare_apart(self, kind: str, declarator: Node) -> list[str]:
        if not (value := declarator.child_by_field_name("value")):
            self.above.append(f"{kind} {text_of(declarator)};")
            return []
        name, form = declared_name(declarator), text_of(declarator.children[0])
        if re.search(r"\bauto\b", kind) or re.search(r"[\[&(]", form) or value.type.endswith("_list"):
            raise _WouldChangeMeaning
        is_pointer = "*" in form
        kind, form = (kind, _not_const(form)) if is_pointer else (_not_const(kind), form)
        self.above.append(f"{kind} {form}{{}};")
        first, *rest = self._editor.lines_of(value)
        return "\n".join([f"{name} = {first}", *rest, ";"]).replace("\n;", ";").split("\n")


def _not_const(text: str) -> str:
    return re.sub(r"\bconst\b\s*(?![^<]*>)", "", text).strip()


def _names(declaration: Node) -> set[str]:
    return set(map(declared_name, declaration.children_by_field_name("declarator")))


def _maybe_changed(branch: Node) -> list[Expression]:
    """A call may take a variable by reference, or by its address."""
    arguments = (each for call in map(Expression, walk(branch, "call_expression")) for each in call.operands)
    return Expression(branch).targets + [each for each in arguments if re.fullmatch(r"&?\w+", each.compact)]
