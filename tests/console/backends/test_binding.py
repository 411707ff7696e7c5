"""An approval runs the graph, the question and the call that the reviewer saw."""

import itertools
import json
from contextlib import contextmanager

import pytest
from langchain_core.messages import AIMessage

from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.backends.native import NativeEngine
from pausepoint.console.backends.sources import LoadedGraph, LoadedGraphs
from pausepoint.console.review.background import waiting_states
from pausepoint.console.review.deciding import answer
from pausepoint.console.review.errors import OtherGraphError
from pausepoint.console.review.requests import (
    AskAgain,
    Edit,
    Place,
    Request,
    Resume,
    SetBreakpoints,
    Start,
)
from pausepoint.console.review.steps import summarize, totals
from pausepoint.engine import START, InMemoryStore, MessagesState, StateGraph, ToolNode, interrupt
from pausepoint.engine.errors import InvalidUpdateError
from tests.console.office import Article, Asking, Graphs, config, decide


def test_a_thread_runs_on_a_graph_of_another_name_only_when_told_and_on_record(office):
    office.article()
    live = office.graphs["editorial"].builder.compile(name="live", interrupt_before=["review"])
    backend = office.backend(graphs={"live": live})
    with pytest.raises(OtherGraphError, match="--as-graph live"):
        decide(backend, "article-1")
    assert [each.kind for each in backend.get_thread("article-1").warnings] == ["other graph"]
    decide(backend, "article-1", as_graph="live")
    (entry,) = office.saver.list_decisions("article-1")
    assert (office.status(), entry.details["as_graph"]) == ("done", "live")


def test_a_name_that_was_only_derived_binds_no_thread(office):
    builder = office.graphs["editorial"].builder
    first = office.backend(graphs={"app": builder})
    first.submit(Request("t", Start({"topic": "x"}, before=("review",)))).run.wait()
    decide(office.backend(graphs={"editorial": office.graphs["editorial"]}), "t")
    assert office.status("t") == "done"


def test_a_factory_gets_the_threads_settings_and_stays_open_for_the_run(office):
    events = []

    def graph_for(account):
        builder = StateGraph(Article).add_node("charge", lambda _: events.append(account))
        return builder.add_edge(START, "charge").compile(
            office.saver, interrupt_before=["charge"], name="pay"
        )

    @contextmanager
    def build(given, context=None, store=None):
        yield graph_for(given["configurable"]["account"])
        events.append("closed")

    graph_for("sandbox").invoke({}, {"configurable": {"thread_id": "t", "account": "sandbox"}})
    source = Graphs({})
    source.load = lambda config=None: LoadedGraphs(
        (LoadedGraph("pay", True, outline, build=build),)
    )
    outline = graph_for("live")
    decide(LocalBackend(NativeEngine(office.saver), source), "t")
    assert events == ["sandbox", "closed"]


def test_a_breakpoint_that_a_deploy_added_is_shown_and_not_passed(office):
    office.article()
    office.add(
        "editorial", office.graphs["editorial"].builder, interrupt_before=["review", "publish"]
    )
    backend = office.backend()
    decide(backend, "article-1")
    assert (office.ran, backend.get_thread("article-1").breakpoints[0]) == (
        ["review"],
        ("review", "publish"),
    )


def test_a_breakpoint_can_be_set_inside_a_subgraph(office):
    inner = office.graphs["editorial"].builder.compile()
    outer = StateGraph(Article).add_node("write", inner).add_edge(START, "write")
    office.add("outer", outer, interrupt_before=["write"]).invoke({"topic": "x"}, config("t"))
    backend = office.backend()
    decide(backend, "t", SetBreakpoints(("write", "write/publish"), ()))
    decide(backend, "t")
    assert [each.path for each in backend.get_thread("t").proposal.actions] == [
        ("write", "publish")
    ]


def test_changed_code_is_pointed_out_once_it_is_reloaded_and_blocks_nothing(office):
    def deploy(node):
        builder = StateGraph(Article).add_node("write", node).add_edge(START, "write")
        return office.add("writer", builder, interrupt_before=["write"])

    deploy(lambda _: {"draft": "old"}).invoke({}, config("t"))
    backend = office.backend()
    backend.graphs()
    assert backend.get_thread("t").warnings == ()
    deploy(lambda _: {"draft": "new"})
    backend.graphs(reload=True)
    assert [each.kind for each in backend.get_thread("t").warnings] == ["code changed"]
    decide(backend, "t")
    assert office.values("t")["draft"] == "new"


def test_after_an_edit_a_question_is_asked_afresh(office):
    office.ask("Pay 100?")
    backend = office.backend()
    decide(backend, "ask-1", Edit(((("question",), "Pay 90?"),)))
    decide(backend, "ask-1", AskAgain())
    assert [(each.value, each.edited) for each in backend.get_thread("ask-1").open] == [
        ("Pay 90?", False)
    ]


def test_a_question_that_changed_waits_with_its_difference_until_that_is_accepted(office):
    clock = itertools.count()
    builder = StateGraph(Asking).add_node(
        "ask", lambda _: {"answer": interrupt({"pay": 5, "at": next(clock)})}
    )
    office.add("timed", builder.add_edge(START, "ask")).invoke({}, config("t"))
    backend = office.backend()
    decide(backend, "t", lambda view: answer(view, True))
    ((change,),) = (each.changes for each in backend.get_thread("t").open)
    assert [(part.path[1:], part.before, part.after) for part in change.parts] == [(("at",), 0, 1)]
    decide(backend, "t", lambda view: answer(view, True)._replace(accept_changes=True))
    assert office.values("t")["answer"] is True


@pytest.fixture
def agent(office):
    def pay(amount: int):
        """Pay."""
        office.ran.append(amount)

    def wipe():
        """Wipe."""

    block = {
        "type": "function_call",
        "call_id": "c1",
        "name": "pay",
        "arguments": '{"amount": 900}',
    }
    usage = {"input_tokens": 70, "output_tokens": 5, "total_tokens": 75}
    calls = [{"name": "pay", "args": {"amount": 900}, "id": "c1"}]
    reply = AIMessage([block], tool_calls=calls, usage_metadata=usage)
    builder = StateGraph(MessagesState).add_node("model", lambda _: {"messages": [reply]})
    builder.add_node("tools", ToolNode([pay, wipe])).add_edge(START, "model")
    graph = office.add("agent", builder.add_edge("model", "tools"), interrupt_before=["tools"])
    graph.invoke({"messages": []}, config("t"))
    return office.backend()


def edit_call(*path, to):
    return Edit(((("messages", 0, "tool_calls", 0, *path), to),))


def test_an_edited_call_runs_as_edited_and_the_providers_copy_follows(office, agent):
    decide(agent, "t", edit_call("args", "amount", to=90))
    decide(agent, "t")
    assert office.ran == [90]
    assert json.loads(office.values("t")["messages"][0].content[0]["arguments"]) == {"amount": 90}


@pytest.mark.parametrize(
    ("edit", "says"),
    [
        (edit_call("name", to="wipe"), "'pay' into one of 'wipe'"),
        (edit_call("args", to={"amuont": 9}), "Did you mean 'amount'"),
        (edit_call("args", "amount", to="lots"), "do not fit the tool"),
    ],
)
def test_an_edited_call_must_fit_its_tool_and_stay_that_tool(office, agent, edit, says):
    with pytest.raises(InvalidUpdateError, match=says):
        decide(agent, "t", edit)
    assert office.log("t") == []


def test_a_preview_is_made_while_someone_else_holds_the_thread(office, agent):
    request = agent.get_thread("t").request(edit_call("args", "amount", to=90))
    held = office.saver.claim("t")
    try:
        assert agent.preview(request).next == ("tools",)
    finally:
        held.release()


def test_a_step_is_summed_up_by_its_tool_and_its_tokens(agent):
    entry = next(agent.history("t"))
    summary = summarize(agent, agent.get_thread("t").thread, entry)
    assert (summary.gist, summary.input_tokens, summary.output_tokens) == ("→ pay", 70, 5)
    assert totals(agent.history("t"))["model"].seconds == summary.seconds >= 0


def test_a_failed_step_has_its_error_and_a_traceback_that_starts_in_the_node(office):
    office.article()
    office.in_review = lambda state: 1 / 0
    backend = office.backend()
    decide(backend, "article-1", Resume())
    thread = backend.get_thread("article-1").thread
    assert thread.failure.traceback.splitlines()[1].endswith("in review")
    assert summarize(backend, thread, next(backend.history("article-1"))).error.startswith(
        "review raised Zero"
    )


def test_a_graph_without_a_store_of_its_own_is_given_the_databases(office):
    def remember(state, runtime):
        runtime.store.put(("topics",), "last", {"topic": state["topic"]})

    def recall(state, runtime):
        return {"draft": runtime.store.get(("topics",), "last").value["topic"]}

    builder = StateGraph(Article).add_sequence([remember, recall]).add_edge(START, "remember")
    office.add("memory", builder, interrupt_before=["recall"])
    office.backend().submit(Request("t", Start({"topic": "tides"}, "memory"))).run.wait()
    decide(office.backend(), "t")
    assert office.values("t")["draft"] == "tides"


def test_what_a_run_puts_in_a_graphs_store_in_memory_is_kept_in_the_database(office):
    def remember(state, store):
        store.put(("topics",), state["topic"], {"by": "run"})
        found = sorted(f"{item.key} by {item.value['by']}" for item in own.search(("topics",)))
        return {"draft": ", ".join(found)}

    for topic in ("tides", "moons"):
        own = InMemoryStore()
        own.put(("topics",), "tides", {"by": "code"})
        own.put(("topics",), "stars", {"by": "code"})
        office.add(
            "memory", StateGraph(Article).add_node(remember).add_edge(START, "remember"), store=own
        )
        office.backend().submit(Request(topic, Start({"topic": topic}, "memory"))).run.wait()
    assert office.values("moons")["draft"] == "moons by run, stars by code, tides by run"


def test_a_subgraph_keeps_its_own_store_where_its_parent_is_given_the_databases(office):
    def remember(state, store):
        store.put(("topics",), "last", {"topic": state["topic"]})

    own = InMemoryStore()
    inner = StateGraph(Article).add_node(remember).add_edge(START, "remember").compile(store=own)
    office.add("memory", StateGraph(Article).add_node("inner", inner).add_edge(START, "inner"))
    office.backend().submit(Request("t", Start({"topic": "tides"}, "memory"))).run.wait()
    assert own.get(("topics",), "last").value == {"topic": "tides"}


def paused_inside(office, call):
    """Start a run whose node fails, and whose error handler calls a graph that then pauses."""
    builder = StateGraph(Article).add_node("pay", lambda _: 1 / 0, error_handler=call)
    office.add("fallback", builder.add_edge(START, "pay"))
    backend = office.backend()
    backend.submit(Request("t", Start({"topic": "tides"}, "fallback"))).run.wait()
    (inner,) = waiting_states(backend, backend.get_thread("t"))
    return lambda _: Edit(((("topic",), "moons"),), at=Place(inner.place.ns))


def drafting():
    builder = StateGraph(Article).add_node("write", lambda state: {"draft": state["topic"]})
    return builder.add_edge(START, "write").compile(interrupt_before=["write"])


def test_a_graph_that_an_error_handler_calls_is_edited(office):
    inner = drafting()
    edit = paused_inside(office, lambda state: inner.invoke(state))
    decide(office.backend(), "t", edit)
    decide(office.backend(), "t")
    assert office.values("t")["draft"] == "moons"


def test_an_edit_of_a_called_graph_that_cannot_be_found_is_refused(office):
    edit = paused_inside(office, lambda state: drafting().invoke(state))
    with pytest.raises(InvalidUpdateError, match="cannot be told from the node"):
        decide(office.backend(), "t", edit)


def test_a_router_that_lists_no_targets_is_not_shown_to_end_the_run(office):
    builder = StateGraph(Article).add_node("pick", lambda _: None).add_node("pay", lambda _: None)
    office.add(
        "open", builder.add_edge(START, "pick").add_conditional_edges("pick", lambda _: "pay")
    )
    (shape,) = (each.shape for each in office.backend().graphs() if each.name == "open")
    assert [edge[:2] for edge in shape["edges"]] == [[START, "pick"], ["pay", "__end__"]]


def test_an_exported_thread_is_decided_where_it_is_imported(office, tmp_path):
    office.article()
    backend = office.backend()
    backend.admin().export_thread("article-1", tmp_path / "thread")
    assert backend.admin().import_thread(tmp_path / "thread", "copy") == "copy"
    decide(backend, "copy")
    assert (office.status("copy"), office.status()) == ("done", "paused")
