"""A user's machine in a temp folder, and a process that forgets what was imported from it."""

import os
import sys
import textwrap
from pathlib import Path

import pytest

from pausepoint.storage.codec import classes

FLOW = """
from typing import TypedDict
from pausepoint.engine import START, StateGraph

class State(TypedDict):
    text: str

builder = StateGraph(State)
builder.add_node("shout", lambda state: {"text": state["text"].upper()})
builder.add_edge(START, "shout")
"""


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return path


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Works in `<home>/project`, and gives the home folder."""
    (tmp_path / "project" / ".git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(classes, "_scripts", {})
    environment, modules = dict(os.environ), set(sys.modules)
    os.environ.update(HOME=str(tmp_path), XDG_DATA_HOME=str(tmp_path / "data"))
    for name in ("PAUSEPOINT_DB", "PAUSEPOINT_GRAPH", "NO_COLOR", "VISUAL"):
        os.environ.pop(name, None)
    yield tmp_path
    os.environ.clear()
    os.environ.update(environment)
    for name in set(sys.modules) - modules:
        if str(tmp_path) in repr(getattr(sys.modules[name], "__spec__", "")):
            del sys.modules[name]
