"""`entrypoint` and `task`."""

import asyncio
import os
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from pydantic import BaseModel, ValidationError

from pausepoint.engine import (
    Command,
    GraphMismatchError,
    NodeTimeoutError,
    RetryPolicy,
    TimeoutPolicy,
    entrypoint,
    interrupt,
    task,
)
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
def test_a_task_is_given_what_a_node_may_ask_for(lib, run):
    @lib.task
    def look(word, config, *, store, writer, runtime, previous=None):
        writer(word)
        return config["metadata"]["langgraph_node"], store is shelf, runtime.context, previous

    shelf = lib.InMemoryStore()
    graph = run(lib.entrypoint(lib.InMemorySaver(), shelf)(lambda word: look(word).result()[:3]))
    yield graph.stream("a", THREAD, context={"user": "jo"}, stream_mode=["custom", "values"])
    yield graph.stream("b", THREAD)[0]["look"][3][0]


def test_a_task_keeps_the_arguments_that_its_caller_gives():
    look = task(lambda config, store=None: [config, store])
    assert entrypoint()(lambda _: look(1, store=2).result()).invoke(0) == [1, 2]


class Declined(Exception):
    def __init__(self, status):
        super().__init__(f"declined with {status}")
        self.status, self.connection = status, threading.Lock()


def flaky_card(ran, failures):
    @task
    def card():
        ran.append("card")
        if ran.count("card") <= failures:
            raise Declined(402)
        return "card"

    return card


def test_a_task_whose_error_was_caught_does_not_run_again_on_resume(run):
    ran = []
    card, invoice = flaky_card(ran, 2), task(lambda: ran.append("invoice") or "invoice")

    @entrypoint(InMemorySaver())
    def pay(_):
        statuses = []
        for _ in range(2):
            try:
                return card().result()
            except Declined as error:
                statuses.append(error.status)
        return invoice().result(), statuses, interrupt("Ship?"), interrupt("Today?")

    for given in (1, Command(resume="yes"), Command(resume="no")):
        result = run(pay).invoke(given, THREAD)
    assert (result, ran) == (("invoice", [402, 402], "yes", "no"), ["card", "card", "invoice"])


@pytest.mark.parametrize(("answer", "calls"), [("stop", 1), ("again", 2)])
def test_a_task_that_failed_runs_again_only_if_the_reviewer_says_so(run, answer, calls):
    ran = []
    card = flaky_card(ran, 1)

    @entrypoint(InMemorySaver())
    def pay(_):
        while True:
            try:
                card().result()
            except Declined as error:
                if interrupt(f"It was {error}. What now?") == "again":
                    continue
            return interrupt("Ship?")

    for given in (1, Command(resume=answer), Command(resume="yes")):
        result = run(pay).invoke(given, THREAD)
    assert (result, len(ran)) == ("yes", calls)


@pytest.mark.parametrize("retried", ["thread", "node", "task"])
def test_a_retry_runs_the_task_that_failed(run, retried):
    card, policy = flaky_card([], 1), RetryPolicy(initial_interval=0, jitter=False)
    outer = task(lambda: card().result(), retry_policy=policy if retried == "task" else None)
    options = {"retry_policy": policy} if retried == "node" else {}
    graph = run(entrypoint(InMemorySaver(), **options)(lambda _: outer().result()))
    if retried == "thread":
        refused(Declined, graph.invoke, 1, THREAD)
    assert graph.invoke(None if retried == "thread" else 1, THREAD) == "card"


def test_an_error_that_cannot_be_stored_does_not_stop_a_question(run):
    class Order(BaseModel):
        total: int

    @entrypoint(InMemorySaver())
    def read(_):
        try:
            return task(lambda: Order(total="many"))().result()
        except ValidationError:
            return interrupt("How many?")

    run(read).invoke(1, THREAD)
    assert run(read).invoke(Command(resume=3), THREAD) == 3


def test_each_call_has_an_idempotency_key_of_its_own_which_its_retries_share(run):
    attempts = []

    @task(retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    def pay(runtime):
        info = runtime.execution_info
        attempts.append((info.idempotency_key, info.node_attempt))
        if len(attempts) < 3:
            raise [ConnectionError, ValueError][len(attempts) - 1]

    graph = run(entrypoint(InMemorySaver())(lambda _: [pay().result(), pay().result()]))
    refused(ValueError, graph.invoke, 1, THREAD)
    graph.invoke(None, THREAD)
    first, second = dict(attempts)
    assert attempts == [(first, 1), (first, 2), (first, 1), (second, 1)]


@alike
def test_messages_are_streamed_under_the_name_of_their_task(lib, run):
    @lib.task
    def think():
        return GenericFakeChatModel(messages=iter(["One two"])).invoke("?")

    @lib.task
    def extend(messages):
        return [*messages, AIMessage("Three")]

    @lib.entrypoint()
    def workflow(_):
        return len(extend([HumanMessage("Old", id="1"), think().result()]).result())

    events = run(workflow).stream(1, stream_mode="messages")
    yield [(message, metadata["langgraph_node"]) for message, metadata in events]


@alike
def test_callbacks_are_told_of_each_task_under_its_caller(lib, run):
    names, told = {}, []

    class Handler(BaseCallbackHandler):
        def on_chain_start(self, _, given, *, run_id, parent_run_id, name, **rest):
            names[run_id] = name
            told.append((name, given, names.get(parent_run_id)))

        def on_chain_end(self, output, **rest):
            told.append(output)

    inner = lib.task(lambda number: number + 1, name="inner")
    outer = lib.task(lambda number: inner(number).result() * 2, name="outer")

    @lib.entrypoint()
    def workflow(number):
        return -outer(number).result()

    yield run(workflow).invoke(1, {"callbacks": [Handler()]}), told


def test_a_retry_of_a_task_does_not_repeat_the_tasks_that_it_started(run):
    ran, repeated = [], threading.Event()

    @task
    def pay():
        ran.append("pay")
        repeated.set() if len(ran) > 1 else repeated.wait(0.05)

    @task(retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    def order(runtime):
        paying = pay()
        if runtime.execution_info.node_attempt == 1:
            raise ConnectionError
        paying.result()

    run(entrypoint()(lambda _: order().result())).invoke(1)
    assert ran == ["pay"]


def test_a_task_that_catches_a_question_has_not_finished():
    @task
    async def ask():
        return interrupt("Pay?")

    @task
    async def gather():
        return await asyncio.gather(ask(), return_exceptions=True)

    @entrypoint(checkpointer=InMemorySaver())
    async def workflow(_):
        return await gather()

    assert asyncio.run(workflow.ainvoke(1, THREAD))["__interrupt__"][0].value == "Pay?"
    assert asyncio.run(workflow.ainvoke(Command(resume="yes"), THREAD)) == ["yes"]


def test_graphs_in_a_task_are_told_apart_whichever_config_they_get(run):
    ask = entrypoint()(lambda _: interrupt("?"))

    @task
    def both(outer, config):
        return [ask.invoke(1, outer), ask.invoke(1, config), ask.invoke(1)]

    graph = run(entrypoint(InMemorySaver())(lambda _, config: both(config).result()))
    graph.invoke(1, THREAD)
    assert [graph.invoke(Command(resume=each), THREAD) for each in "abc"][-1] == ["a", "b", "c"]


def test_async_tasks_keep_to_max_concurrency():
    running = set()

    @task
    async def work(number):
        running.add(number)
        await asyncio.sleep(0)
        seen = len(running)
        running.remove(number)
        return seen

    @task
    async def batch():
        return max(await asyncio.gather(*map(work, range(6))))

    @entrypoint()
    async def workflow(_):
        return await batch()

    most = [asyncio.run(workflow.ainvoke(1, {"max_concurrency": limit})) for limit in (1, 2, None)]
    assert most == [1, 2, 6]


def test_a_timeout_cancels_the_tasks_that_were_started():
    @task
    async def hang():
        await asyncio.Event().wait()

    @entrypoint(timeout=0.01)
    async def workflow(_):
        return [await future for future in [hang(), hang()]]

    with pytest.raises(NodeTimeoutError):
        asyncio.run(asyncio.wait_for(workflow.ainvoke(1), 30))


def test_a_task_is_idle_whatever_the_tasks_beside_it_do():
    @task(timeout=TimeoutPolicy(idle_timeout=0.05))
    async def hang():
        await asyncio.Event().wait()

    @entrypoint()
    async def workflow(_, writer):
        hanging = hang()
        while not hanging.done():
            writer("busy")
            await asyncio.sleep(0)
        await hanging

    with pytest.raises(NodeTimeoutError, match="hang"):
        asyncio.run(asyncio.wait_for(workflow.ainvoke(1), 30))


def test_calling_tasks_ends_idleness(monkeypatch):
    now = [0]
    for module in ("run", "functions", "timeouts"):
        monkeypatch.setattr(f"pausepoint.engine.execution.{module}.monotonic", lambda: now[0])

    @task
    async def tick():
        now[0] += 0.006
        await asyncio.sleep(0.006)

    @entrypoint(timeout=TimeoutPolicy(idle_timeout=0.01))
    async def workflow(_):
        return [await tick() for _ in range(5)]

    assert asyncio.run(workflow.ainvoke(1)) == [None] * 5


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


@pytest.mark.parametrize("tries, policy", [(2, None), (1, RetryPolicy(0, retry_on=Exception))])
def test_only_a_retry_of_the_thread_repeats_a_finished_task(run, tries, policy):
    paid, amounts = [], [10]
    pay = task(paid.append)

    @entrypoint(InMemorySaver(), retry_policy=policy and policy._replace(jitter=False))
    def workflow(_):
        left = tries
        while True:
            try:
                return pay(amounts[-1]).result(), interrupt("Ship?")
            except Exception:
                if not (left := left - 1):
                    raise

    run(workflow).invoke(1, THREAD)
    amounts.append(11)
    refused(GraphMismatchError, run(workflow).invoke, Command(resume="yes"), THREAD)
    assert paid == [10]
    run(workflow).invoke(None, THREAD)
    assert paid == [10, 11]


def test_a_task_that_its_caller_tried_until_it_worked_is_not_run_again(run):
    attempts = []

    @task
    def pay():
        attempts.append("pay")
        return 1 / (len(attempts) - 1)

    @task
    def ask():
        return int(interrupt("How many?"))

    def until_it_works(call):
        for _ in range(3):
            with suppress(ZeroDivisionError, ValueError):
                return call().result()
        return None

    graph = run(entrypoint(InMemorySaver())(lambda _: [*map(until_it_works, (pay, ask))]))
    graph.invoke(1, THREAD)
    assert graph.invoke(Command(resume="some"), THREAD)["__interrupt__"]
    assert graph.invoke(Command(resume="2"), THREAD) == [1, 2]
    assert len(attempts) == 2


class Order(BaseModel):
    total: int


@alike
def test_an_entrypoints_annotations_describe_its_input_and_output(lib, _run):
    def plain(order: Order) -> Order: ...

    def saving(text: str) -> lib.entrypoint.final[Order, int]: ...

    for graph in map(lib.entrypoint(), (plain, saving)):
        yield graph.get_input_jsonschema(), graph.get_output_jsonschema()


def test_an_async_task_cannot_run_without_an_event_loop():
    @task
    async def wait():
        pass

    with pytest.raises(TypeError, match="ainvoke"):
        entrypoint()(lambda _: wait().result()).invoke(1)


def test_sync_code_runs_an_async_task_on_the_callers_event_loop():
    loops = []

    @task
    async def quote():
        loops.append(asyncio.get_running_loop())
        return 5

    @task
    async def ask(price):
        return interrupt(price)

    @entrypoint(checkpointer=InMemorySaver())
    def workflow(_):
        return ask(quote().result()).result()

    async def review():
        paused = await workflow.ainvoke(1, THREAD)
        events = [event async for event in workflow.astream(Command(resume="yes"), THREAD)]
        assert loops == [asyncio.get_running_loop()]
        return paused["__interrupt__"][0].value, events[-1]

    assert asyncio.run(review()) == (5, {"workflow": "yes"})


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
