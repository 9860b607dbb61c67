"""The C++ that is made from the messages, against Python's reading of them."""

import subprocess

import msgspec
import pytest

from kbisect.devices import codec, messages

ECHO = """
#include <iostream>
#include "messages.h"
using namespace kb::messages;
int main() {
  for (std::string line; std::getline(std::cin, line);)
    if (Problem problem; decode(line, problem))
      std::cout << encode(Refusal{.what = problem.reason, .stack = -1ull});
}
"""


def gxx(folder, source, *options):
    codec.write_header(folder)
    command = ["g++", "-std=c++17", "-Wextra", "-Werror", "-I.", *options, "-x", "c++", "-"]
    return subprocess.run(command, input=source, cwd=folder, capture_output=True, text=True)


def test_any_bytes_go_there_and_back(tmp_path):
    assert gxx(tmp_path, ECHO, codec.compiled(), "-o", "echo").stderr == ""
    texts = [b"", b"\xff", b'"\n', b"caf\xe9", bytes(range(256))]
    lines = msgspec.json.Encoder().encode_lines([messages.Drained(), *map(messages.Problem, texts)])
    echoed = subprocess.run(tmp_path / "echo", input=lines, capture_output=True, check=True).stdout
    assert msgspec.json.Decoder(messages.AnyEvent).decode_lines(echoed) == [
        messages.Refusal(what=text, stack=2**64 - 1) for text in texts
    ]


@pytest.mark.parametrize(("fields", "named"), [('.what = ""', "stack"), ('.waht = "", .stack = 1', "waht")])
def test_missing_or_misspelt_field_is_named_by_the_compiler(tmp_path, fields, named):
    source = f'#include "messages.h"\nkb::messages::Refusal refusal{{{fields}}};'
    done = gxx(tmp_path, source, "-fsyntax-only", "-fno-diagnostics-show-caret")
    assert done.returncode and named in done.stderr
