"""What only a server can do to a run: vanish, restart, forget, or refuse a password."""

import contextvars
import subprocess
import sys
import time
import traceback

import psycopg
import pytest
from psycopg_pool import ConnectionPool

from pausepoint.engine.errors import ClaimLostError, StorageError, ThreadBusyError
from pausepoint.storage import DisconnectedError, PostgresSaver, RedisSaver, open_saver
from tests import servers
from tests.servers import PASSWORD
from tests.storage.savers import eventually, line, processes, thread
from tests.test_manual import ROOT, blocks, run


@pytest.fixture(params=["postgres", "redis"])
def server(request):
    return servers.server(request.param)


def short_lease(url):
    return RedisSaver(url, lease=0.5) if url.startswith("redis") else PostgresSaver(url)


def test_viewing_sets_up_nothing(server):
    url = server.new_url()
    with short_lease(url) as saver:
        assert (saver.list_threads(), saver.get_tuple(thread())) == ([], None)
    with pytest.raises(StorageError, match="no Pausepoint database"):
        open_saver(url, create=False)


def test_a_server_that_goes_down_mid_run_stops_it_and_the_approval_survives(server):
    ran = []

    def pay(state):
        ran.append("pay")
        if len(ran) == 1:
            server.stop()

    with short_lease(server.new_url()) as saver:
        graph = line(saver, ["pay"], pay=pay, ship=lambda state: ran.append("ship"))
        graph.invoke({"value": 1}, thread())
        with pytest.raises(DisconnectedError):
            graph.invoke(None, thread(), reviewer="sam")
        with pytest.raises(DisconnectedError) as caught:
            saver.list_threads()
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
        server.start()
        eventually(lambda: saver.get_thread("t").status == "crashed")
        assert (ran, [each.reviewer for each in saver.list_decisions("t")]) == (["pay"], ["sam"])
        graph.invoke(None, thread())
        assert ran == ["pay", "pay", "ship"]


def test_a_run_whose_thread_was_taken_over_during_a_restart_does_no_more(server):
    url, ran = server.new_url(), []

    def pay(state):
        ran.append("pay")
        if len(ran) == 1:
            server.stop()
            time.sleep(0.6)
            server.start()
            with short_lease(url) as other:
                contextvars.Context().run(
                    graph.copy({"checkpointer": other}).invoke, None, thread()
                )

    with short_lease(url) as saver:
        graph = line(saver, pay=pay, ship=lambda state: ran.append("ship"))
        graph.invoke({"value": 1}, thread(), interrupt_before=["pay"])
        with pytest.raises((ClaimLostError, DisconnectedError)):
            graph.invoke(None, thread())
        assert (ran, saver.get_thread("t").status) == (["pay", "pay", "ship"], "done")


def test_a_run_that_lost_only_its_claims_connection_stores_nothing_more():
    postgres, ran = servers.server("postgres"), []

    def cut(state):
        postgres.sql(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'"
        )

    with PostgresSaver(postgres.new_url()) as saver:
        with pytest.raises(ClaimLostError):
            line(saver, cut=cut, after=ran.append).invoke({"value": 1}, thread())
        assert (ran, saver.get_thread("t").status) == ([], "crashed")
        assert line(saver, cut=lambda s: None).invoke(None, thread())["value"] == 1


def hold(url, held):
    RedisSaver(url, lease=0.6).claim("t")
    held.set()
    time.sleep(60)


def test_a_lease_is_renewed_while_its_process_lives_and_no_longer():
    url, held = servers.server("redis").new_url(), processes().Event()
    holder = processes().Process(target=hold, args=(url, held), daemon=True)
    holder.start()
    assert held.wait(30)
    with RedisSaver(url) as saver:
        time.sleep(0.9)
        with pytest.raises(ThreadBusyError):
            saver.claim("t")
        holder.kill()
        holder.join()
        time.sleep(0.7)
        saver.claim("t").release()


def test_a_redis_that_forgot_a_commit_takes_no_later_one():
    redis, ran = servers.server("redis"), []
    url = redis.new_url()

    def forget(state):
        redis.send("HINCRBY", "pausepoint:thread:t", "commits", -1, url=url)

    with RedisSaver(url) as saver, pytest.raises(ClaimLostError):
        line(saver, forget=forget, after=ran.append).invoke({"value": 1}, thread())
    assert ran == []


def test_a_newer_format_is_refused_by_name(server):
    url = server.new_url()
    open_saver(url, create=True).close()
    if url.startswith("redis"):
        server.send("SET", "pausepoint:format", 7, url=url)
    else:
        server.sql("UPDATE pausepoint_format SET version = 7", url)
    with pytest.raises(StorageError, match="format version 7"):
        open_saver(url, create=True)


@pytest.mark.parametrize(
    "password", ["wrong-s3cret", "a@s3cret", "s3cret/s3cret", "s3cret#a", "%zzs3cret", "[s3cret"]
)
def test_a_password_reaches_no_error_or_log(server, password, caplog):
    with pytest.raises(StorageError) as caught:
        open_saver(server.url.replace(PASSWORD, password), create=True)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_location_is_safe_to_show(server):
    as_option = server.url.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}"
    for url in (server.url, as_option):
        with short_lease(url) as saver:
            assert f"127.0.0.1:{server.port}" in saver.location
            assert PASSWORD not in saver.location + repr(saver)


def test_a_psycopg_connection_or_pool_names_the_database():
    url = servers.server("postgres").new_url()
    with psycopg.connect(url) as connection, PostgresSaver(connection) as saver:
        saver.setup()
        line(saver, a=lambda state: None).invoke({"value": 1}, thread())
    pool = ConnectionPool(url, kwargs={"autocommit": True, "prepare_threshold": 0}, open=False)
    with PostgresSaver(pool) as saver:
        assert saver.count_threads() == {"done": 1}


def test_an_unknown_kind_of_url_is_named_without_its_password():
    with pytest.raises(StorageError, match="no saver for mysql://") as caught:
        open_saver(f"mysql://sam:{PASSWORD}@127.0.0.1/runs", create=True)
    assert PASSWORD not in str(caught.value)


def test_drivers_load_only_when_used_and_a_missing_one_names_its_extra():
    script = """
import sys, pausepoint.storage
assert not {"psycopg", "redis", "asyncio"} & set(sys.modules)
sys.modules["psycopg"] = None
from pausepoint.storage import PostgresSaver
"""
    failed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install '.[postgres]'" in failed.stderr


def test_the_manuals_worker_leaves_a_pause_that_its_reviewer_approves(server, tmp_path):
    page = ROOT / "docs" / "teams.md"
    (worker,), (reviewer,) = blocks(page, "py"), blocks(page, "sh")
    url, console = server.new_url(), reviewer.splitlines()[-1]
    (tmp_path / "worker.py").write_text(worker, "utf-8")
    script = f"export PAUSEPOINT_DB='{url}' && python worker.py && {console} resume article-1"
    done = run(["bash", "-c", script], tmp_path)
    assert done.returncode == 0, done.stderr
    with open_saver(url, create=False) as saver:
        assert "8%" in saver.get(thread("article-1"))["channel_values"]["published"]
