"""A deploy between a pause and the decision on it."""

from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from pausepoint.console.backends.langgraph import LangGraphEngine
from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.review import deciding
from pausepoint.console.review.errors import NoGraphError
from pausepoint.console.review.requests import Edit, Place, Reject, Replay, Resume, Skip, Start
from pausepoint.engine.errors import GraphMismatchError, ProposalChangedError
from tests.console.backends.langgraph.apps import (
    State,
    answer,
    approve,
    ask,
    build,
    decide,
    edit,
    log,
    on_both_databases,
    ran,
    start,
    status,
    step,
)
from tests.console.office import Graphs


def wired(edges, before=(), asks="q", deferred=""):
    """`a>b` is an edge, `a+b>c` a join and `a*b` a Send. `^` is START."""
    builder = StateGraph(State)
    for name in dict.fromkeys(filter(str.isalpha, edges)):
        builder.add_node(name, (ask if name in asks else step)(name), defer=name in deferred)
    for edge in edges.split():
        sources, target = edge[:-2].replace("^", START), edge[-1]
        if edge[-2] == "*":
            builder.add_conditional_edges(sources, lambda _, to=target: [Send(to, {})])
        else:
            builder.add_edge(sources.split("+") if "+" in sources else sources, target)
    return builder.compile(interrupt_before=list(before))


def deploy(app, old, new):
    app.start(old)
    ran.clear()
    return app.backend(new)


def nested(inner):
    return build("s", s=inner).compile()


def checkpoint_at(backend, number):
    return next(Place("", e.id) for e in backend.history("t") if e.step == number and not e.ns)


@on_both_databases
@pytest.mark.parametrize("around", [lambda graph: graph, nested])
def test_a_half_met_join_survives_another_order_of_its_sources(app, around):
    old, new = (wired(f"^>a ^>b b>q q>c {join}>j", before="c") for join in ("a+c", "c+a"))
    backend = deploy(app, around(old), around(new))
    answer(backend, "q 0?", "yes")
    approve(backend)
    assert (ran, status(backend)) == (["q", "c", "j"], "done")


def test_a_finished_sibling_still_counts_for_a_reordered_join(app):
    backend = deploy(app, wired("^>a ^>q a+q>j"), wired("^>a ^>q q+a>j"))
    answer(backend, "q 0?", "yes")
    assert ran == ["q", "j"]


LOSSES = {
    "join": ("^>a ^>b b>q a+q>j", "^>a ^>b b>q q>d a+d>j", "join of 'a', 'q' before 'j'"),
    "begun": ("^>a ^>b a+b>q", "^>a ^>b b+a>q", "has begun 'q'"),
    "sibling's edge": ("^>a a>b b>y a>q", "^>a a>b b>z a>q", "node 'y'"),
    "sibling's Send": ("^>a a>b b*y a>q", "^>a a>b b*z a>q", "node 'y'"),
    "renamed deferred": ("^>a a>d a>q", "^>a a>e a>q", "node 'd'"),
    "no longer deferred": ("^>a a>d a>q", "^>a a>d a>q", "'d', which this graph no longer defers"),
}


def losing(app, case, around=lambda graph: graph):
    old, new, _ = LOSSES[case]
    return deploy(app, around(wired(old, deferred="d")), around(wired(new, deferred="e")))


@pytest.mark.parametrize("case", LOSSES)
@pytest.mark.parametrize("around", [lambda graph: graph, nested])
def test_pending_work_that_the_graph_would_drop_refuses_an_answer_and_an_edit(app, case, around):
    backend = losing(app, case, around)
    before = app.rows()
    with pytest.raises(GraphMismatchError, match=LOSSES[case][2]):
        answer(backend, "q 0?", "yes")
    with pytest.raises(GraphMismatchError, match=LOSSES[case][2]):
        edit(backend, text="v2")
    assert (ran, log(backend), app.rows()) == ([], [], before)
    old_code = app.backend()
    answer(old_code, "q 0?", "yes")
    assert status(old_code) == "done"


def test_skipping_a_node_does_not_drop_a_changed_join(app):
    with pytest.raises(GraphMismatchError, match="join"):
        edit(losing(app, "join"), as_node="q")


@on_both_databases
@pytest.mark.parametrize("case", LOSSES)
def test_rejecting_ends_the_work_that_the_graph_would_drop(app, case):
    backend = losing(app, case)
    decide(backend, Reject(), note="No")
    assert (status(backend), app.state().next) == ("rejected", ())


@on_both_databases
@pytest.mark.parametrize("case", LOSSES)
def test_a_replay_from_before_the_change_runs_the_new_graph(app, case):
    backend = losing(app, case)
    decide(backend, Replay(checkpoint_at(backend, 0)))
    answer(backend, "q 0?", "yes")
    assert (set(ran), status(backend)) == (set(filter(str.isalpha, LOSSES[case][1])), "done")


def calling(inner):
    return build("s", s=lambda state: inner.invoke({"text": state["text"]})).compile()


@pytest.mark.parametrize("keeps_history", [None, True])
@pytest.mark.parametrize(
    ("old", "new", "why"), [("^>a a>q", "^>a a>r", "node 'q'"), LOSSES["join"]]
)
def test_accepting_changes_drops_no_work_of_a_called_graph(app, old, new, why, keeps_history):
    graphs = (wired(each, asks="qr").copy({"checkpointer": keeps_history}) for each in (old, new))
    backend = deploy(app, *map(calling, graphs))
    for _ in range(2):
        with pytest.raises(GraphMismatchError, match=why):
            answer(backend, "q 0?", "yes", accept_changes=True)
    assert (ran, status(backend)) == ([], "paused")
    assert [each.value for each in backend.get_thread("t").open] == ["q 0?"]
    decide(backend, Reject(), note="No")
    assert app.state().next == ()


def test_a_called_graph_whose_join_was_reordered_waits_for_the_old_code(app):
    backend = deploy(app, *(calling(wired(f"^>a ^>b b>q {j}>j")) for j in ("a+q", "q+a")))
    with pytest.raises(GraphMismatchError, match=r"join .* old code"):
        answer(backend, "q 0?", "yes")
    answer(app.backend(), "q 0?", "yes")
    assert ran == ["q", "j"]


def paying(*keys):
    """`a` gives the first key a value."""
    state = TypedDict("Payment", dict.fromkeys(("text", *keys), object), total=False)
    nodes = {"a": lambda _: dict.fromkeys(keys[:1], 100), "pay": lambda got: ran.append({**got})}
    return build("a pay", state=state, **nodes).compile(interrupt_before=["pay"])


@on_both_databases
@pytest.mark.parametrize("around", [lambda graph: graph, nested, calling])
def test_a_breakpoint_is_passed_after_a_stored_key_was_removed(app, around):
    backend = deploy(app, around(paying("unused")), around(paying()))
    approve(backend)
    assert (len(ran), status(backend), len(log(backend))) == (1, "done", 1)


@pytest.mark.parametrize("around", [lambda graph: graph, nested])
def test_a_renamed_key_refuses_one_decision(app, around):
    start(app.backend(around(paying("amount"))), {"text": "v1"})
    backend = app.backend(around(paying("total")))
    with pytest.raises(ProposalChangedError, match=r"lost '(s/)?amount' and gained '(s/)?total'"):
        approve(backend)
    assert (ran, status(backend), log(backend)[0].action) == ([], "paused", "refuse")
    approve(backend)
    assert ran == [{"text": "v1"}] == [log(backend)[0].proposal.actions[0].fields]


def seen_by_a_worker(app, graph):
    engine = LangGraphEngine(app.reader())
    LocalBackend(engine, Graphs({"app": graph})).graphs()
    engine.find_pauses()


@on_both_databases
@pytest.mark.parametrize("around", [lambda graph: graph, nested, calling])
def test_a_renamed_key_is_noticed_though_only_the_app_saw_the_pause(app, around):
    backend = deploy(app, around(paying("amount")), around(paying("total")))
    with pytest.raises(ProposalChangedError, match=r"holds '(s/)?amount', which the graph has no"):
        approve(backend)
    assert (ran, status(backend), log(backend)[0].action) == ([], "paused", "refuse")
    approve(backend)
    assert len(ran) == 1


def test_neither_a_new_worker_nor_another_edit_hides_a_renamed_key(app):
    new = paying("total", "unset")
    backend = deploy(app, paying("amount"), new)
    seen_by_a_worker(app, new)
    edit(backend, text="v2")
    with pytest.raises(ProposalChangedError, match="'amount'"):
        approve(backend)
    edit(backend, total=100)
    approve(backend)
    assert ran == [{"text": "v2", "total": 100}]


def test_two_graphs_that_one_node_calls_are_not_taken_for_a_rename(app):
    first, second = paying("total", "unset"), paying("amount")
    pick = build("s", s=lambda state: (first if state["text"] == "v2" else second).invoke({}))
    app.start(pick.compile())
    approve(app.backend(), confirmed=True)
    assert ran == [{"amount": 100}]


def test_a_key_that_was_removed_before_the_last_step_blocks_nothing(app):
    app.start(paying("amount"))
    app.start(paying("total", "unset"))
    approve(app.backend())
    assert ran == [{"text": "v1", "total": 100}]


def test_a_renamed_key_is_noticed_in_a_finished_siblings_output_if_a_worker_saw_the_pause(app):
    def graph(key):
        state = TypedDict("Payment", {"text": str, "log": list, key: int}, total=False)
        return build("a", "q", state=state, a=lambda _: {key: 100}, q=ask("q")).compile()

    app.start(graph("amount"))
    seen_by_a_worker(app, app.graph)
    with pytest.raises(ProposalChangedError, match="lost 'amount' and gained 'total'"):
        answer(app.backend(graph("total")), "q 0?", "yes")


@pytest.mark.parametrize("keys", [("unset",), ("amount", "unset", "new"), ("amount", "renamed")])
def test_a_key_that_was_only_removed_or_added_or_had_no_value_blocks_nothing(app, keys):
    start(app.backend(paying("amount", "unset")), {"text": "v1"})
    approve(app.backend(paying(*keys)))
    assert len(ran) == 1


@pytest.mark.parametrize("around", [lambda graph: graph, nested])
def test_a_renamed_node_that_has_run_blocks_nothing_once_the_graph_is_named(app, around):
    old, new = (around(wired(f"^>{first} {first}>q q>r", asks="qr")) for first in "ae")
    backend = deploy(app, old, new)
    with pytest.raises((NoGraphError, GraphMismatchError), match="'a'"):
        answer(backend, "q 0?", "yes")
    decide(backend, lambda view: deciding.answer(view, "yes"), as_graph="app")
    answer(backend, "r 0?", "yes")
    assert (ran, status(backend)) == (["q", "r", "r"], "done")


def test_an_edit_does_not_ask_the_router_of_a_node_that_is_gone(app):
    old, new = (wired(f"^>{each} ^>b {each}>c b*d", before="c") for each in "ae")
    backend = deploy(app, old, new)
    decide(backend, Edit(((("text",), "v2"),)), as_graph="app")
    approve(backend, confirmed=True)
    assert sorted(ran) == ["c", "d"]


def test_a_done_thread_takes_new_input_after_a_node_was_renamed(app):
    backend = deploy(app, wired("^>a a>b"), wired("^>e e>b"))
    decide(backend, Start({"text": "v2"}), as_graph="app")
    assert ran == ["e", "b"]


@on_both_databases
@pytest.mark.parametrize("edge", ">*")
@pytest.mark.parametrize(
    ("action", "then_runs"),
    [
        (lambda backend: Reject(), []),
        (lambda backend: Skip("a", None), ["c"]),
        (lambda backend: Replay(checkpoint_at(backend, 0)), ["a", "c"]),
        (lambda backend: Start({"text": "v2"}), ["a", "c"]),
    ],
)
def test_a_missing_pending_node_blocks_only_what_would_run_it(app, edge, action, then_runs):
    backend = deploy(app, *(wired(f"^>a a{edge}{node}", before=node) for node in "bc"))
    named = {"as_graph": "app", "confirmed": True, "note": "Renamed"}
    with pytest.raises(GraphMismatchError, match="node 'b'"):
        decide(backend, Resume(), **named)
    with pytest.raises(NoGraphError):
        decide(backend, action(backend), confirmed=True, note="Renamed")
    decide(backend, action(backend), **named)
    assert "b" not in app.state().next
    if then_runs:
        approve(backend, confirmed=True)
    assert (ran, backend.get_thread("t").thread.next) == (then_runs, ())


def test_a_replay_is_refused_from_a_checkpoint_that_waits_on_a_missing_node(app):
    backend = deploy(app, wired("^>a a>q"), wired("^>e e>q"))
    with pytest.raises(GraphMismatchError, match=r"At step 0, .* node 'a'"):
        decide(backend, Replay(checkpoint_at(backend, 0)), as_graph="app")


@on_both_databases
@pytest.mark.parametrize("edges", ["^>a a>d d>z", "^>a ^>b a+b>d d>z"])
@pytest.mark.parametrize(("old", "new"), [("", "d"), ("d", "")])
def test_a_node_that_is_due_runs_whether_or_not_it_is_now_deferred(app, edges, old, new):
    backend = deploy(app, *(wired(edges, before="d", deferred=each) for each in (old, new)))
    edit(backend, text="v2")
    approve(backend)
    assert (ran, status(backend)) == (["d", "z"], "done")


@on_both_databases
@pytest.mark.parametrize(("old", "new"), [("", "j"), ("j", "")])
def test_a_half_met_join_survives_a_change_of_defer(app, old, new):
    backend = deploy(app, *(wired("^>a ^>b b>q a+q>j", deferred=each) for each in (old, new)))
    answer(backend, "q 0?", "yes")
    assert ran == ["q", "j"]


def test_a_called_graph_that_now_defers_its_pending_node_is_refused_with_that_reason(app):
    backend = deploy(app, *(calling(wired("^>a a>q", deferred=each)) for each in ("", "q")))
    with pytest.raises(GraphMismatchError, match="'q', which this graph now defers"):
        answer(backend, "q 0?", "yes")
    decide(backend, Reject(), note="No")
    assert status(backend) == "rejected"


def test_a_missing_node_is_not_kept_as_a_breakpoint(app):
    backend = deploy(app, *(wired(f"^>a a>{node}", before=node) for node in "bc"))
    decide(backend, Replay(checkpoint_at(backend, 0)), as_graph="app", confirmed=True)
    assert backend.get_thread("t").thread.settings.interrupt_before == ("c",)
