"""The workloads by name, with their sizes and targets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import graphs
from benchmarks.runs import (
    Watch,
    after_conversation,
    agent_calls,
    agent_turns,
    chat_turns,
    export_and_import,
    head,
    history_rows,
    importing,
    inbox,
    on_long_thread,
    on_store,
    paused_states,
    review_cycles,
    short_runs,
    snapshots,
    subgraph_questions,
    task_calls,
    whole_run,
)


@dataclass(frozen=True)
class Workload:
    run: Callable[[Any, int, Watch], Any]
    """Returns something to compare between libraries."""
    size: int
    unit: str
    targets: dict[str, float]
    """By peer, how many times as fast Pausepoint should be."""
    rounds: int = 3
    limit: str | None = None
    """The peer that does only the work which no library can avoid."""
    shows_disk: bool = False


ZERO = {"count": 0}
KEYS = ZERO | {f"key{number}": "x" * 40 for number in range(100)}
RECORDS = ZERO | {"key0": [{"id": n, "text": f"{n:0200}", "tags": ["a"]} for n in range(1000)]}
_async_loop = partial(graphs.loop, is_async=True)
_sends = partial(graphs.fan_out, worker=graphs.double)
_async_sends = partial(graphs.fan_out, worker=graphs.as_async(graphs.double))
_texts = partial(graphs.conversation, with_messages=False)
_messages = partial(graphs.conversation, with_messages=True)
NO_MESSAGES: dict[str, Any] = {"messages": []}
NO_RESULTS: dict[str, Any] = {"results": []}


def _steps(run: Any, target: float = 1, **others: float) -> Workload:
    return Workload(run, 2000, "step", {"LangGraph": target, **others})


def _thousand(run: Any, unit: str, target: float = 1, **others: float) -> Workload:
    return Workload(run, 1000, unit, {"LangGraph": target, **others})


def _subgraphs(lib: Any, tasks: int) -> Any:
    return graphs.fan_out(lib, tasks, graphs.looping_subgraph(lib))


def _agent(run: Any, size: int, unit: str, target: float) -> Workload:
    return Workload(run, size, unit, {"create_agent": target}, limit="bare calls")


def _chat(build: Any, length: int, size: int, **targets: float) -> Workload:
    run = whole_run(partial(build, size=size), NO_MESSAGES, "sqlite")
    return Workload(run, length, "message", targets, shows_disk=True)


AGENTS = {
    "agent, one invoke a turn": _agent(agent_turns, 50, "turn", 5),
    "agent, a long chat": _agent(agent_turns, 200, "turn", 8),
    "agent, an approval a turn": _agent(partial(agent_turns, with_approval=True), 50, "turn", 4),
    "agent, one invoke": _agent(agent_calls, 50, "tool call", 4),
    "agent, as a subgraph": _agent(partial(agent_turns, nest=graphs.as_subgraph), 100, "turn", 1),
    "agent, in an entrypoint": _agent(
        partial(agent_turns, nest=graphs.in_entrypoint), 100, "turn", 1
    ),
}

ENGINE = {
    "loop": _steps(whole_run(graphs.loop, ZERO), 25, Burr=2),
    "loop, async": _steps(whole_run(graphs.async_loop, ZERO, is_async=True), 25),
    "loop, async, sync router": _steps(whole_run(_async_loop, ZERO, is_async=True), 25),
    "loop, 300 idle nodes": _steps(whole_run(partial(graphs.loop, idle=300), ZERO), 25),
    "loop, 100 untouched keys": _steps(whole_run(partial(graphs.loop, keys=100), KEYS), 25),
    "loop, SQLite": _steps(whole_run(graphs.loop, ZERO, "sqlite"), 8, Burr=2),
    "loop, SQLite, async": _steps(whole_run(graphs.async_loop, ZERO, "sqlite", is_async=True), 8),
    "loop, SQLite, async, sync router": _steps(
        whole_run(_async_loop, ZERO, "sqlite", is_async=True), 8
    ),
    "loop, SQLite, 1,000 untouched records": Workload(
        whole_run(partial(graphs.loop, keys=1), RECORDS, "sqlite"), 500, "step", {"LangGraph": 8}
    ),
    "loop, SQLite, 300 idle nodes": _steps(
        whole_run(partial(graphs.loop, idle=300), ZERO, "sqlite"), 8
    ),
    "loop, SQLite, 100 untouched keys": _steps(
        whole_run(partial(graphs.loop, keys=100), KEYS, "sqlite"), 8
    ),
    "Sends": _thousand(whole_run(_sends, NO_RESULTS), "task", 10),
    "Sends, async": _thousand(whole_run(_async_sends, NO_RESULTS, is_async=True), "task", 10),
    "Sends, SQLite": _thousand(whole_run(_sends, NO_RESULTS, "sqlite"), "task", 5),
    "Sends, SQLite, async": _thousand(
        whole_run(_async_sends, NO_RESULTS, "sqlite", is_async=True), "task", 5
    ),
    "Sends into looping subgraphs": Workload(
        whole_run(_subgraphs, NO_RESULTS), 100, "subgraph", {"LangGraph": 10}
    ),
    "conversation, SQLite": _chat(_texts, 1000, 500, LangGraph=12, DeltaChannel=5),
    "conversation, SQLite, add_messages": _chat(_messages, 1000, 500, LangGraph=15),
    "shorter conversation, SQLite": _chat(_texts, 700, 420, LangGraph=12),
    "shorter conversation, SQLite, add_messages": _chat(_messages, 700, 420, LangGraph=15),
    "review cycle, SQLite": Workload(review_cycles, 100, "cycle", {"LangGraph": 3}),
    "history rows": _thousand(after_conversation(history_rows), "checkpoint", 20),
    "first 50 paused threads": Workload(inbox, 100_000, "", {"LangGraph": 1000}, rounds=1),
    "import": Workload(importing, 1, "", {"LangGraph": 10}),
    "loop, PostgreSQL": _thousand(whole_run(graphs.loop, ZERO, "postgres"), "step", 2),
    "conversation, PostgreSQL": _thousand(whole_run(_texts, NO_MESSAGES, "postgres"), "message", 5),
}

_STORE_CALLS: dict[str, Callable[[Any, Any, int], Any]] = {
    "put": lambda store, at, number: store.put(at, str(number), {"text": "y" * 200}),
    "get": lambda store, at, number: store.get(at, str(number)).value,
    "search": lambda store, at, _: len(store.search(at)),
    "common match": lambda store, *_: len(store.search(("users",), filter={"kind": 3})),
    "rare text": lambda store, _, n: len(store.search(("users",), filter={"name": f"user {n}"})),
    "rare number": lambda store, _, n: len(store.search(("users",), filter={"id": n})),
    "list_namespaces": lambda store, *_: store.list_namespaces(),
}

# These need only be no slower than LangGraph, and one round shows that.
FEATURES = {
    "loop, pydantic state": _steps(whole_run(partial(graphs.typed_loop, kind="pydantic"), ZERO)),
    "loop, dataclass state": _steps(whole_run(partial(graphs.typed_loop, kind="dataclass"), ZERO)),
    "ring of Commands": _steps(whole_run(graphs.command_ring, ZERO)),
    "three branches and a join": Workload(
        whole_run(graphs.diamonds, ZERO), 2000, "task", {"LangGraph": 1}
    ),
    "three branches and a join, SQLite": Workload(
        whole_run(graphs.diamonds, ZERO, "sqlite"), 2000, "task", {"LangGraph": 1}
    ),
    "subgraphs, SQLite": Workload(
        whole_run(_subgraphs, NO_RESULTS, "sqlite"), 100, "subgraph", {"LangGraph": 1}
    ),
    "chat, one invoke a turn, SQLite": Workload(chat_turns, 100, "turn", {"LangGraph": 1}),
    "ainvoke, sync nodes": _steps(whole_run(graphs.loop, ZERO, is_async=True)),
    "astream, sync nodes": _steps(whole_run(graphs.loop, ZERO, is_async=True, mode="updates")),
    **{
        f"stream {mode}": _steps(whole_run(graphs.writing_loop, ZERO, mode=mode))
        for mode in ("values", "updates", "tasks", "custom")
    },
    **{
        f"stream {mode}, SQLite": _steps(whole_run(graphs.loop, ZERO, "sqlite", mode=mode))
        for mode in ("checkpoints", "debug")
    },
    "stream messages": _thousand(whole_run(_messages, NO_MESSAGES, mode="messages"), "message"),
    "short runs, SQLite": Workload(short_runs, 200, "run", {"LangGraph": 1}),
    "get_state, paused": Workload(paused_states, 200, "thread", {"LangGraph": 1}),
    "get_state, long thread": _thousand(after_conversation(head), ""),
    "get_state, long thread, add_messages": _thousand(after_conversation(head, True), ""),
    "get_state_history": _thousand(after_conversation(snapshots), "checkpoint"),
    "@task calls, SQLite": Workload(task_calls, 200, "call", {"LangGraph": 1}),
    **{
        f"store, {name}": Workload(on_store(call), 100, "call", {"LangGraph": 1})
        for name, call in _STORE_CALLS.items()
    },
}


def _long(act: Callable[[Any, Any, Path], Any]) -> Workload:
    return Workload(on_long_thread(act), 10_000, "step", {}, rounds=1)


# These are timed at two sizes, and beside no peer.
GROWTH = {
    "questions in a subgraph": Workload(subgraph_questions, 40, "answer", {}),
    "fork": _long(lambda graph, config, _: graph.fork(config, "fork")),
    "trim": _long(lambda graph, *_: graph.checkpointer.prune(keep_last=10)),
    "export and import": _long(export_and_import),
}

PARTS = {
    "agents": AGENTS,
    "engine": ENGINE,
    "features": {name: replace(each, rounds=1) for name, each in FEATURES.items()},
    "growth": GROWTH,
}
WORKLOADS = {name: each for part in PARTS.values() for name, each in part.items()}
