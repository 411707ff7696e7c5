"""The checks that every saver must pass, as a pytest class.

    class TestMySaver(SaverConformance):
        @pytest.fixture
        def saver(self):
            return MySaver()

The fixture gives an empty saver to each test.
"""

from __future__ import annotations

import asyncio
import operator
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Any, TypedDict

import pytest

from pausepoint.engine import START, Command, Send, StateGraph, interrupt
from pausepoint.engine.checkpoint.proposal import Proposal, ProposedAction
from pausepoint.engine.checkpoint.records import Checkpoint, checkpoint_config
from pausepoint.engine.checkpoint.threads import (
    Approval,
    Decision,
    FieldTest,
    QueuedRequest,
    Settings,
    Sort,
    Thread,
    ThreadQuery,
)
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import (
    ConflictError,
    StaleRevisionError,
    ThreadBusyError,
    UnstorableValueError,
)
from pausepoint.storage.base import BaseCheckpointSaver

_THREAD = {"configurable": {"thread_id": "t"}}


class _State(TypedDict, total=False):
    value: Any
    log: Annotated[list[Any], operator.add]


def _line(saver: Any, before: tuple[str, ...] = (), **nodes: Any) -> Any:
    builder: Any = StateGraph(_State)
    for previous, (name, node) in zip([START, *nodes], nodes.items(), strict=False):
        builder.add_node(name, node)
        builder.add_edge(previous, name)
    return builder.compile(checkpointer=saver, interrupt_before=list(before), name="line")


def _says(text: str) -> Any:
    return lambda state: {"log": [text]}


def _checkpoint(number: int, **values: Any) -> Checkpoint:
    return {
        "v": 1,
        "id": f"{number:04}",
        "ts": "2030-01-02T03:04:05.678901+00:00",
        "channel_values": values,
        "channel_versions": dict.fromkeys(values, number),
        "versions_seen": {"node": dict.fromkeys(values, number - 1)},
        "pending_sends": [Send("node", (number,))],
        "triggered": ["node"],
        "results": [("node", "node", list(values.items()))],
        "notes": {"number": number, "usage": [["node", 0.5, 7, 8]]},
    }


def _put(saver: BaseCheckpointSaver, parent: Config, number: int, **values: Any) -> Config:
    checkpoint = _checkpoint(number, **values)
    metadata: Any = {"source": "loop", "step": number, "parents": {}, "odd": number % 2 == 1}
    return saver.put(parent, checkpoint, metadata, checkpoint["channel_versions"])


def _proposal(amount: int) -> Proposal:
    payload = {"amount": amount, "receipt": b"\0"}
    call = ProposedAction(
        "call", ("sub", "tools"), "pay", "1", "q", "c", payload, {"amount": amount}
    )
    return Proposal("line", "pay", (call,), {"user.name": "Jo"}, 5.0, "code", {"key": "digest"})


def _change(saver: BaseCheckpointSaver, thread_id: str, *log: Decision, **changes: Any) -> Thread:
    """Store a thread's record with some changes, and log entries in the same commit."""
    if saver.get_thread(thread_id) is None:
        _put(saver, checkpoint_config(thread_id), 1)
    session = saver.claim(thread_id)
    try:
        assert session.thread is not None
        thread = session.thread._replace(serial=session.thread.serial + 1, **changes)
        session.commit([*map(session.prepare_decision, log), session.prepare_thread(thread)])
    finally:
        session.release()
    return thread


def _approval(reviewer: str = "sam", at: float = 1.0, **more: Any) -> Decision:
    return Decision("t", "approve", reviewer, at, "1-0", "0001", **more)


class SaverConformance:
    """First the four basic methods, then graphs that run on them."""

    def test_an_empty_saver_has_nothing(self, saver: BaseCheckpointSaver) -> None:
        assert saver.get_tuple(checkpoint_config("t")) is None
        assert list(saver.list(None)) == list(saver.list(_THREAD)) == []
        assert saver.get_thread("t") is None
        assert saver.list_threads() == []
        assert saver.list_decisions() == []

    def test_a_checkpoint_comes_back_whole(self, saver: BaseCheckpointSaver) -> None:
        first = _put(saver, checkpoint_config("t"), 1, a=1, gone=2)
        second = _put(saver, first, 2, a={("x", 1)}, b=None)
        assert second == checkpoint_config("t", "", "0002")
        saved = saver.get_tuple(second)
        assert saved is not None
        assert saved.checkpoint == _checkpoint(2, a={("x", 1)}, b=None) == saver.get(second)
        assert dict(saved.metadata) == {"source": "loop", "step": 2, "parents": {}, "odd": False}
        assert (saved.config, saved.parent_config) == (second, first)
        assert saver.list_history("t")[0].usage == (("node", 0.5, 7, 8),)

    def test_the_head_is_the_greatest_id_of_its_namespace(self, saver: BaseCheckpointSaver) -> None:
        first = _put(saver, checkpoint_config("t"), 1)
        _put(saver, first, 3)
        _put(saver, first, 2)
        _put(saver, checkpoint_config("t", "sub:1"), 4)
        _put(saver, checkpoint_config("other"), 5)
        heads = [saver.get_tuple(checkpoint_config("t", ns)) for ns in ("", "sub:1", "sub:2")]
        assert [head and head.id for head in heads] == ["0003", "0004", None]
        assert saver.get_tuple(checkpoint_config("t", "", "0004")) is None

    def test_list_goes_newest_first_and_narrows(self, saver: BaseCheckpointSaver) -> None:
        root = config = checkpoint_config("t")
        for number in range(1, 6):
            config = _put(saver, config, number, a=number)
        _put(saver, checkpoint_config("t", "sub:1"), 6)
        _put(saver, checkpoint_config("other"), 7)

        def numbers(config: Config | None, **options: Any) -> list[int]:
            return [int(saved.id) for saved in saver.list(config, **options)]

        assert numbers(root) == [5, 4, 3, 2, 1]
        assert numbers(_THREAD) == [6, 5, 4, 3, 2, 1]
        assert sorted(numbers(None)) == [1, 2, 3, 4, 5, 6, 7]
        assert numbers(checkpoint_config("t", "", "0002")) == [2]
        assert numbers(root, filter={"odd": True}, limit=2) == [5, 3]
        assert numbers(root, before=checkpoint_config("t", "", "0003")) == [2, 1]
        assert numbers(root, limit=0) == []

    def test_writes_stay_with_their_checkpoint_in_order(self, saver: BaseCheckpointSaver) -> None:
        first = _put(saver, checkpoint_config("t"), 1)
        _put(saver, first, 2)
        saver.put_writes(first, [("b", (1,)), ("a", 2), ("b", 3)], "task")
        expected = [("task", "b", (1,)), ("task", "a", 2), ("task", "b", 3)]
        saved = saver.get_tuple(first)
        assert saved is not None and saved.pending_writes == expected
        assert [each.pending_writes or [] for each in saver.list(_THREAD)] == [[], expected]

    def test_the_async_calls_do_the_same(self, saver: BaseCheckpointSaver) -> None:
        async def use() -> None:
            config = await saver.aput(checkpoint_config("t"), _checkpoint(1, a=1), {}, {"a": 1})
            await saver.aput_writes(config, [("a", 2)], "task")
            assert await saver.aget(config) == _checkpoint(1, a=1)
            assert [saved async for saved in saver.alist(config)] == [saver.get_tuple(config)]
            assert await saver.aget_tuple(config) == saver.get_tuple(config)

        asyncio.run(use())

    def test_a_run_pauses_takes_an_edit_and_logs_both(self, saver: BaseCheckpointSaver) -> None:
        graph = _line(saver, ("b",), a=_says("a"), b=lambda state: {"log": [state["value"]]})
        graph.invoke({"value": "draft"}, _THREAD)
        seen = graph.get_pause(_THREAD)
        assert (seen.reason, seen.nodes) == ("before", ("b",))
        graph.update_state(_THREAD, {"value": "edited"}, reviewer="sam", note="typo")
        with pytest.raises(StaleRevisionError):
            graph.invoke(None, _THREAD, expect=seen.revision)
        assert graph.invoke(None, _THREAD, reviewer="kim")["log"] == ["a", "edited"]
        approval, edit = saver.list_decisions("t")
        assert (approval.action, approval.reviewer) == ("approve", "kim")
        assert (edit.note, edit.before, edit.after) == (
            "typo",
            {"value": "draft"},
            {"value": "edited"},
        )
        assert saver.list_decisions(before=approval.number, limit=1) == [edit]
        assert saver.list_decisions("t", values=False)[1].after == {"value": None}

    def test_values_keep_their_types(self, saver: BaseCheckpointSaver) -> None:
        value = [(1, "a"), Counter("aab"), Decimal("1.10"), {1: b"\0"}, 2**80, "\ud800" * 300]
        graph = _line(saver, a=lambda state: {"value": value})
        graph.invoke({"log": []}, _THREAD)
        assert repr(graph.get_state(_THREAD).values["value"]) == repr(value)

    def test_an_unstorable_value_is_refused_by_name(self, saver: BaseCheckpointSaver) -> None:
        ran: list[Any] = []
        graph = _line(saver, a=lambda state: {"value": object()}, b=ran.append)
        with pytest.raises(UnstorableValueError, match="'value'"):
            graph.invoke({"log": []}, _THREAD)
        assert ran == []

    def test_changing_a_value_in_place_leaves_history(self, saver: BaseCheckpointSaver) -> None:
        def grow(state: Any) -> Any:
            state["value"].append("x" * 300)
            return {"value": state["value"]}

        graph = _line(saver, a=grow, b=grow)
        graph.invoke({"value": []}, _THREAD)["value"].clear()
        for snapshot in graph.get_state_history(_THREAD):
            snapshot.values.get("value", []).append("mine")
        history = [len(each.values.get("value", ())) for each in graph.get_state_history(_THREAD)]
        assert history == [2, 1, 0, 0]

    def test_parallel_questions_are_answered_one_by_one(self, saver: BaseCheckpointSaver) -> None:
        ask = _line(None, ask=lambda s: {"log": [interrupt(s["value"]) + interrupt("and?")]})
        builder: Any = StateGraph(_State)
        builder.add_node("ask", lambda state: {"log": ask.invoke(state)["log"]})
        builder.add_conditional_edges(START, lambda _: [Send("ask", {"value": n}) for n in "ab"])
        graph = builder.compile(checkpointer=saver)
        graph.invoke({"log": []}, _THREAD)
        answers = 0
        while pause := graph.get_pause(_THREAD):
            question = pause.interrupts[0]
            graph.invoke(Command(resume={question.id: question.value.upper()}), _THREAD)
            answers += 1
        assert (answers, graph.get_state(_THREAD).values["log"]) == (4, ["AAND?", "BAND?"])

    def test_a_pause_names_a_breakpoint_beside_a_question(self, saver: BaseCheckpointSaver) -> None:
        builder: Any = StateGraph(_State)
        builder.add_node("ask", lambda state: {"value": interrupt("Why?")})
        builder.add_node("inner", _line(None, ("pay",), pay=_says("paid")))
        graph = builder.add_edge(START, "ask").add_edge(START, "inner").compile(checkpointer=saver)
        graph.invoke({"log": []}, _THREAD)
        pause = saver.get_pause("t")
        assert pause is not None and (pause.reason, pause.nodes) == ("before", ("pay",))
        assert [question.value for question in pause.interrupts] == ["Why?"]

    def test_a_retry_skips_the_tasks_that_finished(self, saver: BaseCheckpointSaver) -> None:
        ran: Counter[str] = Counter()

        def work(name: str) -> Any:
            ran[name] += 1
            if ran[name] == 1 and name == "b":
                raise ConnectionError
            return {"log": [name]}

        builder: Any = StateGraph(_State)
        builder.add_node("work", work)
        builder.add_conditional_edges(START, lambda _: [Send("work", name) for name in "ab"])
        graph = builder.compile(checkpointer=saver)
        with pytest.raises(ConnectionError):
            graph.invoke({"log": []}, {**_THREAD, "max_concurrency": 1})
        assert saver.count_threads() == {"failed": 1}
        assert graph.invoke(None, _THREAD)["log"] == ["a", "b"]
        assert ran == {"a": 1, "b": 2}

    def test_branches_and_forks_leave_the_original(self, saver: BaseCheckpointSaver) -> None:
        graph = _line(saver, a=_says("a" * 300), b=_says("b" * 300))
        graph.invoke({"log": []}, _THREAD)
        original = list(graph.get_state_history(_THREAD))
        fork = graph.fork(original[1].config, "fork")
        for start in (original[1].config, fork):
            branch = graph.update_state(start, {"log": ["edit"]})
            assert graph.invoke(None, branch)["log"] == ["a" * 300, "edit", "b" * 300]
        assert [graph.get_state(old.config).values for old in original] == [
            old.values for old in original
        ]
        assert saver.read_outcome(original[1].config) == [("b", "b", [("log", ["b" * 300])])]

    def test_the_history_list_names_nodes_and_keys(self, saver: BaseCheckpointSaver) -> None:
        _line(saver, ("b",), a=_says("a"), b=_says("b")).invoke({"value": 1}, _THREAD)
        head, *older = saver.list_history("t")
        assert (head.nodes, head.keys, head.next, head.step) == (("a",), ("log",), ("b",), 1)
        assert head.parent_id == older[0].id
        assert saver.inspect_results(_THREAD) == [("a", "a", [("log", ["a"])])]
        assert saver.list_history("t", before=head.id, limit=1) == older[:1]

    def test_the_inbox_is_ordered_filtered_and_paged(self, saver: BaseCheckpointSaver) -> None:
        graph = _line(saver, ("b",), a=_says("a"), b=_says("b"))
        for name in ("Old 100%", "done", "new"):
            token = saver.change_token()
            graph.invoke({"log": []}, checkpoint_config(name))
            assert saver.change_token() != token
        graph.invoke(None, checkpoint_config("done"))

        def names(query: ThreadQuery | None = None, **page: Any) -> list[str]:
            return [row.thread_id for row in saver.list_threads(query, **page)]

        assert names() == ["new", "Old 100%", "done"]
        assert [names(limit=1, offset=n) for n in range(4)] == [["new"], ["Old 100%"], ["done"], []]
        assert names(ThreadQuery(statuses=("done",))) == ["done"]
        assert names(ThreadQuery(node="b", text="oLD 100%")) == ["Old 100%"]
        assert names(ThreadQuery(graph="another")) == []
        assert saver.count_threads() == {"paused": 2, "done": 1}
        assert saver.count_threads(ThreadQuery(node="b", graph="line")) == {"paused": 2}

    def test_a_record_keeps_its_proposal_and_settings(self, saver: BaseCheckpointSaver) -> None:
        thread = _change(
            saver,
            "t",
            status="queued",
            proposal=_proposal(5),
            settings=Settings(added=(("a",), "*"), replaced=(None, ("b",)), named=True),
            approvals=(Approval("sam", 1.0, "digest"),),
            queued=QueuedRequest({"answers": [None]}, "kim", 2.0, "paused"),
            refusal="Not now.",
        )
        assert saver.get_thread("t") == thread
        (row,) = saver.list_threads()
        assert (row.headline, row.approvals) == (_proposal(5).headline, 1)

    def test_the_inbox_filters_and_sorts_by_proposals(self, saver: BaseCheckpointSaver) -> None:
        for amount in (20, 5, 100):
            _change(saver, f"pay {amount}", proposal=_proposal(amount))
        query = ThreadQuery(tool="pay", fields=(FieldTest("amount", ">", 5),), text="jo")
        found = saver.list_threads(query._replace(sort=Sort("amount", descending=True)))
        assert [row.thread_id for row in found] == ["pay 100", "pay 20"]
        assert saver.count_threads(query) == {"paused": 2}

    def test_the_log_keeps_what_was_decided_on(self, saver: BaseCheckpointSaver) -> None:
        given = _approval(proposal=_proposal(5), rule="small", waited=2.5, details={"as": "other"})
        _change(saver, "t", given)
        (entry,) = saver.list_decisions("t")
        assert entry.account and entry == replace(given, number=entry.number, account=entry.account)
        assert saver.list_decisions(values=False)[0].proposal == _proposal(5).without_payloads()

    def test_an_entry_gets_the_outcome_of_its_own_run(self, saver: BaseCheckpointSaver) -> None:
        _change(saver, "t", _approval("first of two"), status="paused")
        _change(saver, "t", _approval("queues"), status="queued")
        assert saver.list_decisions("t")[0].outcome is None
        _change(saver, "t", status="failed")
        _change(saver, "t", _approval("is killed"), status="running")
        _change(saver, "t", _approval("rejects"), status="rejected")
        _change(saver, "t", status="running")
        _change(saver, "t", status="done")
        outcomes = [entry.outcome for entry in reversed(saver.list_decisions("t"))]
        assert outcomes == [None, "failed", "crashed", None]

    def test_the_log_is_searched_by_time_and_reviewer(self, saver: BaseCheckpointSaver) -> None:
        log = [_approval(who, at, after={"a": at}) for at in (1.0, 3.0, 2.0) for who in "xy"]
        _change(saver, "t", *log)
        found = saver.search_decisions(since=2.0, reviewer="x")
        assert [(each.reviewer, each.after["a"]) for each in found] == [("x", 2.0), ("x", 3.0)]
        assert [each.at for each in saver.search_decisions("t", until=2.0)] == [1.0, 1.0]

    def test_a_preview_holds_and_stores_nothing(self, saver: BaseCheckpointSaver) -> None:
        thread = _change(saver, "t", summary="stored")
        preview = saver.preview("t")
        saver.claim("t").release()
        assert preview.thread == thread
        assert preview.writer("").load() == saver.read(_THREAD)
        preview.commit([preview.prepare_thread(thread._replace(summary="tried"))])
        assert saver.get_thread("t") == thread

    def test_a_claim_is_exclusive_and_leaves_no_trace(self, saver: BaseCheckpointSaver) -> None:
        session = saver.claim("t")
        with pytest.raises(ThreadBusyError):
            saver.claim("t")
        saver.claim("other").release()
        session.release()
        session.release()
        saver.claim("t").release()
        assert (saver.get_thread("t"), saver.list_threads()) == (None, [])

    def test_of_racing_reviewers_one_acts(self, saver: BaseCheckpointSaver) -> None:
        ran: list[Any] = []
        graph = _line(saver, ("pay",), pay=ran.append)
        graph.invoke({"value": 1}, _THREAD)
        revision = graph.get_pause(_THREAD).revision
        with ThreadPoolExecutor(8) as pool:
            tries = [pool.submit(graph.invoke, None, _THREAD, expect=revision) for _ in range(8)]
        assert sum(isinstance(each.exception(), ConflictError) for each in tries) == 7
        assert len(ran) == len(saver.list_decisions("t")) == 1
