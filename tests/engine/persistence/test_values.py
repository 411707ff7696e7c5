"""What a run refuses to store, leaves out, or cannot load."""

import sys
import threading
import types
from dataclasses import dataclass

import pytest

from pausepoint.engine import (
    START,
    MissingClassError,
    Send,
    StateGraph,
    StoredObject,
    UnstorableValueError,
    interrupt,
)
from pausepoint.storage import SqliteSaver
from tests.engine.drivers import State, line, says, side_by_side, thread
from tests.engine.jobs import NESTINGS


@dataclass
class Account:
    login: str


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("traced", [False, True])
def test_secrets_and_context_are_stored_by_name_only(run, tmp_path, nesting, traced):
    secrets = {
        **dict.fromkeys(["api_key", "Token", "clientSecret", "password", "authorization"], "hush"),
        "database": "postgresql://app:hush@db/app",
        "client": {"header": "hush"},
    }
    config, context = thread(model="small", **secrets), Account("hush")
    builder = NESTINGS[nesting](line(ask=lambda _: {"log": [interrupt("?")]}))
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.sqlite")) as saver:
        graph = run(builder.compile(saver))
        run(graph.as_runnable() if traced else graph.graph).invoke(
            {"log": []}, config, context=context
        )
        inside = graph.get_state(config).tasks[0].state["configurable"]
        where = thread(model="small", checkpoint_ns=inside["checkpoint_ns"], **secrets)
        graph.update_state(where if nesting == "called" else config, {"text": "x"}, context=context)
        graph.fork(config, "copy")
        graph.reject(config)
        settings = graph.get_thread(config).settings
        assert graph.get_state(config).metadata["model"] == "small"
        everything = repr([settings, *saver.list(None), *graph.get_decisions(config)])
    assert (set(settings.withheld), settings.context) == (set(secrets), ("login",))
    assert "hush" not in everything
    assert all(b"hush" not in path.read_bytes() for path in tmp_path.iterdir() if path.is_file())


@pytest.mark.parametrize("shape", [line, side_by_side])
def test_an_unstorable_write_fails_the_run_before_the_next_node(anywhere, nodes, shape):
    values = ["fine", threading.Lock()]
    builder = shape(a=nodes.does("a"), bad=lambda _: {"value": [values.pop()]})
    job = anywhere(builder.add_node("next", nodes.does("next")).add_edge("bad", "next"))
    with pytest.raises(UnstorableValueError, match=r"(?s)(?=.*'value')(?=.*lock)"):
        job.start()
    assert (job.status, nodes.ran) == ("failed", ["a"])
    assert job.resume() == {"value": ["fine"], "log": ["a", "next"]}
    assert nodes.ran == ["a", "next"]


def test_an_unstorable_answer_edit_or_input_changes_nothing(anywhere, nodes):
    job = anywhere(line(ask=nodes.asks("ask"))).start()
    bad = {"value": threading.Lock()}
    for decide in (job.answer, job.edit, job.start):
        with job.unchanged(), pytest.raises(UnstorableValueError):
            decide(bad)
    assert nodes.ran == ["ask"]


def test_an_unstorable_question_fails_the_run_and_keeps_its_siblings_work(anywhere, nodes):
    values = ["fine", threading.Lock()]
    job = anywhere(side_by_side(a=nodes.does("a"), ask=lambda _: interrupt(values.pop())))
    with pytest.raises(UnstorableValueError):
        job.start()
    assert job.status == "failed"
    job.resume()
    assert (list(job.questions), nodes.ran) == (["fine"], ["a"])


@pytest.fixture
def shop(monkeypatch):
    """A module with one class, which a test can take away."""
    module = types.ModuleType("shop_models")
    monkeypatch.setitem(sys.modules, "shop_models", module)
    module.Order = dataclass(
        type("Order", (), {"__module__": "shop_models", "__annotations__": {"total": int}})
    )
    return module


def test_a_value_whose_class_is_gone_is_shown_kept_and_never_run_on(anywhere, nodes, shop):
    order = shop.Order(5)
    job = anywhere(line(a=lambda _: {"value": order}, b=nodes.does("b")), interrupt_before=["b"])
    job.start()
    kind = vars(shop).pop("Order")
    assert isinstance(job.inner_state.values["value"], StoredObject)
    job.edit({"text": "edited"})
    with pytest.raises(MissingClassError, match="Order"):
        job.resume()
    assert nodes.ran == []
    shop.Order = kind
    assert job.resume() == {"value": order, "text": "edited", "log": ["b"]}


@pytest.mark.parametrize("place", ["Send", "sibling's write", "answer"])
def test_a_class_that_is_gone_is_missed_outside_the_state_too(job, shop, place):
    def ask(state):
        return {"log": [interrupt("first"), interrupt("second")]}

    builder = StateGraph(State).add_node("ask", ask).add_edge(START, "a")
    builder.add_node("a", (lambda _: {"value": shop.Order(5)}) if "write" in place else says("a"))
    builder.add_conditional_edges(START, lambda _: Send("ask", place == "Send" and shop.Order(5)))
    job = job(builder).start()
    job.answer(shop.Order(5) if place == "answer" else 1)
    del shop.Order
    with job.unchanged(), pytest.raises(MissingClassError, match="Order"):
        job.answer(2)


def test_replacing_a_value_whose_class_is_gone_lets_the_run_go_on(job, shop):
    job = job(line(b=says("b")), interrupt_before=["b"]).start({"value": shop.Order(5)})
    del shop.Order
    job.edit({"value": 5})
    assert job.resume() == {"value": 5, "log": ["b"]}
