"""Review a contract: one subgraph for each clause, each with a form for a person to fill in.

The questions are open side by side and can be answered in any order. Signing asks one more, in
free text.
"""

import operator
import re
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import BaseModel, Field

from pausepoint.engine import END, START, Command, Send, StateGraph, interrupt

LEASE = """\
Rent: The tenant pays 1,450 a month, on the first working day.
Renewal: The lease renews automatically for 12 months unless the tenant objects 90 days ahead.
Liability: The tenant bears unlimited liability for damage, and waives any right of appeal.
"""
WARNING_SIGNS = ("automatically", "unlimited", "waives", "sole discretion", "non-refundable")


class Verdict(BaseModel):
    """What to do with one clause."""

    decision: Literal["keep", "strike"]
    risk: int = Field(ge=1, le=5, description="1 is harmless, 5 is a reason not to sign")
    comment: str = ""


class Document(TypedDict):
    contract: str


class Verdicts(TypedDict):
    verdicts: Annotated[list[dict[str, Any]], operator.add]


class Clause(Verdicts):
    title: str
    text: str
    warning_signs: NotRequired[list[str]]


class Review(Document, Verdicts):
    clauses: NotRequired[list[dict[str, str]]]
    agreed: NotRequired[str]
    signed_by: NotRequired[str]


def scan(state: Clause) -> dict[str, Any]:
    return {"warning_signs": [sign for sign in WARNING_SIGNS if sign in state["text"].lower()]}


def judge(state: Clause) -> dict[str, Any]:
    question = {
        "question": f"Keep the {state['title'].lower()} clause?",
        "text": state["text"],
        "warning_signs": state["warning_signs"],
    }
    verdict = Verdict.model_validate(interrupt(question, response_schema=Verdict))
    return {"verdicts": [{"title": state["title"], "text": state["text"], **verdict.model_dump()}]}


def split(state: Review) -> dict[str, Any]:
    """Each line is a clause, with its title before a colon if it has one."""
    lines = [line.strip() for line in state["contract"].splitlines() if line.strip()]
    clauses = []
    for number, line in enumerate(lines, 1):
        titled = re.fullmatch(r"([^:]{1,30}):\s*(.+)", line)
        title, text = titled.groups() if titled else (f"No. {number}", line)
        clauses.append({"title": title, "text": text})
    return {"clauses": clauses}


def each_clause(state: Review) -> list[Send]:
    return [Send("clause", clause) for clause in state["clauses"]]


def assemble(state: Review) -> dict[str, Any]:
    kept = [verdict for verdict in state["verdicts"] if verdict["decision"] == "keep"]
    return {"agreed": "\n".join(f"{verdict['title']}: {verdict['text']}" for verdict in kept)}


def sign(state: Review) -> dict[str, Any]:
    return {"signed_by": str(interrupt("Who signs this contract for us?"))}


clause_builder = StateGraph(Clause, output_schema=Verdicts)
clause_builder.add_sequence([scan, judge])
clause_builder.add_edge(START, "scan")
clause_builder.add_edge("judge", END)

builder = StateGraph(Review, input_schema=Document)
builder.add_node(split)
builder.add_node("clause", clause_builder.compile(name="clause"))
builder.add_sequence([assemble, sign])
builder.add_edge(START, "split")
builder.add_conditional_edges("split", each_clause, ["clause"])
builder.add_edge("clause", "assemble")
builder.add_edge("sign", END)
graph = builder.compile(name="contract")


def main() -> None:
    from pausepoint.storage import InMemorySaver

    app = graph.copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "lease"}}
    for asked in app.invoke({"contract": LEASE}, config)["__interrupt__"]:
        signs = len(asked.value["warning_signs"])
        answer = {"decision": "strike" if signs > 1 else "keep", "risk": 1 + 2 * signs}
        print(asked.value["question"], answer)
        app.invoke(Command(resume={asked.id: answer}), config)
    state = app.invoke(Command(resume="The office manager"), config)
    print(f"\n{state['agreed']}\n\nSigned: {state['signed_by']}")


if __name__ == "__main__":
    main()
