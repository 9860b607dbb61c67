"""CUDA text as people spell it in Python: its lines are found again, and a rule's edit goes into it."""

import textwrap

import pytest

from kbisect.code import source
from kbisect.code.origins import Origins
from kbisect.repair import edits
from kbisect.repair.library import Library

LINES = [
    "__global__ void flip(int* data) {",
    "  __shared__ int box[SIZE];",
    '  box[threadIdx.x] = data[threadIdx.x] % 7 + sizeof("%d\\n");',
    "  data[threadIdx.x] = box[SIZE - 1 - threadIdx.x];",
    "}",
]
TEXT = "\n".join(LINES)
PLAIN, DOUBLED = TEXT.replace("SIZE", "64"), TEXT.replace("{", "{{").replace("}", "}}")


def escaped(text):
    return text.replace("\\", "\\\\")


def pieces(text, ending="\\n", joint="", prefix=""):
    return f"{joint}\n".join(f"    {prefix}'{escaped(line)}{ending}'" for line in text.split("\n"))


SPELLINGS = {
    "plain": f"code = '''\n{escaped(PLAIN)}\n'''",
    "raw": f"code = r'''{PLAIN}'''",
    "dedented": f"import textwrap\ncode = textwrap.dedent(r'''\n{textwrap.indent(PLAIN, '    ')}\n''')",
    "concatenated": f"code = (\n{pieces(PLAIN)}\n)",
    "without-line-ends": f"code = (\n{pieces(PLAIN, ending='')}\n)",
    "added": f"code = (\n{pieces(PLAIN, joint=' +')}\n)",
    "joined": f"code = '\\n'.join([\n{pieces(PLAIN, ending='', joint=',')}\n])",
    "continued": "code = '" + escaped(PLAIN).replace("\n", "\\n\\\n") + "'",
    "one-line": f"code = {PLAIN!r}",
    "f-string": f"n = 64\ncode = rf'''\n{DOUBLED.replace('SIZE', '{n}')}\n'''",
    "f-pieces": f"n = 32\ncode = (\n{pieces(DOUBLED.replace('SIZE', '{2 * n}'), prefix='f')}\n)",
    "spliced": "code = r'''\n" + TEXT.replace("SIZE", "''' + str(64) + r'''") + "\n'''",
    "format": f"code = r'''\n{DOUBLED.replace('SIZE', '{n}')}\n'''.format(n=64)",
    "percent": f"code = r'''\n{TEXT.replace('%', '%%').replace('SIZE', '%(n)d')}\n''' % dict(n=64)",
    "template": f"import string\ncode = "
    f"string.Template(r'''\n{TEXT.replace('SIZE', '$n')}\n''').substitute(n=64)",
    "replaced": f"code = r'''\n{TEXT}\n'''.replace('SIZE', '64')",
}
SAVED = {
    "lf": lambda text: text.encode(),
    "crlf-bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "latin-1": lambda text: f"# coding: latin-1\n# caf\xe9\n{text}".encode("latin-1"),
}


def code_in(data):
    exec(compile(data, "kernels.py", "exec"), names := {})
    return names["code"]


@pytest.fixture(params=[(spelling, saved) for spelling in SPELLINGS for saved in SAVED], ids="-".join)
def data(request):
    return SAVED[request.param[1]](SPELLINGS[request.param[0]] + "\n")


def test_compiled_line_is_traced_to_the_python_line(data):
    text = "#include <header>\n\n" + code_in(data)
    origins = Origins(text, [("other.py", b"x = '__global__ void flop(int* data) {}'"), ("kernels.py", data)])
    for statement in ("box[threadIdx.x] =", "data[threadIdx.x] = box"):
        before = text[: text.index(statement)]
        origin = origins.of(before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1)
        assert (origin.file, origin.line) == (
            "kernels.py",
            data[: data.index(statement.encode())].count(b"\n") + 1,
        )
    assert origins.of(1) is None


def test_barrier_goes_into_the_literal_and_nothing_else_changes(data, tmp_path):
    (path := tmp_path / "kernels.py").write_bytes(data)
    [(_, sighting)] = Library(tmp_path).sightings([source.read(path)])
    patched = edits.apply(sighting.edits)[path]
    expected = code_in(data).replace("data[threadIdx.x] = box", "__syncthreads(); data[threadIdx.x] = box")
    assert "".join(code_in(patched).split()) == "".join(expected.split())
    kept = [line for line in patched.splitlines(True) if b"__syncthreads" not in line]
    assert kept == [line for line in data.splitlines(True) if line.count(b"threadIdx") < 4]


def test_braces_and_fields_survive_a_rewrite_in_an_f_string(tmp_path):
    kernel = "__global__ void k() {{\n  if (threadIdx.x < {n})\n    use({n} % 2);\n}}"
    (path := tmp_path / "kernels.py").write_text(f"n = 5\ncode = f'''\n{kernel}\n'''\n")
    text = source.read(path)
    call = next(source.walk(text.root, "expression_statement"))
    patched = edits.apply(edits.Editor(text).insert_after(call, ["wait();"]))[path]
    assert "if (threadIdx.x < 5) {\n    use(5 % 2);\n    wait();\n  }" in code_in(patched)


def test_of_two_kernels_that_are_nearly_alike_the_right_one_is_taken():
    other = PLAIN.replace("% 7", "% 8")
    data = f"first = r'''\n{other}\n'''\ncode = r'''\n{PLAIN}\n'''\n".encode()
    assert Origins(code_in(data), [("kernels.py", data)]).of(5).line == 12
