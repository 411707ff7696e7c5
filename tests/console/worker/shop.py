"""A graph of refunds whose payments can be counted, and held up."""

import threading
import time
from typing import TypedDict

from pausepoint.console.worker import Worker
from pausepoint.engine import START, StateGraph
from tests.console.office import config


class Refund(TypedDict, total=False):
    order: str
    amount: float
    receipt: str


class Shop:
    def __init__(self, office):
        self.office = office
        self.paid, self.mailed, self.said = [], [], []
        self.paying, self.may_pay = threading.Event(), threading.Event()
        self.may_pay.set()
        builder = StateGraph(Refund).add_sequence([("pay", self._pay), ("mail", self._mail)])
        self.graph = office.add("refunds", builder.add_edge(START, "pay"), interrupt_before=["pay"])
        self.worker().run(once=True)

    def refund(self, order, amount=100, **configurable):
        given = {"configurable": {**config(order)["configurable"], **configurable}}
        self.graph.invoke({"order": order, "amount": amount}, given)

    def worker(self, **options):
        return Worker.for_graphs(*self.office.graphs.values(), report=self.said.append, **options)

    def work(self, **options):
        self.worker(**options).run(once=True)

    def reviewer(self, name="kim", **options):
        """One who has none of the code."""
        return self.office.backend(name, graphs=False, **options)

    def rules(self, *tables):
        text = "".join(f'[[rule]]\nname = "r{n}"\n{each}\n' for n, each in enumerate(tables, 1))
        self.reviewer("ada").admin().set_rules(text)

    def _pay(self, state):
        self.paying.set()
        assert self.may_pay.wait(60)
        self.paid.append((state["order"], state["amount"]))
        return {"receipt": "paid"}

    def _mail(self, state):
        self.mailed.append(state["order"])


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.01)


def wait_an_hour(monkeypatch):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3601)
