import subprocess
import sys
from decimal import Decimal

import pytest

from pausepoint.demos import (
    analyst,
    catalog,
    coder,
    contract,
    editorial,
    invoices,
    research,
    support,
)
from pausepoint.engine import Command
from pausepoint.engine.checkpoint.threads import ThreadQuery
from pausepoint.engine.errors import InvalidAnswerError
from pausepoint.storage import InMemorySaver, SqliteSaver

THREAD = {"configurable": {"thread_id": "t"}}


def saved(graph):
    return graph.copy({"checkpointer": InMemorySaver()})


@pytest.mark.parametrize(
    ("demo", "ending"),
    [
        (editorial, "We are sorry."),
        (research, "]"),
        (contract, "Signed: The office manager"),
        (invoices, "Tern Couriers: 105.00"),
        (support, "jo@example.com."),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_each_demo_runs_alone(demo, ending, tmp_path):
    printed = subprocess.check_output(
        [sys.executable, "-m", demo.__name__], cwd=tmp_path, text=True
    )
    assert printed.strip().endswith(ending)


def test_an_edited_draft_is_revised_to_the_house_style_and_published():
    app = saved(editorial.graph)
    app.invoke({"topic": "prices"}, THREAD)
    app.update_state(THREAD, {"draft": "Prior to May we really utilize it."})
    assert app.invoke(None, THREAD)["draft"] == "Before May we use it."
    assert app.invoke(None, THREAD)["published"] == "Before May we use it."


def test_a_topic_without_its_own_notes_is_drafted_from_those_that_mention_it():
    assert "support office" in saved(editorial.graph).invoke({"topic": "Lisbon"}, THREAD)["draft"]


@pytest.mark.parametrize(("question", "rounds"), [(research.EXAMPLE, 2), ("Why zebras?", 3)])
def test_research_goes_round_until_it_is_good_enough_or_out_of_rounds(question, rounds):
    app, reasons = saved(research.graph), []
    state = app.invoke({"question": question}, THREAD)
    while pause := app.get_pause(THREAD):
        reasons.append(pause.reason)
        state = app.invoke(None, THREAD)
    assert reasons == ["after"] * rounds + ["before"]
    assert ("Nothing was found on: zebra" in state["report"]) == (rounds == 3)


def test_only_the_clauses_that_were_kept_are_agreed():
    app = saved(contract.graph)
    rent, *others = app.invoke({"contract": contract.LEASE}, THREAD)["__interrupt__"]
    with pytest.raises(InvalidAnswerError):
        app.invoke(Command(resume={rent.id: {"decision": "keep", "risk": 9}}), THREAD)
    answers = {asked.id: {"decision": "strike", "risk": 5} for asked in others}
    app.invoke(Command(resume={**answers, rent.id: {"decision": "keep", "risk": 1}}), THREAD)
    assert app.invoke(Command(resume="Jo"), THREAD)["agreed"] == contract.LEASE.splitlines()[0]


HALF = {"order_id": "A-17", "amount": 60}
EDIT = {"type": "edit", "edited_action": {"name": "refund", "args": HALF}}
REJECT = {"type": "reject"}


@pytest.mark.parametrize(
    ("graph", "answers"),
    [
        (support.batched, [{"decisions": [EDIT, REJECT]}]),
        (support.per_call, [EDIT, REJECT]),
        (
            support.agent_inbox,
            [
                [{"type": "edit", "args": {"action": "refund", "args": HALF}}],
                [{"type": "ignore", "args": None}],
            ],
        ),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_each_convention_runs_an_edited_call_and_not_a_rejected_one(graph, answers):
    app = saved(graph)
    asked = app.invoke({"messages": "Refund A-17."}, THREAD)["__interrupt__"]
    resume = {question.id: answer for question, answer in zip(asked, answers, strict=True)}
    said = app.invoke(Command(resume=resume), THREAD)["messages"][-1].text
    assert "Refunded 60.00 of 120.50" in said
    assert "refused send_email" in said


@pytest.fixture
def seeded(tmp_path, monkeypatch):
    monkeypatch.setattr(analyst, "FULL_SCAN_SECONDS", 0)
    with SqliteSaver.from_conn_string(str(tmp_path / "demo.db")) as saver:
        catalog.seed(saver)
        yield saver


def on(saver, name, thread_id):
    app = catalog.graphs()[name].copy({"checkpointer": saver})
    return app, {"configurable": {"thread_id": thread_id}}


def test_the_seeded_inbox_starts_at_the_article_and_has_every_kind_of_stop(seeded):
    rows = list(seeded.list_threads())
    assert (rows[0].thread_id, rows[0].next) == ("article-1", ("review",))
    assert {row.status for row in rows} == {"paused", "failed", "done", "rejected"}
    assert {row.graph for row in rows} == set(catalog.graphs())
    paused = [on(seeded, row.graph, row.thread_id) for row in rows if row.status == "paused"]
    assert {app.get_pause(at).reason for app, at in paused} == {"before", "after", "question"}

    app, lease = on(seeded, "contract", "lease-3")
    assert len(app.get_pause(lease).interrupts) == 2

    app, branched = on(seeded, "editorial", "article-2")
    parents = [str(snapshot.parent_config) for snapshot in app.get_state_history(branched)]
    assert len(set(parents)) < len(parents)


def test_an_edit_and_a_retry_mend_the_seeded_failure(seeded):
    app, failed = on(seeded, "invoices", "import-9")
    app.update_state(failed, {"csv": invoices.EXAMPLE.replace("1O5", "105")})
    assert app.invoke(None, failed)["owed"]["Northlight Paper"] == Decimal("400.50")


def test_correcting_the_analysts_call_mends_its_long_thread(seeded):
    (row,) = seeded.list_threads(ThreadQuery(graph="analyst"))
    app, failed = on(seeded, "analyst", row.thread_id)
    assert row.status == "failed" and len(seeded.list_history(row.thread_id)) > 100
    last = app.get_state(failed).values["messages"][-1]
    last.tool_calls[0]["args"]["month"] = "2026-12"
    app.update_state(failed, {"messages": [last]})
    assert "2026-09" in app.invoke(None, failed)["messages"][-1].text


def test_the_coder_waits_before_it_edits_a_file():
    app = saved(coder.graph)
    (asked,) = app.invoke({"messages": "Make the client retry."}, THREAD)["__interrupt__"]
    assert asked.value["name"] == "edit_file"
    said = app.invoke(Command(resume={"type": "approve"}), THREAD)["messages"][-1].text
    assert "payments/client.py" in said


def test_without_langchain_only_the_agents_are_left_out():
    script = """
import sys
sys.modules["langchain_core"] = None
from pausepoint.demos import catalog
from pausepoint.storage import InMemorySaver
catalog.seed(InMemorySaver())
print(*catalog.graphs())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["editorial", "refunds", "research", "contract", "invoices"]
