"""An app for workers, and a reviewer who decides at random until killed."""

import os
import random
import sys
import time
from contextlib import suppress
from typing import TypedDict

from pausepoint.engine import START, StateGraph

RULES = """
[[rule]]
name = "small"
when = "node:pay amount<=50"
then = "allow"

[[rule]]
name = "large"
when = "amount>1000"
then = "ask"
approvals = 2

[[rule]]
name = "huge"
when = "amount>9000"
then = "deny"
"""
AMOUNTS = (20, 500, 500, 5000, 5000, 9999)


class Refund(TypedDict):
    order: str
    amount: int


def note(*words):
    """One append is one write, so the lines of several processes do not mix."""
    with open(os.environ["CROWD_NOTES"], "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def pay(state):
    note("paid", state["order"], state["amount"])
    time.sleep(random.random() / 20)


def mail(state):
    note("mailed", state["order"])


builder = StateGraph(Refund).add_sequence([pay, mail]).add_edge(START, "pay")
graph = builder.compile(name="refunds", interrupt_before=["pay"])


def review(location, name):
    from pausepoint.console.backends.local import LocalBackend
    from pausepoint.console.backends.native import NativeEngine
    from pausepoint.console.review.requests import Edit, Reject, Resume, Skip, Withdraw
    from pausepoint.engine.checkpoint.threads import ThreadQuery
    from pausepoint.engine.errors import PausepointError
    from pausepoint.storage import open_saver

    backend = LocalBackend(NativeEngine(open_saver(location, create=False)), reviewer=name)
    while True:
        time.sleep(0.03)
        with suppress(PausepointError):
            rows = backend.list_threads(ThreadQuery(("paused", "queued"), text="order"), limit=8)
            if not rows:
                continue
            view = backend.get_thread(random.choice(rows).thread_id)
            if view.thread.status not in ("paused", "queued"):
                continue  # It has ended since the listing, and a skip would rightly mail again.
            edit = Edit(((("amount",), random.choice(AMOUNTS)),))
            actions = [Resume(), edit, Withdraw(), Reject(), Skip("pay")]
            (action,) = random.choices(actions, [20, 3, 3, 1, 0.2])
            token = os.urandom(6).hex()
            if backend.submit(view.request(action, token)).outcome != "unchanged":
                note("decided", view.thread_id, token)


if __name__ == "__main__":
    review(*sys.argv[1:])
