"""Real workers and reviewers, under kills, SIGTERMs and a restart of the server."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from pausepoint.engine.checkpoint.threads import ThreadQuery
from pausepoint.engine.errors import PausepointError
from pausepoint.storage import open_saver
from tests import servers
from tests.console.office import config
from tests.console.worker import crowd
from tests.console.worker.shop import until
from tests.scale import scale

WORKERS, REVIEWERS, ROUNDS = scale((2, 2, 3), (4, 8, 60))
ORDERS_A_ROUND = 12


class Crowd(ExitStack):
    def __init__(self, location, notes, mailbox):
        super().__init__()
        self.env = {**os.environ, "CROWD_NOTES": str(notes)}
        command = Path(sys.executable).with_name("pausepoint")
        worker = [command, "--db", location, "--graph", f"{crowd.__file__}:graph", "worker"]
        self.commands = {f"worker-{n}": [*worker, "--notify", mailbox.url] for n in range(WORKERS)}
        for name in (f"reviewer-{n}" for n in range(REVIEWERS)):
            self.commands[name] = [sys.executable, "-m", crowd.__name__, location, name]
        self.processes = {}

    def start(self, kind):
        """Start each of a kind that is not running."""
        for name, command in self.commands.items():
            running = self.processes.get(name)
            if name.startswith(kind) and (running is None or running.poll() is not None):
                process = subprocess.Popen(command, env=self.env, stdout=subprocess.DEVNULL)
                self.processes[name] = self.enter_context(process)
                self.callback(process.kill)

    def stop(self, name, how):
        self.processes[name].send_signal(how)
        self.processes[name].wait(120)


@pytest.mark.soak
@pytest.mark.parametrize("kind", scale(["sqlite"], ["sqlite", "postgres", "redis"]))
def test_nothing_runs_twice_no_decision_is_lost_and_no_rule_is_bypassed(kind, tmp_path, mailbox):
    chance, notes = random.Random(7), tmp_path / "notes"
    notes.touch()
    location = servers.location(kind, tmp_path)
    mailbox.accepts = lambda: time.sleep(random.random() / 5) or random.random() < 0.7
    with (
        closing(open_saver(location, create=True)) as saver,
        Crowd(location, notes, mailbox) as people,
    ):
        saver.team.set_rules(crowd.RULES, reviewer="ada")
        graph = crowd.graph.copy({"checkpointer": saver})
        people.start("worker")
        until(lambda: len(saver.team.workers()) == WORKERS, 120)
        for turn in range(ROUNDS):
            people.start("")
            graph.invoke({"order": "none", "amount": 500}, config(f"ignored-{turn}"))
            for order in (f"order-{turn}-{n}" for n in range(ORDERS_A_ROUND)):
                graph.invoke(
                    {"order": order, "amount": chance.choice(crowd.AMOUNTS)}, config(order)
                )
                time.sleep(0.05)
            if turn == ROUNDS // 2 and kind != "sqlite":
                servers.server(kind).restart()
                until(lambda: _is_reachable(saver))
            people.stop(
                f"worker-{chance.randrange(WORKERS)}", (signal.SIGTERM, signal.SIGKILL)[turn % 2]
            )
            if turn % 3 == 2:
                people.stop(f"reviewer-{chance.randrange(REVIEWERS)}", signal.SIGKILL)
        people.start("")
        waiting = ThreadQuery(("paused", "queued", "running"), text="order")
        until(lambda: not any(saver.count_threads(waiting).values()), 300)
        ignored = {f"ignored-{turn}" for turn in range(ROUNDS)}
        until(lambda: ignored <= {each.rpartition(" ")[2] for each in mailbox.messages}, 300)
        people.close()
        _check(saver, [line.split() for line in notes.read_text().splitlines()])


def _is_reachable(saver):
    with suppress(PausepointError):
        saver.claim("probe").release()
        return True
    return False


def _check(saver, notes):
    effects = Counter((kind, order) for kind, order, *_ in notes if kind != "decided")
    assert set(effects.values()) == {1}
    log = saver.list_decisions()[::-1]
    acknowledged = {(words[1], words[2]) for words in notes if words[0] == "decided"}
    assert acknowledged <= {(entry.thread_id, entry.note) for entry in log}
    paid = {words[1]: int(words[2]) for words in notes if words[0] == "paid"}
    for order, amount in paid.items():
        approvals = [each for each in log if each.thread_id == order and each.action == "approve"]
        assert approvals[-1].proposal.state_fields["amount"] == amount <= 9000
        names = {e.reviewer for e in approvals if e.proposal.state_fields["amount"] == amount}
        assert len(names) >= (2 if amount > 1000 else 1)
        assert amount <= 50 or not any(name.startswith("rule:") for name in names)
    skipped = {entry.thread_id for entry in log if entry.action == "skip"}
    for row in saver.list_threads(ThreadQuery(("done",))):
        assert ("mailed", row.thread_id) in effects
        assert row.thread_id in paid or row.thread_id in skipped
    print(saver.count_threads(), Counter(entry.action for entry in log))
