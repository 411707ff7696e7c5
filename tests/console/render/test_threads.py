import operator
import time
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest

from pausepoint.console.render import history, inbox, proposal, state, status, thread
from pausepoint.console.render.document import PRINTED, Document
from pausepoint.console.render.keys import Action, owner
from pausepoint.console.render.lines import plain, width_of
from pausepoint.console.review.history import HistoryRow
from pausepoint.console.review.questions import Question
from pausepoint.console.review.steps import StepSummary
from pausepoint.console.review.views import Requirement, State, Task, ThreadView
from pausepoint.engine.checkpoint.proposal import Headline, Proposal, ProposedAction
from pausepoint.engine.checkpoint.records import HistoryEntry, NodeUsage
from pausepoint.engine.checkpoint.threads import Approval, Gate, Thread, ThreadRow
from tests.console.render.pages import page

UUID = "d548052b-61b9-5afe-9c1e-0b7e1c2d3f4a"
REFUND = {"order_id": "A-17", "reason": "charged twice", "amount": 1800.0, "currency": "EUR"}


def row(fields, thread_id=UUID, title="pay", graph="refunds"):
    headline = Headline(title, fields, 1, time.time() - 3 * 3600)
    return ThreadRow(thread_id, graph, "paused", ("pay",), "", time.time(), "1", headline=headline)


def view(*actions, status="paused", tasks=(), **record):
    waiting = Proposal("refunds", "pay", actions, {}, time.time())
    gate = Gate("before", ("tools",))
    stored = Thread("t", status, "c", 1, (), 0, 0, gate=gate, proposal=waiting, **record)
    return ThreadView(stored, State("", "c", None, 1, {}, tasks))


def call(name, **args):
    return ProposedAction("call", ("tools",), name, "task", payload=args, fields=args)


def test_a_row_leads_with_the_action_and_its_sum_and_ends_with_a_short_id():
    first, second = map(plain, inbox.row(row(REFUND), 40))
    assert first.split() == ["●", "pay", "1,800.00", "EUR", "3h"]
    assert second.split() == ["charged", "twice", "·", "A-17", "d548052b"]


@pytest.mark.parametrize(("amount", "shown"), [(0.125, "0.125 EUR"), (5, "5.00 EUR")])
def test_a_sum_is_never_rounded(amount, shown):
    assert shown in plain(inbox.summary(row(REFUND | {"amount": amount})))


def test_fields_get_columns_where_the_rows_share_them_or_are_sorted_by_them():
    refunds = [row(REFUND, str(number)) for number in range(3)]
    mixed = [*refunds, row({"command": "ls"}, "x", "shell", "coder")]

    def titles(*args, **options):
        return plain(inbox.InboxTable(*args, **options).header(160)).split()

    assert titles(refunds)[:4] == ["ACTION", "AMOUNT", "REASON", "ORDER_ID"]
    assert titles(refunds, {"refunds": ["reason"]})[:3] == ["ACTION", "REASON", "DETAILS"]
    assert titles(mixed)[:2] == ["ACTION", "DETAILS"]
    assert titles(mixed, sort="amount")[:3] == ["ACTION", "AMOUNT", "DETAILS"]
    assert titles([row({"status": "late"})], sort="status")[:3] == ["ACTION", "STATUS", "FIELD"]


def test_uuids_that_start_alike_are_shown_whole():
    rows = [row(REFUND), row(REFUND, UUID[:-1] + "b")]
    assert UUID in plain(inbox.InboxTable(rows, printed=True).row(rows[0], 160))


@pytest.mark.parametrize("width", [12, 25, 55, 130])
def test_a_row_fits_its_pane_whatever_its_text(width):
    odd = row({"to\x1b": "注文\n" * 30, "amount": 1e300}, "a\tb" * 30, "Send it? " * 20)
    lines = [*inbox.row(odd, width), inbox.InboxTable([odd]).row(odd, width)]
    assert all(width_of(line) <= width and plain(line).isprintable() for line in lines)


def test_the_opening_counts_the_actions_of_each_kind():
    node = ProposedAction("node", ("billing", "audit"), "audit", "other", reads_state=True)
    assert page(proposal.actions(view(node, call("pay", amount=5), call("mail", to="jo")))) == (
        "Approving runs 3 actions: 1 node, 2 tool calls\n"
        "▶ billing › audit\n"
        "→ pay  amount 5\n"
        "→ mail  to jo"
    )


def test_no_argument_of_a_call_is_folded_and_each_belongs_to_its_call():
    waiting = view(call("look", items=[{"n": n} for n in range(99)]), call("pay", amount=77177))
    blocks = list(proposal.arguments(waiting))
    assert '{"n": 98}' in page(blocks, 60) and "(enter)" not in page(blocks, 60)
    document = Document(blocks)
    assert owner(document[document.search("77177")].key) == Action(1)


def test_a_run_whose_nodes_have_finished_is_not_said_to_end():
    cancelled = view(status="cancelled", tasks=(Task("1", "review", finished=True),))
    assert "Resuming runs: whatever follows review" in page(thread.situation(cancelled))


def test_a_changed_question_shows_what_changed_before_what_it_asks_now():
    asked = Question(
        "q", {"pay": 5000, "to": "jo"}, None, ("buy",), previous={"pay": 100, "to": "jo"}
    )
    shown = page(proposal.question(asked, PRINTED))
    assert shown.index("− 100") < shown.index("+ 5000") < shown.index("to   jo")


def test_the_next_reviewer_sees_who_has_approved_and_what_the_rule_needs():
    waiting = view(call("pay"), approvals=(Approval("kim", time.time() - 3 * 3600, ""),))
    waiting = ThreadView(
        waiting.thread, waiting.head, requirement=Requirement("ask", ("large",), 2)
    )
    assert plain(thread.headline(waiting)).endswith("1 of 2 approvals")
    assert page(thread.notices(waiting)).splitlines() == [
        "✓ Approved by kim 3h ago.",
        "§ Rule 'large': needs 2 approvals.",
    ]


def test_the_slow_the_costly_and_the_failed_step_stand_out():
    def step(number, seconds, tokens=0):
        usage = (NodeUsage("agent", seconds, tokens),)
        entry = HistoryEntry(
            "", str(number), None, 0, "loop", number, ("agent",), (), (), {}, usage
        )
        return HistoryRow(entry, "● ", True)

    rows = [step(1, 0.01, 200), step(2, 2.5), step(3, 0.02, 91_000), step(4, 0.01)]
    table = history.HistoryTable(rows, {"4": StepSummary("", "No such order", 0.01, 0, 0)})
    usual, slow, costly, failed = (table.row(each, 80) for each in rows)
    assert not any("warn" in style for _, style in usual)
    assert ("2.5 s", "warn bold") in slow and "███" in plain(slow)
    assert ("91k", "warn bold") in costly
    assert "✗ No such order" in plain(failed)


def test_a_headline_names_the_breakpoints_that_wait_beside_a_question():
    asking = view().thread._replace(gate=Gate("question", ("ask",)))
    gates = [Gate("before", ("pay",), f"billing:{task}") for task in "12"]
    assert status.standing(asking, gates) == "asking in ask, and paused before billing › pay ×2"


@dataclass
class Usage:
    calls: int = 0


class Counted(TypedDict, total=False):
    order: str
    tries: Annotated[int, operator.add]
    usage: Annotated[Usage, lambda old, new: new]
    log: Annotated[list, operator.add]


def test_a_key_that_its_reducer_starts_is_not_called_empty(office):
    office.hold("A", Counted, {"order": "A-17"})
    view = office.backend(graphs=False).get_thread("A")
    assert view.actions[0].fields == {"order": "A-17", "tries": 0, "usage.calls": 0}
    shown = " ".join(page(state.table(view.head)).split())
    assert shown.endswith("tries – 0 (default) usage – a new Usage (default) empty: log")
