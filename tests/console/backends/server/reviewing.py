"""Steps that the tests of a server share."""

import time

from pausepoint.console.review.requests import Edit, Request, Start
from tests.console.backends.contract import settle

REQUEST = {"messages": [{"role": "user", "content": "Refund order A-17"}]}


def start(backend, graph, given=None, **options):
    return settle(backend, Request("", Start(given or {"text": "v1"}, graph, **options)))


def decide(backend, view, action, note=None):
    return settle(backend, view.request(action(view) if callable(action) else action, note))


def edit(**values):
    return Edit(tuple(((key,), value) for key, value in values.items()))


def log(backend, view):
    return [each.action for each in backend.decisions(view.thread_id)][::-1]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
