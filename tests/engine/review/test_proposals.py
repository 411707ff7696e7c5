"""An approval is bound to what was proposed: the graph, the values, the defaults and the code."""

import dataclasses
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from pydantic import create_model

from pausepoint.engine import START, Command, Send, StateGraph, UntrackedValue, interrupt, task
from pausepoint.engine.errors import GraphMismatchError, InvalidUpdateError, ProposalChangedError
from pausepoint.storage import InMemorySaver, SqliteSaver
from tests.engine.drivers import State, asks, line, says, side_by_side, stored, thread
from tests.engine.jobs import as_node

T = thread()


def actions(app):
    return [(a.kind, "/".join(a.path), a.payload) for a in app.get_thread(T).proposal.actions]


def test_the_log_holds_the_proposal_that_was_decided_on(run):
    app = run(stored(line(pay=says("paid")), interrupt_before=["pay"], name="shop"))
    app.invoke({"count": 900}, T)
    first = app.get_thread(T).proposal
    app.update_state(T, {"count": 90})
    app.invoke(None, T)
    approval, edit = app.get_decisions(T)
    assert edit.proposal == first and first.headline.fields == {"count": 900}
    assert (approval.proposal.graph, approval.proposal.headline.fields) == ("shop", {"count": 90})
    assert approval.proposal.since == first.since and approval.outcome == "done"
    assert app.get_thread(T).proposal is None


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_pause_names_the_breakpoints_beside_its_question(run, durability):
    inner = line(pay=says("paid")).compile(interrupt_before=["pay"])
    app = run(stored(side_by_side(ask=asks("Ship?"), billing=inner)))
    app.invoke({"count": 5}, T, durability=durability)
    assert actions(app) == [("question", "ask", "Ship?"), ("node", "billing/pay", None)]
    assert app.get_thread(T).summary == "before pay · Ship?"
    pause, since = app.get_pause(T), app.get_thread(T).proposal.since
    assert (pause.reason, pause.nodes, len(pause.interrupts)) == ("before", ("pay",), 1)
    app.invoke(Command(resume="yes"), T, durability=durability)
    proposal = app.get_thread(T).proposal
    assert proposal.headline == ("pay", {"count": 5}, 1, since)


def test_an_edit_that_a_subgraph_shares_shows_in_the_proposal(run):
    app = run(stored(line(billing=line(pay=says("paid")).compile(interrupt_before=["pay"]))))
    app.invoke({"count": 900}, T)
    app.update_state(T, {"count": 90})
    assert app.get_thread(T).proposal.headline.fields == {"count": 90}
    assert app.invoke(None, T)["log"] == ["paid"]


def test_a_proposal_holds_no_untracked_value():
    class Login(TypedDict):
        amount: int
        login: Annotated[str, UntrackedValue]

    builder = StateGraph(Login).add_node("pay", lambda state: None)
    builder.add_conditional_edges(START, lambda state: [Send("pay", state), "pay"])
    app = stored(builder, interrupt_before=["pay"])
    app.invoke({"amount": 1, "login": "hunter2XYZ"}, T)
    assert "hunter2XYZ" not in repr(app.get_thread(T).proposal)
    app.invoke(None, T)
    assert app.get_thread(T).status == "done"


def named(name, saver, **settings):
    return line(pay=says(name)).compile(saver, interrupt_before=["pay"], name=name).copy(settings)


def test_a_thread_moves_to_a_graph_of_another_name_only_on_record(run):
    saver = InMemorySaver()
    named("sandbox", saver).invoke({}, T)
    live = run(named("live", saver))
    for attempt in (
        lambda: live.invoke(None, T),
        lambda: live.invoke({}, T),
        lambda: live.update_state(T, {"count": 1}),
        lambda: live.fork(T, "copy"),
        lambda: live.invoke(None, T, as_graph="sandbox"),
    ):
        with pytest.raises(GraphMismatchError, match="as_graph"):
            attempt()
    assert live.invoke(None, T, as_graph="live")["log"] == ["live"]
    (entry,) = live.get_decisions(T)
    assert entry.details == {"as_graph": "live", "from_graph": "sandbox"}
    assert live.get_thread(T).graph == "live"


def test_a_derived_name_binds_nothing():
    saver = InMemorySaver()
    named("flow", saver, is_named=False).invoke({}, T)
    assert named("shop", saver).invoke(None, T)["log"] == ["shop"]
    named("flow", saver, is_named=False).invoke({}, T)
    assert saver.get_thread("t").graph == "shop"


def paying(saver, paid, default):
    @dataclasses.dataclass
    class Payment:
        who: str = ""
        amount: object = default

    builder = line(Payment, pay=lambda state: paid.append(state.amount))
    return builder.compile(saver, interrupt_before=["pay"])


@pytest.mark.parametrize("old, new", [(10, 5000), ("ten", "lots"), (None, 1), (1, None)])
def test_a_node_gets_the_default_that_was_shown_or_nothing_runs(run, old, new):
    saver, paid = InMemorySaver(), []
    paying(saver, paid, old).invoke({"who": "ann"}, T)
    deployed = run(paying(saver, paid, new))
    with pytest.raises(ProposalChangedError, match="default of 'amount' changed"):
        deployed.invoke(None, T)
    record = deployed.get_thread(T)
    assert (paid, record.status) == ([], "paused") and "'amount'" in record.refusal
    deployed.invoke(None, T)
    assert paid == [new]


def test_the_text_of_a_default_is_not_stored(tmp_path):
    with SqliteSaver(tmp_path / "runs.db") as saver:
        paying(saver, [], "hunter2XYZ").invoke({"who": "ann"}, T)
    assert b"hunter2XYZ" not in b"".join(each.read_bytes() for each in tmp_path.iterdir())


@dataclasses.dataclass
class Order:
    item: str


def test_a_send_that_now_loads_as_something_else_is_shown_before_it_runs(monkeypatch):
    got = []
    builder = line(ship=got.append)
    builder.add_conditional_edges(START, lambda state: [Send("ship", Order("lamp"))])
    app = stored(builder, interrupt_before=["ship"])
    app.invoke({}, T)
    deployed = dataclasses.make_dataclass("Order", ["item", ("count", int, 500)])
    deployed.__module__ = __name__
    monkeypatch.setitem(globals(), "Order", deployed)
    with pytest.raises(ProposalChangedError, match="'ship' would be given"):
        app.invoke(None, T)
    assert not got and ("node", "ship", {"item": "lamp", "count": 500}) in actions(app)


CLASSES = {
    "dataclass": lambda **new: dataclasses.make_dataclass(
        "Order", ["item", *((name, int, n) for name, n in new.items())]
    ),
    "model": lambda **new: create_model("Order", item=str, **{k: (int, n) for k, n in new.items()}),
    "named tuple": lambda **new: namedtuple("Order", ["item", *new], defaults=new.values()),
}


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize("held_by", ["list", "task"])
@pytest.mark.parametrize("place", [lambda graph: graph, as_node], ids=["root", "subgraph"])
def test_an_object_that_gained_a_field_stops_one_approval(monkeypatch, kind, held_by, place):
    def deploy(**new):
        made = CLASSES[kind](**new)
        made.__module__ = __name__
        monkeypatch.setitem(globals(), "Order", made)

    def choose(_):
        return {"value": [Order(item="lamp")]}

    def ship(state):
        (order,) = (task(choose)(0).result() if held_by == "task" else state)["value"]
        interrupt("Ship?")
        interrupt("Sure?")
        return {"count": order.count}

    deploy()
    app = stored(place(line(choose=choose if held_by == "list" else says("chosen"), ship=ship)))
    app.invoke({}, T)
    deploy(count=500)
    if held_by == "list":
        app.update_state(T, {"text": "An edit of another key does not show it."})
    with pytest.raises(ProposalChangedError, match=r"Order\.count would take a default"):
        app.invoke(Command(resume=True), T)
    app.invoke(Command(resume=True), T)
    assert app.invoke(Command(resume=True), T)["count"] == 500


def test_a_field_that_an_object_always_left_to_its_class_is_not_taken_for_new():
    @dataclasses.dataclass(init=False)
    class Lenient:
        count: int = 1

    app = stored(
        line(ship=lambda state: {"count": state["value"].count}), interrupt_before=["ship"]
    )
    app.invoke({"value": Lenient()}, T)
    assert app.invoke(None, T)["count"] == 1


def handled(saver, charged, handler):
    def charge(_):
        charged.append(40)
        raise TimeoutError

    builder = StateGraph(State).add_node(charge, error_handler=handler).add_edge(START, "charge")
    return builder.compile(saver)


def test_an_answer_for_an_error_handler_that_is_gone_does_not_run_its_node_again():
    saver, charged = InMemorySaver(), []
    handled(saver, charged, lambda _: {"text": interrupt("Wire?")}).invoke({}, T)
    deployed = handled(saver, charged, None)
    with pytest.raises(GraphMismatchError, match="error handler of node 'charge'"):
        deployed.invoke(Command(resume="no"), T)
    deployed.update_state(T, {"text": "by hand"}, as_node="charge")
    assert (deployed.invoke(None, T)["text"], charged) == ("by hand", [40])


def test_changed_code_of_an_error_handler_is_logged():
    saver = InMemorySaver()
    handled(saver, [], lambda _: {"text": interrupt("Wire?")}).invoke({}, T)
    deployed = handled(saver, [], lambda _: {"text": interrupt("Wire?") * 1000})
    deployed.invoke(Command(resume="40"), T)
    assert "fingerprint" in deployed.get_decisions(T)[0].details


def test_a_deploy_alone_blocks_nothing_and_is_logged(run):
    saver = InMemorySaver()
    line(pay=lambda state: {"count": 1}).compile(saver, interrupt_before=["pay"]).invoke({}, T)
    app = run(line(pay=lambda state: {"count": 2}).compile(saver, interrupt_before=["pay"]))
    app.update_state(T, {"text": "An edit does not hide it."})
    now = app.get_fingerprint(app.get_thread(T))
    assert app.invoke(None, T)["count"] == 2
    entry = app.get_decisions(T)[0]
    assert entry.details == {"fingerprint": now} and entry.proposal.fingerprint != now


def stops(app, **options):
    found = []
    while app.get_pause(T):
        found += ["/".join(each.path) for each in app.get_thread(T).proposal.actions]
        app.invoke(None, T, **options)
    return found


def test_breakpoints_are_the_graphs_plus_those_added_minus_those_cleared(run):
    saver, builder = InMemorySaver(), line(**{name: says(name) for name in "abcde"})
    app = builder.compile(saver, interrupt_before=["a", "b"])
    app.invoke({}, T)
    app.set_breakpoints(T, ["a", "c"], [])
    assert stops(run(builder.compile(saver, interrupt_before=["a", "b", "d"]))) == ["a", "c", "d"]
    app.invoke({}, T)
    assert stops(run(app), interrupt_before=["e"]) == ["a", "c", "e"]


def test_a_breakpoint_can_be_set_inside_a_subgraph(run):
    inner = line(check=says("checked"), pay=says("paid")).compile(interrupt_before=["check"])
    app = run(stored(line(billing=inner)))
    with pytest.raises(ValueError, match="Did you mean 'pay'"):
        app.invoke({}, T, add_breakpoints=(["billing/pya"], []))
    app.invoke({}, T, add_breakpoints=(["billing/pay"], []))
    assert stops(app) == ["billing/check", "billing/pay"]


def test_an_edit_that_would_miss_a_called_graph_names_the_edit_that_reaches_it(run):
    paid = []
    inner = line(pay=lambda state: paid.append(state["count"])).compile(interrupt_before=["pay"])
    app = run(stored(line(billing=lambda state: inner.invoke({"count": state["count"]}))))
    app.invoke({"count": 900}, T)
    with pytest.raises(InvalidUpdateError, match="pausepoint edit t --subgraph billing"):
        app.update_state(T, {"count": 90})
    app.update_state(app.get_state(T).tasks[0].state, {"count": 90})
    app.invoke(None, T)
    assert paid == [90]


def test_a_preview_makes_no_approval_fail(run):
    def route(state):
        if state.get("text") == "preview":
            assert other.submit(app.graph.invoke, None, T).result()["log"] == ["a", "b"]
        return "b"

    builder = StateGraph(State).add_node("a", says("a"))
    builder.add_node("b", says("b")).add_edge(START, "a").add_conditional_edges("a", route)
    app = run(stored(builder, interrupt_before=["b"]))
    app.invoke({}, T)
    with ThreadPoolExecutor() as other:
        assert app.preview_update(T, {"text": "preview"}).values["text"] == "preview"
    assert app.get_thread(T).status == "done"


def test_a_new_question_begins_a_new_wait():
    app = stored(line(ask=lambda state: {"log": [interrupt("One?"), interrupt("Two?")]}))
    app.invoke({}, T)
    first = app.get_thread(T).proposal
    app.invoke(Command(resume=1), T)
    second = app.get_thread(T).proposal
    assert (first.title, second.title) == ("One?", "Two?") and second.since > first.since
