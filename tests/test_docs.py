"""The manual's examples work: `sh` and `python` blocks run, and `yaml` blocks are runner files.

What needs a GPU, a server or minutes stands in `console` blocks.
"""

import re
import runpy
import shlex
import subprocess
import sys

import pytest
from support import DATA, ROOT, attnsweep, serving

from attnsweep.config.runner import load_runner

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What the examples suppose that a user has, and the file that stands in for each.
USERS_FILES = {
    "server.log": DATA / "logs" / "0.35" / "flashinfer-fp8-draft.log",
    "crash.log": DATA / "logs" / "made-up" / "refusal-then-crash.log",
    "before.trace.json.gz": DATA / "traces" / "flash_attn-fp8.trace.json.gz",
    "after.trace.json.gz": DATA / "traces" / "flashinfer-fp8.trace.json.gz",
    "runs/mine": DATA / "runs" / "gate",
    "runs/baseline": DATA / "runs" / "gate",
    "runs/candidate": DATA / "format-1" / "without-xqa",
    "runs/nightly": ROOT / "reports" / "llamacpp-history",
    "reports": ROOT / "reports",
}


def blocks(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
        )
    ]


@pytest.fixture(scope="module")
def url():
    with serving() as address:
        yield address


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "runs").mkdir()
    for name, stand_in in USERS_FILES.items():
        (tmp_path / name).symlink_to(stand_in)
    return tmp_path


@pytest.mark.parametrize("text", blocks("sh"))
def test_commands_run(text, url, checkout):
    for line in text.replace("\\\n", " ").replace("http://127.0.0.1:8000", url).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "attnsweep"
        attnsweep(*arguments, cwd=checkout, code=1 if "# exits 1" in line else 0)


@pytest.mark.parametrize("text", blocks("python"))
def test_python_runs(text, url, checkout):
    subprocess.run(
        [sys.executable, "-c", text.replace("http://127.0.0.1:8000", url)], cwd=checkout, check=True
    )


@pytest.mark.parametrize("text", blocks("yaml"))
def test_runner_files_load(text, tmp_path):
    (tmp_path / "r.yaml").write_text(text)
    assert load_runner(str(tmp_path / "r.yaml")).suite.points


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
        return anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_command_line_reference_is_fresh():
    script = runpy.run_path(str(ROOT / "scripts" / "cli_reference.py"))
    assert script["PAGE"].read_text() == script["reference"](), "docs/cli.md is stale: run `make figures`"


def test_the_contents_list_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs" / "README.md").read_text()))
    assert {page.name for page in PAGES} - listed == {"README.md"}
