"""The config and the context that a run gets, and their secrets."""

from dataclasses import dataclass

import pytest
from langgraph.graph import StateGraph

from pausepoint.console.review.errors import RequestError
from tests.console.backends.langgraph.apps import (
    State,
    approve,
    build,
    ran,
)


def test_a_resume_has_the_apps_config_and_stores_none_of_the_reviewers_secrets(app):
    def use(state, config):
        ran.append((config["configurable"]["user"], config["configurable"]["api_key"][:2]))

    graph = build("use again", use=use).compile(interrupt_before=["use", "again"])
    app.start(graph, configurable={"user": "jo"})
    approve(app.backend(config={"api_key": "sk-hunter2"}))
    assert ran == [("jo", "sk")]
    assert not any(b"hunter2" in file.read_bytes() for file in app.path.parent.glob("*-wal"))
    with pytest.raises(RequestError, match="api_key"):
        approve(app.backend())


def test_a_graph_that_takes_a_context_is_not_resumed_without_one(app):
    @dataclass
    class Context:
        tenant: str

    builder = StateGraph(State, Context).set_entry_point("use")
    builder.add_node("use", lambda state, runtime: {"text": runtime.context.tenant})
    app.start(builder.compile(interrupt_before=["use"]))
    with pytest.raises(RequestError, match="--context"):
        approve(app.backend())
    approve(app.backend(context={"tenant": "acme"}))
    assert app.state().values["text"] == "acme"


def test_a_context_whose_fields_all_have_defaults_is_made_of_them(app):
    @dataclass
    class Context:
        results: int = 10

    builder = StateGraph(State, Context).set_entry_point("use")
    builder.add_node("use", lambda state, runtime: ran.append(runtime.context.results))
    app.start(builder.compile(interrupt_before=["use"]))
    with pytest.raises(RequestError, match=r"--context does not fit.*reslts"):
        approve(app.backend(context={"reslts": 3}))
    approve(app.backend())
    assert ran == [10]


def test_a_secret_in_an_error_is_stored_nowhere(app):
    def use(state, config):
        raise PermissionError(f"{config['configurable']['api_key']} was refused")

    app.start(build("use", use=use).compile(interrupt_before=["use"]))
    backend = app.backend(config={"api_key": "hunter2-hunter2", "metadata": {"token": "hunter3"}})
    with pytest.raises(PermissionError):
        approve(backend)
    assert "was refused" in backend.get_thread("t").thread.failure.message
    assert "68756E746572" not in "".join(app.rows())
    assert "hunter" not in str(backend.engine.records.get_thread("t"))
