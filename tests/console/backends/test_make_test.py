import asyncio
import subprocess
import sys

import pytest

from pausepoint.console.testing import run_step
from pausepoint.engine import START, StateGraph, entrypoint, interrupt, task
from tests.console.office import Asking

ENGINES = {
    "pausepoint": """
from pausepoint.engine import START, Command, Send, StateGraph, add_messages, interrupt
from pausepoint.storage import SqliteSaver
saver = lambda: SqliteSaver("runs.db")
""",
    "langgraph": """
import sqlite3
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt
saver = lambda: SqliteSaver(sqlite3.connect("runs.db", check_same_thread=False))
""",
}
APP = """
import datetime, decimal, operator
from typing import Annotated
from typing_extensions import TypedDict
from langchain_core.messages import AIMessage
from pydantic import BaseModel

class Order(BaseModel):
    total: decimal.Decimal
    due: datetime.date

class State(TypedDict, total=False):
    order: Order
    messages: Annotated[list, add_messages]
    lines: Annotated[list, operator.add]

def quote(state):
    said = f"{state['messages'][-1].content} {state['order'].total * 2} {interrupt('Sure?')}"
    return Command(update={"messages": [AIMessage(said)]}, goto=[Send("line", n) for n in (1, 2)])

def line(number):
    return {"lines": [number * 10]}

def file(state):
    return {"lines": [state["order"].due.yaer]}

builder = StateGraph(State).add_node(quote).add_node(line).add_node(file)
graph = builder.add_edge(START, "quote").add_edge("line", "file").compile(name="quotes")

def start():
    app, config = graph.copy({"checkpointer": saver()}), {"configurable": {"thread_id": "t"}}
    app.invoke({"order": Order(total="4.50", due="2027-03-04"), "messages": "It's \\"x\\""}, config)
"""
MAKE = """
import pathlib, app
from pausepoint.console.project import Options, open_backend
from pausepoint.console.review.deciding import answer
from pausepoint.console.review.history import find_step
from pausepoint.console.review.requests import Place
app.start()
with open_backend(Options("runs.db", ["app.py:graph"])) as backend:
    view = backend.get_thread("t")
    backend.submit(view.request(answer(view, "yes"))).run.wait()
    for step in (1, 2):
        text = backend.admin().make_test("t", Place("", find_step(backend, "t", step).id))
        pathlib.Path(f"test_{step}.py").write_text(text)
    pathlib.Path("test_failed.py").write_text(backend.admin().make_test("t"))
"""


@pytest.mark.parametrize("engine", ENGINES)
def test_a_made_test_passes_while_the_node_does_as_recorded(engine, tmp_path):
    def run(*command):
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, "-B", *command], **options)

    def results():
        lines = run(
            "-m", "pytest", "-qrA", "--disable-plugin-autoload", "-p", "no:cacheprovider"
        ).stdout.splitlines()
        found = (line.split()[:2] for line in lines if line.startswith(("PASSED", "FAILED")))
        return {name.rpartition("test_")[2]: outcome for outcome, name in found}

    app = tmp_path / "app.py"
    app.write_text(ENGINES[engine] + APP)
    made = run("-c", MAKE)
    assert made.returncode == 0, made.stderr
    assert results() == {
        "quote_at_step_1": "PASSED",
        "line_at_step_2": "PASSED",
        "file_at_step_3": "FAILED",
    }
    app.write_text(app.read_text().replace("yaer", "year").replace("* 10", "* 11"))
    assert results() == {
        "quote_at_step_1": "PASSED",
        "line_at_step_2": "FAILED",
        "file_at_step_3": "PASSED",
    }


def test_a_step_runs_with_its_timeout_its_error_handler_and_a_store():
    async def hang(state):
        await asyncio.Event().wait()

    def give_up(state, store):
        return {"answer": store.get(("answers",), "usual") or "none"}

    builder = StateGraph(Asking).add_node(hang, timeout=0.01, error_handler=give_up)
    graph = builder.add_edge(START, "hang").compile()
    assert run_step(graph, ["hang"], {"question": ""}) == [["answer", "none"]]


def test_parallel_questions_take_the_answers_in_order():
    ask = task(interrupt, name="ask")
    flow = entrypoint()(lambda given: [each.result() for each in [*map(ask, given)]])
    written = run_step(flow, ["<lambda>"], {"__input__": [1, 2]}, answers=["a", "b"])
    assert written == [["__root__", ["a", "b"]]]
