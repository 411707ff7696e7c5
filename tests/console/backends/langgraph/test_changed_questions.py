import itertools
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langgraph.types import interrupt

from pausepoint.console.review.requests import AskAgain, Resume
from pausepoint.engine.errors import ProposalChangedError, QuestionChangedError
from tests.console.backends.langgraph.apps import (
    answer,
    approve,
    ask,
    build,
    decide,
    edit,
    log,
    ran,
    status,
    step,
)


def paying(wording):
    def pay(state):
        asked = wording(state)
        if interrupt(asked):
            ran.append(asked)

    return build("pay", pay=pay).compile()


def say_yes(backend, **options):
    decide(backend, lambda view: Resume({view.open[0].id: True}, **options))


def open_question(backend):
    (question,) = backend.get_thread("t").open
    return question


@pytest.mark.parametrize("nested", [False, True])
def test_an_answer_does_not_reach_a_question_that_a_deploy_has_changed(app, nested):
    def graph(price):
        inner = paying(lambda state: f"Pay {price}?")
        return build("sub", sub=inner).compile() if nested else inner

    app.start(graph(100))
    backend = app.backend(graph(5000))
    say_yes(backend)
    assert (ran, status(backend)) == ([], "paused")
    assert [each.value for each in app.state().interrupts] == ["Pay 5000?"]
    assert open_question(backend).previous == "Pay 100?"
    say_yes(backend)
    assert ran == ["Pay 5000?"]


def test_a_yes_from_before_an_edit_does_not_run_the_edited_action(app):
    app.start(paying(lambda state: {"to": state["text"]}))
    backend = app.backend()
    edit(backend, text="everyone")
    say_yes(backend)
    assert (ran, open_question(backend).value) == ([], {"to": "everyone"})


def test_after_an_edit_the_question_is_asked_afresh_without_an_answer(app):
    app.start(paying(lambda state: {"to": state["text"]}))
    backend = app.backend()
    edit(backend, text="everyone")
    decide(backend, AskAgain())
    say_yes(backend)
    assert ran == [{"to": "everyone"}]


def test_the_order_of_keys_and_a_tuple_for_a_list_are_no_change(app):
    app.start(paying(lambda state: {"a": (1, 2), "b": 3}))
    say_yes(app.backend(paying(lambda state: {"b": 3, "a": (1, 2)})))
    assert len(ran) == 1


def test_a_question_that_differs_every_time_is_an_error_until_its_changes_are_accepted(app):
    clock, price = itertools.count(), [100]
    app.start(paying(lambda state: {"at": next(clock), "price": price[0]}))
    backend = app.backend()
    say_yes(backend)
    with pytest.raises(QuestionChangedError, match=r"'at'.*--accept-changes"):
        say_yes(backend)
    assert (ran, status(backend)) == ([], "paused")
    price[0] = 5000
    with pytest.raises(QuestionChangedError, match="'price'"):
        say_yes(backend, accept_changes=True)
    say_yes(backend)
    assert ran == [{"at": 4, "price": 5000}]
    accepting = log(backend)[1]
    assert sorted(each["at"] for each in accepting.before.values()) == [1, 2]


def test_a_later_question_that_changes_keeps_the_earlier_answer(app):
    def graph(price):
        def pay(state):
            ran.append((interrupt("Who?"), interrupt(f"Pay {price}?")))

        return build("pay", pay=pay).compile()

    app.start(graph(100))
    answer(app.backend(), "Who?", "jo")
    backend = app.backend(graph(5000))
    answer(backend, "Pay 100?", "yes")
    answer(backend, "Pay 5000?", "no")
    assert ran == [("jo", "no")]


def test_an_earlier_question_that_changes_loses_its_answer(app):
    price = [100]

    def pay(state):
        ran.append((interrupt(f"Pay {price[0]}?"), interrupt("Sure?")))

    app.start(build("pay", pay=pay).compile())
    backend = app.backend()
    answer(backend, "Pay 100?", "yes")
    price[0] = 5000
    answer(backend, "Sure?", "sure")
    assert (ran, open_question(backend).previous) == ([], "Pay 100?")
    answer(backend, "Pay 5000?", "no")
    answer(backend, "Sure?", "quite")
    assert ran == [("no", "quite")]


def test_accepted_changes_do_not_cover_what_an_edit_makes_of_that_part(app):
    clock = itertools.count()
    app.start(paying(lambda state: {"to": f"{state['text']}{next(clock)}", "n": next(clock)}))
    backend = app.backend()
    say_yes(backend)
    edit(backend, text="everyone")
    say_yes(backend, accept_changes=True)
    assert (ran, open_question(backend).value["to"]) == ([], "everyone4")


def test_an_answer_does_not_let_through_a_gated_node_that_an_edit_routed_to(app):
    builder = build("a q", q=ask("q")).add_node("pay", step("pay"))
    builder.add_conditional_edges("a", lambda state: ["pay"] * (state["text"] == "v2"), ["pay"])
    app.start(builder.compile(interrupt_before=["pay"]))
    backend = app.backend()
    edit(backend, text="v2")
    answer(backend, "q 0?", "yes")
    assert ("pay" not in ran, status(backend)) == (True, "paused")
    approve(backend)
    assert ran[-1] == "pay"


def with_default(default, action=lambda state: ran.append(state.amount)):
    @dataclass
    class Payment:
        who: str = ""
        amount: object = default

    graph = build("a pay", state=Payment, a=lambda state: {}, pay=action)
    return graph.compile(interrupt_before=["a", "pay"])


@pytest.mark.parametrize(("old", "new"), [(10, 5000), ("ten", "thousands")])
def test_a_default_that_changed_after_the_pause_is_reviewed_before_a_node_gets_it(app, old, new):
    app.start(with_default(old), {"who": "jo"})
    approve(app.backend())
    deployed = app.backend(with_default(new))
    with pytest.raises(ProposalChangedError, match="default of 'amount' changed"):
        approve(deployed)
    assert (ran, status(deployed)) == ([], "paused")
    assert str(new) in deployed.get_thread("t").thread.shape["defaults"]["amount"]
    assert "thousands" not in str(deployed.graphs())
    approve(deployed)
    assert ran == [new]


def test_code_that_changed_after_the_pause_is_noted_and_blocks_nothing(app):
    app.start(with_default(10), {"who": "jo"})
    approve(app.backend())
    assert app.backend().get_thread("t").warnings == ()
    deployed = app.backend(with_default(10, lambda state: ran.append("new")))
    assert [each.kind for each in deployed.get_thread("t").warnings] == ["code changed"]
    approve(deployed)
    entry = log(deployed)[0]
    assert (ran, entry.details["fingerprint"] != entry.proposal.fingerprint) == (["new"], True)


def test_a_key_that_its_reducer_starts_is_shown_as_the_node_gets_it(app):
    class Counted(TypedDict):
        text: str
        tries: Annotated[int, operator.add]

    graph = build("pay", state=Counted, pay=lambda state: ran.append(state["tries"]))
    app.start(graph.compile(interrupt_before=["pay"]))
    channels = app.backend().get_thread("t").head.channels
    approve(app.backend())
    assert ([each.default for each in channels if each.name == "tries"], ran) == (["0"], [0])
