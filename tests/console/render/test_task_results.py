import pytest

from pausepoint.console.cli import documents
from pausepoint.console.render import state, thread
from pausepoint.console.render.document import DEFAULT
from pausepoint.console.review.background import read_background
from pausepoint.console.review.deciding import answer
from pausepoint.engine import START, GraphMismatchError, StateGraph, interrupt, task
from tests.console.office import Asking, config, decide
from tests.console.render.pages import page


def asking_after(office, work):
    def send(_):
        work()
        return {"answer": interrupt("Send it?")}

    builder = StateGraph(Asking).add_node(send).add_edge(START, "send")
    office.add("sending", builder).invoke({"question": ""}, config("t"))
    return office.backend()


@task
def look_up(customer):
    return {"name": customer}


@task(name="mail/draft:2")
def draft():
    return f"Dear {look_up('Ann').result()['name']},\nyour refund is on its way."


def test_a_reviewer_sees_what_the_tasks_before_a_question_returned(office):
    inner = StateGraph(Asking).add_node("rest", lambda _: None).add_edge(START, "rest").compile()
    backend = asking_after(office, lambda: (inner.invoke({"question": ""}), draft().result()))
    view = backend.get_thread("t")
    assert "your refund is on its way." in page(thread.review(view, read_background(backend, view)))
    listed = documents.thread(view, view.head)["task_results"]
    assert listed[0] == {"node": "send", "task": "look_up", "result": {"name": "Ann"}}
    assert [each["task"] for each in listed] == ["look_up", "mail/draft:2"]
    decide(backend, "t", lambda view: answer(view, "yes"))
    assert page(state.task_results(backend.get_state("t"))) == ""


def test_a_result_that_was_replaced_is_not_listed(office):
    customers = iter(["Ann", "Bo", "Cy"])
    backend = asking_after(office, lambda: look_up(next(customers)).result())
    graph = office.graphs["sending"]
    graph.update_state(config("t"), {"question": "Again?"})
    with pytest.raises(GraphMismatchError, match="other input"):
        graph.invoke(None, config("t"))
    graph.invoke(None, config("t"))
    assert backend.get_state("t").tasks[0].results == [("look_up", {"name": "Cy"})]


def test_of_many_results_the_earlier_ones_are_folded(office):
    backend = asking_after(office, lambda: [look_up(f"no. {n}").result() for n in range(30)])
    head = backend.get_state("t")
    folded = page(state.task_results(head))
    assert "20 earlier tasks" in folded
    assert ("no. 19" in folded, "no. 29" in folded) == (False, True)
    opened = DEFAULT._replace(toggled=frozenset({("results", head.tasks[0].id)}))
    assert "no. 19" in page(state.task_results(head, opened))
