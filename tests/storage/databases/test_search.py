"""Each database's index gives what a scan of all threads gives."""

import math
import random
import time
from itertools import product

import pytest

from pausepoint.engine.checkpoint.threads import FieldTest, Sort, ThreadQuery
from pausepoint.engine.proposals.filters import matches, parse_filter, sort_key
from pausepoint.storage.threads import inbox_row
from tests import servers
from tests.scale import scale
from tests.storage.databases.threads import proposal, store

VALUES = [
    *(0, -0.0, 1, 1.0, -1, 2.5, -2.5, 1000, 1e-300, -1e300, math.inf, -math.inf, True, False),
    *(2**53, 2**53 + 1, -(2**53) - 1, 2**62 + 1, 2**62 - 1, float(2**62)),
    *("", "1", "a", "ab", "a b", "B", "é", "😀", "%", "a\x01", "2027-01-02"),
]
NAMES = ["amount", "amount.total", "to", "state.amount", "state.to"]
HOUR = 3600


def found(saver, text):
    return [row.thread_id for row in saver.list_threads(parse_filter(text))]


def some_threads(saver, noise):
    def fields():
        return {name: noise.choice(VALUES) for name in noise.sample(NAMES[:3], noise.randrange(4))}

    def while_ago():
        """No age comes so near a query's limit that it passes it during the test."""
        return noise.randrange(0, HOUR, 900) + noise.uniform(0, 100)

    for number in range(70):
        status = noise.choice(["paused"] * 5 + ["queued", "failed", "done"])
        at, calls = time.time() - while_ago(), [fields() for _ in range(number % 3)]
        since, tool = at - while_ago(), noise.choice(["refund", "shell"])
        proposed = proposal(*calls, state=fields(), since=since, tool=tool) if number % 7 else None
        graph = noise.choice(["shop", "shop", "bank", None])
        if number % 5 == 0:  # What it held before must leave no trace.
            store(saver, f"t{number}", proposal=proposal(fields(), state=fields()))
        yield store(saver, f"t{number}", status, at, graph, proposal=proposed)


def some_query(noise):
    def maybe(*choices):
        return noise.choice(choices) if noise.random() < 0.2 else None

    operators = ["=", "!=", "<", "<=", ">", ">="]
    tests = [FieldTest(*map(noise.choice, (NAMES, operators, VALUES))) for _ in range(2)]
    sorts = [None, *(Sort(name, down) for name in [*NAMES, "age"] for down in (False, True))]
    return ThreadQuery(
        statuses=maybe(("paused",), ("done", "queued")) or (),
        graph=maybe("shop", "bank", "none"),
        node=maybe("pay", "tools", "pa"),
        text=maybe("T1", ("É", "t"), "shell", "2.5"),
        tool=maybe("shell", "shel"),
        fields=tuple(tests[: noise.choice([0, 0, 1, 1, 2])]),
        older_than=maybe(HOUR / 2, HOUR),
        newer_than=maybe(HOUR / 2, 2 * HOUR),
        sort=noise.choice(sorts),
    )


@pytest.mark.soak
@pytest.mark.parametrize(
    ("saver", "few"), [*product(servers.STORED, [1, 4000]), ("redis", 100)], indirect=["saver"]
)
def test_pages_and_counts_agree_with_a_scan_whichever_way_they_are_found(saver, monkeypatch, few):
    monkeypatch.setattr("pausepoint.storage.sql.tables._FEW", few)
    monkeypatch.setattr("pausepoint.storage.redis.search._FEW", few)
    monkeypatch.setattr("pausepoint.storage.redis.client.Client.may_run_scripts", few > 1)
    noise = random.Random(few)
    threads = {each.thread_id: each for each in some_threads(saver, noise)}

    def rank(name):
        # Threads with equal values may come in any order.
        key = sort_key(query, inbox_row(threads[name]), threads[name].proposal)
        return key[:2]

    for query in [some_query(noise) for _ in range(scale(35, 1000))]:
        wanted = [
            n for n, each in threads.items() if matches(query, inbox_row(each), each.proposal)
        ]
        names = [row.thread_id for row in saver.list_threads(query)]
        assert sorted(names) == sorted(wanted), query
        assert [*map(rank, names)] == sorted(map(rank, wanted)), query
        assert sum(saver.count_threads(query).values()) == len(wanted), query
        offset = noise.randrange(len(names) + 1)
        page = saver.list_threads(query, limit=5, offset=offset)
        assert [row.thread_id for row in page] == names[offset:][:5], query


def test_a_thread_that_moves_on_or_is_deleted_leaves_the_index(saver):
    for name in ("done", "deleted", "waits"):
        store(saver, name, proposal=proposal({"amount": 5}))
    store(saver, "done", "done")
    saver.delete_thread("deleted")
    assert found(saver, "amount=5") == ["waits"]
    assert saver.count_threads(parse_filter("amount=5")) == {"paused": 1}


def test_a_row_has_its_headline(saver):
    stored = store(saver, "t", proposal=proposal({"amount": 5}, {"amount": 7}, since=3.0))
    assert saver.list_threads()[0].headline == stored.proposal.headline


def test_odd_names_and_values_neither_fail_a_pause_nor_match_others(saver):
    odd = {"a\0\ud800": "x\0\ud800", "a\x1f1": "b", "long": "😀" * 3000, "nan": math.nan}
    store(saver, "t", proposal=proposal(odd))

    def count(*test):
        return sum(saver.count_threads(ThreadQuery(fields=(FieldTest(*test),))).values())

    assert (count("a\0\ud800", "=", "x\0\ud800"), count("a\x1f1", "=", "b")) == (1, 1)
    assert (count("a", ">=", ""), count("nan", "!=", 1)) == (0, 0)
