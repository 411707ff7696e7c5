from typing import Annotated

import pytest
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.prebuilt import InjectedStore
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from pausepoint.console.review.errors import RequestError
from tests import servers
from tests.console.backends.langgraph.apps import (
    REQUEST,
    App,
    agent,
    approve,
    build,
    log,
    ran,
    refund,
    reject,
)

TONE = ("preferences",), "tone"


def by_parameter(state, store: BaseStore):
    ran.append("sent")
    store.put(*TONE, {"text": "short"})


def by_runtime(state, runtime):
    by_parameter(state, runtime.store)


def remember():
    get_store().put(*TONE, {"text": "short"})


def by_helper(state):
    ran.append("sent")
    remember()


async def awaiting(state, runtime):
    ran.append("sent")
    await runtime.store.aput(*TONE, {"text": "short"})


def sending(node=by_parameter, **options):
    return build("send", send=node).compile(interrupt_before=["send"], **options)


@pytest.mark.parametrize("node", [by_parameter, by_runtime, by_helper, awaiting])
def test_a_graph_that_needs_a_store_does_not_start_without_one(app, node):
    app.start(sending(node))
    backend = app.backend()
    with pytest.raises(RequestError, match=r"uses a store.*--store"):
        approve(backend)
    assert (ran, log(backend)) == ([], [])
    reject(backend, "It takes no store to say no.")


def test_a_tool_that_needs_a_store_does_not_start_without_one(app):
    @tool
    def email(to: str, memory: Annotated[object, InjectedStore()]) -> str:
        """Send an email."""

    app.start(agent(tools=(refund, email)), REQUEST)
    with pytest.raises(RequestError, match="'email' uses a store"):
        approve(app.backend())


def test_an_argument_that_happens_to_be_called_store_needs_none(app):
    @tool
    def email(to: str, store: str = "Lisbon") -> str:
        """Send an email."""
        ran.append(store)

    app.start(agent(tools=(refund, email)), REQUEST)
    approve(app.backend())
    assert "Lisbon" in ran


def test_the_reviewers_store_comes_before_the_graphs_own(app):
    own, named = InMemoryStore(), InMemoryStore()
    for thread_id in "ab":
        app.start(sending(store=own), thread_id=thread_id)
    approve(app.backend(store=lambda: named), "a")
    assert (own.get(*TONE), named.get(*TONE).value) == (None, {"text": "short"})
    approve(app.backend(), "b")
    assert own.get(*TONE).value == {"text": "short"}


@pytest.mark.parametrize("node", [by_parameter, awaiting])
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("is_apart", [False, True])
def test_the_store_is_found_beside_the_threads_or_where_the_reviewer_says(
    tmp_path, kind, node, is_apart
):
    location = servers.location(kind, tmp_path)
    store_class = SqliteStore if kind == "sqlite" else PostgresStore
    with (
        App(tmp_path / "apart.db" if is_apart else location) as app,
        store_class.from_conn_string(location) as store,
    ):
        store.setup()
        app.start(sending(node))
        approve(app.backend(store=location if is_apart else None))
        assert store.get(*TONE).value == {"text": "short"}


def test_a_store_with_a_vector_index_is_not_used_without_its_embeddings(app):
    app.start(sending())
    app.saver.conn.executescript(
        "CREATE TABLE store_migrations (v); CREATE TABLE vector_migrations (v)"
    )
    with pytest.raises(RequestError, match="vector index"):
        approve(app.backend())


def test_a_named_store_that_is_none_is_refused(app):
    app.start(sending())
    for store, message in ((str(app.path), "holds no store"), (dict, "type dict")):
        with pytest.raises(RequestError, match=message):
            approve(app.backend(store=store))


def test_an_app_that_runs_without_a_store_can_say_so(app):
    app.start(sending(lambda state, runtime: ran.append(runtime.store)))
    approve(app.backend(store="none"))
    assert ran == [None]
