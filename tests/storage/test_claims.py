"""One holder at a time, across processes, threads and tasks; a dead holder holds nothing."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pausepoint.engine.checkpoint.threads import ThreadQuery
from pausepoint.engine.errors import (
    ClaimLostError,
    ConflictError,
    StorageError,
    ThreadBusyError,
)
from pausepoint.storage import SqliteSaver, open_saver
from tests import servers
from tests.scale import scale
from tests.storage.savers import eventually, have_accidents, line, loop, processes, text, thread


def payer(saver, ledger):
    def pay(state):
        have_accidents(saver.location)
        with open(ledger, "a") as file:
            file.write(f"{state['value']}\n")

    return line(saver, ["pay", "ship"], pay=pay, ship=pay)


def approve(graph, name, revision):
    try:
        graph.invoke(None, thread(name), expect=revision)
    except ConflictError:
        return False
    return True


def reviewer(location, ledger, pauses, barrier, results):
    with open_saver(location, create=False) as saver:
        graph = payer(saver, ledger)
        for pause in pauses:
            barrier.wait(60)
            results.put((pause[0], approve(graph, *pause)))


def race_processes(location, graph, ledger, pauses):
    context = processes()
    barrier, results = context.Barrier(8), context.Queue()
    arguments = location, ledger, pauses, barrier, results
    racers = [context.Process(target=reviewer, args=arguments, daemon=True) for _ in range(8)]
    for racer in racers:
        racer.start()
    outcomes = [results.get(timeout=60) for _ in range(8 * len(pauses))]
    for racer in racers:
        racer.join()
    return [sum(won for name, won in outcomes if name == pause[0]) for pause in pauses]


def race_threads(location, graph, ledger, pauses):
    with ThreadPoolExecutor(8) as pool:
        return [sum(pool.map(lambda p: approve(graph, *p), [pause] * 8)) for pause in pauses]


def race_tasks(location, graph, ledger, pauses):
    async def race(name, revision):
        tries = [graph.ainvoke(None, thread(name), expect=revision) for _ in range(8)]
        outcomes = await asyncio.gather(*tries, return_exceptions=True)
        return sum(not isinstance(outcome, ConflictError) for outcome in outcomes)

    return [asyncio.run(race(*pause)) for pause in pauses]


@pytest.mark.soak
@pytest.mark.parametrize("kind", servers.STORED)
@pytest.mark.parametrize("race", [race_processes, race_threads, race_tasks])
def test_of_eight_reviewers_who_approve_at_once_one_runs_the_action(kind, race, tmp_path):
    location, ledger = servers.location(kind, tmp_path), tmp_path / "ledger"
    names = [f"trial-{number}" for number in range(scale(5, 100))]
    with open_saver(location, create=True) as saver:
        graph = payer(saver, ledger)
        for name in names:
            graph.invoke({"value": name}, thread(name))
        pauses = [(name, graph.get_pause(thread(name)).revision) for name in names]
        assert race(location, graph, ledger, pauses) == [1] * len(names)
        assert ledger.read_text().split() == names
        assert [decision.thread_id for decision in saver.list_decisions()] == names[::-1]


def write_for(location, name, seconds):
    deadline, runs = time.monotonic() + seconds, 0
    with open_saver(location, create=True) as saver:

        def step(state, number):
            if number % 50 == 0:
                have_accidents(location)
            return {"log": [text(number % 20)]}

        graph = loop(saver, 20, step)
        while not runs or time.monotonic() < deadline:
            graph.invoke({"log": []}, thread(f"{name}-{runs}"))
            runs += 1
    return runs


@pytest.mark.soak
@pytest.mark.parametrize("kind", servers.STORED)
def test_four_writers_set_up_and_share_a_database_with_a_reader(kind, tmp_path):
    location = servers.location(kind, tmp_path)
    with processes().Pool(4) as pool:
        jobs = pool.starmap_async(write_for, [(location, n, scale(0.4, 60)) for n in range(4)], 1)
        with open_saver(location, create=True) as saver:
            while not jobs.ready():
                for row in saver.list_threads(limit=6):
                    assert row.status in ("running", "done")
                    saved = saver.get(thread(row.thread_id)) or {"channel_values": {}}
                    log = saved["channel_values"].get("log", [])
                    assert log == [text(n) for n in range(len(log))]
            assert saver.count_threads() == {"done": sum(jobs.get())}


def hang(location, started):
    def wait(state):
        started.set()
        time.sleep(60)

    line(open_saver(location, create=True), a=lambda s: None, b=wait).invoke({"value": 1}, thread())


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_killed_run_shows_as_crashed_and_its_claim_is_free(kind, tmp_path):
    location, started = servers.location(kind, tmp_path), processes().Event()
    runner = processes().Process(target=hang, args=(location, started), daemon=True)
    runner.start()
    assert started.wait(30)
    with open_saver(location, create=False) as saver:
        token = saver.change_token()
        assert saver.count_threads() == {"running": 1}
        with pytest.raises(ThreadBusyError):
            saver.claim("t")
        runner.kill()
        runner.join()
        eventually(lambda: saver.get_thread("t").status == "crashed")
        assert saver.change_token() != token
        session = saver.claim("t")
        assert (session.thread.status, session.thread.next) == ("crashed", ("b",))
        assert saver.count_threads() == saver.count_threads(ThreadQuery(node="b")) == {"crashed": 1}
        assert [(row.status, row.next) for row in saver.list_threads()] == [("crashed", ("b",))]
        session.release()


def is_held(path, name):
    with SqliteSaver(path) as saver:
        try:
            saver.claim(name).release()
        except ThreadBusyError:
            return True
    return False


def test_a_claim_outlives_other_savers_of_its_process_and_holds_through_a_link(path):
    link = path.with_name("link.db")
    link.symlink_to(path)
    with SqliteSaver(path) as saver, processes().Pool(1) as pool:
        session = saver.claim("t")
        assert (is_held(link, "t"), is_held(link, "other")) == (True, False)
        assert pool.apply(is_held, [link, "t"])
        session.release()
        assert not pool.apply(is_held, [link, "t"])


def claim_then_fork(location, ledger, children):
    saver = open_saver(location, create=True)
    saver.claim("t")
    if os.fork() == 0:
        with pytest.raises(ThreadBusyError):
            saver.claim("t")
        payer(saver, ledger).invoke({"value": 1}, thread("child"))
        children.send(os.getpid())
    time.sleep(60)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_forked_child_can_run_and_does_not_keep_its_parents_claim(kind, tmp_path):
    location, (receiver, sender) = servers.location(kind, tmp_path), processes().Pipe()
    parent = processes().Process(target=claim_then_fork, args=(location, tmp_path / "x", sender))
    parent.start()
    try:
        assert receiver.poll(30)
    finally:
        parent.kill()
    child = receiver.recv()

    def is_free():
        try:
            return saver.claim("t").release() is None
        except ThreadBusyError:
            return False

    try:
        with open_saver(location, create=False) as saver:
            eventually(is_free)
            assert saver.get_thread("child").status == "paused"
    finally:
        os.kill(child, signal.SIGKILL)


def test_a_run_that_was_taken_for_dead_stores_and_runs_nothing_more(path):
    ran = []

    def lose_the_claim(state):
        saver._backend.let_go(saver._backend.entry("t").token)
        with processes().Pool(1) as pool:
            assert not pool.apply(is_held, [path, "t"])
        return {"value": "late"}

    with SqliteSaver(path) as saver:
        with pytest.raises(ClaimLostError):
            line(saver, a=lose_the_claim, b=ran.append).invoke({"value": 1}, thread())
        assert (ran, saver.get(thread())["channel_values"]["value"]) == ([], 1)


@pytest.mark.parametrize("name", ["x" * 501, "a\0b", "\ud800"])
def test_an_id_that_a_database_cannot_hold_is_refused(saver, name):
    with pytest.raises(StorageError, match="at most 500 characters"):
        saver.claim(name)
    assert (saver.get_thread(name), saver.get_tuple(thread(name))) == (None, None)


def test_odd_text_in_ids_and_summaries_stays_text(saver):
    name = "'; DROP TABLE x; -- ?1 $1 %s 日本" + "😀" * 450
    graph = line(saver, ["b"], a=lambda state: {"value": "nul\0 \ud800"}, b=print)
    graph.invoke({"value": ""}, thread(name))
    assert [row.thread_id for row in saver.list_threads(ThreadQuery(text="?1 $1 %S"))] == [name]
    assert saver.list_threads(ThreadQuery(text="\0\ud800_%")) == []
