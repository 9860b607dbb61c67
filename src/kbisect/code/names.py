"""The name by which a function's definition is known."""

from collections.abc import Iterator

from tree_sitter import Node

from kbisect.code.source import Source, ancestors, declared_name, line_of, text_of

_SCOPES = ("namespace_definition", "class_specifier", "struct_specifier", "union_specifier")


def qualified_name(function: Node) -> str:
    """Such as `totals::kernel`: with namespaces and classes, less anonymous ones and template arguments."""
    scopes = [each.child_by_field_name("name") for each in ancestors(function) if each.type in _SCOPES]
    names = [*reversed(scopes), function.child_by_field_name("declarator")]
    return "::".join(part for name in names for part in _parts(name))


def _parts(node: Node | None) -> Iterator[str]:
    if not node:
        return
    if node.type == "operator_cast":
        yield f"operator {text_of(node.child_by_field_name('type'))}"
    elif node.type in ("qualified_identifier", "nested_namespace_specifier", "reference_declarator"):
        yield from (part for child in node.named_children for part in _parts(child))
    elif node.type.endswith(("identifier", "_name")) and not node.child_by_field_name("name"):
        yield text_of(node)
    else:
        yield from _parts(node.child_by_field_name("declarator") or node.child_by_field_name("name"))


def overload_at(text: Source, line: int) -> int:
    """How many device functions of the same name stand above the one at that line."""
    above = [each for each in text.device_functions if line_of(each) <= line]
    if not above or line > (function := above.pop()).end_point[0] + 1:
        return 0
    alike = (each for each in above if declared_name(each) == declared_name(function))
    return sum(qualified_name(each) == qualified_name(function) for each in alike)
