"""Random programs of the functional API give the same on Pausepoint as on LangGraph."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.peers import OURS, THEIRS, THREAD, plain
from tests.scale import scale

# A program is a list of steps: compute, ask, fail once, call a task, or call several at once.
steps = st.recursive(
    st.lists(st.sampled_from(["compute", "compute", "ask", "fail"]), max_size=3),
    lambda inner: st.lists(
        st.sampled_from(["compute", "ask"])
        | st.tuples(st.just("call"), inner)
        | st.tuples(st.just("fan"), st.integers(0, 3)),
        max_size=4,
    ),
    max_leaves=6,
)


def build(lib, program, is_async, effects):
    failed = set()

    @lib.task
    def compute(place):
        effects[place] += 1
        return f"<{place}>"

    def perform(program, where):
        """Yields each future, and is sent its result."""
        results = []
        for number, step in enumerate(program):
            place = f"{where}.{number}"
            if step == "compute":
                results.append((yield compute(place)))
            elif step == "ask":
                results.append(lib.interrupt(place))
            elif step == "fail" and place not in failed:
                failed.add(place)
                raise ValueError(place)
            elif step[0] == "call":
                results.append((yield nested(step[1], place)))
            elif step[0] == "fan":
                for future in [compute(f"{place}.{each}") for each in range(step[1])]:
                    results.append((yield future))
        return results

    def follow(program, where):
        performing, result = perform(program, where), None
        try:
            while True:
                result = performing.send(result).result()
        except StopIteration as end:
            return end.value

    async def afollow(program, where):
        performing, result = perform(program, where), None
        try:
            while True:
                result = await performing.send(result)
        except StopIteration as end:
            return end.value

    def main(name, previous=None):
        return [previous, follow(program, name)]

    async def amain(name, previous=None):
        return [previous, await afollow(program, name)]

    nested = lib.task(afollow if is_async else follow)
    return lib.entrypoint(checkpointer=lib.InMemorySaver())(amain if is_async else main)


def review(lib, program, is_async):
    """Run the program twice on one thread, answering and retrying until each run ends."""
    effects, seen = Counter(), []
    graph = build(lib, program, is_async, effects)
    for input in ("first", "second"):
        while True:
            try:
                call = graph.ainvoke if is_async else graph.invoke
                result = call(input, THREAD, durability="sync")
                result = asyncio.run(result) if is_async else result
            except ValueError as error:
                result, input = str(error), None
            seen.append(plain(result))
            if isinstance(result, list):
                break
            if isinstance(result, dict):
                (asked,) = result["__interrupt__"]
                input = lib.Command(resume={asked.id: f"yes to {asked.value}"})
    return seen, effects


@pytest.mark.soak
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@settings(max_examples=scale(40, 2000), report_multiple_bugs=False)
@given(program=steps)
def test_both_engines_give_the_same_results_and_do_each_task_once(is_async, program):
    ours, effects = review(OURS, program, is_async)
    assert ours == review(THEIRS, program, is_async)[0]
    assert set(effects.values()) <= {1}
