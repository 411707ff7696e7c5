"""Each step records how long its nodes ran, and the tokens that their models used."""

import time

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from pausepoint.engine import START, Send, StateGraph, interrupt
from tests.engine.drivers import State, line


def think(state):
    used = {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
    GenericFakeChatModel(messages=iter([AIMessage("", usage_metadata=used)])).invoke("?")


def usage(job):
    with job.open_saver() as saver:
        return [row for entry in saver.list_history(job.name)[::-1] for row in entry.usage]


def tokens(job):
    return [(row.node, row.input_tokens, row.output_tokens) for row in usage(job)]


def test_a_node_is_charged_for_models_whose_replies_it_does_not_return(job):
    job = job(line(a=think, b=lambda _: None, sub=line(c=think, d=think).compile())).start()
    assert tokens(job) == [("a", 7, 2), ("b", 0, 0), ("sub", 14, 4)]


def test_the_tasks_of_one_node_add_up(job):
    builder = StateGraph(State).add_node(think)
    job = job(builder.add_conditional_edges(START, lambda _: [Send("think", {})] * 3)).start()
    assert tokens(job) == [("think", 21, 6)]


def test_a_run_stored_at_its_exit_has_the_total_of_each_node(job):
    job = job(line(a=think, b=think)).start(durability="exit")
    assert tokens(job) == [("a", 7, 2), ("b", 7, 2)]


def test_both_starts_of_a_node_that_asks_count_and_the_wait_does_not(job):
    spans = []

    def ask(state):
        time.sleep(0.01)
        think(state)
        interrupt("?")

    job = job(line(ask=ask))
    for call in (job.start, lambda: job.answer(1)):
        started = time.perf_counter()
        call()
        spans.append(time.perf_counter() - started)
        time.sleep(0.1)
    (row,) = usage(job)
    assert row.input_tokens == 14
    assert 0.02 <= row.seconds <= sum(spans)
