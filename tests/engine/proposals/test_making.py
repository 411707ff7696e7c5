import dataclasses
from decimal import Decimal
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic import BaseModel, SecretStr

from pausepoint.engine import START, Interrupt, Send, StateGraph, interrupt
from pausepoint.engine.proposals.fingerprint import fingerprint, has_changed
from pausepoint.engine.proposals.making import WaitingTask, make_proposal
from pausepoint.engine.proposals.plain import MAX_FIELDS, short_fields
from pausepoint.engine.proposals.reading import waiting_tasks
from pausepoint.storage import InMemorySaver

CONFIG = {"configurable": {"thread_id": "t"}}


def proposed(*tasks):
    return make_proposal("shop", tasks, since=0)


def call(name, id, **args):
    return {"name": name, "id": id, "args": args, "type": "tool_call"}


def listed(proposal):
    return [(action.kind, action.name, action.payload) for action in proposal.actions]


def test_a_node_is_known_by_the_short_fields_of_the_state():
    state = {"amount": Decimal("18.50"), "order": {"id": "A-17"}, "draft": "word\n" * 900}
    (action,) = proposed(WaitingTask(("pay",), "1", state)).actions
    assert action.fields.keys() == {"amount", "order.id", "draft"}
    assert action.fields["amount"] == 18.5 and action.fields["draft"].endswith("…")
    assert action.reads_state and action.payload is None


def test_the_calls_without_a_result_stand_for_the_node_that_runs_them():
    asked = AIMessage("", tool_calls=[call("look", "1"), call("pay", "2", amount=9)])
    state = {"messages": [HumanMessage("Hi"), asked, ToolMessage("Found", tool_call_id="1")]}
    assert listed(proposed(WaitingTask(("tools",), "1", state))) == [("call", "pay", {"amount": 9})]


def test_a_node_that_runs_no_tools_is_not_hidden_behind_the_calls():
    state = {"messages": [AIMessage("", tool_calls=[call("look", "1")])]}
    wire = WaitingTask(("wire",), "1", state, runs_tools=False)
    tools = WaitingTask(("tools",), "2", state, runs_tools=True)
    assert [each.name for each in proposed(wire).actions] == ["wire", "look"]
    assert [each.name for each in proposed(wire, tools).actions] == ["wire", "look"]


def test_malformed_calls_and_calls_in_openais_form_are_listed():
    broken = {"name": "wire", "id": "1", "args": '{"amount": 9', "error": "cut short"}
    raw = {"id": "2", "function": {"name": "pay", "arguments": '{"amount": 5}'}}
    message = {"role": "assistant", "tool_calls": [raw], "invalid_tool_calls": [broken]}
    proposal = proposed(WaitingTask(("tools",), "1", {"chat": [message]}))
    assert listed(proposal) == [("call", "pay", {"amount": 5}), ("call", "wire", '{"amount": 9')]
    assert proposal.actions[1].error == "cut short"


def test_a_question_gives_its_wording_as_the_title_and_its_calls_as_actions():
    plain = Interrupt({"question": "Refund?", "amount": 5}, "q")
    proposal = proposed(WaitingTask(("ask",), "1", {}, questions=[plain]))
    assert (proposal.title, proposal.headline.fields) == ("Refund?", {"amount": 5})
    gated = Interrupt({"type": "tool_approval", "name": "shell", "args": {"line": "ls"}}, "q")
    proposal = proposed(WaitingTask(("ask",), "1", {}, questions=[gated]))
    assert (proposal.title, proposal.tools, proposal.actions[0].question_id) == (
        "shell", ("shell",), "q",
    )  # fmt: skip


def test_the_calls_that_a_batched_question_leaves_out_follow_it():
    calls = [call("pay", "1", amount=1), call("pay", "2", amount=900), call("look", "3")]
    state = {"messages": [AIMessage("", tool_calls=calls)]}

    def asking(name):
        value = {
            "action_requests": [{"name": name, "args": {"amount": 900}}],
            "review_configs": [{"action_name": name, "allowed_decisions": ["approve"]}],
        }
        return proposed(WaitingTask(("gate",), "1", state, questions=[Interrupt(value, "q")]))

    found = [(each.question_id, each.call_id) for each in asking("pay").actions]
    assert found == [("q", None), (None, "1"), (None, "3")]
    assert asking("wire").tools == ("wire",)


def test_no_title_or_field_holds_a_secret():
    class Login(BaseModel):
        user: str = "ann"
        phrase: SecretStr = SecretStr("hunter2XYZ")

    state = {"login": Login(), "api_key": "hunter2XYZ", "url": "https://ann:hunter2XYZ@h/"}
    asked = Interrupt("Use Bearer hunter2XYZ?", "q")
    proposal = proposed(
        WaitingTask(("ask",), "1", state, questions=[asked]),
        WaitingTask(("send",), "2", state, send=Login()),
    )
    assert proposal.state_fields == {"login.user": "ann"}
    assert "hunter2XYZ" not in repr((proposal.without_payloads(), proposal.actions[1]))


def test_numbers_are_kept_when_there_are_too_many_fields():
    fields = short_fields({**{f"note{n}": "text" for n in range(60)}, "amount": 5})
    assert len(fields) == MAX_FIELDS and fields["amount"] == 5


@dataclasses.dataclass
class Order:
    total: int


class State(TypedDict, total=False):
    amount: int


def test_every_task_that_waits_is_found_at_its_own_level():
    def one(node, action=lambda state: None):
        return StateGraph(State).add_node(node, action).add_edge(START, node)

    inner = one("pay").compile(interrupt_before=["pay"])
    builder = one("billing", one("middle", inner).compile())
    builder.add_node("ask", lambda order: interrupt(f"Ship {order.total}?"))
    builder.add_conditional_edges(START, lambda state: [Send("ask", Order(3))])
    saver = InMemorySaver()
    builder.compile(saver).invoke({"amount": 7}, CONFIG)
    proposal = proposed(*waiting_tasks(saver, saver.get_thread("t")))
    assert [(each.kind, each.path, each.fields) for each in proposal.actions] == [
        ("question", ("ask",), {}),
        ("node", ("billing", "middle", "pay"), {"amount": 7}),
    ]


@pytest.mark.parametrize(
    "old, new, changed",
    [("# a", "\n\n# b", False), ("* 2", "* 3", True), ("unused = 1", "unused = 2", False)],
)
def test_a_fingerprint_follows_the_code_that_a_node_runs(old, new, changed):
    def of(source):
        module = {"__name__": "app"}
        exec(source, module)
        return fingerprint([module["pay"]])

    source = "# a\nunused = 1\ndef fee(n): return n * 2\ndef pay(state): return fee(state)"
    assert has_changed(of(source), of(source.replace(old, new))) is changed


def test_the_calls_of_every_conversation_are_listed_once():
    look, pay = (AIMessage("", tool_calls=[call(name, name)]) for name in ("look", "pay"))
    state = {"messages": [look], "copy": [look], "work": [pay]}
    assert proposed(WaitingTask(("tools",), "1", state)).tools == ("look", "pay")
    assert len(proposed(WaitingTask(("tools",), "1", state)).actions) == 2


def test_a_long_value_that_sends_repeat_is_written_once():
    state, page = {"text": "long " * 99}, "page " * 99
    sends = [{"text": state["text"][:], "page": page, "n": n} for n in (1, 2)]
    tasks = [WaitingTask(("read",), "1", state, send=send) for send in sends]
    assert [each.payload for each in proposed(*tasks).actions] == [
        {"text": "<the same as the state's text>", "page": page, "n": 1},
        {
            "text": "<the same as the state's text>",
            "page": "<the same as page of action 1>",
            "n": 2,
        },
    ]
