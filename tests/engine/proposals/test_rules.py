import time
from decimal import Decimal

import pytest

from pausepoint.engine import Interrupt
from pausepoint.engine.checkpoint.threads import Thread
from pausepoint.engine.errors import RuleError
from pausepoint.engine.proposals.admitting import admit, refuse_bypass
from pausepoint.engine.proposals.judging import judge
from pausepoint.engine.proposals.making import WaitingTask, make_proposal
from pausepoint.engine.proposals.rules import RulesError, parse_rules

TEXT = """
[[rule]]
name = "small"
when = "graph:refunds node:pay amount<=50.10"
then = "allow"

[[rule]]
name = "large"
when = "node:pay amount>1000"
then = "ask"
approvals = 2
expires = "24h"

[[rule]]
name = "no force"
when = "tool:shell --force"
then = "deny"
reason = "Open a pull request."
"""
RULES = parse_rules(TEXT)
THREAD = Thread("t", "paused", "c", 0, (), 0, time.time(), graph="refunds")


def rule(name="r", **keys):
    lines = (f"{key} = {value!r}".replace("True", "true") for key, value in keys.items())
    return f"[[rule]]\nname = {name!r}\n" + "\n".join(lines) + "\n"


def paying(amount):
    return [WaitingTask(("pay",), "1", {"amount": amount})]


def asking(value, state=()):
    return [WaitingTask(("pay",), "1", dict(state), questions=[Interrupt(value, "q")])]


def shell(*lines):
    configs = [{"action_name": "shell", "allowed_decisions": ["approve", "edit", "reject"]}]
    requests = [{"name": "shell", "args": {"line": line}} for line in lines]
    tasks = asking({"action_requests": requests, "review_configs": configs})
    return [tasks[0]._replace(path=("gate",))]


def ruling(tasks, rules=RULES, now=0):
    rules = parse_rules(rules) if isinstance(rules, str) else rules
    return judge(rules, make_proposal("refunds", tasks, since=0), tasks, now)


def test_a_file_as_people_save_it_reads_like_a_clean_one():
    saved = "\ufeff" + TEXT.replace("\n", "\r\n\r\n").replace('then = "deny"', 'Then = "Deny"')
    assert parse_rules(saved) == RULES


@pytest.mark.parametrize(
    "text, cause",
    [
        ("[[rule]\n", "not valid TOML.*line 1"),
        ("[rule]\nname = 'a'", "double brackets"),
        ("a = " + "[" * 5000, "nested too deeply|not valid TOML"),
        (rule(when="node:a"), "line 1: It has no `then`"),
        (rule(when="node:a", then="alow"), "Did you mean 'allow'"),
        (rule(when="node:a", then="ask", aprovals=2), "Did you mean 'approvals'"),
        (rule(when="amount<5", then="allow"), "must name a tool or a node"),
        (rule(when="tool:a safe", then="allow"), "free text"),
        (rule(when="tol:shell", then="deny"), "Did you mean 'tool'"),
        (rule(when="amount>", then="deny"), "`amount>`, at column 1"),
        (rule(when="a=1", then="ask", expires=24), "with its unit"),
        (rule(when="a=1", then="ask", approvals=2, reviewers=["a", "A"]), "fewer `reviewers`"),
        (rule(when="a=1", then="ask", approvals=2, expires="1h", on_expiry="approve"), "around"),
        (rule(when="a=1", then="ask") * 2, r"Rule 2 \('r'\), line 5: An earlier rule"),
    ],
)
def test_a_bad_file_names_the_place_and_the_cause(text, cause):
    with pytest.raises(RulesError, match=cause):
        parse_rules(text)


@pytest.mark.parametrize(
    "amount, effect, approvals",
    [
        (20, "allow", 1), (Decimal("50.10"), "allow", 1), (500, "ask", 1), (1001, "ask", 2),
        (10**30, "ask", 2), ("20", "ask", 2), (True, "ask", 2), (None, "ask", 2),
        (float("nan"), "ask", 2), (Decimal("NaN"), "ask", 2), ([1], "ask", 2),
    ],
)  # fmt: skip
def test_an_unknown_term_never_allows_and_brings_an_ask_into_force(amount, effect, approvals):
    found = ruling(paying(amount))
    assert (found.effect, found.approvals) == (effect, approvals)


def test_an_unknown_term_makes_a_deny_ask_even_where_another_rule_allows():
    rules = rule("a", when="node:pay", then="allow") + rule("d", when="amount>5", then="deny")
    assert [ruling(paying(n), rules).effect for n in (1, "9", 9)] == ["allow", "ask", "deny"]


def test_only_rules_that_restrict_look_for_a_bare_name_in_the_state():
    allow = rule(when="node:pay amount<5", then="allow", answer=True)
    assert ruling(asking("Pay?", {"amount": 1}), allow).effect == "ask"
    assert ruling(asking({"amount": 1}), allow).answers == {"q": True}
    assert ruling(asking("Pay?", {"amount": 5000})).approvals == 2


def test_a_pause_is_allowed_only_if_all_its_actions_are_and_whole_values_are_read():
    rules = parse_rules(TEXT + rule(when="tool:shell line=ls", then="allow"))
    assert ruling(shell("ls", "ls"), rules).answers == {
        "q": {"decisions": [{"type": "approve"}] * 2}
    }
    assert ruling(shell("ls", "rm"), rules).effect == "ask"
    assert ruling(shell("ls", "x " * 5000 + "--FORCE"), rules).effect == "deny"


def test_a_deadline_approves_only_if_every_rule_that_asks_says_so():
    lenient = rule("a", when="amount>5", then="ask", expires="1h", on_expiry="approve")
    assert ruling(paying(9), lenient).due(3599) is None
    assert ruling(paying(9), lenient).due(3600) == ("approve", "rule:a")
    assert ruling(paying("9"), lenient).due(3600) == ("reject", "rule:a")
    strict = lenient + rule("b", when="amount>8", then="ask")
    assert ruling(paying(9), strict).due(3600) == ("reject", "rule:a")


def test_a_rule_on_age_says_when_to_judge_again():
    rules = rule(when="age>1h", then="deny")
    assert ruling(paying(1), rules).changes_at == 3600
    assert ruling(paying(1), rules, now=3600).effect == "deny"


def test_the_second_approval_needs_another_name_and_the_same_answer():
    tasks = asking({"amount": 5000})
    first = admit(RULES, THREAD, tasks, "ann", answers={"q": True})
    thread = THREAD._replace(approvals=first.approvals)
    assert not first.complete
    with pytest.raises(RuleError, match="already approved"):
        admit(RULES, thread, tasks, " Ann", answers={"q": True})
    with pytest.raises(RuleError, match="different answer"):
        admit(RULES, thread, tasks, "sam", answers={"q": False})
    assert admit(RULES, thread, tasks, "sam", answers={"q": True}) == (True, (), "large", 2, 2)


def test_rules_judge_the_calls_as_the_answer_would_have_them_run():
    def decide(tasks, *decisions):
        return admit(RULES, THREAD, tasks, "ann", answers={"q": {"decisions": list(decisions)}})

    forced = {"type": "edit", "edited_action": {"name": "shell", "args": {"line": "push --force"}}}
    assert decide(shell("ls", "push --force"), {"type": "approve"}, {"type": "reject"}).complete
    with pytest.raises(RuleError, match="Open a pull request"):
        decide(shell("push"), forced)


def test_a_rules_name_is_taken_only_for_what_that_rule_decides():
    assert admit(RULES, THREAD, paying(20), "rule:small").rule == "small"
    for rules, amount in ((RULES, 5000), ((), 20)):
        with pytest.raises(RuleError, match="cannot be called"):
            admit(rules, THREAD, paying(amount), "rule:small")


def test_only_the_listed_reviewers_approve_and_nobody_skips():
    rules = parse_rules(rule(when="node:pay", then="ask", reviewers=["Ann"]))
    assert admit(rules, THREAD, paying(1), "ann").complete
    with pytest.raises(RuleError, match="can be approved by ann"):
        admit(rules, THREAD, paying(1), "sam")
    with pytest.raises(RuleError, match="A skip is refused"):
        refuse_bypass(rules, THREAD, paying(1), "A skip")


def test_a_rule_on_a_tool_does_not_allow_a_node_that_may_do_something_else():
    state = {
        "chat": [{"role": "assistant", "tool_calls": [{"name": "look", "id": "1", "args": {}}]}]
    }
    effects = [
        ruling([WaitingTask((node,), "1", state)], rule(when=when, then="allow")).effect
        for node, when in (
            ("tools", "tool:look"),
            ("wire", "tool:look"),
            ("act", "tool:look node:act"),
        )
    ]
    assert effects == ["allow", "ask", "allow"]
