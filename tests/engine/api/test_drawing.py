import re
from typing import TypedDict

import pytest
from langgraph import graph as langgraph

from pausepoint import engine
from pausepoint.engine.errors import UnsupportedFeatureError


class State(TypedDict):
    n: int


def graph(module, nodes, edges=(), routes=(), **options):
    builder = module.StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node or (lambda state: None))
    for source, target in edges:
        builder.add_edge(source, target)
    for source, ends in routes:
        builder.add_conditional_edges(source, lambda state: None, ends)
    return builder.compile(**options)


START, END = "__start__", "__end__"


def line(module, **nodes):
    return graph(module, nodes, zip([START, *nodes], nodes, strict=False))


def loop(module):
    ends = {"go on": "b c", "stop": END, "e": "e"}
    nodes = dict.fromkeys(["z", "b c", "e"])
    return graph(module, nodes, [(START, "z"), ("b c", "z")], [("z", ends)])


def join(module):
    edges = [(START, "a"), (START, "b"), (["a", "b"], "c"), ("c", END)]
    return graph(module, dict.fromkeys("abc"), edges)


def gated(module):
    return graph(module, {"a": None}, [(START, "a")], interrupt_before=["a"], interrupt_after=["a"])


def nested(module):
    return line(module, first=None, outer=line(module, a=None, inner=line(module, b=None, c=None)))


def branching_inside(module):
    return line(module, looping=loop(module), joining=join(module))


@pytest.mark.parametrize("xray", [False, 1, True])
@pytest.mark.parametrize("make", [loop, join, gated, nested, branching_inside])
def test_nodes_and_edges_are_langgraphs(make, xray):
    ours, theirs = (make(module).get_graph(xray=xray) for module in (engine, langgraph))
    assert [(n.id, n.name, n.metadata) for n in ours.nodes.values()] == [
        (n.id, n.name, n.metadata) for n in theirs.nodes.values()
    ]
    assert sorted(ours.edges) == sorted(theirs.edges)
    assert sorted(ours.to_json()["edges"], key=str) == sorted(theirs.to_json()["edges"], key=str)
    assert [[*node] for node in ours.to_json()["nodes"]] == [
        [*node] for node in theirs.to_json()["nodes"]
    ]


@pytest.mark.parametrize(
    "options",
    [{}, {"with_styles": False}, {"frontmatter_config": {"config": {"theme": "dark"}}}],
)
@pytest.mark.parametrize(
    "make", [loop, join, gated, lambda m: line(m, sub=line(m, a=None, b=None))]
)
def test_the_mermaid_text_has_langgraphs_lines(make, options):
    ours, theirs = (
        make(module).get_graph(xray=True).draw_mermaid(**options) for module in (engine, langgraph)
    )
    assert sorted(ours.splitlines()) == sorted(theirs.splitlines())


def test_names_and_labels_stay_text_in_mermaid():
    hostile = 'a)-->b["<img src=x>"]\nclick a href;'
    routes = [("end", {hostile + "?": hostile})]
    drawn = graph(engine, {"end": None, hostile: None}, [(START, "end")], routes).get_graph()
    text = drawn.draw_mermaid()
    assert "<img" not in text
    assert text.count("-->") == 2
    assert not re.search(r"^\s*(click|end)\b", text, re.MULTILINE)
    assert hostile in re.sub(r"#(\d+);", lambda code: chr(int(code[1])), text)


def test_pictures_are_refused_with_the_alternative():
    with pytest.raises(UnsupportedFeatureError, match="draw_mermaid"):
        join(engine).get_graph().draw_mermaid_png()


def test_a_drawn_node_has_what_was_added_as_its_data():
    tools = engine.ToolNode([])
    assert line(engine, tools=tools).get_graph().nodes["tools"].data is tools
