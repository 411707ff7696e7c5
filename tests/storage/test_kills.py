"""`kill -9` at random points of runs with parallel steps, subgraphs and answers."""

import os
import random
import time

import pytest

from pausepoint.engine import END, START, Command, Send, StateGraph, interrupt
from pausepoint.engine.errors import StorageError
from pausepoint.storage import InMemorySaver, open_saver
from tests import servers
from tests.scale import scale
from tests.storage.savers import (
    State,
    end_leases,
    eventually,
    have_accidents,
    line,
    processes,
    text,
    thread,
)

ROUNDS = 3


def build(saver, ran):
    """Every task reports its label to `ran`, and writes that label to the log."""

    def work(label):
        ran(label)
        time.sleep(0.0005)
        return {"log": [[label, text(label, 300)]]}

    def ask(state):
        answer = interrupt(state["value"])
        return work(f"{state['value']}/ask={answer}")

    def fan_out(state):
        if (number := state["value"]) > ROUNDS:
            return END
        plain = [Send("plain", f"{number}.{n}") for n in range(3)]
        return plain + [Send("inner", {"value": f"{number}{side}"}) for side in "ab"]

    inner = line(
        None,
        first=lambda state: work(f"{state['value']}/first"),
        ask=ask,
        last=lambda state: work(f"{state['value']}/last"),
    )
    builder = StateGraph(State)
    builder.add_node("plan", lambda s: work(f"plan{s['value']}") | {"value": s["value"] + 1})
    builder.add_node("plain", work)
    builder.add_node("inner", lambda state: {"log": inner.invoke(state)["log"]})
    builder.add_edge(START, "plan")
    builder.add_conditional_edges("plan", fan_out)
    builder.add_edge("plain", "plan")
    builder.add_edge("inner", "plan")
    return builder.compile(checkpointer=saver)


def finish(graph, name):
    config = thread(name)
    while not (record := graph.get_thread(config)) or record.status != "done":
        if record is None:
            graph.invoke({"value": 0}, config)
        elif record.status == "paused":
            question = graph.get_pause(config).interrupts[0]
            graph.invoke(Command(resume={question.id: f"yes-{question.value}"}), config)
        else:
            graph.invoke(None, config)


def worker(location, name, effects, ready):
    descriptor = os.open(effects, os.O_WRONLY | os.O_APPEND)
    finish(build(InMemorySaver(), len), "warm-up")

    def ran(label):
        os.write(descriptor, f"{label}\n".encode())
        if label.startswith("plan"):
            have_accidents(location)

    graph = build(open_saver(location, create=False), ran)
    ready.send(None)
    finish(graph, name)


def finished(saver, name):
    """The labels of the tasks whose results are stored. This reads every checkpoint."""
    labels = set()
    for saved in saver.list(thread(name)):
        logs = [saved.checkpoint["channel_values"].get("log", [])]
        logs += [value for _, channel, value in saved.pending_writes if channel == "log"]
        labels.update(label for log in logs for label, _ in log)
    return labels


def answers(saver, name):
    log = saver.list_decisions(name)
    return sorted(a for each in log if each.action == "answer" for a in each.after.values())


def is_free(saver, location, name):
    end_leases(location)
    entry = saver._backend.entry(name)
    return entry is None or saver._backend.dead([entry.token])


def refuses_another_name(path):
    other = f"{path}.other"
    for give, take_back in [(os.link, lambda _, __: os.remove(other)), (os.rename, os.rename)]:
        give(path, other)
        with pytest.raises(StorageError, match="another name"):
            open_saver(other, create=True)
        take_back(other, path)


@pytest.mark.soak
@pytest.mark.parametrize("kind", servers.STORED)
def test_a_killed_run_loses_nothing_and_repeats_no_finished_task(kind, tmp_path):
    location, effects = servers.location(kind, tmp_path), tmp_path / "effects"
    with open_saver(location, create=True) as saver:
        graph, started = build(saver, len), time.monotonic()
        finish(graph, "undisturbed")
        took, noise, kills, number = time.monotonic() - started, random.Random(0), 0, 0
        while kills < scale(8, 500):
            name, number, done = f"run-{number}", number + 1, set()
            while not (record := saver.get_thread(name)) or record.status != "done":
                effects.write_text("")
                receiver, sender = processes().Pipe()
                process = processes().Process(target=worker, args=(location, name, effects, sender))
                process.start()
                assert receiver.poll(60)
                process.join(noise.uniform(0, took / 2))
                process.kill()
                process.join()
                assert process.exitcode in (0, -9)
                kills += process.exitcode == -9
                eventually(lambda name=name: is_free(saver, location, name))
                if kind == "sqlite":
                    refuses_another_name(location)
                ran = effects.read_text().split()
                assert done.isdisjoint(ran) and len(ran) == len(set(ran))
                acted_on = {label.partition("=")[2] for label in ran if "=" in label}
                assert acted_on <= set(answers(saver, name))
                assert done <= (done := finished(saver, name))
            expected = graph.get_state(thread("undisturbed")).values
            assert graph.get_state(thread(name)).values == expected
            assert answers(saver, name) == answers(saver, "undisturbed")
