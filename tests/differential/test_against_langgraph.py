"""Random graphs and random operator actions give the same on Pausepoint as on LangGraph.

Whatever is left out of the comparison is marked with the difference, from docs/from-langgraph.md,
that accounts for it.
"""

import asyncio
import dataclasses
import re
from collections import Counter

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from tests.differential.graphs import END, START, build, graphs
from tests.engine.peers import OURS, THEIRS
from tests.scale import scale

# LangGraph hangs once all the threads of its pool wait for a `@task`. By default it has only a few.
LIMITS = {"recursion_limit": 12, "max_concurrency": 1000}
THREAD = {"configurable": {"thread_id": "t", "desk": "north"}, **LIMITS}
MODES = ["values", "updates", "tasks", "checkpoints"]
MANAGED = ("left", "last")
ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|\b[0-9a-f]{32}\b")
KINDS = ["go", "go", "go", "go", "answer one", "edit", "as_node", "replay", "input", "command"]

actions = st.lists(st.tuples(st.sampled_from(KINDS), st.integers(0, 11)), min_size=2, max_size=8)


def plain(value):
    """A value in plain types, with ids blanked, so that the two engines' classes compare."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {plain(key): plain(value[key]) for key in sorted(value, key=plain)}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return ID.sub("#", value) if isinstance(value, str) else value


class Side:
    """One engine, with the same calls whether it is driven sync or async."""

    def __init__(self, spec, lib, is_async):
        self.lib, self.is_async = lib, is_async
        self.graph = build(spec, lib, lib.InMemorySaver(), is_async)

    def call(self, name, *args, **options):
        if not self.is_async:
            result = getattr(self.graph, name)(*args, **options)
            return list(result) if hasattr(result, "__next__") else result

        async def call():
            result = getattr(self.graph, f"a{name}")(*args, **options)
            return [item async for item in result] if hasattr(result, "__anext__") else await result

        return asyncio.run(call())

    def history(self):
        return self.call("get_state_history", THREAD)

    def answers(self, values):
        asked = self.call("get_state", THREAD).interrupts
        answers = {item.id: f"yes to {item.value}" for item in asked if item.value in values}
        return self.lib.Command(resume=answers)


class Duel:
    def __init__(self, spec, is_async):
        self.spec = spec
        self.ours, self.theirs = Side(spec, OURS, is_async), Side(spec, THEIRS, is_async)
        self.subgraph_nodes = {n.name for g in spec.walk() for n in g.nodes if n.subgraph}
        self.answered = set()
        self.partly_answered = False

    def both(self, act):
        """What `act` gives on each side; `None` if both raised the same kind of error."""
        results = []
        for side in (self.ours, self.theirs):
            try:
                results.append(act(side))
            except Exception as error:
                results.append(error)
        if not any(isinstance(result, Exception) for result in results):
            return results
        if "Ambiguous update" in str(results[1]) and not isinstance(results[0], Exception):
            return None  # Where LangGraph finds an edit "ambiguous", here "it works".
        kinds = [kind.__name__ for kind in type(results[0]).__mro__]
        assert type(results[1]).__name__ in kinds, results
        assert type(results[1]).__name__ in ("InvalidUpdateError", "GraphRecursionError"), results
        return None

    def run(self, make_input, number, make_config=lambda side: THREAD):
        """Run on both, through `invoke` or `stream`. Return whether the duel can go on."""
        if number % 3 == 0:
            results = self.both(
                lambda side: side.call(
                    "invoke", make_input(side), make_config(side), durability="sync"
                )
            )
            if results:
                ours, theirs = map(self.result, results)
                assert ours == theirs
        else:
            options = {"stream_mode": MODES, "subgraphs": True, "durability": "sync"}
            results = self.both(
                lambda side: side.call("stream", make_input(side), make_config(side), **options)
            )
            if results:
                ours, theirs = map(self.events, results)
                assert ours == theirs
        return results is not None

    def result(self, result):
        result = plain(result)
        if result and "__interrupt__" in result:
            result["__interrupt__"].sort(key=repr)
        return result

    def events(self, events):
        """The root's steps in order, and the rest as a bag, since parallel tasks race."""
        ordered, bag = [], Counter()
        for ns, mode, data in map(plain, events):
            # "A branch with no new answer stays paused", so nothing runs inside it.
            if ns and self.partly_answered:
                continue
            if mode == "checkpoints":
                data = self.checkpoint_event(data)
            if isinstance(data, dict) and "__metadata__" in data:
                data = self.without_handoff(data)
            # "A node that starts again keeps its `RemainingSteps`". Others log what they saw.
            if mode == "tasks" and "input" in data:
                data["input"] = {k: v for k, v in data["input"].items() if k not in MANAGED}
            if mode == "tasks" and data.get("interrupts"):
                data["interrupts"].sort(key=repr)
            if mode in ("values", "updates") and data.get("__interrupt__"):
                data["__interrupt__"] = sorted(data["__interrupt__"], key=repr)
            if not ns and mode in ("values", "checkpoints") and "__interrupt__" not in data:
                ordered.append((mode, data))
            else:
                bag[repr((ns, mode, data))] += 1
        return ordered, bag

    def checkpoint_event(self, data):
        return {
            "values": data["values"],
            "next": data["next"],
            "metadata": {key: data["metadata"][key] for key in ("source", "step", "parents")},
            "tasks": [(task["name"], bool(task["state"])) for task in data["tasks"]],
            "has_parent": data["parent_config"] is not None,
        }

    def without_handoff(self, by_node):
        # "The parent receives only keys that the subgraph's nodes wrote", each write in order.
        return {name: None if name in self.subgraph_nodes else v for name, v in by_node.items()}

    def snapshot(self, snapshot, answered=()):
        shown = plain(snapshot)
        del shown["created_at"]
        # "A `DeltaChannel` is stored like any other key", so no snapshots are counted.
        (shown["metadata"] or {}).pop("counters_since_delta_snapshot", None)
        for task in shown["tasks"]:
            task["result"] = self.without_handoff({task["name"]: task["result"]})
        for holder in (shown, *shown["tasks"]):
            listed = (item for item in holder["interrupts"] if item["value"] not in answered)
            holder["interrupts"] = sorted(listed, key=repr)
        return shown

    def compare_state(self):
        ours, theirs = self.both(lambda side: side.call("get_state", THREAD))
        # "An answer belongs to one question": one that is answered is no longer listed.
        still_open = {item.value for item in ours.interrupts}
        assert self.snapshot(ours) == self.snapshot(theirs, self.answered - still_open)

    def compare_history(self):
        # A subgraph that went on from an answer to a breakpoint has no open question.
        graphs_inside = list(self.spec.walk())[1:]
        answered = self.answered if any(g.before or g.after for g in graphs_inside) else ()
        histories = []
        for side in (self.ours, self.theirs):
            history = side.history()
            places = {s.config["configurable"]["checkpoint_id"]: i for i, s in enumerate(history)}
            parents = [
                s.parent_config and places[s.parent_config["configurable"]["checkpoint_id"]]
                for s in history
            ]
            histories.append(([self.snapshot(s, answered) for s in history], parents))
        assert histories[0] == histories[1]

    def outlives_a_skip(self, channel):
        node = self.ours.graph.plan.triggered.get(channel)
        return node and (node.defer or channel.startswith("join:"))

    def act(self, kind, number):
        """Do one thing that an operator might. Return whether the duel can go on."""
        graph = self.ours.graph
        saved = graph.checkpointer.read(THREAD)
        tasks = graph.checkpointer.get_tasks(saved)
        asked = sorted({q.interrupt.value for task in tasks for q in task.progress.open})
        gated = any(task.progress.gates for task in tasks)
        begun = bool(saved.pending_writes) or "amends" in saved.checkpoint["notes"]
        causes = saved.checkpoint["notes"]["causes"]
        names = [node.name for node in self.spec.nodes]
        update = {"x": number, "log0": [f"edit {number}"]}

        if kind in ("go", "answer one") and asked:
            if gated:  # "A branch with no new answer stays paused": here, at its breakpoint.
                return True
            chosen = [asked[number % len(asked)]] if kind == "answer one" else asked
            self.partly_answered = self.partly_answered or len(chosen) < len(asked)
            self.answered.update(chosen)
            event("answer")
            return self.run(lambda side: side.answers(chosen), number)
        if kind in ("go", "answer one"):
            event("resume" if tasks else "resume when done")
            return self.run(lambda side: None, number)
        if kind == "input":
            event("input")
            return self.run(lambda side: update, number)
        if kind == "replay":
            history = self.ours.history()
            place = 1 + number % (len(history) - 1)
            # Time travel "makes a branch". From an edit LangGraph makes none.
            if history[place].metadata["source"] in ("update", "fork"):
                return True
            event("replay")
            return self.run(
                lambda side: None,
                number,
                lambda side: {**side.history()[place].config, **LIMITS},
            )
        # "An edit hides the open question, drops given answers, reruns finished siblings".
        if begun:
            return True
        if kind == "command":
            event("command")
            return self.run(lambda side: side.lib.Command(update=update), number)

        as_node = None if kind == "edit" else [*names, START, END][number % (len(names) + 2)]
        pending = {task.node for task in tasks}
        # "Without as_node, pending work is kept": after a Send, LangGraph guesses another author.
        was_sent = any(isinstance(key, int) for key, _, _ in saved.checkpoint["results"])
        was_wide = was_sent or "wide" in saved.checkpoint["notes"]
        if as_node is None:
            # "Without as_node, pending work is kept": a Command's choice, or an earlier edit's.
            chose = any(goto for goto, _ in causes.values())
            # LangGraph's edit also lets a deferred node out before its turn.
            held = {node.name for node in graph.plan.nodes.values() if node.defer} - pending
            if any(f"branch:to:{name}" in saved.checkpoint["channel_values"] for name in held):
                return True
            if was_wide or chose or saved.metadata["source"] != "loop" or pending & {*causes}:
                return True
        elif any(map(self.outlives_a_skip, saved.checkpoint["channel_values"])):
            return True  # "A skipped node never runs", though it be deferred or after a join.
        elif as_node in pending and len(pending) > 1:
            return True  # "as_node on one of several pending nodes leaves the others pending".
        elif as_node in causes and as_node not in pending and len(causes) > 1:
            return True  # After parallel nodes, "both successors stay".
        event("edit" if as_node is None else "as_node")
        values = None if as_node == END else update
        return bool(self.both(lambda side: side.call("update_state", THREAD, values, as_node)))


@pytest.mark.soak
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@settings(max_examples=scale(75, 5000), report_multiple_bugs=False)
@given(spec=graphs(), actions=actions, first=st.integers(0, 2))
def test_both_engines_give_the_same_results_streams_and_histories(is_async, spec, actions, first):
    duel = Duel(spec, is_async)
    if not duel.run(lambda side: {"x": 0}, first):
        return
    for kind, number in actions:
        duel.compare_state()
        if not duel.act(kind, number):
            return
    duel.compare_state()
    duel.compare_history()


@pytest.mark.soak
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@settings(max_examples=scale(25, 2000), report_multiple_bugs=False)
@given(spec=graphs(extras=("task",)) | graphs(extras=("handler",)))
def test_graphs_with_task_calls_and_error_handlers_give_the_same_results(is_async, spec):
    # "A `@task` call or an error handler is part of its node's task", so tasks are not compared.
    duel = Duel(spec, is_async)
    going_on = duel.run(lambda side: {"x": 0}, 0)
    for _ in range(6):
        if not going_on:
            return
        ours, theirs = duel.both(lambda side: side.call("get_state", THREAD))
        assert ours.values == theirs.values
        going_on = duel.act("go", 0)
