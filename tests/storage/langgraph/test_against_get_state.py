"""The reader, with none of the graph's code, sees what LangGraph's `get_state` sees."""

import sqlite3
import tempfile
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import GraphRecursionError, InvalidUpdateError
from langgraph.types import Command

from pausepoint.engine.checkpoint.records import StoredObject, checkpoint_config
from pausepoint.engine.constants import is_internal
from pausepoint.storage.langgraph import open_checkpointer
from tests.differential.graphs import build, graphs
from tests.engine.peers import THEIRS
from tests.scale import scale
from tests.servers import server

THREAD = {"configurable": {"thread_id": "t"}, "recursion_limit": 12}
ACTIONS = st.sampled_from(["go", "go", "go", "answer one", "edit", "replay", "input"])


@cache
def postgres_url():
    url = server("postgres").new_url()
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
    return url


def appended(value):
    """The reducer of these graphs' `DeltaChannel` appends."""
    if not isinstance(value, StoredObject):
        return value
    return [*value.fields.get("last_snapshot", ()), *value.fields["writes"]]


def filled(values):
    """`get_state` also gives a reducer's empty start for a key that was never written."""
    whole = {key: appended(value) for key, value in values.items() if not is_internal(key)}
    return {key: value for key, value in whole.items() if value != []}


def innermost_questions(snapshot):
    """An outer task keeps its copy of a subgraph's question after that has been answered."""
    return {
        question
        for task in snapshot.tasks
        if task.result is None
        for question in (
            innermost_questions(task.state)
            if getattr(task.state, "metadata", None)
            else {(each.id, each.value) for each in task.interrupts}
        )
    }


def compare(reader, graph, snapshot, after_joins):
    named = snapshot.config["configurable"]
    saved = reader.inspect(checkpoint_config("t", named["checkpoint_ns"]))
    tasks = reader.get_tasks(saved)
    # The head's own values have the finished tasks' writes applied, which takes the reducers.
    stored = graph.get_state(snapshot.config)
    assert saved.id == named["checkpoint_id"]
    assert filled(saved.checkpoint["channel_values"]) == filled(stored.values)
    unfinished = [task for task in tasks if task.progress.writes is None]
    # Without task paths, nothing ties a node that also follows a join to its writes.
    unplaced = {task.node for task in unfinished} - {*snapshot.next}
    assume(len(unfinished) == 1 or not (unplaced and after_joins & {t.node for t in unfinished}))
    assert sorted(task.node for task in unfinished) == sorted(snapshot.next)
    results = {t.id: dict(t.progress.writes) for t in tasks if t.progress.writes is not None}
    assert results == {task.id: task.result for task in snapshot.tasks if task.result is not None}
    asked = {(q.interrupt.id, q.interrupt.value) for task in tasks for q in task.progress.open}
    assert asked == innermost_questions(snapshot)
    for task in snapshot.tasks:
        if task.result is None and getattr(task.state, "metadata", None):
            compare(reader, graph, task.state, after_joins)
    return asked


def act(graph, kind, number, asked):
    config, given = THREAD, None
    if kind == "input":
        given = {"x": number}
    elif kind == "replay":
        history = list(graph.get_state_history(THREAD))
        config = {**THREAD, **history[number % len(history)].config}
    elif kind == "edit":
        nodes = sorted(graph.builder.nodes)
        graph.update_state(THREAD, {"x": number}, nodes[number % len(nodes)])
        return
    elif asked:
        chosen = sorted(asked)
        chosen = [chosen[number % len(chosen)]] if kind == "answer one" else chosen
        given = Command(resume={identity: f"yes to {text}" for identity, text in chosen})
    graph.invoke(given, config)


@pytest.mark.soak
@pytest.mark.parametrize("kept_in", ["file", "file without task paths", "memory", "postgres"])
@settings(max_examples=scale(20, 2000))
@given(spec=graphs(), actions=st.lists(st.tuples(ACTIONS, st.integers(0, 11)), max_size=6))
def test_values_pending_nodes_and_open_questions_agree(kept_in, spec, actions):
    with ExitStack() as stack:
        saver = THEIRS.InMemorySaver()
        if kept_in == "postgres":
            saver = stack.enter_context(PostgresSaver.from_conn_string(postgres_url()))
            saver.delete_thread("t")
        elif kept_in != "memory":
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "checkpoints.db")
            connection = sqlite3.connect(path, check_same_thread=False)
            saver = SqliteSaver(stack.enter_context(closing(connection)))
            connection.execute("PRAGMA synchronous = OFF")
        graph, asked = build(spec, THEIRS, saver), set()
        reader = stack.enter_context(open_checkpointer(saver))
        for kind, number in [("input", 0), *actions]:
            try:
                act(graph, kind, number, asked)
                snapshot = graph.get_state(THREAD, subgraphs=True)
            except (InvalidUpdateError, GraphRecursionError):
                return
            after_joins = set()
            if kept_in in ("file without task paths", "memory"):  # `get_tuple` gives no paths.
                after_joins = {target for each in spec.walk() for _, target in each.joins}
            if kept_in == "file without task paths":
                with connection:
                    connection.execute("UPDATE writes SET task_path = ''")
            asked = compare(reader, graph, snapshot, after_joins)
            status = reader.get_thread("t").status
            assert status == ("paused" if asked else "unfinished" if snapshot.tasks else "done")
