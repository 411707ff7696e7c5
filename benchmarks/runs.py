"""What the workloads do. Each takes a library and a size, and times its own main part."""

from __future__ import annotations

import asyncio
import multiprocessing
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from time import perf_counter
from typing import Any
from uuid import uuid4

from benchmarks import graphs
from benchmarks.peers import Burr, Pausepoint, Peer


class Watch:
    seconds = 0.0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        started = perf_counter()
        yield
        self.seconds = perf_counter() - started


def new_thread() -> dict[str, Any]:
    return {"configurable": {"thread_id": uuid4().hex}, "recursion_limit": 10**6}


def whole_run(
    build: Callable[[Any, int], Any],
    given: dict[str, Any],
    saver: str | None = None,
    is_async: bool = False,
    mode: str | None = None,
) -> Callable[[Any, int, Watch], Any]:
    """Time one `invoke`, or with a `mode` one `stream`."""
    options = {"durability": "sync"} if saver == "postgres" else {}

    def run(lib: Any, size: int, watch: Watch) -> Any:
        if isinstance(lib, Burr):
            return _burr_loop(lib, size, watch, bool(saver))
        if is_async:
            return asyncio.run(on_loop(lib, size, watch))
        with lib.saver(saver) if saver else nullcontext() as opened:
            graph = build(lib, size).compile(opened)
            with watch():
                if mode:
                    return sum(1 for _ in graph.stream(given, new_thread(), stream_mode=mode))
                result = graph.invoke(given, new_thread(), **options)
        return [getattr(each, "content", each) for each in result.get("messages", ())] or result

    async def on_loop(lib: Any, size: int, watch: Watch) -> Any:
        async with lib.async_saver() if saver else nullcontext() as opened:
            graph = build(lib, size).compile(opened)
            with watch():
                if mode:
                    return len(
                        [1 async for _ in graph.astream(given, new_thread(), stream_mode=mode)]
                    )
                return await graph.ainvoke(given, new_thread())

    return run


def _burr_loop(lib: Any, steps: int, watch: Watch, is_stored: bool) -> Any:
    from burr.core.persistence import SQLitePersister

    @lib.action(reads=["count"], writes=["count"])
    def step(state: Any) -> Any:
        return state.update(count=state["count"] + 1)

    goes_on = lib.Condition.lmda(lambda state: state["count"] < steps, ["count"])
    builder = (
        lib.ApplicationBuilder()
        .with_actions(step=step, done=lib.Result("count"))
        .with_transitions(("step", "step", goes_on), ("step", "done", lib.default))
        .with_state(count=0)
        .with_entrypoint("step")
    )
    if is_stored:
        persister = SQLitePersister(str(lib.file))
        persister.connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
        persister.initialize()
        builder = builder.with_state_persister(persister)
    application = builder.build()
    with watch():
        return application.run(halt_after=["done"])[1]


def review_cycles(lib: Any, count: int, watch: Watch) -> Any:
    with lib.saver("sqlite default") as saver:
        graph = graphs.editorial(lib).compile(saver, interrupt_before=["review"])
        with watch():
            for _ in range(count):
                thread = new_thread()
                graph.invoke({"topic": "prices"}, thread)
                draft = graph.get_state(thread).values["draft"]
                graph.update_state(thread, {"draft": draft.upper()})
                result = graph.invoke(None, thread)
    return result


def chat_turns(lib: Any, turns: int, watch: Watch) -> Any:
    """One `invoke` for each thing that a user says, so each starts from the stored thread."""
    thread = new_thread()
    with lib.saver("sqlite") as saver:
        graph = graphs.chat(lib).compile(saver)
        with watch():
            for turn in range(turns):
                result = graph.invoke({"messages": [("user", f"{turn:0500}")]}, thread)
    return [message.content for message in result["messages"]]


def agent_turns(
    lib: Any, turns: int, watch: Watch, with_approval: bool = False, nest: Any = None
) -> Any:
    from benchmarks.agents import converse  # The other workloads run without langchain in memory.

    return converse(lib, watch, turns, 1, with_approval, nest)


def agent_calls(lib: Any, calls: int, watch: Watch) -> Any:
    from benchmarks.agents import converse

    return converse(lib, watch, 1, calls, with_approval=False)


def subgraph_questions(lib: Any, count: int, watch: Watch) -> Any:
    thread = new_thread()
    with lib.saver("sqlite") as saver:
        graph = graphs.asking_subgraph(lib).compile(saver)
        graph.invoke({"count": 0}, thread)
        with watch():
            for number in range(count):
                graph.invoke(lib.Command(resume=number), thread)


def on_long_thread(act: Callable[[Any, Any, Path], Any]) -> Callable[[Any, int, Watch], Any]:
    """Time something that handles all of a finished thread's history."""

    def run(lib: Any, steps: int, watch: Watch) -> Any:
        thread = {"configurable": {"thread_id": "long"}, "recursion_limit": 10**6}
        with lib.saver("sqlite") as saver:
            graph = graphs.noting_loop(lib, steps).compile(saver)
            graph.invoke({"count": 0}, thread)
            before_last = saver.list_history("long", limit=2)[1].id
            named = {"configurable": {"thread_id": "long", "checkpoint_id": before_last}}
            with watch():
                act(graph, named, lib.folder)

    return run


def export_and_import(graph: Any, config: Any, folder: Path) -> None:
    from pausepoint.storage.transfer import export_thread, import_thread

    export_thread(graph.checkpointer, "long", folder / "long.thread")
    import_thread(graph.checkpointer, folder / "long.thread", thread_id="imported")


def after_conversation(
    read: Callable[[Any, Any, Any], Any], with_messages: bool = False
) -> Callable[[Any, int, Watch], Any]:
    """Time a first look at a thread that another process wrote, as a reviewer's would be."""

    def write(lib: Any, lengths: list[tuple[Any, int]]) -> None:
        with lib.saver("sqlite") as saver:
            for thread, length in lengths:
                graph = graphs.conversation(lib, length, with_messages).compile(saver)
                graph.invoke({"messages": []}, thread)

    def run(lib: Any, length: int, watch: Watch) -> Any:
        short, thread = new_thread(), new_thread()
        lengths = [(short, 3), (thread, length)]
        writer = multiprocessing.get_context("fork").Process(target=write, args=(lib, lengths))
        writer.start()
        writer.join()
        with lib.saver("sqlite") as saver:
            graph = graphs.conversation(lib, 0, with_messages).compile(saver)
            read(lib, graph, short)
            with watch():
                return read(lib, graph, thread)

    return run


def head(lib: Any, graph: Any, thread: Any) -> Any:
    last = graph.get_state(thread).values["messages"][-1]
    return getattr(last, "content", last)


def paused_states(lib: Any, count: int, watch: Watch) -> Any:
    threads = [new_thread() for _ in range(count)]
    with lib.saver("sqlite") as saver:
        graph = graphs.editorial(lib).compile(saver, interrupt_before=["review"])
        for thread in threads:
            graph.invoke({"topic": "prices"}, thread)
        with watch():
            return [graph.get_state(thread).values for thread in threads]


def short_runs(lib: Any, count: int, watch: Watch) -> Any:
    with lib.saver("sqlite") as saver:
        graph = graphs.editorial(lib).compile(saver)
        with watch():
            return [graph.invoke({"topic": "prices"}, new_thread()) for _ in range(count)]


def task_calls(lib: Any, count: int, watch: Watch) -> Any:
    double = lib.task(graphs.double)

    def workflow(count: int) -> Any:
        return [double({"item": number}).result() for number in range(count)]

    with lib.saver("sqlite") as saver:
        graph = lib.entrypoint(checkpointer=saver)(workflow)
        with watch():
            return graph.invoke(count, new_thread())


def on_store(call: Callable[[Any, Any, int], Any]) -> Callable[[Any, int, Watch], Any]:
    """Time calls on a store of 1,000 items, in 20 namespaces."""

    def run(lib: Any, count: int, watch: Watch) -> Any:
        namespaces = [("users", str(number % 20)) for number in range(1000)]
        with lib.store() as store:
            for number, namespace in enumerate(namespaces):
                value = {"id": number, "kind": number % 7, "name": f"user {number}"}
                store.put(namespace, str(number), value | {"text": "x" * 200})
            with watch():
                return [call(store, namespaces[number], number) for number in range(count)]

    return run


def history_rows(lib: Any, graph: Any, thread: Any) -> Any:
    """Each checkpoint's step and pending nodes, by the quickest public call that gives them."""
    if isinstance(lib, Pausepoint):
        entries = graph.checkpointer.list_history(thread["configurable"]["thread_id"])
        return [(entry.step, entry.next) for entry in entries]
    return snapshots(lib, graph, thread)


def snapshots(lib: Any, graph: Any, thread: Any) -> Any:
    return [(each.metadata["step"], each.next) for each in graph.get_state_history(thread)]


def inbox(lib: Any, threads: int, watch: Watch) -> Any:
    """The 50 newest paused threads, where one in ten is paused. Two real runs are multiplied."""
    names = [f"thread-{number:07}" for number in range(threads)]
    with lib.saver("sqlite") as saver:
        graph = graphs.editorial(lib).compile(saver, interrupt_before=["review"])
        models = [new_thread(), new_thread()]
        for model in models:
            graph.invoke({"topic": "prices"}, model)
        graph.invoke(None, models[1])
        paused, done = (model["configurable"]["thread_id"] for model in models)
        sources = [done if number % 10 else paused for number in range(threads)]
        find = _our_inbox if isinstance(lib, Pausepoint) else _their_inbox
        return find(graph, dict(zip(names, sources, strict=True)), watch)


def _our_inbox(graph: Any, copies: dict[str, str], watch: Watch) -> Any:
    from pausepoint.engine.checkpoint.threads import ThreadQuery

    saver = graph.checkpointer
    records = {source: saver.get_thread(source) for source in {*copies.values()}}
    for number, (name, source) in enumerate(copies.items()):
        record = records[source]._replace(thread_id=name, updated_at=float(number))
        session = saver.claim(name)
        parts = [session.prepare_copy(source, record.checkpoint_id)]
        session.commit([*parts, session.prepare_thread(record)])
        session.release()
    for source in records:
        saver.delete_thread(source)
    with watch():
        return [row.thread_id for row in saver.list_threads(ThreadQuery(("paused",)), limit=50)]


def _their_inbox(graph: Any, copies: dict[str, str], watch: Watch) -> Any:
    """LangGraph stores no status, so every thread's head must be read."""
    connection = graph.checkpointer.conn
    connection.executemany(
        "INSERT INTO checkpoints SELECT ?, checkpoint_ns, max(checkpoint_id), "
        "parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints WHERE thread_id = ?",
        copies.items(),
    )
    connection.commit()
    with watch():
        listed = connection.execute(
            "SELECT DISTINCT thread_id FROM checkpoints WHERE thread_id LIKE 'thread-%'"
        )
        waiting = [
            name
            for (name,) in listed.fetchall()
            if graph.get_state({"configurable": {"thread_id": name}}).next
        ]
        return sorted(waiting, reverse=True)[:50]


def importing(lib: Peer, _size: int, watch: Watch) -> Any:
    timed = f"from time import perf_counter as now; t = now(); {lib.imports}; print(now() - t)"
    watch.seconds = float(subprocess.check_output([sys.executable, "-c", timed]))
