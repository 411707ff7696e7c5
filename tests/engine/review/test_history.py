from dataclasses import dataclass

import pytest

from pausepoint.engine import END, START
from tests.engine.peers import OURS, THREAD, Log, alike, logs, refused


def three(lib, run, **options):
    return run(lib.chain(Log, *map(logs, "abc"), saved=True, **options))


def steps(history):
    return [(s.metadata["step"], s.metadata["source"], s.values, s.next) for s in history]


@alike
def test_history_is_narrowed_by_filter_before_and_limit(lib, run):
    graph = three(lib, run)
    graph.invoke({}, THREAD)
    graph.invoke({}, {**THREAD, "metadata": {"who": "ada"}})
    middle = graph.get_state_history(THREAD)[3].config
    for options in (
        {"limit": 2},
        {"before": middle},
        {"filter": {"source": "input"}},
        {"filter": {"who": "ada", "source": "loop"}, "before": middle, "limit": 1},
        {"filter": {"step": 99}},
    ):
        yield steps(graph.get_state_history(THREAD, **options))
    yield steps(graph.get_state_history(middle)), graph.get_state(middle)


@alike
def test_an_unknown_thread_is_empty_and_any_value_names_a_thread(lib, run):
    graph = three(lib, run)
    yield graph.get_state(THREAD), graph.get_state_history(THREAD)
    graph.invoke({}, {"configurable": {"thread_id": 7}})
    yield graph.get_state({"configurable": {"thread_id": 7}}).values
    yield graph.invoke({}, {"thread_id": "7"})
    yield run(graph.with_config(thread_id="7")).invoke({})


@alike
def test_an_edit_can_begin_a_thread(lib, run):
    for as_node in (None, START, "b", "__input__"):
        graph = three(lib, run)
        yield graph.update_state(THREAD, {"log": ["edit"]}, as_node)
        yield steps(graph.get_state_history(THREAD)), graph.invoke(None, THREAD)


@alike
def test_as_node_may_be_start_end_or_copy(lib, run):
    for values, as_node in (
        ({"text": "x"}, START),
        (None, END),
        (None, "__copy__"),
        ([({"text": "x"}, "b")], "__copy__"),
        (None, None),
        (None, "b"),
        (lib.Command(update={"text": "x"}, goto="a"), "c"),
    ):
        graph = three(lib, run, interrupt_after=["a"])
        graph.invoke({}, THREAD)
        graph.update_state(THREAD, values, as_node)
        yield graph.get_state_history(THREAD), graph.invoke(None, THREAD)
    yield refused(lib.InvalidUpdateError, graph.update_state, THREAD, {}, "nowhere")


@alike
def test_a_bulk_update_makes_a_checkpoint_for_each_superstep(lib, run):
    graph, edit = three(lib, run), lib.StateUpdate
    supersteps = [
        [edit({"log": [0]}, "__input__")],
        [edit({"log": [0]}, START)],
        [edit({"log": [1]}, "a"), edit({"log": [2]}, "c")],
    ]
    graph.bulk_update_state(THREAD, supersteps)
    yield steps(graph.get_state_history(THREAD)), graph.invoke(None, THREAD)
    yield refused(ValueError, graph.bulk_update_state, THREAD, [])
    yield refused(ValueError, graph.bulk_update_state, THREAD, [[]])
    yield refused(lib.InvalidUpdateError, graph.bulk_update_state, THREAD, [[edit({}), edit({})]])


@alike
def test_a_bulk_update_can_stand_in_for_sends(lib, run):
    builder = lib.StateGraph(Log).add_sequence([logs("work"), logs("sum")])
    builder.set_conditional_entry_point(lambda state: [lib.Send("work", n) for n in range(2)])
    graph = run(builder.compile(lib.InMemorySaver(), interrupt_before=["work"]))
    graph.invoke({}, THREAD)
    tasks = graph.get_state(THREAD).tasks
    edits = [lib.StateUpdate({"log": [n]}, "work", task.id) for n, task in enumerate(tasks)]
    graph.bulk_update_state(THREAD, [edits])
    yield steps(graph.get_state_history(THREAD)), graph.invoke(None, THREAD)


@alike
def test_new_input_or_an_edit_at_an_old_checkpoint_makes_a_branch(lib, run):
    graph = three(lib, run)
    graph.invoke({}, THREAD)
    old = graph.get_state_history(THREAD)[2].config
    yield graph.invoke({"log": ["new"]}, old)
    yield graph.invoke(None, graph.update_state(old, {"log": ["edit"]}))
    yield graph.invoke(lib.Command(update={"log": ["command"]}), old)
    yield steps(graph.get_state_history(THREAD))


@alike
def test_durability_says_which_checkpoints_are_stored(lib, run):
    for durability in ("sync", "async", "exit"):
        ask = "ask", lambda state: {"text": lib.interrupt("?")}
        graph = run(
            lib.chain(Log, logs("a"), ask, logs("b"), ("fail", lambda s: 1 / 0), saved=True)
        )
        yield graph.invoke({}, THREAD, durability=durability)
        answer = lib.Command(resume="y")
        yield refused(ZeroDivisionError, graph.invoke, answer, THREAD, durability=durability)
        yield steps(graph.get_state_history(THREAD)), graph.get_state(THREAD).tasks


@alike
def test_a_saver_shows_the_checkpoint_and_forgets_a_deleted_thread(lib, run):
    graph = three(lib, run, interrupt_before=["c"])
    graph.invoke({}, THREAD)
    saver = run(graph.checkpointer)
    saved = saver.get_tuple(THREAD)
    yield saved.config, saved.metadata, saved.parent_config, saved.pending_writes
    yield saver.get(THREAD)["channel_values"], len(list(saver.list(None)))
    saver.delete_thread("t")
    yield graph.get_state(THREAD).values


def test_a_fork_goes_on_alone_with_the_past_of_its_checkpoint(run):
    graph = three(OURS, run)
    graph.invoke({}, THREAD)
    before = graph.get_state_history(THREAD)
    fork = graph.fork(before[2].config, "copy")
    copy = {"configurable": {"thread_id": "copy"}}
    assert steps(graph.get_state_history(copy)) == steps(before[2:])
    assert graph.invoke(None, graph.update_state(fork, {"log": ["x"]})) == {"log": [*"axbc"]}
    assert graph.get_state_history(THREAD) == before


def test_a_second_edit_of_a_thread_that_an_edit_began_needs_no_author(run):
    graph = three(OURS, run)
    graph.update_state(THREAD, {"log": [1]}, START)
    graph.update_state(THREAD, {"log": [2]})
    state = graph.get_state(THREAD)
    assert (state.values, state.next) == ({"log": [1, 2]}, ("a",))


def test_a_branch_of_a_conversation_has_none_of_the_later_messages(run):
    def texts(config):
        return [each.content for each in graph.get_state(config).values["messages"]]

    reply = "reply", lambda state: {"messages": [("ai", "noon")]}
    graph = run(OURS.chain(OURS.MessagesState, reply, saved=True))
    graph.invoke({"messages": "Next ferry?"}, THREAD)
    first, asked, _ = (each.config for each in graph.get_state_history(THREAD))
    branch = graph.update_state(asked, {"messages": [("ai", "dusk")]}, "reply")
    assert (texts(first), texts(branch)) == (["Next ferry?", "noon"], ["Next ferry?", "dusk"])


def test_history_stays_readable_after_a_node_wrote_what_the_state_class_refuses(run):
    @dataclass
    class Tank:
        litres: int

        def __post_init__(self):
            if self.litres < 0:
                raise ValueError("below empty")

    nodes = ("drain", lambda state: {"litres": -5}), ("report", lambda state: None)
    graph = run(OURS.chain(Tank, *nodes, saved=True))
    with pytest.raises(ValueError, match="below empty"):
        graph.invoke({"litres": 20}, THREAD)
    assert {"litres": 20} in [each.values for each in graph.get_state_history(THREAD)]


def test_an_edit_as_input_drops_pending_work_as_new_input_does(run):
    graph = three(OURS, run, interrupt_before=["b"])
    graph.invoke({}, THREAD)
    graph.update_state(THREAD, {"text": "x"}, "__input__")
    assert graph.get_state(THREAD).next == (START,)
    assert graph.invoke(None, THREAD) == {"text": "x", "log": ["a", "a"]}
