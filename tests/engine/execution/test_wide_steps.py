"""How soon the results of a wide step are stored."""

import asyncio
import threading

import pytest

from pausepoint.engine import START, Send, StateGraph
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.storage import InMemorySaver
from tests.storage.savers import State, eventually, thread


def fan_out(saver, count, work, is_async=False):
    async def awaited(number):
        return work(number)

    builder = StateGraph(State).add_node("work", awaited if is_async else work)
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(count)])
    return builder.compile(saver)


def stored(saver):
    writes = saver.get_tuple(thread()).pending_writes
    return sorted(value[0] for _, key, value in writes if key == "log")


def test_a_slow_task_does_not_hold_back_the_quick_ones_before_it():
    def work(number):
        if number == 5:
            eventually(lambda: stored(saver) == [0, 1, 2, 3, 4])
        return {"log": [number]}

    saver = InMemorySaver()
    assert fan_out(saver, 6, work).invoke({}, thread()) == {"log": [*range(6)]}


def test_a_task_that_never_awaits_finds_those_before_it_stored():
    saver = InMemorySaver()
    graph = fan_out(saver, 50, lambda number: {"log": [len(stored(saver))]}, is_async=True)
    assert asyncio.run(graph.ainvoke({}, thread())) == {"log": [*range(50)]}


@pytest.mark.parametrize("limit", [1, 4, None])
def test_a_kill_would_repeat_no_more_tasks_than_may_run_at_once(limit):
    saver, started, saved, at_risk = InMemorySaver(), [], [], []

    def claim(thread_id, claim=saver.claim):
        session = claim(thread_id)

        def commit(parts, *options, commit=session.commit):
            done = commit(parts, *options)
            saved[:] = {task for task, _, _ in saver.get_tuple(thread()).pending_writes}
            return done

        session.commit = commit
        return session

    def work(number):
        started.append(number)
        at_risk.append(len(started) - len(saved))

    saver.claim = claim
    fan_out(saver, 200, work).invoke({}, thread(max_concurrency=limit))
    assert len(started) == 200
    assert max(at_risk) <= (limit or 32)


def test_one_unstorable_result_does_not_fail_the_tasks_stored_with_it():
    saver = InMemorySaver()
    graph = fan_out(saver, 30, lambda n: {"log": [threading.Lock() if n == 3 else n]})
    with pytest.raises(UnstorableValueError):
        list(graph.stream({}, thread()))
    assert stored(saver) == [n for n in range(30) if n != 3]
