import operator
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import date
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from pydantic import BaseModel

from pausepoint.console.review.deciding import answer, approval, rejection
from pausepoint.console.review.errors import (
    AnswerNeededError,
    NoGraphError,
    ReadOnlyError,
    RequestError,
)
from pausepoint.console.review.requests import (
    Edit,
    Place,
    Reject,
    Replay,
    Request,
    Resume,
    SetBreakpoints,
    Start,
)
from pausepoint.engine import (
    START,
    MessagesState,
    StateGraph,
    ToolNode,
    add_messages,
    entrypoint,
    get_config,
    interrupt,
    task,
)
from pausepoint.engine.errors import ConflictError, PausepointError
from pausepoint.engine.proposals.calls import Verdict
from tests.console.office import BATCHED, INBOX, PER_CALL, REFUND, Article, config, decide


def approve(backend, thread_id="article-1"):
    return decide(backend, thread_id).run


def reply(backend, thread_id, value, question=None):
    return decide(backend, thread_id, lambda view: answer(view, value, question))


def reject(backend, thread_id, reason, question=None):
    return decide(backend, thread_id, lambda view: rejection(view, reason, question), reason)


def start(backend, given, graph, thread_id="", **options):
    return backend.submit(Request(thread_id, Start(given, graph, **options))).run


def test_approving_one_gate_stops_at_the_next_that_the_thread_remembers(office):
    office.article(interrupt_before=["review", "publish"])
    approve(office.backend())
    assert (office.ran, office.status()) == (["review"], "paused")


def test_a_cleared_breakpoint_stays_cleared_although_the_graph_was_compiled_with_it(office):
    office.article(interrupt_before=["draft"])
    backend = office.backend()
    decide(backend, "article-1", SetBreakpoints((), ()))
    approve(backend)
    assert office.status() == "done"


def test_a_decision_on_a_stale_review_is_refused_and_says_who_changed_it(office):
    office.article()
    backend = office.backend()
    view = backend.get_thread("article-1")
    office.edit(draft="unseen")
    for action in (Resume(), Resume(single_step=True), Reject()):
        with pytest.raises(ConflictError, match="sam edited 'draft'"):
            backend.submit(view.request(action, "no"))
    assert office.ran == []


def test_a_resume_uses_the_stored_config_and_asks_for_what_was_withheld(office):
    seen = []
    office.in_review = lambda state: seen.append(get_config()["configurable"])
    given = {"thread_id": "article-1", "model": "small", "api_key": "s3cret"}
    office.graphs["editorial"].invoke({"topic": "x"}, {"configurable": given})
    with pytest.raises(RequestError, match=r"'api_key'.*--config"):
        approve(office.backend())
    approve(office.backend(config={"api_key": "again"}))
    assert (seen[0]["model"], seen[0]["api_key"]) == ("small", "again")


@pytest.mark.parametrize(
    ("question", "accepted", "refused"),
    [
        (
            BATCHED,
            {"decisions": [{"type": "approve"}] * 2},
            {"decisions": [{"type": "reject", "message": "no"}] * 2},
        ),
        (PER_CALL, {"type": "approve"}, {"type": "reject", "message": "no"}),
        (
            INBOX,
            [{"type": "accept", "args": INBOX[0]["action_request"]}],
            [{"type": "ignore", "args": None}],
        ),
    ],
)
def test_tool_calls_are_answered_in_their_own_convention(office, question, accepted, refused):
    backend = office.backend()
    office.ask(question, "yes")
    office.ask(question, "no")
    approve(backend, "yes")
    reject(backend, "no", "no")
    assert (office.values("yes")["answer"], office.values("no")["answer"]) == (accepted, refused)


@pytest.mark.parametrize(
    "given",
    [
        "approve",
        {"decisions": [{"type": "approve"}]},
        {"decisions": [{"type": "approve"}, {"type": "respond", "message": "hi"}]},
        {"decisions": [{"type": "edit"}, {"type": "approve"}]},
        {"decisions": [{"type": ["approve"]}, None]},
    ],
)
def test_a_malformed_or_forbidden_decision_is_never_sent(office, given):
    office.ask(BATCHED)
    backend = office.backend()
    with pytest.raises(RequestError):
        reply(backend, "ask-1", given)
    assert office.log("ask-1") == []


def test_each_call_of_a_batch_takes_its_own_verdict(office):
    office.ask(BATCHED)
    backend = office.backend()
    view = backend.get_thread("ask-1")
    smaller = {**REFUND["args"], "amount": 50}
    verdicts = {view.open[0].id: (Verdict("edit", smaller), Verdict("reject"))}
    decide(backend, "ask-1", Resume(verdicts=verdicts))
    assert office.values("ask-1")["answer"]["decisions"] == [
        {"type": "edit", "edited_action": {"name": "refund", "args": smaller}},
        {"type": "reject"},
    ]


@pytest.mark.parametrize("question", ["Why?", {"action_requests": [1], "review_configs": []}])
def test_a_plain_question_cannot_be_approved_and_rejecting_it_ends_the_run(office, question):
    office.ask(question)
    backend = office.backend()
    with pytest.raises(AnswerNeededError):
        approve(backend, "ask-1")
    assert reject(backend, "ask-1", "off topic").run is None
    assert office.status("ask-1") == "rejected"


@pytest.mark.parametrize("given", [None, {}, False, {"a": 1}])
def test_every_value_is_delivered_as_an_answer(office, given):
    office.ask("Well?")
    reply(office.backend(), "ask-1", given)
    assert office.values("ask-1")["answer"] == given


def test_one_of_several_questions_must_be_named(office):
    office.contract("rent", "pets")
    backend, ruling = office.backend(), {"decision": "keep", "risk": 1}
    view = backend.get_thread("lease")
    with pytest.raises(PausepointError, match="2 open questions"):
        reply(backend, "lease", ruling)
    reply(backend, "lease", ruling, view.open[1].id[:8])
    assert [ask.value for ask in backend.get_thread("lease").open] == ["Keep rent?"]


def test_without_a_graph_or_read_only_nothing_can_be_changed(office):
    office.article()
    with pytest.raises(NoGraphError, match="--graph"):
        approve(office.backend(graphs=False))
    with pytest.raises(ReadOnlyError):
        approve(office.backend(read_only=True))
    with pytest.raises(ReadOnlyError):
        office.backend(read_only=True).admin().delete("article-1")


def test_a_thread_of_an_unknown_name_goes_to_the_only_graph_with_its_nodes(office):
    office.article()
    builder, asking = office.graphs["editorial"].builder, office.graphs["asking"]
    with pytest.raises(NoGraphError, match="several graphs: 'one', 'two'"):
        approve(office.backend(graphs={"one": builder, "two": builder}))
    with pytest.raises(NoGraphError, match="none of the loaded graphs: 'asking'"):
        approve(office.backend(graphs={"asking": asking}))
    approve(office.backend(graphs={"one": builder, "asking": asking}))
    assert office.status() == "done"


def test_a_new_run_refuses_a_taken_id_a_mistyped_key_and_an_unknown_node(office):
    office.article()
    backend = office.backend()
    for given, options, says in [
        ({"topic": "x"}, {"thread_id": "article-1"}, "already a thread"),
        ({"Topic": "x"}, {}, "Did you mean 'topic'"),
        ({"words": "12"}, {}, "'words' is not int"),
        ({"topic": "x"}, {"before": ["pubish"]}, "Did you mean 'publish'"),
    ]:
        with pytest.raises(RequestError, match=says):
            start(backend, given, "editorial", **options)


def test_a_config_of_the_wrong_shape_is_refused_by_name(office):
    with pytest.raises(RequestError, match="recursion_limit"):
        office.backend(config={"recursion_limit": "many"})


def test_a_new_run_takes_messages_as_plain_json(office):
    office.hold("chat", MessagesState, {"messages": []})
    given = {"messages": [{"role": "user", "content": "hi"}]}
    start(office.backend(), given, "chat", "new").wait()
    assert office.values("new")["messages"][0].content == "hi"


def test_a_node_that_exits_fails_only_its_own_run(office):
    office.article("first")
    office.article("second")
    office.in_review = lambda state: sys.exit(3)
    assert isinstance(approve(office.backend(), "first").error, SystemExit)
    office.in_review = lambda state: None
    assert approve(office.backend(), "second").error is None


def test_an_async_node_that_blocks_does_not_hold_up_other_runs(office, monkeypatch):
    async def block(state):
        office.release.wait()

    monkeypatch.setattr("pausepoint.console.backends.event_loop._BLOCKED_AFTER", 0.3)
    office.add("blocking", StateGraph(Article).add_node(block).add_edge(START, "block"))
    office.article()
    backend = office.backend()
    blocked = start(backend, {}, "blocking", "stuck")
    while office.saver.get_thread("stuck") is None:
        time.sleep(0.01)
    approve(backend)
    assert (office.status(), blocked.finished) == ("done", False)
    office.release.set()
    blocked.wait()


def test_a_state_that_is_one_value_is_edited_like_any_key(office):
    office.hold("root", list, ["a"])
    backend = office.backend()
    decide(backend, "root", Edit(((("__root__", 0), "b"),)))
    approve(backend, "root")
    assert office.ran == [["b"]]


def test_an_edit_previews_the_route_that_it_changes(office):
    class Claim(TypedDict):
        amount: int

    builder = StateGraph(Claim)
    for node in ("file", "pay", "audit"):
        builder.add_node(node, lambda state: None)
    builder.add_edge(START, "file")
    builder.add_conditional_edges("file", lambda state: "audit" if state["amount"] > 9 else "pay")
    office.add("claims", builder, interrupt_after=["file"]).invoke({"amount": 1}, config("claim"))
    backend = office.backend()
    plan = backend.preview(backend.get_thread("claim").request(Edit(((("amount",), 10),))))
    assert (plan.pending, plan.next, plan.skipped) == (("pay",), ("audit",), ("pay",))
    assert office.values("claim")["amount"] == 1


def test_a_thread_of_the_functional_api_is_shown_answered_and_edited(office):
    @task
    def price(count):
        office.ran.append("price")
        return count * 2

    @entrypoint()
    def order(given):
        return interrupt({"pay": price(given["count"]).result()})

    backend = office.backend(graphs={"order": order})
    start(backend, {"count": 4}, "order", "t").wait()
    view = backend.get_thread("t")
    assert (view.head.values, view.open[0].value) == ({"__input__": {"count": 4}}, {"pay": 8})
    reply(backend, "t", "yes")
    assert (office.status("t"), office.ran) == ("done", ["price"])
    start(backend, {"count": 4}, "order", "edited").wait()
    decide(backend, "edited", Edit(((("__input__", "count"), 5),)))
    assert office.values("edited")["__input__"] == {"count": 5}


def test_a_typed_message_gets_its_own_class_where_the_base_class_is_declared(office):
    class Chat(TypedDict):
        messages: Annotated[list[BaseMessage], add_messages]

    builder = StateGraph(Chat).add_node(
        "read", lambda s: office.ran.extend(map(type, s["messages"]))
    )
    backend = office.backend(graphs={"chat": builder.add_edge(START, "read")})
    start(backend, {"messages": [{"type": "human", "content": "Hi"}]}, "chat", "t").wait()
    assert office.ran == [HumanMessage]


def test_an_entrypoint_is_given_its_input_in_the_declared_type(office):
    @entrypoint()
    def order(given: date):
        return given.year

    start(office.backend(graphs={"order": order}), "2027-01-04", "order", "t").wait()
    assert office.values("t")["__root__"] == 2027


def test_a_graph_runs_where_langchain_is_not_installed(tmp_path):
    script = """
import sys
sys.modules["langchain_core"] = None
from pausepoint.console.review.requests import Request, Start
from pausepoint.demos.editorial import graph
from tests.console.office import Office
backend = Office(sys.argv[1]).backend(graphs={"editorial": graph})
run = backend.submit(Request("", Start({"topic": "prices"}))).run
run.wait()
print(run.error, backend.get_row(run.thread_id).status)
"""
    command = [sys.executable, "-c", script, tmp_path / "runs.db"]
    assert subprocess.check_output(command, text=True) == "None paused\n"


def test_browsing_imports_neither_the_graph_nor_any_large_library(office):
    office.contract("rent")
    script = f"""
import sys
from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.backends.native import NativeEngine
from pausepoint.console.review.background import read_background
from pausepoint.storage import open_saver
backend = LocalBackend(NativeEngine(open_saver({office.location!r}, create=False)), object())
read_background(backend, backend.get_thread("lease")), list(backend.history("lease"))
large = {{"asyncio", "jsonschema", "langchain_core", "pydantic", "textual"}}
print(sorted(large & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_subgraph_that_a_tool_calls_is_placed_by_its_node(office):
    inner = office.graphs["asking"].builder.compile()

    def consult():
        """Ask through a subgraph."""
        return inner.invoke({"question": "Go on?"})["answer"]

    builder = StateGraph(MessagesState).add_node(ToolNode([consult])).add_edge(START, "tools")
    call = AIMessage("", tool_calls=[{"name": "consult", "args": {}, "id": "1"}])
    office.add("agent", builder).invoke({"messages": [call]}, config("chat"))
    assert [ask.path for ask in office.backend().get_thread("chat").open] == [("tools", "ask")]


def test_a_blank_question_id_does_not_stand_for_every_question(office):
    builder = StateGraph(Article)
    for name in ("first", "second"):
        builder.add_node(name, lambda _: {"notes": [interrupt(PER_CALL)["type"]]})
        builder.add_edge(START, name)
    office.add("pair", builder).invoke({"topic": "refunds"}, config("pair"))
    backend = office.backend()
    with pytest.raises(PausepointError, match="2 open questions"):
        approval(backend.get_thread("pair"), "")
    with pytest.raises(PausepointError, match="2 open questions"):
        reject(backend, "pair", "No.", "")
    assert office.log("pair") == []


def test_a_thread_whose_record_is_damaged_can_be_deleted(office):
    office.article()
    with closing(sqlite3.connect(office.location)) as connection, connection:
        connection.execute("UPDATE pausepoint_threads SET record = x'0102030405'")
    office.backend().admin().delete("article-1")
    assert office.saver.list_threads() == []


def test_a_new_run_requires_only_the_keys_that_it_cannot_start_without(office):
    class Brief(TypedDict):
        topic: str

    class Ticket(BaseModel):
        topic: str
        notes: Annotated[list[str], operator.add]
        urgent: bool = False

    builders = {
        "dict": StateGraph(Brief),
        "input": StateGraph(Article, input_schema=Brief),
        "model": StateGraph(Ticket),
    }
    for name, builder in builders.items():
        office.add(name, builder.add_node("work", lambda state: None).add_edge(START, "work"))
    backend = office.backend()
    required = {name: backend.input_schema(name)["required"] for name in builders}
    assert required == {"dict": [], "input": ["topic"], "model": ["topic"]}


def test_one_refusal_names_both_the_secret_and_the_context_that_a_resume_lacks(office):
    given = {"configurable": {"thread_id": "article-1", "api_key": "sk-1"}}
    office.graphs["editorial"].invoke({"topic": "prices"}, given, context={"tenant": "acme"})
    backend = office.backend()
    with pytest.raises(RequestError, match=r"--config .*api_key.* --context .*tenant"):
        approve(backend)


def test_a_replay_from_where_the_thread_waits_is_not_taken_for_a_resume(office):
    office.article()
    office.contract("rent")
    backend = office.backend()
    (inner,) = backend.get_thread("lease").subgraphs
    for thread_id, at in (("article-1", Place()), ("lease", Place(inner))):
        with pytest.raises(RequestError, match="still stands at this checkpoint"):
            decide(backend, thread_id, Replay(backend.get_state(thread_id, at).place))
    assert office.ran == office.log() == []
