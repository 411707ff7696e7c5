"""Whatever is shared on disk, each checkpoint reads back as it was at its step."""

import copy
import operator
from typing import Annotated, Any, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, RemoveMessage

from pausepoint.engine import Overwrite, add_messages, sliding_window
from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.errors import StorageError
from pausepoint.storage import InMemorySaver
from tests.scale import scale
from tests.storage.savers import FourMethodSaver, line, loop, text, thread


def extend_in_place(old, new):
    old.extend(new)
    return old


def count_in_place(old, new):
    for item in old:
        item["seen"] += 1
    return old + new


class Mixed(TypedDict, total=False):
    added: Annotated[list, operator.add]
    extended: Annotated[list, extend_in_place]
    counted: Annotated[list, count_in_place]
    window: Annotated[list, sliding_window(3)]
    messages: Annotated[list, add_messages]
    prose: Annotated[str, operator.add]
    plain: Any


def act(state, number, action, pick, size):
    item = {"text": text(number, size), "seen": 0}
    added, messages = state["added"], state["messages"]
    if action in ("added", "extended", "counted", "window"):
        return {action: [item] * (pick % 3)}
    if action == "change and return" and added:
        added[pick % len(added)]["text"] += "!"
        return {"added": [added[pick % len(added)]]}
    if action == "change and overwrite" and added:
        added[pick % len(added)]["seen"] += 1
        return {"added": Overwrite(added[: len(added) - pick % 2])}
    if action == "equal but not the same":
        return {"added": Overwrite([{**old, "seen": float(old["seen"])} for old in added])}
    if action == "replace message" and messages:
        return {"messages": [AIMessage(item["text"], id=messages[-1 - pick % len(messages)].id)]}
    if action == "change message" and messages:
        messages[pick % len(messages)].content += "!"
        return {"messages": messages[pick % len(messages)]}
    if action == "remove message" and messages:
        return {"messages": [RemoveMessage(messages[pick % len(messages)].id), ("ai", "gone")]}
    if action == "change plain":
        state["plain"][pick % 5] = item
        return {"plain": state["plain"]}
    return {"messages": [("user", item["text"])], "prose": item["text"], "added": [item]}


ACTIONS = [
    *("added", "extended", "counted", "window", "say", "say", "say", "change plain"),
    *("change and return", "change and overwrite", "equal but not the same"),
    *("replace message", "change message", "remove message"),
]
steps = st.tuples(st.sampled_from(ACTIONS), st.integers(0, 99), st.sampled_from([2, 90, 400, 5000]))
runs = st.lists(st.tuples(st.integers(0, 99), st.lists(steps, min_size=1, max_size=25)), max_size=4)


@pytest.mark.soak
@pytest.mark.parametrize("new_saver", [InMemorySaver, FourMethodSaver])
@settings(max_examples=scale(20, 1500))
@given(runs)
def test_every_checkpoint_equals_a_deep_copy_taken_at_its_step(new_saver, runs):
    saver, copies, script = new_saver(), {}, []
    graph = loop(saver, 10**6, lambda state, number: act(state, number, *script.pop()), Mixed)
    start = {"plain": {}, "added": [], "messages": [("user", text(-1))]}
    graph.invoke(start, thread(), interrupt_before=["step"])
    configs = [graph.get_state(thread()).config]
    for branch, actions in runs:
        script[:] = actions
        config = (
            thread() if branch % 2 else {**configs[branch % len(configs)], "recursion_limit": 99}
        )
        events = graph.stream(None, config, stream_mode="checkpoints")
        for event in events:
            configs.append(event["config"])
            copies[event["config"]["configurable"]["checkpoint_id"]] = copy.deepcopy(
                event["values"]
            )
            if not script:
                break
        events.close()
    listed = {
        each.config["configurable"]["checkpoint_id"]: each
        for each in graph.get_state_history(thread())
    }
    for checkpoint_id, expected in copies.items():
        alone = graph.get_state(checkpoint_config("t", "", checkpoint_id))
        for snapshot in (alone, listed[checkpoint_id]):
            assert repr(sorted(snapshot.values.items())) == repr(sorted(expected.items()))


def test_a_long_thread_reads_back_at_every_step_with_what_was_written(saver):
    graph = loop(saver, 150, lambda state, n: {"log": [text(n)], "value": n})
    graph.invoke({"value": -1}, thread())
    history = list(saver.list(thread()))[::-1][2:]
    for number, saved in enumerate(history):
        assert saved.checkpoint["channel_values"]["log"] == [text(n) for n in range(number + 1)]
        assert saved.writes == {"step": {"log": [text(number)], "value": number}}
    assert len(history) == 150
    assert [saver.get_tuple(saved.config) for saved in history[::7]] == history[::7]


def test_a_change_in_place_that_is_not_returned_is_stored_by_the_pause(saver):
    def meddle(state):
        state["log"][0]["text"] = "changed"
        return {"log": [text(2)]}

    graph = line(saver, ["last"], meddle=meddle, last=lambda state: None)
    graph.invoke({"log": [{"text": text(0)}, text(1)]}, thread())
    assert graph.get_state(thread()).values["log"] == [{"text": "changed"}, text(1), text(2)]


def test_put_never_rewrites_a_checkpoint(saver):
    line(saver, a=lambda state: None).invoke({"value": 1}, thread())
    saved = saver.get_tuple(thread())
    changed = {**saved.checkpoint, "channel_values": {"value": 2}}
    with pytest.raises(StorageError, match="never rewritten"):
        saver.put(saved.parent_config, changed, saved.metadata, {})
    assert saver.get_tuple(thread()) == saved
