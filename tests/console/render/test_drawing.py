from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from pausepoint.console.render.drawing import draw_graph
from pausepoint.engine.constants import END, START


def shape(nodes, edges):
    return {
        "nodes": nodes,
        "edges": [[*edge, None] for edge in edges],
        "channels": {},
        "subgraphs": {},
    }


def test_loops_run_up_the_right_and_conditional_edges_are_dashed():
    edges = [
        (START, "agent", False),
        ("agent", "tools", True),
        ("agent", END, True),
        ("tools", "agent", False),
    ]
    assert draw_graph(shape(["agent", "tools"], edges)).lines == [
        "   ╭───────╮",
        "   │ START │",
        "   ╰───┬───╯",
        "   ╭───▼───╮",
        "   │ agent │◀─╮",
        "╭╌╌┴───┬───╯  │",
        "╎      ╎      │",
        "╎  ╭───▼───╮  │",
        "╎  │ tools │  │",
        "╎  ╰───────┴──╯",
        "╎  ╭───────╮",
        "╰╌▶│  END  │",
        "   ╰───────╯",
    ]


NODES = ["a", "下書き", "c", "d\x1b"]


@given(
    st.lists(
        st.tuples(st.sampled_from([START, *NODES]), st.sampled_from([*NODES, END]), st.booleans())
    )
)
def test_every_node_and_edge_of_any_graph_is_drawn_on_an_even_grid(edges):
    drawing = draw_graph(shape(NODES, edges))
    drawn = {edge for row in drawing.cells for cell in row for edge in cell.edges}
    assert drawn == {edge[:2] for edge in edges}
    assert set(drawing.rows) == {START, *NODES, END}
    assert len({cell_len("".join(cell.text for cell in row)) for row in drawing.cells}) == 1
