import base64
import itertools
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from pausepoint.console.render import changes
from pausepoint.console.render.document import DEFAULT, PRINTED, Display, Document
from pausepoint.console.render.keys import Part
from pausepoint.console.render.lines import STYLES, highlight, plain, width_of
from pausepoint.console.render.tree import Tree
from pausepoint.console.review.diff import diff_states
from pausepoint.engine.checkpoint.records import StoredObject
from tests.console.render.pages import page, styled

quick = settings(max_examples=120, derandomize=True, deadline=None)


@dataclass
class Box:
    value: object


LEAF = object()
NAMES = ["role", "content", "type", "name", "id", "text", "tool_calls", "args", "value", "status"]
NAMES += ["old_string", "new_string", "command", "data", "mime_type", "invalid_tool_calls"]
shapes = st.recursive(
    st.sampled_from([(LEAF, kind) for kind in ("word", "number", "lines", "long")]),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, min_size=15, max_size=16),
        st.dictionaries(st.sampled_from(NAMES), inner, max_size=5),
        st.builds(Box, inner),
        st.builds(
            lambda role, content, others: {**others, "role": role, "content": content},
            st.sampled_from(["user", "ai", "admin"]),
            inner,
            st.dictionaries(st.sampled_from(NAMES), inner, max_size=3),
        ),
    ),
    max_leaves=25,
)


def filled(shape, marks):
    """The shape with a mark of its own at the end of each leaf."""
    if isinstance(shape, tuple):
        marks.append(mark := str(7_000_000 + len(marks)))
        forms = {"word": f"w{mark}", "lines": "line\n" * 12 + mark, "long": "so on " * 150 + mark}
        return forms.get(shape[1], int(mark))
    if isinstance(shape, list):
        return [filled(each, marks) for each in shape]
    if isinstance(shape, dict):
        return {name: filled(each, marks) for name, each in shape.items()}
    return Box(filled(shape.value, marks)) if isinstance(shape, Box) else shape


def tree(value, display=DEFAULT):
    return list(Tree("", display).branch(("key",), value))


@quick
@given(shapes, st.sampled_from([PRINTED, Display(whole=True)]))
def test_every_leaf_of_a_whole_value_is_shown(shape, display):
    shown = page(tree(filled(shape, marks := []), display), 100)
    assert [mark for mark in marks if mark not in shown] == []


@quick
@given(shapes)
def test_a_leaf_that_is_not_shown_lies_under_a_row_that_says_what_is_folded(shape):
    value, toggled = filled(shape, marks := []), set()
    while True:
        document = Document(tree(value, Display(toggled)))
        drawn = [
            (item.key, page([item], 100))
            for item in map(document.__getitem__, range(len(document)))
        ]
        folded = {key for key, said in drawn if "▸" in said or "(enter)" in said} - toggled
        if not folded:
            break
        toggled |= folded
    shown = "\n".join(said for _, said in drawn)
    assert [mark for mark in marks if mark not in shown] == []


@quick
@given(shapes)
def test_every_leaf_of_a_new_value_is_in_its_diff(shape):
    shown = page(changes.changes(diff_states({}, {"key": filled(shape, marks := [])})))
    assert [mark for mark in marks if mark not in shown] == []


@quick
@given(shapes, st.integers(20, 60))
def test_no_line_is_wider_than_its_pane_and_every_style_is_a_known_one(shape, width):
    document = Document(tree(filled(shape, []), Display(whole=True)))
    for line in (each for at in range(len(document)) for each in document[at].draw(width + 40)):
        assert width_of([(plain(line).rstrip(), "")]) <= width + 40
        assert {name for _, style in line for name in style.split()} <= set(STYLES)


def test_a_dict_with_a_role_and_content_keeps_its_other_fields():
    shown = page(tree([{"role": "user", "content": "Hi", "budget": 9000, "boss": None}], PRINTED))
    assert "budget  9000" in shown and "boss  null" in shown


def test_a_malformed_tool_call_is_shown_folded_or_not():
    broken = {"name": "wire_funds", "id": "c1", "args": '{"amount": 9', "error": "cut short"}
    for display in (DEFAULT, PRINTED):
        assert "wire_funds" in page(tree([AIMessage("", invalid_tool_calls=[broken])], display))


def test_a_model_whose_one_field_is_value_keeps_its_name_without_its_class():
    stored = StoredObject("shop", "Price", {"value": 5})
    assert page(tree(stored, PRINTED)) == 'key  Price {"value": 5}'


def test_text_is_quoted_where_it_could_pass_for_a_number_or_hide_a_space():
    shown = page(Tree("", PRINTED).inside((), {"a": "900", "b": 900, "c": "x ", "d": "x"}, 0))
    assert shown.splitlines() == ['a  "900"', "b  900", 'c  "x "', "d  x"]


def test_a_printed_list_of_numbers_is_one_text():
    assert page(tree(list(range(100)), PRINTED)) == f"key  100 items\n  │ {list(range(100))}"


DATA = base64.b64encode(bytes(1_500_000)).decode()


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}},
        {"type": "image", "base64": DATA, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
        {"type": "media", "mime_type": "image/png", "data": bytes(1_500_000)},
    ],
    ids=["url", "standard", "source", "bytes"],
)
def test_an_attachment_is_shown_as_its_type_and_size(block):
    talk = [HumanMessage([{"type": "text", "text": "Which bird?"}, block])]
    diff = changes.changes(diff_states({}, {"messages": talk}))
    for shown in (page(tree(talk), 80), page(tree(talk, PRINTED)), page(diff)):
        assert "Which bird?" in shown and "image/png, 1.5 MB" in shown and len(shown) < 500


def test_text_that_only_starts_like_an_attachment_is_shown():
    assert "rm -rf" in page(tree(f"data:image/png;base64,{DATA[:800]}; rm -rf", PRINTED))


def test_a_failed_tool_call_is_red():
    failed = [ToolMessage("No such order", tool_call_id="c1", status="error")]
    for display in (DEFAULT, PRINTED):
        assert "No such order" in styled(tree(failed, display), "bad")


def test_an_old_and_a_new_text_are_a_diff_with_every_line():
    same = "".join(f"line {number}\n" for number in range(20))
    edit = {"file_path": "a.py", "old_string": same + "rate = 1", "new_string": same + "rate = 2"}
    blocks = list(Tree("", Display(whole=True)).inside((), edit, 0))
    assert (styled(blocks, "removed"), styled(blocks, "added")) == ("1", "2")
    assert page(blocks, 80).count("line ") == 20
    assert page(Tree("", PRINTED).inside((), edit, 0)).count("line ") == 40


def test_only_the_items_that_are_drawn_are_read():
    class Watched(list):
        reads = itertools.count()

        def __getitem__(self, index):
            next(self.reads)
            return super().__getitem__(index)

    display = Display({Part("", ("key",), rest=True)})
    document = Document(tree(Watched(range(100_000)), display))
    assert page([document[50_001]]) == "  [50000]  50000"
    assert next(Watched.reads) < 10


def test_text_is_found_in_a_long_value_with_its_place():
    draft = "A paragraph of the draft.\n\n" * 5_000 + "The Needle is here.\n\n" + "More.\n" * 900
    document = Document(tree(draft, Display(whole=True)))
    item = document[document.search("needle")]
    assert item.offset + item.text.index("Needle") == draft.index("Needle")
    assert document.search("needle", len(document) - 1) == document.search("needle")
    assert document.search("thimble") is None


def test_a_match_is_marked_across_spans():
    line = highlight([("a Ne", "key"), ("edle", "")], "needle")
    assert line == [("a ", "key"), ("Ne", "key match"), ("edle", "match")]


def test_a_final_newline_that_came_or_went_is_seen_in_a_diff():
    assert "− done↵" in page(changes.changes(diff_states({"key": "done\n"}, {"key": "done"})))


def test_a_messages_calls_follow_its_text_with_their_arguments():
    said = AIMessage("Paying.", tool_calls=[{"name": "pay", "id": "c1", "args": {"amount": 9}}])
    assert page(tree([said], PRINTED)).endswith('│ Paying.\n    → pay c1  {"amount": 9}')
