"""Every call from Python obeys the rules of its database, and the queue."""

import pytest
from pydantic import BaseModel

from pausepoint.engine import Command, interrupt
from pausepoint.engine.checkpoint.threads import QueuedRequest
from pausepoint.engine.errors import RuleError, ThreadBusyError
from tests.engine.drivers import line, says, stored, thread

T = thread()
RULES = """
[[rule]]
name = "large"
when = "node:pay count>1000"
then = "ask"
approvals = 2

[[rule]]
name = "huge"
when = "node:pay count>100000"
then = "deny"

[[rule]]
name = "small"
when = "node:pay count<10"
then = "allow"
"""


def ask_then_pay(state):
    return {"log": ["paid"] if interrupt({"count": state["count"]}) else []}


@pytest.fixture(params=["breakpoint", "subgraph", "question"])
def paused(request, run):
    """`paused(count)` gives the graph, and a function that approves its pause."""

    def start(count):
        builder, options = (
            line(check=lambda s: None, pay=says("paid")),
            {"interrupt_before": ["pay"]},
        )
        if request.param == "question":
            builder, options = line(check=lambda state: None, pay=ask_then_pay), {}
        elif request.param == "subgraph":
            builder, options = line(check=lambda s: None, pay=builder.compile(**options)), {}
        app = run(stored(builder, **options))
        app.checkpointer.team.set_rules(RULES, reviewer="owner")
        app.invoke({"count": count}, T)

        def approve(reviewer, update=None, **options):
            given = {"resume": True} if request.param == "question" else {}
            command = Command(update=update, **given) if given or update else None
            return app.invoke(command, T, reviewer=reviewer, **options)["log"]

        return app, approve

    return start


def test_the_first_of_two_approvals_runs_nothing(paused):
    app, approve = paused(5000)
    assert approve("ann") == []
    record = app.get_thread(T)
    assert (record.status, [each.reviewer for each in record.approvals]) == ("paused", ["ann"])
    with pytest.raises(RuleError, match="already approved"):
        approve("Ann")
    assert approve("sam") == ["paid"]
    assert [(e.reviewer, e.rule, e.details["approval"]) for e in app.get_decisions(T)] == [
        ("sam", "large", 2),
        ("ann", "large", 1),
    ]


def test_an_edit_voids_the_approvals_given_and_a_fork_has_none(paused):
    app, approve = paused(5000)
    approve("ann")
    assert not app.get_thread(app.fork(T, "copy")).approvals
    assert approve("sam", update={"text": "to me"}) == []
    app.update_state(T, {"text": "to you"})
    assert approve("ann") == [] and approve("sam") == ["paid"]


def test_a_decisions_own_edit_is_judged(paused):
    app, approve = paused(50)
    if app.get_pause(T).interrupts:
        assert approve("ann", update={"count": 10**6}) == []
    with pytest.raises(RuleError, match="'huge' denies"):
        approve("ann", update={"count": 10**6})
    assert app.get_state(T).values["log"] == []


def test_there_is_no_way_around_a_rule_that_holds_the_thread(paused):
    app, _ = paused(5000)
    earlier, revision = [*app.get_state_history(T)][1].config, app.get_thread(T).revision
    for attempt in (
        lambda: app.update_state(T, None, as_node="pay"),
        lambda: app.update_state(earlier, {"count": 1}),
        lambda: app.invoke(Command(goto="check"), T),
        lambda: app.invoke(None, earlier),
        lambda: app.copy({"name": "other"}).invoke(None, T, as_graph="other"),
    ):
        with pytest.raises(RuleError, match="is refused while rule 'large'"):
            attempt()
    assert app.get_thread(T).revision == revision


def test_an_ended_thread_is_not_run_again_by_one_person(paused):
    app, approve = paused(5000)
    at_pause = app.get_state(T).config
    approve("ann"), approve("sam")
    for given, config in ((None, at_pause), (Command(goto="pay"), T)):
        with pytest.raises(RuleError):
            app.invoke(given, config)
    assert app.get_state(T).values["log"] == ["paid"]


def test_a_held_threads_breakpoint_cannot_be_cleared(run):
    app = run(stored(line(pay=says("paid")), interrupt_before=["pay"]))
    app.checkpointer.team.set_rules(RULES, reviewer="owner")
    app.invoke({"count": 5000}, T)
    app.set_breakpoints(T, ["pay"], ["pay"])
    with pytest.raises(RuleError, match="Clearing a breakpoint"):
        app.set_breakpoints(T, [], [])


def test_only_a_rule_decides_under_a_rules_name(paused):
    app, approve = paused(10**6)
    for attempt in (
        lambda: approve("rule:huge"),
        lambda: app.reject(T, reviewer="rule:small"),
        lambda: app.update_state(T, {"count": 1}, reviewer="rule:huge"),
    ):
        with pytest.raises(RuleError, match="cannot be called"):
            attempt()
    app.reject(T, reviewer="rule:huge")
    assert app.get_decisions(T)[0].rule == "huge"


def queue(app, reviewer):
    session = app.checkpointer.claim("t")
    record = session.thread
    request = QueuedRequest({}, reviewer, 0, record.status)
    record = record._replace(status="queued", queued=request, serial=record.serial + 1)
    session.commit([session.prepare_thread(record)])
    session.release()


def test_only_a_worker_touches_a_queued_thread_and_logs_nothing_again(paused):
    app, approve = paused(50)
    queue(app, "ann")
    for attempt in (lambda: approve("sam"), lambda: app.reject(T), lambda: app.invoke({}, T)):
        with pytest.raises(ThreadBusyError, match="queued for a worker"):
            attempt()
    assert approve("ann", queued=True) == ["paid"] and not app.get_decisions(T)


def test_rules_judge_a_queued_decision_again(paused):
    app, approve = paused(5000)
    queue(app, "ann")
    with pytest.raises(RuleError, match="now ask for 2 approvals"):
        approve("ann", queued=True)


def ruled(builder, rules=RULES, **options):
    app = stored(builder, **options)
    app.checkpointer.team.set_rules(rules, reviewer="owner")
    return app


def test_a_breakpoint_that_a_rule_may_need_later_cannot_be_cleared():
    app = ruled(line(check=says("a"), pay=says("paid")), interrupt_before=["check", "pay"])
    app.invoke({"count": 50}, T)
    with pytest.raises(RuleError, match="may need to hold"):
        app.set_breakpoints(T, ["check"], [])
    app.set_breakpoints(T, ["pay"], ["check"])
    app.set_breakpoints(T, ["pay"], [])


@pytest.mark.parametrize("way", ["reject", "edit"])
def test_a_held_question_is_not_skipped_after_a_rejection_or_an_edit(way):
    app = ruled(line(pay=ask_then_pay, send=says("sent")))
    app.invoke({"count": 5000 if way == "reject" else 50}, T)
    app.reject(T) if way == "reject" else app.update_state(T, {"count": 5000})
    with pytest.raises(RuleError, match="A skip is refused"):
        app.update_state(T, {"text": "approved"}, as_node="pay")


def test_a_skip_that_no_rule_is_about_goes_ahead(paused):
    app, _ = paused(50)
    app.update_state(T, None, as_node="pay")
    assert app.get_thread(T).status == "done"


@pytest.mark.parametrize("given", [{"who": "ann"}, {"count": "1000000"}])
def test_rules_judge_the_state_as_the_node_would_get_it(given):
    class Payment(BaseModel):
        who: str = ""
        count: int = 10**6

    app = ruled(line(Payment, pay=lambda state: None), interrupt_before=["pay"])
    app.invoke(given, T)
    with pytest.raises(RuleError, match="'huge' denies"):
        app.invoke(None, T)
