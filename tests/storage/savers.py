"""The savers under test, and graphs to run on them."""

import multiprocessing
import operator
import random
import time
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pausepoint.engine import START, StateGraph
from pausepoint.storage import BaseCheckpointSaver, CheckpointTuple, InMemorySaver, open_saver
from tests import servers

BUILT_IN = ["memory", *servers.STORED]


class FourMethodSaver(BaseCheckpointSaver):
    """Keeps the very objects that it is given, and appends repeated writes."""

    def __init__(self):
        self.checkpoints, self.writes = {}, {}

    def name(self, config):
        named = config["configurable"]
        return named["thread_id"], named.get("checkpoint_ns", ""), named.get("checkpoint_id")

    def put(self, config, checkpoint, metadata, new_versions):
        thread_id, ns, parent_id = self.name(config)
        named = {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint["id"]}
        own = {"configurable": named}
        saved = CheckpointTuple(own, checkpoint, metadata, config if parent_id else None)
        self.checkpoints[self.name(own)] = saved
        return own

    def put_writes(self, config, writes, task_id, task_path=""):
        stored = self.writes.setdefault(self.name(config), [])
        stored += [(task_id, channel, value) for channel, value in writes]

    def get_tuple(self, config):
        return next(
            self.list({"configurable": {"checkpoint_ns": "", **config["configurable"]}}), None
        )

    def list(self, config, *, filter=None, before=None, limit=None):
        wanted = config["configurable"] if config else {}
        found = [
            saved._replace(pending_writes=[*self.writes.get(name, ())])
            for name, saved in self.checkpoints.copy().items()
            if all(wanted.get(k, v) == v for k, v in saved.config["configurable"].items())
            and (not before or saved.id < self.name(before)[2])
            and (filter or {}).items() <= saved.metadata.items()
        ]
        return iter(sorted(found, key=lambda saved: saved.id, reverse=True)[:limit])


class SerialisingSaver(FourMethodSaver):
    """Stores through `serde`, and ignores a repeated write."""

    def copy(self, value):
        return self.serde.loads_typed(self.serde.dumps_typed(value))

    def put(self, config, checkpoint, metadata, new_versions):
        return super().put(config, self.copy(checkpoint), self.copy(metadata), new_versions)

    def put_writes(self, config, writes, task_id, task_path=""):
        if all(task != task_id for task, _, _ in self.writes.get(self.name(config), ())):
            super().put_writes(config, self.copy(writes), task_id)


def new_saver(kind, tmp_path):
    simple = {"memory": InMemorySaver, "four": FourMethodSaver, "serialising": SerialisingSaver}
    if kind in simple:
        return simple[kind]()
    return open_saver(servers.location(kind, tmp_path), create=True)


class State(TypedDict, total=False):
    value: Any
    log: Annotated[list, operator.add]


def thread(name="t", **config):
    return {"configurable": {"thread_id": name}, "recursion_limit": 100_000, **config}


def line(saver, before=(), schema=State, **nodes):
    builder = StateGraph(schema)
    for previous, (name, node) in zip([START, *nodes], nodes.items(), strict=False):
        builder.add_node(name, node)
        builder.add_edge(previous, name)
    return builder.compile(checkpointer=saver, interrupt_before=list(before))


def loop(saver, steps, node, schema=State, **options):
    """Runs `node(state, number)` for the numbers below `steps`."""
    numbers = iter(range(10**9))
    last = [0]

    def step(state):
        last[0] = next(numbers)
        return node(state, last[0])

    builder = StateGraph(schema)
    builder.add_node("step", step)
    builder.add_edge(START, "step")
    builder.add_conditional_edges("step", lambda _: "step" if (last[0] + 1) % steps else "__end__")
    return builder.compile(checkpointer=saver, **options)


def text(seed, size=500):
    return random.Random(seed).randbytes(size // 2).hex()


def have_accidents(location):
    """What a backup or a clean-up in the same process does to a SQLite database's files."""
    if "://" not in location:
        for side in ("", "-wal", "-shm"):
            with open(f"{location}{side}", "rb") as file:
                file.read(1)
        Path(f"{location}-claims").unlink(missing_ok=True)


def leases(url):
    return servers.server("redis").send("KEYS", "pausepoint:lease:*", url=url)


def end_leases(location):
    """Spares waiting for a dead holder's lease on Redis to run out."""
    if location.startswith("redis:"):
        for lease in leases(location):
            servers.server("redis").send("DEL", lease, url=location)


def processes():
    """Starts processes quickly, without forking this one and its threads."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["pausepoint.storage.conformance", "psycopg_pool", "redis", "tests.storage.formats.make"]
    )
    return context


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
