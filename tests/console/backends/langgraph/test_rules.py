"""Rules judge all that a decision sets going, as its nodes will get it."""

import pytest
from pydantic import BaseModel

from pausepoint.console.worker import Worker
from pausepoint.engine.errors import RuleError
from tests.console.backends.langgraph.apps import (
    REQUEST,
    agent,
    approve,
    build,
    edit,
    log,
    ran,
    status,
)


def ruled(app, *rules):
    backend = app.backend()
    lines = (
        f'[[rule]]\nname = "{n}"\nwhen = "{when}"\nthen = "{then}"'
        for n, (then, when) in enumerate(rules)
    )
    backend.admin().set_rules("\n".join(lines))
    return backend


class Payment(BaseModel):
    who: str
    amount: int = 5000


@pytest.mark.parametrize("nested", [False, True])
def test_a_rule_sees_the_default_that_a_node_would_get(app, nested):
    graph = build("pay", state=Payment, pay=lambda state: ran.append(state.amount))
    graph = graph.compile(interrupt_before=["pay"])
    outer = build("sub", sub=lambda state: graph.invoke({"who": "jo"})).compile()
    app.start(outer if nested else graph, {"who": "jo"})
    backend = ruled(app, ("deny", "amount>1000"))
    with pytest.raises(RuleError, match="denies"):
        approve(backend)
    assert (ran, log(backend, "t"), status(backend)) == ([], [], "paused")
    if not nested:
        edit(backend, amount=10)
        approve(backend)
        assert ran == [10]


def test_a_rule_that_denies_a_call_beside_a_question_ends_the_run_without_it(app):
    app.start(agent(ungated="email"), REQUEST)
    backend = ruled(app, ("deny", "tool:email"))
    with pytest.raises(RuleError, match="denies"):
        approve(backend)
    Worker(app.backend(), report=print).run(once=True)
    assert (ran, status(backend)) == ([], "rejected")


def test_rules_approve_a_question_only_if_they_allow_the_calls_beside_it(app):
    app.start(agent(ungated="email"), REQUEST)
    for tools, effects in (["refund"], []), (["refund", "email"], ["email", "refund 120"]):
        Worker(ruled(app, *(("allow", f"tool:{name}") for name in tools)), report=print).run(
            once=True
        )
        assert sorted(ran) == effects
