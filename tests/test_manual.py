"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def run(command, folder):
    env = {k: v for k, v in os.environ.items() if not k.startswith("PAUSEPOINT_")}
    env["XDG_DATA_HOME"] = str(folder)
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_a_pages_python_examples_run_in_order(page, tmp_path):
    (tmp_path / "page.py").write_text("\n\n".join(blocks(page, "python")), "utf-8")
    done = run([sys.executable, "page.py"], tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_readmes_commands_publish_the_edited_draft(tmp_path):
    readme = ROOT / "README.md"
    (tmp_path / "flow.py").write_text(blocks(readme, "python")[0], "utf-8")
    script = [*blocks(readme, "sh")[1:], "pausepoint show post-1 --json"]
    done = run(["bash", "-c", "\n".join(script)], tmp_path)
    assert '"published": "Why tides come twice a day."' in done.stdout, done.stderr


def test_the_guides_commands_print_what_the_guides_show(tmp_path):
    session = "".join(blocks(ROOT / "docs" / "guides.md", "console"))
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.M):
        done = run(["bash", "-c", command], tmp_path)
        wanted, printed = (re.sub(r"waiting \w+|revision \S+", "", t) for t in (shown, done.stdout))
        assert done.returncode == 0 and printed.startswith(wanted), done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
