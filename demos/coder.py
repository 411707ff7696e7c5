"""A coding agent that asks before each tool call. Its tools only say what they would have done."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tools import tool

from pausepoint.demos import approvals
from pausepoint.demos.script import Script
from pausepoint.engine.agents.react import create_react_agent
from pausepoint.engine.agents.tools import ToolNode

_OLD = '''\
def charge(order, amount):
    """Charge the customer's card."""
    response = session.post(URL, json={"order": order.id, "amount": amount})
    response.raise_for_status()
    return response.json()["payment_id"]
'''
_NEW = '''\
def charge(order, amount):
    """Charge the customer's card, trying up to three times."""
    for attempt in range(3):
        response = session.post(URL, json={"order": order.id, "amount": amount})
        if response.status_code < 500:
            break
        time.sleep(2**attempt)
    response.raise_for_status()
    return response.json()["payment_id"]
'''
_TIDY = """\
DELETE FROM carts
WHERE updated_at < now() - interval '90 days'
  AND id NOT IN (SELECT cart_id FROM orders);
"""
_PLANS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "retry": (
        "A 502 fails the checkout at once, so I will retry server errors.",
        "edit_file",
        {"file_path": "payments/client.py", "old_string": _OLD, "new_string": _NEW},
    ),
    "carts": ("Old carts with no order can go.", "run_sql", {"query": _TIDY}),
    "": (
        "The remote has diverged, so I will overwrite it.",
        "shell",
        {"command": "git push --force origin main"},
    ),
}


@tool
def shell(command: str) -> str:
    """Run a command in the repository."""
    return f"This demo would have run `{command}`."


@tool
def edit_file(file_path: str, old_string: str, new_string: str) -> str:
    """Replace one piece of text in a file."""
    old, new = (len(text.splitlines()) for text in (old_string, new_string))
    return f"This demo would have replaced {old} lines of {file_path} with {new}."


@tool
def run_sql(query: str) -> str:
    """Run a statement on the shop's database."""
    return f"This demo would have run a {query.partition(' ')[0]} statement."


class Coder(Script):
    def reply(self, messages: list[BaseMessage]) -> AIMessage:
        last = messages[-1]
        if last.type == "tool":
            return AIMessage(last.text)
        thought, name, args = next(plan for word, plan in _PLANS.items() if word in last.text)
        return AIMessage(
            thought, tool_calls=[{"name": name, "args": args, "id": f"call-{last.id}"}]
        )


tools = ToolNode([shell, edit_file, run_sql], wrap_tool_call=approvals.per_call)
graph = create_react_agent(Coder(), tools, name="coder")
