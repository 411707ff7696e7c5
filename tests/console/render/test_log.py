import csv
import json

import pytest

from pausepoint.console.cli.spreadsheet import csv_lines
from pausepoint.console.render.lines import plain
from pausepoint.console.render.log import details, sentence
from pausepoint.console.review.deciding import answer
from pausepoint.console.review.log import search_log
from pausepoint.console.review.requests import Resume
from pausepoint.engine import START, Send, StateGraph, interrupt
from pausepoint.engine.proposals.calls import Verdict
from tests.console.office import BATCHED, INBOX, PER_CALL, Asking, config, decide
from tests.console.render.pages import page


def logged(backend):
    """The newest entry, as a line and as a row of the spreadsheet."""
    row = next(csv.DictReader(csv_lines(search_log(backend, values=True))))
    return plain(sentence(next(search_log(backend)))), row


def test_the_log_names_the_question_that_was_answered(office):
    def pay(amount):
        interrupt({"amount": amount})

    builder = StateGraph(Asking).add_node(pay)
    builder.add_conditional_edges(START, lambda state: [Send("pay", 200), Send("pay", 300)])
    office.add("parallel", builder).invoke({"question": ""}, config("t"))
    backend = office.backend()
    decide(backend, "t", lambda view: answer(view, {"ok": False}, view.open[1].id))
    line, row = logged(backend)
    assert line.endswith("  300 with ok false")
    assert json.loads(row["fields"]) == {"amount": 300}


@pytest.mark.parametrize("question", [BATCHED, PER_CALL, INBOX])
@pytest.mark.parametrize(
    ("verdict", "said"),
    [
        (Verdict("approve"), "approved refund 120.50 · A-17"),
        (Verdict("reject", "No."), "rejected refund 120.50 · A-17"),
        (Verdict("edit", {"amount": 900}), "edited refund 120.50 · A-17 into refund 900"),
    ],
)
def test_the_log_gives_the_verdict_on_a_call(office, question, verdict, said):
    office.ask(question)
    backend = office.backend()
    (asked,) = backend.get_thread("ask-1").open
    given = (verdict, Verdict("approve"))[: len(asked.calls)]
    decide(backend, "ask-1", Resume(verdicts={asked.id: given}))
    line, row = logged(backend)
    assert said in line
    assert row["verdicts"].split(", ") == [each.choice for each in given]


def test_an_answer_whose_values_were_pruned_still_names_its_action(office):
    office.ask(PER_CALL)
    backend = office.backend()
    decide(backend, "ask-1")
    office.saver.prune()
    _, entry = search_log(backend)
    assert plain(sentence(entry)).endswith("done  120.50 · A-17")


def test_a_fork_is_logged_with_its_source(office):
    office.article()
    office.graphs["editorial"].fork(config("article-1"), "copy")
    entry = next(search_log(office.backend(), "copy", values=True))
    assert page(details(entry)).splitlines()[1:] == ["  from thread article-1"]
