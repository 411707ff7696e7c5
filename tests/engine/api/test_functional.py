"""`entrypoint` and `task`."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from pausepoint.engine import Command, GraphMismatchError, RetryPolicy, entrypoint, interrupt, task
from pausepoint.storage import InMemorySaver, SqliteSaver
from tests.engine.peers import THREAD, Log, alike, refused


def outline(snapshot):
    asked = [each.value for each in snapshot.interrupts]
    return snapshot.values, snapshot.next, snapshot.metadata["step"], asked


@alike
def test_an_entrypoint_returns_and_streams_what_its_tasks_do(lib, run):
    @lib.task
    def double(number):
        return number * 2

    @lib.task(name="sum")
    def total(numbers):
        return sum(double(number).result() for number in numbers)

    @lib.entrypoint()
    def workflow(numbers, writer):
        writer("started")
        return {"total": total(numbers).result()}

    yield run(workflow).invoke([1, 2])
    yield run(workflow).invoke([1, 2], version="v2")
    for mode in ("updates", "values", "custom"):
        yield run(workflow).stream([1, 2], stream_mode=mode)


@alike
def test_previous_is_what_the_last_call_returned_or_saved(lib, run):
    @lib.entrypoint(checkpointer=lib.InMemorySaver())
    def count(step, *, previous=None):
        if step == 0:
            return previous
        return lib.entrypoint.final(value=previous, save=(previous or 0) + step)

    for step in (1, 2, 0, 3):
        yield run(count).invoke(step, THREAD)
    yield [outline(each) for each in run(count).get_state_history(THREAD)]


@alike
def test_a_finished_task_is_not_run_again_after_a_question(lib, run):
    ran = []

    @lib.task
    def draft(topic):
        ran.append(topic)
        return f"On {topic}"

    @lib.task
    def confirm(text):
        return lib.interrupt(f"Send {text}?")

    @lib.entrypoint(checkpointer=lib.InMemorySaver())
    def workflow(topic):
        text = draft(topic).result()
        return [text, lib.interrupt(text), confirm(text).result()]

    graph = run(workflow)
    for topic in ("tea", "rain"):
        yield graph.stream(topic, THREAD)
        yield outline(graph.get_state(THREAD))
        yield graph.invoke(lib.Command(resume="fine"), THREAD)
        yield graph.stream(lib.Command(resume="yes"), THREAD)
    yield ran


@alike
def test_a_chat_goes_on_though_its_messages_get_new_ids_on_every_start(lib, run):
    heard = []

    @lib.task
    def reply(messages):
        heard.append(messages[-1].content)
        return AIMessage(f"Reply {len(heard)}")

    @lib.entrypoint(checkpointer=lib.InMemorySaver())
    def chat(text):
        messages = []
        while text:
            messages = lib.add_messages(messages, [{"role": "user", "content": text}])
            messages = lib.add_messages(messages, reply(messages).result())
            text = lib.interrupt(messages)
        return messages

    yield run(chat).invoke("Hello", THREAD)
    yield run(chat).invoke(lib.Command(resume="More"), THREAD)
    yield run(chat).invoke(lib.Command(resume=""), THREAD), heard


@alike
def test_a_finished_task_may_have_been_given_tools_and_functions(lib, run):
    made = []

    @lib.task
    def plan(tools, report):
        return len(made)

    @lib.entrypoint(checkpointer=lib.InMemorySaver())
    def workflow(_, writer):
        made.append(tool("look", description="Looks.")(lambda: 1))
        return plan(made[-1:], writer).result(), lib.interrupt("Go on?")

    run(workflow).invoke(1, THREAD)
    yield run(workflow).invoke(lib.Command(resume="yes"), THREAD)


@alike
def test_a_retry_goes_on_after_the_tasks_that_finished(lib, run):
    ran, failures = [], [ValueError(), ConnectionError()]

    @lib.task(retry_policy=lib.RetryPolicy(initial_interval=0, jitter=False))
    def step(name):
        ran.append(name)
        if name == "b" and failures:
            raise failures.pop()
        return name

    @lib.entrypoint(checkpointer=lib.InMemorySaver())
    def workflow(_):
        return step("a").result() + step("b").result()

    yield refused(ValueError, run(workflow).invoke, 1, THREAD)
    yield run(workflow).invoke(None, THREAD), ran


@alike
def test_tasks_entrypoints_and_graphs_call_one_another(lib, run):
    @lib.task
    def shout(text):
        return text.upper()

    def node(state):
        return {"text": shout(state["text"]).result() + lib.interrupt("more?")}

    inner = lib.chain(Log, node)

    @lib.entrypoint()
    def middle(text):
        return inner.invoke({"text": text})["text"]

    @lib.entrypoint(checkpointer=lib.InMemorySaver(), store=lib.InMemoryStore())
    def outer(text, *, store, config):
        store.put(("seen",), "thread", {"id": config["configurable"]["thread_id"]})
        return middle.invoke(text), store.get(("seen",), "thread").value

    yield run(outer).invoke("a", THREAD)
    yield run(outer).invoke(lib.Command(resume="!"), THREAD)


@alike
def test_async_code_awaits_sync_and_async_tasks(lib, _run):
    @lib.task
    async def ask(name):
        return lib.interrupt(name)

    @lib.task
    def greet(name):
        return f"Hello {name}"

    @lib.entrypoint(checkpointer=lib.InMemorySaver())
    async def workflow(names):
        greetings = await asyncio.gather(*map(greet, names))
        return [*greetings, await ask("who else?")]

    yield asyncio.run(workflow.ainvoke(["al", "bo"], THREAD))
    yield asyncio.run(workflow.ainvoke(lib.Command(resume="cy"), THREAD))


@alike
def test_what_cannot_be_an_entrypoint_or_a_task_is_refused(lib, _run):
    def generator(_):
        yield

    yield refused(NotImplementedError, lib.entrypoint(), generator)
    yield refused(ValueError, lib.entrypoint(), lambda: None)
    yield refused(ValueError, lib.task(timeout=1), lambda: None)
    yield refused(RuntimeError, lib.task(lambda: None))


def test_tasks_run_side_by_side_and_each_gets_its_own_answer(run):
    together = threading.Barrier(2)

    @task
    def ask(name):
        together.wait(30)
        return f"{name}={interrupt(name)}"

    @entrypoint(checkpointer=InMemorySaver())
    def workflow(names):
        return [future.result() for future in [ask(name) for name in names]]

    asked = run(workflow).invoke(["a", "b"], THREAD)["__interrupt__"]
    answers = {each.id: each.value.upper() for each in asked}
    assert run(workflow).invoke(Command(resume=answers), THREAD) == ["a=A", "b=B"]


def test_a_result_that_the_caller_changes_is_given_again_as_it_was(run):
    @entrypoint(checkpointer=InMemorySaver(), retry_policy=RetryPolicy())
    def workflow(_):
        items = task(lambda: ["fetched"])().result()
        items.append("added")
        return [*items, interrupt("?")]

    run(workflow).invoke(1, THREAD)
    assert run(workflow).invoke(Command(resume="ok"), THREAD) == ["fetched", "added", "ok"]


def test_a_reviewer_sees_the_input_of_an_entrypoint_that_waits():
    workflow = entrypoint(checkpointer=InMemorySaver())(lambda order: interrupt("Pay?"))
    workflow.invoke({"total": 90}, THREAD)
    shown = workflow.checkpointer.inspect(THREAD).checkpoint["channel_values"]
    assert shown["__input__"] == {"total": 90}


def test_an_edit_of_an_entrypoints_input_has_its_question_asked_again(run):
    graph = run(entrypoint(checkpointer=InMemorySaver())(lambda total: [total, interrupt(total)]))
    graph.invoke(900, THREAD)
    graph.update_state(THREAD, {"__input__": 90})
    assert graph.invoke(Command(resume="yes"), THREAD)["__interrupt__"][0].value == 90
    assert graph.invoke(Command(resume="yes"), THREAD) == [90, "yes"]


def test_a_finished_task_whose_arguments_were_edited_runs_again_only_on_a_retry(run):
    ran = []
    double = task(lambda number: ran.append(number) or number * 2)

    @entrypoint(checkpointer=InMemorySaver())
    def workflow(count):
        price = double(double(count).result()).result()
        return [double(100).result(), interrupt(price)]

    graph = run(workflow)
    graph.invoke(1, THREAD)
    graph.update_state(THREAD, {"__input__": 5})
    with pytest.raises(GraphMismatchError, match="other input"):
        graph.invoke(None, THREAD)
    assert graph.invoke(None, THREAD)["__interrupt__"][0].value == 20
    assert graph.invoke(Command(resume="yes"), THREAD) == [200, "yes"]
    assert ran == [1, 2, 100, 5, 10]


def test_an_async_task_cannot_be_called_from_sync_code():
    @task
    async def wait():
        pass

    with pytest.raises(TypeError, match="async"):
        entrypoint()(lambda _: wait().result()).invoke(1)


KILLED = """
import os, sys
from pausepoint.engine import entrypoint, task
from pausepoint.storage import SqliteSaver

@task
def pay():
    return os.getpid()

@entrypoint(checkpointer=SqliteSaver(sys.argv[1]))
def workflow(_):
    print(pay().result(), flush=True)
    os._exit(9)

workflow.invoke(1, {"thread_id": "t"})
"""


def test_a_finished_task_survives_a_kill(tmp_path):
    path = str(tmp_path / "runs.db")
    killed = subprocess.run([sys.executable, "-c", KILLED, path], capture_output=True, text=True)

    @task
    def pay():
        return os.getpid()

    with SqliteSaver.from_conn_string(path) as saver:

        @entrypoint(checkpointer=saver)
        def workflow(_):
            return pay().result()

        assert workflow.get_thread(THREAD).status == "crashed", killed.stderr
        assert workflow.invoke(None, THREAD) == int(killed.stdout)
