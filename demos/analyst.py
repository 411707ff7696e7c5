"""An agent that studies a year of errors in over a hundred steps, for practice in debugging.

One step is slow, one reads a huge log, and one tool call returns an error. The last call names a
month that does not exist and fails the run: correct its `month`, and a retry gets through.
"""

import time
import zlib
from datetime import datetime
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tools import ToolException, tool

from pausepoint.demos.script import Script
from pausepoint.engine.agents.react import create_react_agent
from pausepoint.engine.agents.tools import ToolNode

FULL_SCAN_SECONDS = 1.2

_SERVICES = ("checkout", "payments", "search", "shipping")
_WORST_MONTH = "2026-09"
_REMEMBERED = 6


def _errors(service: str, month: str) -> int:
    usual = 20 + zlib.crc32(f"{service}{month}".encode()) % 60
    return usual * 40 if (service, month) == ("payments", _WORST_MONTH) else usual


@tool
def count_errors(service: str, month: str) -> str:
    """How many requests to a service failed in a month, given as YYYY-MM."""
    if (service, month) == ("search", "2026-04"):
        raise ToolException("The metrics of search for April were lost in a migration.")
    return f"{service} had {_errors(service, month)} errors in {month}."


@tool
def read_log(service: str, month: str) -> str:
    """A line for each failed request."""
    lines = range(_errors(service, month))
    return "\n".join(f"{month}-{1 + n % 28:02} {service} 502 upstream timed out" for n in lines)


@tool
def scan_orders(status: str) -> str:
    """Count the orders with a status. No index covers this."""
    time.sleep(FULL_SCAN_SECONDS)
    return f"{_errors('payments', _WORST_MONTH) // 3} orders are {status}."


@tool
def file_report(month: str, finding: str) -> str:
    """File a finding under a month, given as YYYY-MM."""
    return f"Filed under {datetime.strptime(month, '%Y-%m'):%B %Y}: {finding}"


def _plan() -> list[tuple[str, dict[str, Any]]]:
    calls: list[tuple[str, dict[str, Any]]] = []
    for month in (f"2026-{number:02}" for number in range(1, 13)):
        calls += [("count_errors", {"service": each, "month": month}) for each in _SERVICES]
        if month == "2026-06":
            calls.append(("scan_orders", {"status": "abandoned"}))
        if month == _WORST_MONTH:
            calls.append(("read_log", {"service": "payments", "month": month}))
    finding = f"The payment provider timed out throughout {_WORST_MONTH}."
    return [*calls, ("file_report", {"month": "2026-13", "finding": finding})]


class Analyst(Script):
    def reply(self, messages: list[BaseMessage]) -> AIMessage:
        last_call = getattr(messages[-1], "tool_call_id", "call-0")
        done, plan = int(last_call.removeprefix("call-")), _plan()
        if done == len(plan):
            return AIMessage(messages[-1].text)
        name, args = plan[done]
        return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call-{done + 1}"}])


def recent(state: dict[str, Any]) -> list[BaseMessage]:
    messages: list[BaseMessage] = state["messages"]
    return [messages[0], *messages[1:][-_REMEMBERED:]]


tools = ToolNode(
    [count_errors, read_log, scan_orders, file_report], handle_tool_errors=ToolException
)
graph = create_react_agent(Analyst(), tools, prompt=recent, version="v1", name="analyst")
