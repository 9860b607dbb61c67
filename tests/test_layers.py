"""What the import contract cannot see: the engine asks for capabilities, and no logic reads English."""

import ast
from pathlib import Path

import pytest

import kbisect

PACKAGE = Path(kbisect.__file__).parent
_DEVICES = {"cpu", "gpu"}
_LANGUAGE = {"interpreter", "is_script", "is_under_pytest"}
_WORDING = {f"kbisect.report.{each}" for each in ("diagnoses", "hazards", "notes", "numbers", "terminal")}
_TEXT_TESTS = {"startswith", "endswith", "find", "index", "count", "search", "match", "fullmatch", "findall"}


def conditions(tree):
    """The expressions that decide something."""
    for node in ast.walk(tree):
        match node:
            case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Match(test) | ast.Assert(test):
                yield test
            case ast.comprehension(ifs=tests):
                yield from tests
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()) | ast.Call(ast.Name("bool")):
                yield node


def comparisons(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Compare() | ast.MatchValue():
                yield node
            case ast.Match(subject):
                yield subject
            case ast.Call(ast.Attribute(attr=name)) if name in _TEXT_TESTS:
                yield node


def lines_where(tree, uses, is_wanted):
    """Of the `uses` that hold a wanted node, or a variable that their function gives one."""
    lines = set()
    for scope in (tree, *(each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))):
        names = set() if scope is tree else set(_variables(scope, is_wanted))
        for use in uses(scope):
            if any(is_wanted(each) or getattr(each, "id", None) in names for each in ast.walk(use)):
                lines.add(use.lineno)
    return sorted(lines)


def _variables(function, is_wanted):
    for node in ast.walk(function):
        if isinstance(node, ast.Assign | ast.NamedExpr):
            target, value = node.targets[0] if isinstance(node, ast.Assign) else node.target, node.value
            is_paired = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
            for names, given in (
                zip(target.elts, value.elts, strict=False) if is_paired else [(target, value)]
            ):
                if is_wanted(given.value if isinstance(given, ast.Subscript) else given):
                    yield from (each.id for each in ast.walk(names) if isinstance(each, ast.Name))


def compares_a_devices_name(tree):
    def is_name(node):
        match node:
            case ast.Constant(str(text)):
                return text in _DEVICES
            case ast.Attribute(ast.Name("device") | ast.Attribute(attr="device"), "name"):
                return True
        return False

    return lines_where(tree, comparisons, is_name)


def reads_the_language(tree):
    return [
        each.lineno for each in ast.walk(tree) if isinstance(each, ast.Attribute) and each.attr in _LANGUAGE
    ]


def branches_on_a_card(tree):
    return lines_where(tree, conditions, lambda node: isinstance(node, ast.Attribute) and node.attr == "card")


def reads_words(tree):
    names = {
        alias.asname or alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if _WORDING & {node.module, f"{node.module}.{alias.name}"}
    }

    def is_wording(node):
        return isinstance(node, ast.Call) and ast.unparse(node.func).partition(".")[0] in names

    return lines_where(tree, comparisons, is_wording) if names else []


def offences(check, files):
    assert files
    return [
        f"{path.relative_to(PACKAGE)}:{line}" for path in files for line in check(ast.parse(path.read_text()))
    ]


def modules(*folders):
    return sorted(path for folder in folders for path in (PACKAGE / folder).rglob("*.py"))


@pytest.mark.parametrize("check", [compares_a_devices_name, branches_on_a_card])
def test_engine_does_not_ask_which_device_it_has(check):
    assert offences(check, modules("engine", "model")) == []


def test_engine_does_not_ask_which_language_it_has():
    files = [each for each in modules("engine", "model") if each != PACKAGE / "model/tests.py"]
    assert offences(reads_the_language, files) == []


def test_no_logic_reads_the_reports_words():
    assert {f"kbisect.report.{each.stem}" for each in modules("report")} >= _WORDING
    assert offences(reads_words, sorted(set(modules(".")) - set(modules("report")))) == []


@pytest.mark.parametrize(
    ("check", "code", "is_offence"),
    [
        (compares_a_devices_name, "return engine.device.name == wanted", True),
        (compares_a_devices_name, "return report.device in ('gpu',)", True),
        (compares_a_devices_name, "ours, _ = engine.device.name, 1; return ours.startswith(prefix)", True),
        (compares_a_devices_name, "match trial.device:\n  case 'cpu': pass", True),
        (compares_a_devices_name, "return Trial(engine.device.name, 'cpu')", False),
        (reads_the_language, "return test.interpreter", True),
        (reads_the_language, "return test.is_under_pytest", True),
        (reads_the_language, "return test.command", False),
        (branches_on_a_card, "return 1 if finding.card else 2", True),
        (branches_on_a_card, "return [each for each in findings if each.card]", True),
        (branches_on_a_card, "ours = engine.device.card; return ours and 1", True),
        (branches_on_a_card, "return replace(finding, card=engine.device.card)", False),
        (reads_words, "return 'NaN' in summary_of(hazard)", True),
        (reads_words, "return re.search('NaN', summary_of(hazard))", True),
        (reads_words, "words, _ = diagnoses.told(one, report); return words.startswith('The')", True),
        (reads_words, "say(summary_of(hazard))", False),
    ],
)
def test_checks_tell_an_offence_from_its_like(check, code, is_offence):
    imports = "from kbisect.report import diagnoses\nfrom kbisect.report.hazards import summary_of\n"
    assert bool(check(ast.parse(f"{imports}def function():\n {code}"))) == is_offence
