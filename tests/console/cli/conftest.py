import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest

from pausepoint.console.cli import main
from pausepoint.engine.checkpoint.threads import login_name
from tests.console.project.home import home, write  # noqa: F401

GRAPHS = ("orders", "nested", "tools", "priced", "noisy", "slow", "secret", "survey")
PROGRAM = "import sys; from pausepoint.console.cli import main; sys.exit(main())"


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refused(self, code=2):
        """The message, once it is known to be one line on stderr and nothing else."""
        assert (self.code, self.out) == (code, ""), self
        assert self.err.startswith("Error: ") and self.err.count("\n") == 1, self.err
        return self.err


class Screen(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.isatty = lambda: terminal


class Cli:
    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self.children = []

    def __call__(self, *args, stdin="", person=None):
        """Run a command in this process. `person` is called to answer what a terminal asks."""
        out, err = Screen(False), Screen(person is not None)
        keyboard = io.TextIOWrapper(io.BytesIO(stdin.encode()))
        if person:
            keyboard = Screen(True)
            keyboard.readline = lambda: person() + "\n"
        with self._monkeypatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
            patch.setattr(sys, "stdin", keyboard)
            patch.setenv("TERM", "dumb")
            code = main(args)
        return Result(code, out.getvalue(), err.getvalue())

    def spawn(self, *args, program=PROGRAM, **pipes):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **pipes}
        command = [sys.executable, "-c", program, *args]
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, encoding="utf-8", **pipes)
        self.children.append(child)
        return child

    def process(self, *args, **options):
        child = self.spawn(*args, **options)
        out, err = child.communicate(timeout=60)
        return Result(child.returncode, out, err)

    def start(self, thread, graph="orders", **values):
        given = json.dumps({"note": "fragile", **values})
        result = self("run", "--name", graph, "--thread", thread, "--input", given, "--json")
        assert result.code in (0, 3), result
        return result.json

    def finish(self, thread):
        while (result := self("resume", thread)).code == 3:
            pass
        assert result.code == 0, result

    def show(self, thread, *args):
        return self("show", thread, "--json", *args).json


@pytest.fixture
def cli(monkeypatch):
    yield (made := Cli(monkeypatch))
    for child in made.children:
        child.kill()


@pytest.fixture
def shop(cli):
    """The commands, in a project whose pyproject.toml names the shop's graphs and a database."""
    write("shop.py", Path(__file__).with_name("shop.py").read_text())
    targets = json.dumps([f"shop.py:{name}" for name in GRAPHS])
    write("pyproject.toml", f'[tool.pausepoint]\ndb = "runs.db"\ngraph = {targets}\n')
    os.environ["LOGNAME"] = "sam"
    login_name.cache_clear()
    yield cli
    login_name.cache_clear()
