"""A process dies at each node and each write of a reviewed run in turn."""

from collections import defaultdict
from contextlib import suppress
from itertools import count

import pytest

from pausepoint.engine import START, ClaimLostError, Command, Send, StateGraph, interrupt
from pausepoint.storage import InMemorySaver
from tests.engine.drivers import State, line, side_by_side, thread
from tests.engine.persistence.crashing import Power, ScriptedDriver
from tests.storage.savers import SerialisingSaver


class Trial:
    """A reviewer who decides on whatever waits, and a witness to what the nodes do."""

    def __init__(self, build, saver, lasts, durability):
        self.power, self.durability = Power(lasts), durability
        self.driver = ScriptedDriver(self.power)
        self.keys = defaultdict(list)
        """By node, the idempotency key of each run that reached its end."""
        self.built_on = set()
        self.approved = set()
        self.faults = []
        self.sessions = []
        if saver == "built-in":
            saver, commits = InMemorySaver(), ("commit",)
        else:
            saver, commits = self.power.guard(SerialisingSaver(), "put", "put_writes"), ()

        def claim(thread_id, claim=saver.claim):
            self.sessions.append(self.power.guard(claim(thread_id), *commits))
            return self.sessions[-1]

        saver.claim = claim
        self.graph = build(self).copy({"checkpointer": saver})

    def act(self, name, state, runtime, questions=0, gated=False):
        self.power.spend()
        name += state.get("text", "")
        self.built_on.update(entry.partition("=")[0] for entry in state.get("log", ()))
        answers = [interrupt(f"{name} {number}") for number in range(questions)]
        if gated and name not in self.approved:
            self.faults.append(f"{name} ran without an approval")
        if name in self.built_on | self.driver.saved and self.durability == "sync":
            self.faults.append(f"{name} ran again after it was finished")
        self.keys[name].append(runtime.execution_info.idempotency_key)
        self.driver.current.finished.append(name)
        return {"log": ["=".join([name, *answers])]}

    def node(self, name, **traits):
        async def node(state, runtime):
            return self.act(name, state, runtime, **traits)

        return node

    def sync_node(self, name, **traits):
        return lambda state, runtime: self.act(name, state, runtime, **traits)

    def invoke(self, input):
        self.driver.invoke(self.graph, input, thread(), durability=self.durability)
        if self.power.is_cut and self.sessions:  # A claim dies with its process.
            self.sessions[-1].release()

    def finish(self):
        """Review the run to its end, and return whether the process died on the way."""
        crashed = False
        for _ in range(30):
            if self.power.is_cut:
                crashed = True
                self.power.restore()
            found = self.graph.get_thread(thread())
            if found is None:
                self.invoke({"log": []})
            elif found.status == "done":
                return crashed
            elif found.status == "crashed":
                self.invoke(None)
            else:
                self.decide(self.graph.get_pause(thread()))
        raise AssertionError("The run never ends.")

    def decide(self, pause):
        if pause.interrupts:
            question = min(pause.interrupts, key=lambda each: each.value)
            self.invoke(Command(resume={question.id: f"re {question.value}"}))
        else:
            self.approved.update(pause.nodes)
            self.invoke(None)

    @property
    def values(self):
        return self.graph.get_state(thread()).values

    @property
    def decisions(self):
        logged = self.graph.get_decisions(thread())
        return [(d.action, d.nodes, [*d.after.values()]) for d in logged if d.action != "retry"]


def flat(trial):
    builder = side_by_side(a=trial.node("a"), b=trial.node("b"), c=trial.node("c", questions=2))
    builder.add_node("pay", trial.node("pay", gated=True)).add_edge(["a", "b", "c"], "pay")
    builder.add_node("audit", trial.node("audit"), defer=True).add_edge("a", "audit")
    builder.add_node("mail", trial.node("mail")).add_edge("pay", "mail")
    return builder.compile(interrupt_before=["pay"], interrupt_after=["mail"])


def sends(trial):
    async def fan_out(state):
        return [Send("each", {"text": text}) for text in "123"]

    inner = line(read=trial.node("read"), ask=trial.node("ask", questions=1), end=trial.node("end"))
    builder = StateGraph(State).add_node("each", inner.compile())
    builder.add_node("sum", trial.node("sum", gated=True)).add_edge("each", "sum")
    return builder.add_conditional_edges(START, fan_out).compile(interrupt_before=["sum"])


def deep(trial, checkpointer=None):
    inner = line(
        a=trial.node("a"), pay=trial.node("pay", gated=True), ask=trial.node("ask", questions=2)
    ).compile(checkpointer, interrupt_before=["pay"])
    middle = side_by_side(inner=inner, b=trial.node("b"))
    middle.add_node("ship", trial.node("ship", gated=True)).add_edge(["inner", "b"], "ship")
    return side_by_side(
        middle=middle.compile(interrupt_before=["ship"]), c=trial.node("c", questions=1)
    ).compile()


def remembering(trial):
    return deep(trial, checkpointer=True)


def called(trial):
    first = line(a=trial.sync_node("a"), ask=trial.sync_node("ask", questions=1)).compile()
    second = line(b=trial.sync_node("b"), pay=trial.sync_node("pay", gated=True))
    second = second.compile(interrupt_before=["pay"])

    async def both(state):
        return second.invoke(first.invoke(state))

    return line(both=both, last=trial.node("last")).compile()


def leaving(trial):
    async def leave(state, runtime):
        update = trial.act("leave", state, runtime, questions=1)
        return Command(graph=Command.PARENT, update=update, goto="pay")

    builder = side_by_side(sub=line(a=trial.node("a"), leave=leave).compile())
    return builder.add_node("pay", trial.node("pay", gated=True)).compile(interrupt_before=["pay"])


@pytest.mark.parametrize("build", [flat, sends, deep, remembering, called, leaving])
@pytest.mark.parametrize(
    ("saver", "durability"), [("built-in", "sync"), ("built-in", "exit"), ("four-methods", "sync")]
)
def test_a_crash_anywhere_loses_no_decision_and_repeats_no_finished_step(build, saver, durability):
    undisturbed = Trial(build, saver, -1, durability)
    undisturbed.finish()
    assert not undisturbed.faults and all(len(keys) == 1 for keys in undisturbed.keys.values())
    for lasts in count():
        trial = Trial(build, saver, lasts, durability)
        if not trial.finish():
            break
        assert trial.faults == [], lasts
        assert trial.values == undisturbed.values, lasts
        if saver == "built-in":
            assert trial.decisions == undisturbed.decisions, lasts
        else:
            # A decision and the thread's record take two calls, so it may be asked for again.
            logged = iter(trial.decisions)
            assert all(decision in logged for decision in undisturbed.decisions), lasts
        if durability == "sync":
            assert all(len(set(keys)) == 1 for keys in trial.keys.values()), lasts
    assert lasts >= 10


@pytest.mark.parametrize("saver", ["built-in", "four-methods"])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_crash_in_a_new_run_does_not_approve_the_pause_that_it_superseded(saver, durability):
    def build(trial):
        builder = line(a=trial.node("a"), pay=trial.node("pay", gated=True))
        return builder.compile(interrupt_before=["pay"])

    for lasts in range(12):
        trial = Trial(build, saver, -1, durability)
        trial.invoke({"log": []})
        trial.power.left = lasts
        trial.invoke({"text": ""})
        trial.power.restore()
        if trial.graph.get_thread(thread()).status == "crashed":
            trial.invoke(None)
        assert "pay" not in trial.keys, lasts


@pytest.mark.parametrize("saver", ["built-in", "four-methods"])
def test_a_crash_in_an_edit_does_not_approve_the_pause(saver):
    def build(trial):
        return line(pay=trial.node("pay", gated=True)).compile(interrupt_before=["pay"])

    for lasts in range(4):
        trial = Trial(build, saver, -1, "sync")
        trial.invoke({"log": []})
        trial.power.left = lasts
        with suppress(ClaimLostError):
            trial.graph.update_state(thread(), {"count": 1})
        trial.finish()
        assert trial.faults == [], lasts


def test_a_crash_in_the_approved_node_shows_as_approved_with_the_outcome_unknown():
    async def pay(state):
        trial.power.left = 0

    trial = Trial(lambda _: line(pay=pay).compile(interrupt_before=["pay"]), "built-in", -1, "sync")
    trial.invoke({})
    trial.invoke(None)
    found = trial.graph.get_thread(thread())
    assert (found.status, found.next) == ("crashed", ("pay",))
    assert found.summary == "approved, outcome unknown"
    assert [each.action for each in trial.graph.get_decisions(thread())] == ["approve"]


def test_after_a_crash_in_an_error_handler_the_failed_node_is_not_run_again():
    ran = []

    async def charge(state):
        ran.append("charge")
        raise ConnectionError("down")

    async def refund(state, error):
        ran.append("refund")
        trial.power.left = 0 if len(ran) == 2 else -1
        return {"text": repr(error.error)}

    builder = StateGraph(State).add_node(charge, error_handler=refund).add_edge(START, "charge")
    trial = Trial(lambda _: builder.compile(), "built-in", -1, "sync")
    assert trial.finish()
    assert ran == ["charge", "refund", "refund"]
    assert trial.values["text"] == "ConnectionError('down')"
