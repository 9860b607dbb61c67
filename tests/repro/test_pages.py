"""The pages of one run, whose program prints and holds what should not be markup, or be posted."""

import shutil
import socket
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from repros import repro
from samples import RACY
from support import Project

pytestmark = pytest.mark.end_to_end

HOSTILE = "<script>document.title=1</script><img src=x> @octocat ``` [a](b) #12"
TEST = f"""\
#include <cstdio>
#include <cstdlib>
int first_of_reversed();
int main(int, char** words) {{
  int got = first_of_reversed();
  if (got != 63) {{
    printf("FAILED {HOSTILE} \\033[2J\\a %s %s %s\\n", words[4], getenv("NVIDIA_NGC_PAT"), getenv("WHERE"));
    return 1;
  }}
}}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("pages") / "project")
    library = RACY.replace("data[threadIdx.x] = box", "/* </td><script>1</script> */ data[threadIdx.x] = box")
    project.with_make({"lib.cu": library, "app_test.cc": TEST.encode()})
    variables = {
        "CUDA_VISIBLE_DEVICES": "3",
        "CUDA_API_TOKEN": "hunter2",
        "NVIDIA_NGC_PAT": "swordfish",  # `repro` itself runs without these
        "CUDA_MIRROR": "https://ada:opensesame@mirror.example/cuda",
        "WHERE": f"{Path.home()}/data {project.root}/x me@{socket.gethostname()}",
    }
    arguments = (
        "--size",
        "64",
        "--token",
        "letmein",
        "--api-key=abracadabra",
        Path.home(),
        project.root / "x",
    )
    build = "make app_test DEPLOY_PASSWORD=shibboleth"
    project.run("app_test", "--build", build, "--junit", "junit.xml", "--", *arguments, env=variables)
    return repro(project)[1]


def test_markdown_tells_the_story_first_and_holds_only_text(folder):
    text = (folder / "report.md").read_text()
    top = "".join(text.splitlines()[:10])
    assert all(
        word in top for word in ("race in `reverse`", "app_test.cc:7", "got = ", "fix.diff", "CPU device")
    )
    tokens = [child for token in MarkdownIt().parse(text) for child in (token, *(token.children or ()))]
    assert any(HOSTILE in token.content for token in tokens)
    assert not [token for token in tokens if token.type.startswith(("html", "link", "image"))]
    assert not [token for token in tokens if token.type == "text" and set(token.content) & set("@#<")]


def test_nothing_names_the_user_or_the_machine(folder):
    everything = "".join(path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file())
    assert "CUDA_VISIBLE_DEVICES=3" in everything
    assert "~/data ./x me@HOST" in everything
    assert "make app_test DEPLOY_PASSWORD=***" in everything
    everything += (folder.parents[2] / "junit.xml").read_text()
    secrets = ("hunter2", "swordfish", "opensesame", "letmein", "abracadabra", "shibboleth", "CUDA_MIRROR")
    assert [
        each for each in (*secrets, str(folder.parents[2]), f"{Path.home()}/") if each in everything
    ] == []


def test_privacy_line_says_what_was_kept(folder):
    line = (folder / "report.md").read_text().splitlines()[-1]
    assert "`CUDA_VISIBLE_DEVICES`" in line and "`--size 64 --token *** --api-key=*** ~ ./x`" in line


def test_control_characters_stay_out(folder):
    text = (folder / "report.md").read_bytes().decode()
    assert "?[2J?" in text and text.replace("\n", "").isprintable()


def test_second_repro_spares_edits_and_the_program_that_the_user_built(folder):
    project = Project(folder.parents[3] / "second")
    shutil.copytree(folder, copy := project.root / "copy")
    (copy / "repro").write_text("built by make")
    source = (copy / "repro.cu").read_text()
    (copy / "repro.cu").write_text(source + "// mine\n")
    arguments = ("repro", folder.parent, "--out", "copy", "--budget", "0")
    done = project.kbisect(*arguments)
    assert (done.returncode, "copy/repro.cu was changed" in done.stderr) == (2, True)
    assert (copy / "repro.cu").read_text().endswith("// mine\n")

    (copy / "repro.cu").write_text(source)
    assert project.kbisect(*arguments).returncode == 0
    assert (copy / "repro").read_text() == "built by make"


def test_fix_of_the_run_is_not_replaced_by_its_copy(folder):
    project = Project(folder.parents[3] / "third")
    done = project.kbisect("repro", folder.parent, "--out", folder.parent)
    assert (done.returncode, "fix.diff is an input" in done.stderr) == (2, True)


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
