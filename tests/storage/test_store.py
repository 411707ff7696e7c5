import asyncio
import random
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum

import pytest
from langgraph.store.memory import InMemoryStore as PeerStore
from pydantic import BaseModel

from pausepoint.engine.errors import UnstorableValueError, UnsupportedFeatureError
from pausepoint.engine.store import (
    BaseStore,
    GetOp,
    InMemoryStore,
    InvalidNamespaceError,
    Item,
    PutOp,
)
from pausepoint.storage import InMemorySaver
from pausepoint.storage.store import SqliteStore, store_of
from tests import servers
from tests.storage.savers import new_saver


@pytest.fixture(params=["memory", *servers.STORED])
def store(request, tmp_path):
    if request.param == "memory":
        yield InMemoryStore()
    else:
        with new_saver(request.param, tmp_path) as saver:
            yield store_of(saver)


def found(items):
    return sorted((item.namespace, item.key, repr(item.value)) for item in items)


def test_a_store_in_memory_that_is_kept_in_another_has_its_own_items_until_they_are_deleted():
    store, lasting = InMemoryStore(), store_of(InMemorySaver())
    store.put(("a", "b"), "seed", {"n": 1, "cannot be stored": print})
    store.keep_in(lasting)
    asyncio.run(store.aput(("c",), "stored", {"n": 2}))
    assert [item.key for item in lasting.search(())] == ["stored"]
    assert store.get(("a", "b"), "seed").value["n"] == 1
    assert [item.key for item in store.search((), filter={"n": 1})] == ["seed"]
    assert store.list_namespaces() == [("a", "b"), ("c",)]
    store.delete(("a", "b"), "seed")
    assert [item.key for item in store.search(())] == ["stored"]


def test_random_operations_give_langgraphs_results(store):
    numbers, peer = random.Random(5), PeerStore()
    filters = [None, {"n": 1}, {"n": {"$gte": 1, "$ne": 2}}, {"tag": {"kind": "b"}}, {"no": None}]

    def path(labels, least):
        return tuple(numbers.choices(labels, k=numbers.randint(least, 3)))

    for _ in range(80):
        namespace, key = path(["a", "ab", "é"], 1), numbers.choice("xy")
        value = {"n": numbers.randrange(4), "tag": {"kind": numbers.choice("ab"), "more": [1]}}
        for each in (store, peer):
            each.put(namespace, key, value) if value["n"] else each.delete(namespace, key)
        prefix, wanted = path(["a", "ab", "é"], 0), numbers.choice(filters)
        ours, theirs = (each.search(prefix, filter=wanted, limit=99) for each in (store, peer))
        assert found(ours) == found(theirs)
        options = {"prefix": path(["a", "*"], 0), "suffix": path(["é", "*"], 0)[:1]}
        options |= {"max_depth": numbers.choice([None, 1, 2]), "offset": numbers.randrange(2)}
        ours, theirs = (each.list_namespaces(**options) for each in (store, peer))
        # LangGraph also lists a namespace whose items are all deleted.
        assert ours == theirs or options["offset"] or set(ours) < set(theirs)


def test_pages_of_a_filtered_search_add_up(store):
    for number in range(40):
        store.put(("n",), number, {"even": number % 2 == 0})
    pages = [store.search(("n",), filter={"even": True}, limit=7, offset=at) for at in (0, 7, 14)]
    assert sorted(int(item.key) for page in pages for item in page) == list(range(0, 40, 2))


class Plan(StrEnum):
    PRO = "prö"


def test_a_filter_on_text_finds_whatever_equals_it(store):
    plans = {"text": "prö", "enum": Plan.PRO, "longer": "pröf", "odd": "\ud800", "number": 1}
    for key, plan in plans.items():
        store.put(("u",), key, {"plan": plan, "note": "prö"})

    def keys(wanted):
        return sorted(item.key for item in store.search(("u",), filter={"plan": wanted}))

    assert (keys("prö"), keys("\ud800"), keys("")) == (["enum", "text"], ["odd"], [])


def test_a_filter_finds_text_inside_a_dict_or_by_an_operator(store):
    for name in ("al", "bo"):
        store.put(("u",), name, {"user": {"name": name}})
    filters = ["al", {"$eq": "al"}, {"$ne": "bo"}, {"$lt": "b"}]
    for wanted in filters:
        (item,) = store.search(("u",), filter={"user": {"name": wanted}})
        assert item.key == "al"


def test_a_filter_on_a_number_finds_whatever_equals_it(store):
    held = [0, -0.0, False, 1, 1.0, True, Decimal(1), 1.5, 300, 300.0, -7, 2**53 + 1, 2**70, "1"]
    values = [{"n": each, **more} for each in held for more in ({}, {"m": Decimal(2)}, {5: 5})]
    for key, value in enumerate(values):
        store.put(("u",), key, value)
    for wanted in [*held, float("nan"), float("inf")]:
        keys = {int(item.key) for item in store.search(("u",), filter={"n": wanted}, limit=99)}
        assert keys == {key for key, value in enumerate(values) if value["n"] == wanted}


class Profile(BaseModel):
    name: str


def test_a_model_is_stored_as_its_fields(store):
    store.put(("u",), "k", Profile(name="Al"))
    assert store.get(("u",), "k").value == {"name": "Al"}
    with pytest.raises(ValueError, match="is a dict"):
        store.put(("u",), "k", "text")


def test_a_search_misses_no_item_while_others_are_deleted(store):
    class Seven:
        """Someone deletes an item whenever the search has looked at one."""

        def __eq__(self, value):
            if value != 7:
                store.delete(("n",), value)
            return value == 7

    for number in range(200):
        store.put(("n",), number, {"n": 7 if number == 100 else 1000 + number})
        store.put(("n",), 1000 + number, {"n": 1000 + number})
    assert [item.key for item in store.search(("n",), filter={"n": Seven()}, limit=1)] == ["100"]


def test_an_item_that_is_replaced_keeps_its_first_time(store):
    async def twice():
        await store.aput(("u",), "k", {"owed": Decimal("1.10")})
        first = await store.aget(("u",), "k")
        await store.aput(("u",), "k", {"owed": Decimal("2.20")})
        return first, await store.aget(("u",), "k")

    first, second = asyncio.run(twice())
    assert second.value == {"owed": Decimal("2.20")}
    assert first.created_at == second.created_at <= second.updated_at


def test_a_batch_with_a_bad_write_stores_none_of_them(store):
    with pytest.raises(InvalidNamespaceError, match="no period"):
        store.batch([PutOp(("u",), "k", {}), PutOp(("a.b",), "k", {})])
    assert store.batch([GetOp(("u",), "k")]) == [None]


def test_the_last_write_of_an_item_in_a_batch_stands(store):
    puts = [PutOp(("u",), str(number % 250), {"n": number}) for number in range(500)]
    store.batch([*puts, PutOp(("u",), "0", None)])
    assert sorted(item.value["n"] for item in store.search((), limit=999)) == [*range(251, 500)]


def test_a_vector_index_is_refused(store, path):
    for ask in (
        lambda: store.put(("u",), "k", {"text": "x"}, index=["text"]),
        lambda: InMemoryStore(index={"dims": 3}),
        lambda: SqliteStore(path, index={"dims": 3}),
    ):
        with pytest.raises(UnsupportedFeatureError, match="no vector index"):
            ask()


def test_items_outlast_the_store_and_reading_creates_nothing(path):
    with SqliteStore.from_conn_string(str(path)) as store:
        assert store.search(()) == [] and not path.exists()
        store.put(("users", "7"), "tone", {"text": "short"})
        with pytest.raises(UnstorableValueError):
            store.batch([PutOp(("users", "7"), "tone", {"text": each}) for each in (1, object())])
    with SqliteStore(path) as store:
        assert store.get(("users", "7"), "tone").value == {"text": "short"}


def test_times_are_compared_and_what_a_search_cannot_do_is_refused(store):
    for day in (1, 9):
        store.put(("due",), str(day), {"at": datetime(2027, 1, day, tzinfo=UTC)})
    late = store.search(("due",), filter={"at": {"$gt": datetime(2027, 1, 5, tzinfo=UTC)}})
    assert late == [store.get(("due",), "9")] == [Item(**store.get(("due",), "9").dict())]
    with pytest.raises(ValueError, match=r"no operator '\$or'"):
        store.search(("due",), filter={"$or": [{"at": 1}]})
    with pytest.raises(ValueError, match="negative"):
        store.search(("due",), limit=-1)


def test_a_store_of_ones_own_gets_checked_operations_with_its_ttl_defaults():
    class Own(BaseStore):
        def batch(self, ops):
            return list(ops)

    own = Own()
    with pytest.raises(InvalidNamespaceError):
        own.put(("users", None), "k", {})
    with pytest.raises(UnsupportedFeatureError, match="do not expire"):
        own.put(("users",), "k", {}, ttl=5)
    own.supports_ttl, own.ttl_config = True, {"default_ttl": 60, "refresh_on_read": False}
    ttls = [own.put(("users",), "k", {}, **given).ttl for given in ({}, {"ttl": 5}, {"ttl": None})]
    assert ttls == [60, 5, None]
    assert own.get(("users",), "k").refresh_ttl is False
