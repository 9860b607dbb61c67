"""The pages of one run, whose program prints and holds what should not be markup, or be posted."""

import os
import shutil
import socket
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from repros import repro
from samples import RACY
from support import Project

from kbisect.repro.privacy import anonymous

HOSTILE = "<script>document.title=1</script><img src=x> @octocat ``` [a](b) #12"
TEST = f"""\
#include <cstdio>
int first_of_reversed();
int main(int, char** words) {{
  int got = first_of_reversed();
  if (got != 63) {{
    printf("FAILED {HOSTILE} %s\\n", words[1]);
    return 1;
  }}
}}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("pages") / "project")
    library = RACY.replace("data[threadIdx.x] = box", "/* </td><script>1</script> */ data[threadIdx.x] = box")
    project.with_make({"lib.cu": library, "app_test.cc": TEST.encode()})
    secrets = {"CUDA_VISIBLE_DEVICES": "3", "CUDA_API_TOKEN": "hunter2", "DATABASE": "hunter2"}
    project.run(
        "app_test", "--", f"{Path.home()}/data {project.root}/x me@{socket.gethostname()}", env=secrets
    )
    return repro(project)[1]


def test_markdown_tells_the_story_first_and_holds_only_text(folder):
    text = (folder / "report.md").read_text()
    top = "".join(text.splitlines()[:10])
    assert all(
        word in top for word in ("race in `reverse`", "app_test.cc:6", "got = ", "fix.diff", "CPU device")
    )
    tokens = [child for token in MarkdownIt().parse(text) for child in (token, *(token.children or ()))]
    assert any(HOSTILE in token.content for token in tokens)
    assert not [token for token in tokens if token.type.startswith(("html", "link", "image"))]
    assert not [token for token in tokens if token.type == "text" and set(token.content) & set("@#<")]


def test_nothing_names_the_user_or_the_machine(folder):
    everything = "".join(path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file())
    assert "CUDA_VISIBLE_DEVICES=3" in everything
    assert "~/data ./x me@HOST" in everything
    assert [
        each for each in ("hunter2", str(folder.parents[2]), f"{Path.home()}/") if each in everything
    ] == []


def test_names_are_replaced_but_not_inside_words(monkeypatch):
    monkeypatch.setenv("LOGNAME", "alice")
    facts = {"key": ["/scratch/alice/run_alice", "malice", "/home/bob/x"]}
    assert anonymous(facts, Path("/p")) == {"key": ["/scratch/USER/run_USER", "malice", "~/x"]}


def test_user_without_a_name(monkeypatch):
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 1_234_567)
    assert anonymous("/p/x ~/y", Path("/p")) == "./x ~/y"


@pytest.mark.parametrize(
    ("scheme", "background"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(13, 17, 23)")]
)
def test_page_in_a_browser(folder, scheme, background):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(color_scheme=scheme, viewport={"width": 400, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (folder / "report.html").as_uri())
        assert (requests, page.locator("script, img").count()) == ([address], 0)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert page.locator("#timeline .guilty").inner_text().startswith("reverse")
        write, read = page.locator(".lit").all_inner_texts()
        assert ": write" in write and "</td><script>1</script>" in read
        assert page.locator(".slots .marked").count() == 2
        assert page.locator("#trials .fixed").is_visible()
