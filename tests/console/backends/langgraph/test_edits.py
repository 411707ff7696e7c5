import sys
from dataclasses import dataclass
from typing import Annotated, Generic, TypedDict, TypeVar

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import END, START
from langgraph.types import Command, Send
from pydantic import BaseModel, Field

from pausepoint.console.backends.langgraph import runs
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import (
    Fork,
    Place,
    Replay,
    Skip,
)
from pausepoint.engine.errors import InvalidUpdateError, MissingClassError
from tests.console.backends.langgraph.apps import (
    State,
    answer,
    approve,
    ask,
    at,
    build,
    decide,
    edit,
    edit_at,
    editorial,
    log,
    ran,
    status,
    step,
)


def questions(app):
    return sorted(each.value for each in app.state().interrupts)


def test_an_edit_replaces_a_value_and_the_app_runs_on_it(app):
    app.start(editorial())
    backend = app.backend()
    edit(backend, text="v2", log=["mine"])
    assert (app.state().next, status(backend), ran) == (("review",), "paused", ["draft"])
    assert app.invoke(None)["log"] == ["mine", "review:v2"]
    (logged,) = log(backend, "t")
    assert (logged.before["text"], logged.after["text"]) == ("v1", "v2")
    assert {"text", "log"} in [set(each.keys) for each in list(backend.history("t", ns=""))[1:2]]


def test_a_preview_stores_nothing(app):
    app.start(editorial())
    backend, before = app.backend(), app.rows()
    plan = backend.preview(
        backend.get_thread("t").request(Skip("review", None, ((("text",), "v2"),)))
    )
    assert (plan.next, app.rows()) == (("publish",), before)


def test_a_wrong_type_is_refused(app):
    app.start(editorial())
    before = app.rows()
    with pytest.raises(InvalidUpdateError, match="'text'"):
        edit(app.backend(), text=5)
    with pytest.raises(InvalidUpdateError, match="'log'"):
        edit(app.backend(), as_node="review", output={"log": [5]})
    assert app.rows() == before


class Order(BaseModel):
    amount: int = Field(1, le=100)


def test_an_edit_that_would_break_a_pydantic_state_is_refused(app):
    graph = build("pay", state=Order, pay=lambda state: {}).compile(interrupt_before=["pay"])
    app.start(graph, {"amount": 5})
    with pytest.raises(InvalidUpdateError, match="100"):
        edit(app.backend(), amount=500)
    edit(app.backend(), amount=50)
    assert app.state().values == {"amount": 50}


def test_an_edit_keeps_the_node_and_the_sends_that_a_command_chose(app):
    builder = build("choose", choose=lambda state: Command(goto=["x", Send("y", {"text": "s"})]))
    builder.add_node("x", step("x")).add_node("y", step("y"))
    app.start(builder.compile(interrupt_after=["choose"]))
    backend = app.backend()
    edit(backend, text="v2")
    assert backend.get_thread("t").thread.gate[:2] == ("after", ("choose",))
    assert sorted(app.invoke(None)["log"]) == ["x:v2", "y:s"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_router_chooses_again_on_the_edited_state(app, is_async):
    def route(state):
        return "long" if len(state["text"]) > 2 else "short"

    async def async_route(state):
        return route(state)

    def graph(router):
        builder = build("a", "b also").add_conditional_edges("a", router, ["long", "short"])
        builder.add_node("long", step("long")).add_node("short", step("short"))
        return builder.compile(interrupt_after=["a"])

    app.start(graph(route))
    plan = edit(app.backend(graph(async_route if is_async else route)), text="longer")
    assert set(plan.next) == set(app.state().next) == {"also", "long"}


def test_sends_from_a_router_follow_the_edit(app):
    builder = build("split").add_node("each", step("each"))
    builder.add_conditional_edges("split", lambda s: [Send("each", {"text": c}) for c in s["text"]])
    app.start(builder.compile(interrupt_before=["each"]))
    edit(app.backend(), text="vxy")
    assert app.invoke(None)["log"][1:] == ["each:v", "each:x", "each:y"]


def test_an_edit_keeps_open_questions_given_answers_and_finished_siblings(app):
    app.start(build("done", "x", "y", x=ask("x"), y=ask("y")).compile())
    backend = app.backend()
    answer(backend, "x 0?", 1)
    edit(backend, text="v2")
    assert questions(app) == ["y 0?"]
    assert [each.edited for each in backend.get_thread("t").open] == [True]
    ran.clear()
    result = app.invoke(Command(resume={app.state().interrupts[0].id: 2}))
    assert (result["log"], ran) == (["done:v1", "x:v1=1", "y:v2=2"], ["y"])


def test_an_edit_that_a_finished_sibling_would_overwrite_is_refused(app):
    app.start(build("done", "q", done=lambda state: {"text": "its own"}, q=ask("q")).compile())
    with pytest.raises(RequestError, match="'done' has finished with its own 'text'"):
        edit(app.backend(), text="v2")


def test_an_edit_between_the_questions_of_one_node_is_refused_with_the_reason(app):
    app.start(build("a", a=ask("a", 2)).compile())
    backend = app.backend()
    answer(backend, "a 0?", 1)
    before = app.rows()
    with pytest.raises(RequestError, match="answers that 'a' has been given"):
        edit(backend, text="v2")
    assert app.rows() == before


class Noted(State, total=False):
    note: str


def nested(checkpointer=None, questions=1):
    inner = build("first q", q=ask("q", questions)).compile(checkpointer=checkpointer)
    return build("outer", state=Noted, outer=build("inner", inner=inner).compile()).compile()


@pytest.mark.parametrize("checkpointer", [None, True])
def test_an_edit_does_not_restart_a_paused_subgraph(app, checkpointer):
    app.start(nested(checkpointer, questions=2))
    backend = app.backend()
    answer(backend, "q 0?", "one")
    edit(backend, note="v2")
    assert questions(app) == ["q 1?"]
    result = app.invoke(Command(resume={app.state().interrupts[0].id: "two"}))
    assert (result["log"], ran.count("first")) == (["first:v1", "q:v1=one,two"], 1)


@pytest.mark.parametrize("checkpointer", [None, True])
def test_an_edit_reaches_the_paused_subgraphs_that_share_its_key(app, checkpointer):
    app.start(nested(checkpointer))
    edit(app.backend(), text="v2")
    result = app.invoke(Command(resume={app.state().interrupts[0].id: "yes"}))
    assert (result["text"], result["log"]) == ("v2", ["first:v1", "q:v2=yes"])


def test_an_edit_that_would_undo_a_subgraphs_own_change_is_refused(app):
    app.start(nested())
    with pytest.raises(RequestError, match=r"changed its own 'log'.*--subgraph outer/inner"):
        edit(app.backend(), log=["mine"])


def test_an_edit_that_cannot_reach_a_called_graph_names_the_command_that_does(app):
    inner = build("pay").compile(interrupt_before=["pay"])
    app.start(build("sub", sub=lambda state: inner.invoke({"text": state["text"]})).compile())
    backend = app.backend()
    with pytest.raises(RequestError, match="pausepoint edit t --subgraph sub"):
        edit(backend, text="v2")
    edit(backend, at=Place(backend.get_thread("t").subgraphs[0]), text="v2")
    approve(backend)
    assert app.state().values["log"] == ["pay:v2"]


@pytest.mark.parametrize("checkpointer", [None, True])
def test_an_edit_inside_a_subgraph_keeps_its_question(app, checkpointer):
    app.start(nested(checkpointer))
    backend = app.backend()
    view = backend.get_thread("t")
    edit(backend, at=Place(view.subgraphs[-1]), text="v2")
    assert backend.get_thread("t").revision != view.revision
    (asked,) = app.state().interrupts
    assert [each.id for each in backend.get_thread("t").open] == [asked.id]
    assert app.invoke(Command(resume={asked.id: "yes"}))["log"] == ["first:v1", "q:v2=yes"]


def test_a_skip_inside_a_subgraph_closes_its_question(app):
    app.start(nested())
    backend = app.backend()
    view = backend.get_thread("t")
    edit(backend, at=Place(view.subgraphs[-1]), as_node="q", output={"log": ["me"]})
    assert (questions(app), status(backend)) == ([], "paused")
    approve(backend)
    assert app.state().values["log"] == ["first:v1", "me"]


def test_a_skipped_node_never_runs(app):
    app.start(editorial())
    backend = app.backend()
    edit(backend, as_node="review", output={"log": ["by hand"]})
    assert next(backend.history("t", ns="")).nodes == ("review",)
    assert app.invoke(None)["log"] == ["draft:v1", "by hand", "publish:v1"]


def test_skipping_one_of_several_pending_nodes_leaves_the_others(app):
    app.start(build("x after_x", "y", x=ask("x"), y=ask("y")).compile())
    backend = app.backend()
    assert edit(backend, as_node="x").next == ("y",)
    answer(backend, "y 0?", 1)
    assert app.state().values["log"] == ["y:v1=1", "after_x:v1"]


def test_a_node_behind_a_join_can_be_skipped(app):
    builder = build("x", "y").add_node("j", step("j")).add_node("z", step("z"))
    app.start(builder.add_edge(["x", "y"], "j").add_edge("j", "z").compile(interrupt_before=["j"]))
    edit(app.backend(), as_node="j")
    assert app.state().next == ("z",)


def test_jumping_ahead_is_refused_where_it_would_drop_a_finished_siblings_output(app):
    app.start(build("done later last", "q", q=ask("q")).compile())
    with pytest.raises(RequestError, match="finished in this step"):
        edit(app.backend(), as_node="later")


def test_a_skip_jumps_ahead_or_to_the_end(app):
    app.start(build("a b c d").compile(interrupt_before=["b"]))
    backend = app.backend()
    assert edit(backend, as_node="c").next == app.state().next == ("d",)
    edit(backend, as_node=END)
    assert (status(backend), ran) == ("done", ["a"])


def test_an_edit_does_not_make_an_unfinished_thread_look_safe(app):
    app.start(build("a b").compile(), interrupt_before=["b"])
    backend = app.backend()
    edit(backend, text="v2")
    assert status(backend) == "unfinished"


def before(backend, node):
    (entry,) = (each for each in list(backend.history("t", ns="")) if each.next == (node,))
    return Place("", entry.id)


def test_a_replay_and_a_branch_keep_the_first_history(app):
    app.start(build("a b").compile())
    backend, first = app.backend(), app.state()
    place = before(backend, "b")
    decide(backend, Replay(place))
    edit(backend, at=place, text="v2")
    approve(backend)
    assert (app.state().values["log"], ran) == (["a:v1", "b:v2"], ["a", "b", "b", "b"])
    assert app.bound.get_state(first.config).values == first.values


@pytest.mark.parametrize("langgraph_copies", [False, True])
def test_a_replay_from_an_edit_asks_again(app, monkeypatch, langgraph_copies):
    if not langgraph_copies:
        monkeypatch.setattr(runs, "_copies_for_a_replay", lambda: False)
    app.start(build("q", q=ask("q")).compile())
    edit(backend := app.backend(), text="v2")
    edited = backend.get_thread("t").head.place
    answer(backend, "q 0?", "yes")
    decide(backend, Replay(edited))
    answer(backend, "q 0?", "no")
    assert app.state().values["log"] == ["q:v2=no"]


def test_a_copy_of_a_paused_thread_has_its_subgraphs_and_goes_its_own_way(app):
    app.start(nested())
    backend = app.backend()
    view = backend.get_thread("t")
    backend.submit(view.request(Fork(to="copy")))
    answer(backend, "q 0?", "copied", "copy")
    assert app.state("copy").values["log"] == ["first:v1", "q:v1=copied"]
    assert (questions(app), ran.count("first")) == (["q 0?"], 1)


def test_a_copy_of_an_older_checkpoint_runs_its_step_afresh(app):
    app.start(build("a b").compile())
    backend = app.backend()
    decide(backend, Fork(before(backend, "b"), "copy"))
    assert (app.state("copy").next, status(backend, "copy")) == (("b",), "paused")
    assert len(list(app.bound.get_state_history(at("copy")))) == 3


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


class Deltas(TypedDict):
    text: str
    log: Annotated[list, DeltaChannel(extend)]


def test_a_delta_channel_is_shown_with_the_graph_and_survives_an_edit(app):
    app.start(build("a b", "a q", state=Deltas, q=ask("q")).compile())
    backend = app.backend()
    assert backend.get_thread("t").head.values["log"] == ["a:v1"]
    edit(backend, text="v2")
    answer(backend, "q 0?", 1)
    assert app.state().values["log"] == ["a:v1", "b:v1", "q:v2=1"]


@dataclass
class Draft:
    title: str


class Drafts(TypedDict):
    draft: Draft
    text: str


def drafts():
    return build("a", state=Drafts, a=lambda state: {}).compile(interrupt_before=["a"])


def test_one_field_of_an_object_is_edited_and_it_keeps_its_class(app):
    app.start(drafts(), {"draft": Draft("old")})
    backend = app.backend()
    edit_at(backend, ("draft", "title"), "new")
    assert app.state().values["draft"] == Draft("new")


def test_a_strict_serializer_does_not_turn_an_object_into_a_dict(app):
    app.start(drafts(), {"draft": Draft("old")})
    strict = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    edit(app.backend(app.graph.copy({"checkpointer": strict})), text="v2")
    assert app.state().values == {"draft": Draft("old"), "text": "v2"}


def test_an_object_whose_class_is_gone_is_never_turned_into_a_dict(app, monkeypatch):
    app.start(drafts(), {"draft": Draft("old")})
    monkeypatch.delattr(sys.modules[__name__], "Draft")
    backend, rows = app.backend(), app.rows()
    for act in (lambda: edit(backend, text="v2"), lambda: approve(backend)):
        with pytest.raises(MissingClassError, match="Draft"):
            act()
    assert app.rows() == rows


def test_acting_never_calls_what_the_data_names(app, tmp_path):
    trap = dataclass(type("mkdir", (), {"__annotations__": {"path": str}, "__module__": "os"}))
    app.start(drafts(), {"draft": trap(str(tmp_path / "made"))})
    with pytest.raises(MissingClassError, match=r"os\.mkdir"):
        approve(app.backend())
    assert not (tmp_path / "made").exists()


def test_a_state_that_is_one_value_is_edited(app):
    builder = build("a", state=Annotated[list, lambda a, b: a + b], a=lambda items: ["a"])
    app.start(builder.add_edge(START, END).compile(interrupt_before=["a"]), ["in"])
    edit(app.backend(), __root__=["mine"])
    assert app.invoke(None) == ["mine", "a"]


class Line(BaseModel):
    price: int


Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]


class Catalogue(TypedDict):
    page: Page
    text: str


@pytest.mark.parametrize("kind", ["Line", "list[Line]"])
def test_a_generic_model_that_only_a_node_parametrizes_keeps_its_class(app, kind):
    item = {"price": 5} if kind == "Line" else [{"price": 5}]
    # As the app's own process stores it. This one has never made the class.
    stored = type(f"Page[{kind}]", (), {"__module__": __name__})()
    stored.model_dump = lambda: {"items": [item]}
    graph = build("use", state=Catalogue, use=lambda state: ran.append(state["page"]))
    app.start(graph.compile(interrupt_before=["use"]), {"page": stored})
    edit(app.backend(), text="v2")
    approve(app.backend())
    assert repr(ran[0]).startswith(f"Page[{kind}](items=[") and "Line(price=5)" in repr(ran[0])
