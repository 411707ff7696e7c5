"""Workers for a LangGraph app, whose own process knows nothing of them."""

import time
from typing import TypedDict

import pytest

from pausepoint.console.review.deciding import agreement, answer
from pausepoint.console.review.requests import Edit, Fork, Reject, Resume, Withdraw
from pausepoint.console.worker import Worker
from pausepoint.engine.errors import RuleError
from pausepoint.engine.proposals.calls import Verdict
from tests.console.backends.langgraph.apps import REQUEST, App, agent, ask, build, editorial, ran
from tests.console.office import decide
from tests.console.worker.shop import until


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    ran.clear()
    with App(tmp_path / "checkpoints.sqlite") as app:
        yield app


def work(app, **options):
    Worker(app.backend(), **options).run(once=True)


def reviewer(app, name="kim"):
    return app.backend(False, reviewer=name)


def set_rule(app, table):
    reviewer(app).admin().set_rules(f'[[rule]]\nname = "r"\n{table}')


def log(app):
    return [(each.reviewer, each.action) for each in reviewer(app).decisions("t")][::-1]


def test_a_reviewer_without_code_edits_and_approves_and_the_worker_runs_it(app):
    app.start(editorial())
    work(app)
    assert decide(reviewer(app), "t", Edit(((("text",), "v2"),))).outcome == "queued"
    work(app)
    assert decide(reviewer(app), "t").outcome == "queued"
    assert (reviewer(app).get_row("t").status, ran) == ("queued", ["draft"])
    work(app)
    work(app)
    assert app.state().values["log"] == ["draft:v1", "review:v2"]
    assert log(app) == [("kim", "edit"), ("kim", "approve")]


def test_answers_rejections_and_withdrawals_go_through_the_queue(app):
    app.start(build("ask last", ask=ask("ask")).compile(interrupt_before=["last"]))
    work(app)
    decide(reviewer(app), "t", lambda view: answer(view, "no"))
    decide(reviewer(app), "t", Withdraw())
    decide(reviewer(app), "t", lambda view: answer(view, "yes"))
    work(app)
    decide(reviewer(app), "t", Reject(), "Enough.")
    work(app)
    assert app.state().values["log"] == ["ask:v1=yes"]
    assert reviewer(app).get_row("t").status == "rejected"


def test_a_queued_decision_does_not_run_once_the_app_has_moved_the_thread_on(app):
    app.start(editorial())
    work(app)
    decide(reviewer(app), "t")
    app.invoke(None)
    work(app)
    assert ran == ["draft", "review"]


def test_the_worker_finds_new_pauses_and_applies_rules_and_notifies(app, mailbox):
    app.graph = editorial()
    app.invoke({"text": "first"}, "earlier")
    set_rule(app, 'when = "node:review text=v1"\nthen = "allow"')
    with Worker(app.backend(), notify=[mailbox.url]).running():
        app.invoke({"text": "v1"})
        until(lambda: any("publish" in each for each in mailbox.messages))
    assert log(app) == [("rule:r", "approve")]


def test_two_approvals_of_an_agents_tool_calls_take_two_people(app):
    app.start(agent(), REQUEST)
    set_rule(app, 'when = "tool:refund amount>100"\nthen = "ask"\napprovals = 2')
    work(app)
    assert decide(reviewer(app), "t").outcome == "counted"
    work(app)
    assert ran == []
    decide(reviewer(app, "sam"), "t")
    work(app)
    assert sorted(ran) == ["email", "refund 120"]


def test_a_stopped_worker_hands_the_rest_of_the_run_over(app):
    def pay(state):
        ran.append("pay")
        worker.stop()

    app.start(build("pay mail", pay=pay).compile(interrupt_before=["pay"]))
    worker = Worker(app.backend())
    work(app)
    decide(reviewer(app), "t")
    worker.run()
    assert (ran, reviewer(app).get_row("t").status) == (["pay"], "queued")
    work(app)
    assert (ran, log(app)) == (["pay", "mail"], [("kim", "approve")])


def fail_after_paying(app):
    def pay(state):
        ran.append("pay")
        raise OSError("No reply.")

    app.start(build("pay", pay=pay).compile(interrupt_before=["pay"]))
    set_rule(app, 'when = "node:pay"\nthen = "allow"')
    work(app)


def test_no_rule_retries_a_run_that_failed_and_was_edited(app):
    fail_after_paying(app)
    decide(app.backend(), "t", Edit(((("text",), "v2"),)))
    work(app)
    view = reviewer(app).get_thread("t")
    assert (ran, view.thread.status) == (["pay"], "paused")
    assert [each.kind for each in view.warnings] == ["cut short"]


def test_no_rule_approves_a_fork(app):
    fail_after_paying(app)
    decide(app.backend(), "t", Edit(((("text",), "v2"),)))
    decide(app.backend(), "t", Fork(to="copy"))
    work(app)
    view = reviewer(app).get_thread("copy")
    assert (ran, view.thread.status, view.requirement.verdict) == (["pay"], "paused", "ask")


def test_a_rule_rejects_a_run_that_failed_and_was_edited(app):
    fail_after_paying(app)
    edited_at = time.time()
    decide(app.backend(), "t", Edit(((("text",), "v2"),)))
    assert reviewer(app).get_thread("t").proposal.since >= edited_at
    set_rule(app, 'when = "node:pay"\nthen = "deny"')
    work(app)
    assert (ran, log(app)[-1]) == (["pay"], ("rule:r", "reject"))


@pytest.mark.parametrize(
    "looser", ['[[rule]]\nname = "r"\nwhen = "{}"\nthen = "allow"', ""], ids=["allow", "none"]
)
def test_looser_rules_do_not_drop_an_answer_that_waits(app, looser):
    app.start(agent(), REQUEST)
    set_rule(app, 'when = "tool:refund"\nthen = "ask"\napprovals = 2')
    work(app)
    (question,) = reviewer(app).get_thread("t").open
    lower = Verdict("edit", {"order": "A-17", "amount": 15}), Verdict("approve")
    decide(reviewer(app), "t", Resume(verdicts={question.id: lower}))
    reviewer(app).admin().set_rules(looser.format(f"node:{question.path[0]}"))
    work(app)
    assert ran == []
    with pytest.raises(RuleError, match="different answer"):
        decide(reviewer(app, "sam"), "t")
    decide(reviewer(app, "sam"), "t", agreement)
    work(app)
    assert sorted(ran) == ["email", "refund 15"]


def test_no_rule_approves_once_a_renamed_key_has_refused_it(app):
    app.start(build("pay").compile(interrupt_before=["pay"]), {"text": "v1", "log": ["new"]})
    set_rule(app, 'when = "node:pay text=v1"\nthen = "allow"')
    renamed = TypedDict("Renamed", {"body": str, "log": list})  # noqa: UP013
    app.graph = build("pay", state=renamed).compile(interrupt_before=["pay"])
    work(app)
    work(app)
    assert (ran, log(app)) == ([], [("rule:r", "refuse")])
    assert reviewer(app).get_thread("t").requirement.verdict == "ask"
