"""Check a customer's claim, pay it, and tell them. The run pauses before the payment."""

import random
from typing import Any, NotRequired, TypedDict

from pausepoint.engine import START, Runtime, StateGraph

RULES = """\
[[rule]]
name = "small refunds"
when = "graph:refunds node:pay amount<=50"
then = "allow"

[[rule]]
name = "large refunds"
when = "graph:refunds amount>1000"
then = "ask"
approvals = 2
expires = "7d"
"""

_KINDS = (
    ("charged twice", 900, 2400),
    ("parcel damaged", 120, 800),
    ("arrived late", 5, 40),
    ("wrong size", 30, 150),
    ("never arrived", 60, 700),
    ("coupon not applied", 5, 25),
)


class Claim(TypedDict):
    amount: float
    currency: str
    reason: str
    order: str


class Refund(Claim):
    risk: NotRequired[str]
    payment: NotRequired[str]
    notice: NotRequired[str]


def claims(count: int) -> list[Claim]:
    """Made-up claims of mixed sizes, the same ones every time."""
    numbers = random.Random(3)
    kinds = (_KINDS[number % len(_KINDS)] for number in range(count))
    return [
        Claim(
            amount=round(numbers.uniform(least, most), 2),
            currency="EUR",
            reason=reason,
            order=f"{numbers.choice('ABCDE')}-{numbers.randrange(1000, 9999)}",
        )
        for reason, least, most in kinds
    ]


def check(state: Refund) -> dict[str, Any]:
    return {"risk": "high" if state["amount"] > 1000 else "low"}


def pay(state: Refund, runtime: Runtime[None]) -> dict[str, Any]:
    """A payment service would get the key, and so drop a repeat after a crash."""
    info = runtime.execution_info
    return {"payment": f"pay-{info.idempotency_key[:8]}" if info else "pay"}


def notify(state: Refund) -> dict[str, Any]:
    amount = f"{state['amount']:,.2f} {state['currency']}"
    return {"notice": f"We have refunded {amount} for order {state['order']}."}


builder = StateGraph(Refund, input_schema=Claim).add_sequence([check, pay, notify])
graph = builder.add_edge(START, "check").compile(name="refunds", interrupt_before=["pay"])
