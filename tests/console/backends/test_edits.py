import json
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, NamedTuple, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel, Field, SecretStr

from pausepoint.console.backends.edits import edited
from pausepoint.console.review.deciding import answer
from pausepoint.console.review.drafts import Draft, draft_at
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import Edit, Place, Undo
from pausepoint.console.review.values import to_json
from pausepoint.engine import add_messages
from pausepoint.engine.checkpoint.secrets import MASK
from pausepoint.engine.errors import PausepointError
from tests.console.office import config, decide
from tests.engine.drivers import asks, says, side_by_side


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True)
class Line:
    price: Decimal
    colour: Colour


class Order(BaseModel):
    quantity: int = Field(gt=0)
    lines: list[Line]
    token: SecretStr


class Shop(TypedDict, total=False):
    order: Order
    extra: Any
    due: date
    messages: Annotated[list, add_messages]


ODD = {
    "tuple": (1, (2, 3)),
    "set": {(1, 2)},
    "when": datetime(2026, 1, 2, tzinfo=UTC),
    "bytes": b"\x00\xff",
    "nan": float("inf"),
    "point": Point(1, 2),
    "recent": deque([1], maxlen=3),
    1: "by number",
    "1": "by text",
    "note": "old",
}


def order():
    return Order(quantity=1, lines=[Line(Decimal("9.90"), Colour.RED)], token="hunter2")


def save(office, thread_id, path, typed):
    backend = office.backend()
    request = backend.get_thread(thread_id).request(Edit(((path, typed),)))
    preview = backend.preview(request)
    backend.submit(request)
    return preview


def test_untouched_parts_of_a_value_edited_as_json_stay_the_same_objects():
    typed = json.loads(Draft.of(ODD).text) | {"note": "new"}
    new = edited(ODD, ("extra",), typed)
    assert new["note"] == "new"
    assert [key for key in ODD if new[key] is not ODD[key]] == ["note"]


@pytest.mark.parametrize(
    ("key", "typed", "expected"),
    [
        ("tuple", [1, [2, 4]], (1, (2, 4))),
        ("set", [[1, 2], 5], {(1, 2), 5}),
        ("when", "2027-03-04T00:00:00Z", datetime(2027, 3, 4, tzinfo=UTC)),
        ("bytes", "b'\\x01'", b"\x01"),
        ("nan", 3, 3.0),
        ("point", {"x": 5, "y": 2}, Point(5, 2)),
        ("recent", [1, 2], deque([1, 2], maxlen=3)),
    ],
)
def test_a_changed_part_takes_the_type_of_what_it_replaces(key, typed, expected):
    new = edited(ODD, ("extra", key), typed)[key]
    assert (new, type(new)) == (expected, type(expected))


def test_items_keep_their_types_when_others_are_moved_added_or_removed():
    old = [Decimal("1.10"), (1, 2), date(2026, 1, 2)]
    assert edited(old, ("extra",), ["2026-01-02", [1, 2], "new"]) == [old[2], old[1], "new"]


def test_one_leaf_of_a_model_is_edited_and_the_secret_beside_it_survives(office):
    office.hold("shop", Shop, {"order": order()})
    assert "hunter2" not in draft_at(office.backend().get_state("shop"), ("order",)).text
    save(office, "shop", ("order", "lines", 0, "colour"), "blue")
    stored = office.values("shop")["order"]
    assert stored.lines == [Line(Decimal("9.90"), Colour.BLUE)]
    assert stored.token.get_secret_value() == "hunter2"


def test_an_added_item_and_an_empty_key_take_their_declared_types(office):
    office.hold("shop", Shop, {"order": order()})
    lines = [*to_json(order().lines), {"price": "1.50", "colour": "blue"}]
    save(office, "shop", ("order", "lines"), lines)
    save(office, "shop", ("due",), "2027-05-01")
    assert office.values("shop")["order"].lines[1] == Line(Decimal("1.50"), Colour.BLUE)
    assert office.values("shop")["due"] == date(2027, 5, 1)


@pytest.mark.parametrize(
    ("path", "typed", "says"),
    [
        (("order", "quantity"), 0, "greater than 0"),
        (("order", "lines", 0, "colour"), "bleu", "Did you mean 'blue'"),
        (("order", "lines", 0), {"price": "9.90", "colour": "red", "color": 1}, "no field 'color'"),
        (("order", "lines", 3), 1, r"no order.lines\[3\]"),
        (("odrer",), 1, "Did you mean 'order'"),
        (("due",), "soon", "due"),
    ],
)
def test_an_edit_that_does_not_fit_is_refused_by_name(office, path, typed, says):
    office.hold("shop", Shop, {"order": order()})
    with pytest.raises(PausepointError, match=says):
        save(office, "shop", path, typed)
    assert office.log("shop") == []


def test_an_edited_message_keeps_its_class_and_id_and_the_list_is_not_doubled(office):
    office.hold("chat", Shop, {"messages": [HumanMessage("hi", id="1"), AIMessage("yo", id="2")]})
    plan = save(office, "chat", ("messages", 1, "content"), "Hello")
    assert office.values("chat")["messages"] == [
        HumanMessage("hi", id="1"),
        AIMessage("Hello", id="2"),
    ]
    assert plan.changes[0].summary == "1 message changed"


def test_messages_can_be_added_and_removed_as_json():
    old = [HumanMessage("hi", id="1"), AIMessage("yo", id="2")]
    new = edited(old, ("messages",), [to_json(old[1]), {"role": "user", "content": "bye"}])
    assert new[0] is old[1]
    assert (type(new[1]), new[1].content, bool(new[1].id)) == (HumanMessage, "bye", True)
    with pytest.raises(RequestError, match="not a message"):
        edited(old, ("messages",), [*to_json(old), {"text": "bye"}])


def test_an_unchanged_save_writes_nothing(office):
    office.hold("shop", Shop, {"order": order(), "extra": ODD})
    backend = office.backend()
    view = backend.get_thread("shop")
    drafts = {(key,): draft_at(view.head, (key,)) for key in ("order", "extra")}
    edit = Edit(tuple((path, each.parse(each.text)) for path, each in drafts.items()))
    assert backend.submit(view.request(edit)).outcome == "unchanged"
    assert backend.get_thread("shop").revision == view.revision


def test_a_conversation_as_it_is_shown_can_be_changed_and_given_back(office):
    call = {"name": "pay", "args": {"amount": 5}, "id": "c1"}
    said = [HumanMessage("hi", id="1", name="jo"), AIMessage("", id="2", tool_calls=[call])]
    office.hold("chat", Shop, {"messages": said})
    shown = to_json(office.backend().get_state("chat").values["messages"])
    assert save(office, "chat", ("messages",), shown).empty
    shown[0]["content"] = "hello"
    del shown[0]["name"]
    save(office, "chat", ("messages",), shown)
    assert office.values("chat")["messages"] == [HumanMessage("hello", id="1"), said[1]]


def test_an_undo_gives_back_the_very_values_that_were_there(office):
    office.hold("shop", Shop, {"order": order(), "extra": ODD})
    save(office, "shop", ("extra",), "gone")
    decide(office.backend(), "shop", Undo())
    assert office.values("shop")["extra"] == ODD


@pytest.mark.parametrize(
    "text", ["one\ntwo", "ends\n", "a\r\nb\r\n", "mixed\r\nb\n", "\x1b[31m", ""]
)
def test_text_survives_an_editor_that_adds_a_final_newline(text):
    draft = Draft.of(text)
    saved = draft.text if draft.text.endswith("\n") else draft.text + "\n"
    assert draft.parse(draft.from_file(saved)) == text
    assert draft.parse(draft.from_file(saved.replace("\n", "\r\n"))) == text


def test_an_edit_inside_a_paused_subgraph_changes_only_that_subgraph(office):
    office.contract("rent", "pets")
    backend = office.backend()
    decide(backend, "lease", lambda view: Edit(((("clause",), "fees"),), Place(view.subgraphs[0])))
    view = backend.get_thread("lease")
    clauses = [backend.get_state("lease", Place(ns)).values["clause"] for ns in view.subgraphs]
    assert clauses == ["fees", "pets"]
    assert view.open[0].edited


@dataclass
class Parcel:
    weight: int
    label: str = ""


class Depot(TypedDict, total=False):
    order: Order
    parcel: Parcel
    accounts: Any


@pytest.mark.parametrize(
    ("path", "typed"),
    [(("order", "quantity"), "5"), (("parcel", "weight"), "heavy"), (("parcel", "label"), None)],
)
def test_a_field_of_an_object_takes_only_its_declared_type(office, path, typed):
    values = {"order": order(), "parcel": Parcel(1)}
    office.hold("depot", Depot, values)
    with pytest.raises(PausepointError, match=path[1]):
        save(office, "depot", path, typed)
    assert {key: office.values("depot")[key] for key in values} == values


def test_a_field_that_did_not_fit_its_type_before_can_still_be_edited():
    assert edited(Parcel("light"), ("parcel", "weight"), "heavy") == Parcel("heavy")


def account(name):
    return {"name": name, "token": SecretStr(f"{name}'s")}


@pytest.mark.parametrize(
    ("old", "typed"),
    [
        ({"token": SecretStr("a")}, {"renamed": MASK}),
        ([SecretStr("a"), SecretStr("b")], [MASK]),
        ([account("jo"), account("sam")], [{"name": "Sam", "token": MASK}]),
        ([account("jo")], [to_json(account("jo")), {"name": "sam", "token": MASK}]),
    ],
)
def test_a_masked_secret_is_neither_stored_as_its_mask_nor_taken_for_another(old, typed):
    with pytest.raises(RequestError, match="secret"):
        edited(old, ("accounts",), typed)


def test_secrets_stay_with_items_that_are_moved_removed_or_edited_in_place():
    old = jo, sam = [account("jo"), account("sam")]
    assert edited(old, ("accounts",), to_json([sam, jo])) == [sam, jo]
    assert edited(old, ("accounts",), to_json([sam])) == [sam]
    renamed = [jo, sam | {"name": "Sam"}]
    assert edited(old, ("accounts",), to_json(renamed)) == renamed
    assert edited("a rule", ("accounts",), MASK) == MASK


@pytest.mark.parametrize("undoes", [False, True])
def test_an_edit_and_its_undo_keep_what_a_finished_sibling_wrote(office, undoes):
    builder = side_by_side(done=says("done"), asking=asks("Go?"))
    office.add("both", builder).invoke({"log": ["tpyo"]}, config("t"))
    backend = office.backend()
    decide(backend, "t", Edit(((("log", 0), "typo"),)))
    if undoes:
        decide(backend, "t", Undo())
    decide(backend, "t", lambda view: answer(view, "yes"))
    assert office.values("t")["log"] == ["tpyo" if undoes else "typo", "done", "yes"]
