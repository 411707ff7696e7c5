"""Answer a question from two libraries: search both at once, summarise, evaluate, and go again.

The run pauses after each summary, and before the report is filed.
"""

import operator
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pausepoint.demos.prose import terms
from pausepoint.engine import END, START, StateGraph, deduplicate

HANDBOOK = {
    "Heat pumps": "A heat pump moves about three units of heat for each unit of electricity.",
    "Cold weather": "In winter frost, a heat pump loses efficiency and must stop to defrost.",
    "Insulation": "Loft insulation is the cheapest way to cut the heat that a house loses.",
    "Radiators": "Larger radiators warm a room with cooler water, which raises efficiency.",
    "Solar panels": "Solar panels make most of their electricity between April and September.",
    "Batteries": "A home battery saves midday solar power for use in the evening.",
}
FIELD_REPORTS = {
    "Mill Lane": "Six houses on Mill Lane kept warm all winter on a heat pump alone.",
    "Harbour Flats": "At Harbour Flats the running cost fell by a fifth once the gas was cut off.",
    "School Road": "Neighbours on School Road noticed no noise once the fan faced the garden.",
    "Orchard Close": "Solar panels at Orchard Close paid back their price in nine years.",
    "Chapel Row": "The old stone walls of Chapel Row needed insulation before anything else.",
}
GOOD_ENOUGH = 0.8
MOST_ROUNDS = 3


class Question(TypedDict):
    question: str


class Finding(TypedDict):
    source: str
    text: str


class Research(Question):
    query: NotRequired[str]
    findings: Annotated[list[Finding], deduplicate]
    summary: NotRequired[str]
    coverage: NotRequired[float]
    rounds: Annotated[int, operator.add]
    report: NotRequired[str]


def plan(state: Research) -> dict[str, Any]:
    """Search for the terms of the question that the summary does not cover yet."""
    return {"query": " ".join(sorted(_uncovered(state))), "rounds": 1}


def search_handbook(state: Research) -> dict[str, Any]:
    return {"findings": _best(HANDBOOK, state["query"])}


def search_reports(state: Research) -> dict[str, Any]:
    return {"findings": _best(FIELD_REPORTS, state["query"])}


def summarise(state: Research) -> dict[str, Any]:
    """Add a line for each new finding. A person's edits to the earlier lines stay."""
    lines = state.get("summary", "").splitlines()
    for finding in state["findings"]:
        if not any(line.endswith(f"[{finding['source']}]") for line in lines):
            lines.append(f"- {finding['text']} [{finding['source']}]")
    return {"summary": "\n".join(lines)}


def evaluate(state: Research) -> dict[str, Any]:
    wanted = terms(state["question"])
    return {"coverage": round(1 - len(_uncovered(state)) / max(len(wanted), 1), 2)}


def file_report(state: Research) -> dict[str, Any]:
    gaps = ", ".join(sorted(_uncovered(state)))
    parts = [f"# {state['question']}", state["summary"], gaps and f"Nothing was found on: {gaps}."]
    return {"report": "\n\n".join(filter(None, parts))}


def after_evaluate(state: Research) -> Literal["plan", "file_report"]:
    finished = state["coverage"] >= GOOD_ENOUGH or state["rounds"] >= MOST_ROUNDS
    return "file_report" if finished else "plan"


def _uncovered(state: Research) -> set[str]:
    return terms(state["question"]) - terms(state.get("summary", ""))


def _best(library: dict[str, str], query: str) -> list[Finding]:
    shared = {source: len(terms(text) & terms(query)) for source, text in library.items()}
    source = max(shared, key=shared.__getitem__)
    return [{"source": source, "text": library[source]}] if shared[source] else []


builder = StateGraph(Research, input_schema=Question)
for node in (plan, search_handbook, search_reports, summarise, evaluate, file_report):
    builder.add_node(node)
builder.add_edge(START, "plan")
builder.add_edge("plan", "search_handbook")
builder.add_edge("plan", "search_reports")
builder.add_edge(["search_handbook", "search_reports"], "summarise")
builder.add_edge("summarise", "evaluate")
builder.add_conditional_edges("evaluate", after_evaluate)
builder.add_edge("file_report", END)
graph = builder.compile(
    name="research", interrupt_after=["summarise"], interrupt_before=["file_report"]
)

EXAMPLE = "What is the running cost and efficiency of a heat pump in winter?"


def main() -> None:
    from pausepoint.storage import InMemorySaver

    app = graph.copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "research"}}
    state = app.invoke({"question": EXAMPLE}, config)
    while pause := app.get_pause(config):
        print(f"Round {state['rounds']}: paused {pause.reason} {pause.nodes[0]}. Approving.")
        state = app.invoke(None, config)
    print(f"\n{state['report']}")


if __name__ == "__main__":
    main()
