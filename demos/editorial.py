"""Draft an article from notes, review it against the house style, revise it, and publish it.

The run pauses before each review, so that a person can edit the draft.
"""

import operator
import re
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pausepoint.demos import yearbook
from pausepoint.demos.prose import sentences, terms
from pausepoint.engine import END, START, StateGraph

NOTES = {
    "year in review": yearbook.paragraphs(),
    "prices": [
        "Monthly plans rise 8% on 1 March, the first change in three years.",
        "Annual plans keep today's price until they renew.",
        "Customers who switch to an annual plan in February lock in the old rate.",
    ],
    "outage": [
        "On Tuesday the export service was really slow for 47 minutes.",
        "We took a database offline in order to repair an index, and no data was lost.",
        "We now utilize a second replica, so repairs need no downtime.",
    ],
    "hiring": [
        "We are opening a support office in Lisbon in May.",
        "The team will answer in Portuguese, Spanish and English.",
        "Applications close on 14 April.",
    ],
    "exports": [
        "Reports can now be exported as CSV or Parquet.",
        "Prior to this release an export stopped at 50,000 rows.",
        "Large exports arrive by email when they are ready.",
    ],
}

HOUSE_STYLE = {"in order to": "to", "utilize": "use", "prior to": "before", "really": ""}
LONGEST_SENTENCE = 30


class Brief(TypedDict):
    topic: str


class Article(Brief):
    draft: NotRequired[str]
    findings: NotRequired[list[str]]
    revisions: Annotated[int, operator.add]
    published: NotRequired[str]


def draft(state: Article) -> dict[str, Any]:
    """Write up the notes on the topic, or else every short note that mentions it."""
    topic = state["topic"].strip()
    everything = [note for notes in NOTES.values() if len(notes) < 10 for note in notes]
    notes = NOTES.get(topic.lower()) or [n for n in everything if terms(n) & terms(topic)]
    body = "\n\n".join(notes) or "There are no notes on this yet. Write the article here."
    return {"draft": f"# {topic.capitalize()}\n\n{body}"}


def review(state: Article) -> dict[str, Any]:
    text = state["draft"]
    findings = [
        f"Write {plain!r}, not {phrase!r}." if plain else f"Cut {phrase!r}."
        for phrase, plain in HOUSE_STYLE.items()
        if _pattern(phrase).search(text)
    ]
    findings += [
        f"Split the sentence that starts {' '.join(sentence.split()[:4])!r}."
        for sentence in sentences(text)
        if len(sentence.split()) > LONGEST_SENTENCE
    ]
    return {"findings": findings}


def revise(state: Article) -> dict[str, Any]:
    """Apply the house style. Splitting a sentence is left to the person at the next pause."""

    def plainer(found: re.Match[str]) -> str:
        plain = HOUSE_STYLE[found[1].lower()]
        return (plain.capitalize() if found[1][0].isupper() else plain) + found[2] if plain else ""

    return {"draft": _pattern(*HOUSE_STYLE).sub(plainer, state["draft"]), "revisions": 1}


def publish(state: Article) -> dict[str, Any]:
    return {"published": state["draft"]}


def after_review(state: Article) -> Literal["revise", "publish"]:
    return "revise" if state.get("findings") else "publish"


def _pattern(*phrases: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(phrases)})\b( ?)", re.IGNORECASE | re.ASCII)


builder = StateGraph(Article, input_schema=Brief)
builder.add_node(draft)
builder.add_node(review)
builder.add_node(revise)
builder.add_node(publish)
builder.add_edge(START, "draft")
builder.add_edge("draft", "review")
builder.add_conditional_edges("review", after_review)
builder.add_edge("revise", "review")
builder.add_edge("publish", END)
graph = builder.compile(name="editorial", interrupt_before=["review"])


def main() -> None:
    from pausepoint.storage import InMemorySaver

    app = graph.copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "article"}}
    state = app.invoke({"topic": "outage"}, config)
    print(f"Paused before review with this draft:\n\n{state['draft']}\n")
    app.update_state(config, {"draft": state["draft"] + "\n\nWe are sorry."})
    print("Added an apology.")
    while app.get_pause(config):
        state = app.invoke(None, config)
        print("Approved. The review found:", " ".join(state["findings"]) or "nothing.")
    print(f"\nPublished:\n\n{state['published']}")


if __name__ == "__main__":
    main()
