"""What only a server can do to a run: vanish, restart, forget, or refuse a password."""

import contextvars
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from pausepoint.engine.checkpoint.threads import Sort, ThreadQuery
from pausepoint.engine.errors import ClaimLostError, StorageError, ThreadBusyError
from pausepoint.storage import DisconnectedError, PostgresSaver, RedisSaver, SqliteSaver, open_saver
from tests import servers
from tests.servers import PASSWORD
from tests.storage.savers import end_leases, eventually, leases, line, processes, text, thread
from tests.test_manual import ROOT, blocks, run


@pytest.fixture(params=["postgres", "redis"])
def server(request):
    return servers.server(request.param)


def connect(url):
    return RedisSaver(url) if url.startswith("redis") else PostgresSaver(url)


def test_viewing_sets_up_nothing(server):
    url = server.new_url()
    with connect(url) as saver:
        assert (saver.list_threads(), saver.get_tuple(thread())) == ([], None)
    with pytest.raises(StorageError, match="no Pausepoint database"):
        open_saver(url, create=False)


def test_a_server_that_goes_down_mid_run_stops_it_and_the_approval_survives(server):
    ran = []

    def pay(state):
        ran.append("pay")
        if len(ran) == 1:
            server.stop()

    with connect(url := server.new_url()) as saver:
        graph = line(saver, ["pay"], pay=pay, ship=lambda state: ran.append("ship"))
        graph.invoke({"value": 1}, thread())
        with pytest.raises(DisconnectedError):
            graph.invoke(None, thread(), reviewer="sam")
        with pytest.raises(DisconnectedError) as caught:
            saver.list_threads()
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
        server.start()
        end_leases(url)
        eventually(lambda: saver.get_thread("t").status == "crashed")
        assert (ran, [each.reviewer for each in saver.list_decisions("t")]) == (["pay"], ["sam"])
        graph.invoke(None, thread())
        assert ran == ["pay", "pay", "ship"]


def test_a_run_whose_thread_was_taken_over_during_a_restart_does_no_more(server):
    url, ran = server.new_url(), []

    def pay(state):
        ran.append("pay")
        if len(ran) == 1:
            server.restart()
            end_leases(url)
            with connect(url) as other:
                contextvars.Context().run(
                    graph.copy({"checkpointer": other}).invoke, None, thread()
                )

    with connect(url) as saver:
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
    RedisSaver(url, lease=4).claim("t")
    held.set()
    time.sleep(60)


def test_a_lease_is_renewed_while_its_process_lives_and_no_longer():
    redis = servers.server("redis")
    url, held, left = redis.new_url(), processes().Event(), []

    def was_renewed_twice():
        left.append(redis.send("PTTL", lease, url=url))
        return sum(later > earlier for earlier, later in pairwise(left)) >= 2

    holder = processes().Process(target=hold, args=(url, held), daemon=True)
    holder.start()
    assert held.wait(30)
    (lease,) = leases(url)
    with RedisSaver(url) as saver:
        eventually(was_renewed_twice)
        with pytest.raises(ThreadBusyError):
            saver.claim("t")
        holder.kill()
        holder.join()
        eventually(lambda: not leases(url))
        assert max(left) <= 4000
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
        with connect(url) as saver:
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


def schemas(url):
    found = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename LIKE 'pausepoint%'"
    return servers.server("postgres").sql(found, url)


def new_database(options=""):
    postgres = servers.server("postgres")
    name = f"test{next(postgres.numbers)}"
    postgres.sql(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
    return postgres.url.removesuffix("postgres") + name


def configured_pool(url):
    def configure(connection):
        assert connection.execute("SELECT 1 AS one").fetchone() == {"one": 1}
        connection.execute("SET search_path = tenant")

    return ConnectionPool(url, kwargs={"row_factory": dict_row}, configure=configure, open=False)


def configured_async_pool(url):
    async def configure(connection):
        await connection.execute("SET search_path = tenant")

    return AsyncConnectionPool(url, configure=configure, open=False)


def pool_with_a_class(url):
    class Tenant(psycopg.Connection):
        @classmethod
        def connect(cls, conninfo, **options):
            return super().connect(conninfo, **options, options="-csearch_path=tenant")

    return ConnectionPool(url, connection_class=Tenant, open=False)


def configured_connection(url):
    connection = psycopg.connect(url, row_factory=dict_row)
    connection.execute("SET search_path = tenant")
    return connection


@pytest.fixture(scope="module")
def tenants_database():
    return new_database()


@pytest.mark.parametrize(
    "given", [configured_pool, configured_async_pool, pool_with_a_class, configured_connection]
)
def test_tables_land_in_the_schema_that_the_users_pool_or_connection_sets(given, tenants_database):
    url = tenants_database
    servers.server("postgres").sql(
        "DROP SCHEMA IF EXISTS tenant CASCADE; CREATE SCHEMA tenant", url
    )
    with PostgresSaver(theirs := given(url)) as saver:
        line(saver, a=lambda state: None).invoke({"value": 1}, thread())
        assert (saver.count_threads(), schemas(url)) == ({"done": 1}, [("tenant",)])
    if given is configured_connection:
        theirs.close()


def test_a_database_that_cannot_hold_all_text_is_refused_before_anything_runs():
    url, ran = new_database("ENCODING 'LATIN1'"), []
    with PostgresSaver(url) as saver, pytest.raises(StorageError, match="encoded in LATIN1"):
        line(saver, a=ran.append).invoke({"value": 1}, thread())
    assert (ran, schemas(url)) == ([], [])


def test_a_database_without_an_encoding_holds_all_text():
    with PostgresSaver(new_database("ENCODING 'SQL_ASCII'")) as saver:
        line(saver, ["a"], a=print).invoke({"value": "日本"}, thread("😀"))
        assert [row.thread_id for row in saver.list_threads(ThreadQuery(text="日本"))] == ["😀"]


def test_a_full_lock_table_refuses_a_new_claim_and_leaves_the_others():
    url = servers.server("postgres").new_url()
    fill = "SELECT pg_advisory_lock(n) FROM generate_series(1, 1000000) AS n"

    def with_a_full_table(state):
        with psycopg.connect(url, autocommit=True) as hog:
            with pytest.raises(psycopg.errors.OutOfMemory):
                hog.execute(fill)
            with pytest.raises(StorageError, match="max_locks_per_transaction"):
                saver.claim("other")
            hog.execute("SELECT pg_advisory_unlock_all()")  # Closing does not wait for this.
        return {"value": 2}

    with PostgresSaver(url) as saver:
        assert line(saver, a=with_a_full_table).invoke({"value": 1}, thread())["value"] == 2


def test_a_transaction_pooler_is_named_as_the_cause_and_a_session_pooler_works():
    ran, bouncer = [], servers.server("pgbouncer")
    with PostgresSaver(f"{bouncer.url}/by_session") as saver:
        line(saver, ["a"], a=ran.append).invoke({"value": 1}, thread())
    with PostgresSaver(f"{bouncer.url}/by_transaction") as saver:
        assert [saver.count_threads() for _ in range(8)] == [{"paused": 1}] * 8
        with pytest.raises(StorageError, match="pooler in transaction mode"):
            line(saver, ["a"], a=ran.append).invoke(None, thread())
    assert ran == []


def test_a_libpq_connection_string_names_a_server_and_never_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = make_conninfo("", **conninfo_to_dict(servers.server("postgres").new_url()))
    with open_saver(words, create=True) as saver:
        assert isinstance(saver, PostgresSaver) and PASSWORD not in saver.location
    for opening in (SqliteSaver, lambda text: open_saver(f"{text} colour=red", create=True)):
        with pytest.raises(StorageError) as caught:
            opening(words)
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options", ["", "max_connections=3", "decode_responses=True&protocol=3&retry_on_timeout=True"]
)
def test_more_runs_at_once_than_a_redis_pool_holds_share_a_saver_whatever_its_url_asks(options):
    redis = servers.server("redis")
    together = threading.Barrier(120, lambda: redis.send("CLIENT", "PAUSE", 100))
    with RedisSaver(f"{redis.new_url()}?{options}") as saver, ThreadPoolExecutor(120) as pool:
        graph = line(saver, a=lambda state: {"value": together.wait(60)})
        list(pool.map(lambda n: graph.invoke({"value": n}, thread(str(n))), range(120)))
        assert saver.count_threads() == {"done": 120}


@pytest.mark.parametrize(
    ("option", "message"), [("colour=red", "unknown option, 'colour'"), ("db=x", "cannot be read")]
)
def test_a_wrong_option_in_a_redis_url_is_named(option, message):
    with pytest.raises(StorageError, match=message):
        RedisSaver(f"{servers.server('redis').url}?{option}")


def test_a_redis_user_who_may_only_read_can_browse_and_runs_nothing():
    redis, ran = servers.server("redis"), []
    url = redis.new_url()
    redis.send("ACL", "SETUSER", "viewer", "on", f">{PASSWORD}", "~*", "+@read", "+@connection")
    with RedisSaver(url) as saver, RedisSaver(url.replace("//:", "//viewer:")) as viewer:
        line(saver, ["a"], a=ran.append).invoke({"value": 1, "log": [text(0)]}, thread())
        query = ThreadQuery(node="a", sort=Sort("value"))
        assert viewer.list_threads(query) == saver.list_threads() != []
        assert list(viewer.list(thread())) == list(saver.list(thread()))
        assert (viewer.change_token(), viewer.team.workers()) == (saver.change_token(), [])
        with pytest.raises(StorageError, match="no permissions"):
            line(viewer, ["a"], a=ran.append).invoke(None, thread())
    assert ran == []


def test_the_log_has_the_account_that_the_server_knows(server):
    with open_saver(server.new_url(), create=True) as saver:
        saver.team.set_rules("", reviewer="someone else")
        account = "default" if isinstance(saver, RedisSaver) else "reviewer"
        assert saver.list_decisions()[0].account == account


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
    page = ROOT / "docs" / "databases.md"
    (worker,), (reviewer,) = blocks(page, "py"), blocks(page, "sh")
    url, console = server.new_url(), reviewer.splitlines()[-1]
    (tmp_path / "worker.py").write_text(worker, "utf-8")
    script = f"export PAUSEPOINT_DB='{url}' && python worker.py && {console} resume article-1"
    done = run(["bash", "-c", script], tmp_path)
    assert done.returncode == 0, done.stderr
    with open_saver(url, create=False) as saver:
        assert "8%" in saver.get(thread("article-1"))["channel_values"]["published"]
