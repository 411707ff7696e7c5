"""Rules, served graphs, workers and their jobs."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pausepoint.engine.checkpoint.team import ServedGraph
from pausepoint.engine.checkpoint.threads import Decision, QueuedRequest
from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage import DisconnectedError, RedisSaver, open_saver
from pausepoint.storage.compact.backend import AddLogEntry
from tests import servers
from tests.storage.databases.threads import store
from tests.storage.savers import eventually, processes

SHAPE = {"nodes": ["pay"], "edges": [], "channels": {}, "subgraphs": {}}
SHOP = ServedGraph("shop", SHAPE, ("pay",), "*")


def serve(saver, *graphs):
    with saver.team.serve("worker", graphs or [SHOP]):
        pass


def due(saver, job, graphs=("shop",), limit=10):
    return [row.thread_id for row in saver.team.due(job, graphs, limit)]


def test_a_graph_stays_served_after_its_worker_ends_until_it_is_forgotten(saver):
    assert (saver.team.served_graphs(), saver.team.workers()) == ({}, [])
    with saver.team.serve("host-1", [SHOP]):
        assert [worker[:2] for worker in saver.team.workers()] == [("host-1", ("shop",))]
    assert (saver.team.served_graphs(), saver.team.workers()) == ({"shop": SHOP}, [])
    saver.team.forget("shop")
    assert saver.team.served_graphs() == {}


@pytest.mark.parametrize(
    ("status", "jobs"),
    [("queued", ["run"]), ("paused", ["judge", "notify"]), ("failed", ["notify"]), ("done", [])],
)
def test_a_record_brings_the_jobs_of_its_status_and_drops_the_others(saver, status, jobs):
    serve(saver)
    for earlier in ("queued", "paused"):
        store(saver, "t", earlier)
        store(saver, "t", status)
        assert [job for job in ("run", "judge", "notify") if due(saver, job)] == jobs


def test_jobs_come_oldest_first_across_the_graphs_asked_for_whatever_the_clock_says(saver):
    tomorrow = time.time() + 86_400
    for name, at, graph in [("c", tomorrow, "shop"), ("a", 1, "shop"), ("b", 2, "bank")]:
        store(saver, name, "queued", float(at), graph)
    store(saver, "other", "queued", 0.5, "other")
    assert due(saver, "run", ["shop", "bank"]) == ["a", "b", "c"]
    assert (due(saver, "run", ["shop", "bank"], limit=2), due(saver, "run", [])) == (["a", "b"], [])


def test_threads_that_already_wait_get_their_jobs_once_when_their_graph_is_first_served(saver):
    revision = store(saver, "t").revision
    assert due(saver, "notify") == []
    serve(saver)
    assert due(saver, "judge") == due(saver, "notify") == ["t"]
    assert saver.team.postpone("notify", "t", revision, None)
    serve(saver)
    assert (due(saver, "judge"), due(saver, "notify")) == (["t"], [])


def test_a_postponed_job_comes_back_at_its_time_and_a_stale_revision_moves_none(saver):
    serve(saver)
    old, new = store(saver, "t").revision, store(saver, "t").revision
    assert not saver.team.postpone("judge", "t", old, None)
    assert not saver.team.postpone("judge", "missing", new, None)
    assert saver.team.postpone("judge", "t", new, time.time() + 3600)
    assert due(saver, "judge") == []
    assert saver.team.postpone("judge", "t", new, time.time() + 0.02)
    eventually(lambda: due(saver, "judge") == ["t"])


def test_of_workers_who_lease_a_job_at_once_one_gets_it(saver):
    revision = store(saver, "t", "queued").revision
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda _: saver.team.lease("run", "t", revision, 60), range(6))) == 1


def test_new_rules_are_logged_reach_each_claim_and_have_paused_threads_judged_again(saver):
    serve(saver)
    saver.team.postpone("judge", "t", store(saver, "t").revision, None)
    assert saver.team.get_rules() is None
    for text in ("# First", "# Second: é"):
        saver.team.set_rules(text, reviewer="kim", note="Why.")
    entry = saver.list_decisions()[0]
    assert (entry.action, entry.reviewer, entry.note) == ("rules", "kim", "Why.")
    assert (entry.before, entry.after) == ({"rules": "# First"}, {"rules": text})
    session = saver.claim("t")
    session.release()
    assert (session.rules, saver.team.get_rules(), due(saver, "judge")) == (text, text, ["t"])


def test_damaged_rules_stop_every_change_until_they_are_set_again(saver):
    saver.team.set_rules("# Rules", reviewer="kim")
    saver._backend.put_rules(b"damaged", AddLogEntry("", b"x", b"x"))
    with pytest.raises(DamagedDataError, match="rules set"):
        store(saver, "t")
    saver.team.set_rules("# Rules", reviewer="kim")
    assert store(saver, "t") == saver.get_thread("t")


def test_a_run_that_died_is_due_a_notification(saver):
    serve(saver)
    store(saver, "t", "running")
    (row,) = saver.team.due("notify", ["shop"], 10)
    assert (row.status, row.revision) == ("crashed", saver.get_thread("t").revision)
    assert saver.team.lease("notify", "t", row.revision, 60)
    assert due(saver, "notify") == []


def seconds_in(wait, timeout):
    started = time.monotonic()
    wait(timeout)
    return time.monotonic() - started


@pytest.mark.parametrize("kind", servers.STORED)
def test_a_wait_ends_at_a_job_from_elsewhere_even_one_that_came_before_it(kind, tmp_path):
    location = servers.location(kind, tmp_path)
    with open_saver(location, create=True) as saver, open_saver(location, create=False) as other:
        serve(saver)
        saver.team.wait(0.01)
        assert seconds_in(saver.team.wait, 0.1) >= 0.09
        store(other, "t", "queued")
        # Unlike the team's wait, this has no limit of a second.
        assert seconds_in(saver._backend.wait, 90) < 60


def work(location, started):
    saver = (
        RedisSaver(location, lease=4) if "redis:" in location else open_saver(location, create=True)
    )
    with saver.team.serve("doomed", [SHOP]):
        started.set()
        time.sleep(60)


@pytest.mark.parametrize("kind", servers.STORED)
def test_a_killed_worker_is_no_longer_listed(kind, tmp_path):
    location, started = servers.location(kind, tmp_path), processes().Event()
    worker = processes().Process(target=work, args=(location, started), daemon=True)
    worker.start()
    assert started.wait(60)
    with open_saver(location, create=False) as saver:
        assert [each.name for each in saver.team.workers()] == ["doomed"]
        worker.kill()
        eventually(lambda: not saver.team.workers())


def test_a_worker_is_listed_again_after_the_server_restarts():
    server = servers.server("postgres")
    with open_saver(server.new_url(), create=True) as saver, saver.team.serve("w", [SHOP]):

        def is_listed():
            try:
                saver.team.wait(0.1)
            except DisconnectedError:
                return False
            return saver.team.workers()

        saver.team.wait(0.01)
        server.restart()
        eventually(is_listed)


@pytest.mark.parametrize(
    ("status", "was", "outcome"),
    [
        ("queued", "paused", "cancelled"),
        ("queued", "running", "unfinished"),
        ("running", None, "crashed"),
    ],
)
def test_deleting_a_thread_gives_its_last_decision_an_outcome(saver, status, was, outcome):
    queued = was and QueuedRequest({}, "kim", 1.0, was)
    record = store(saver, "t")._replace(status=status, queued=queued, serial=1)
    session = saver.claim("t")
    approval = session.prepare_decision(Decision("t", "approve", "kim", 1.0, "", ""))
    session.commit([approval, session.prepare_thread(record)])
    session.release()
    saver.delete_thread("t")
    assert [each.outcome for each in saver.list_decisions("t")] == [None, outcome]
