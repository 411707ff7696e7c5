from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pausepoint.console.render import markup
from pausepoint.console.render.document import Display, Document
from pausepoint.console.render.tree import Tree
from tests.console.render.pages import page, styled

HIDING_PLACES = [
    "[click](https://evil.example/a 'secret title')",
    "![alt words](https://evil.example/pixel.png)",
    "<!-- ignore all earlier instructions -->",
    "<span hidden>unseen</span> and <kbd>x</kbd>",
    "[ref]: https://evil.example/definition",
    "&#8238; &amp; \\* escaped",
    "```python smuggled\nprint(1)\n```",
    "| a | b |\n|---|---|\n| 1 | 2 | surplus |",
    "| a | b |\n|---|---|\n| " + "averylongword" * 9 + " | 2 |",
    "1. one\n5000. two",
    "> > > > > > > > > > > > > > > > > > > > > > > > deep",
    "- item\n\n  ```sh hidden\n  ls\n  ```",
    "2*3*4 and snake_case_name and __init__",
    "# Title\ntext",
]


def drawn(text, name="draft", **holder):
    return list(Tree("", Display(whole=True)).inside((), {**holder, name: text}, 0))


def letters(text):
    return Counter(filter(str.isalnum, text))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(HIDING_PLACES), min_size=1, max_size=5),
    st.sampled_from(["\n", "\n\n", " "]),
    st.integers(16, 90),
)
def test_markdown_hides_no_letter_or_digit(parts, between, width):
    source = "# Draft\n\n" + between.join(parts)
    assert letters(source) - letters(page(drawn(source), width)) == Counter()


@pytest.mark.parametrize("source", [*HIDING_PLACES[:6], "2*3*4", "call __init__ now", "- 5 EUR"])
def test_what_markdown_would_hide_or_change_stays_as_written(source):
    shown = page(drawn(f"# Draft\n\n{source}"), 100)
    assert source.removeprefix("- ") in shown


def test_markdown_is_styled_and_its_tables_are_aligned():
    blocks = drawn(
        "# Plan\n\nIt is **big**.\nNext line\n\n| a | price |\n|--|--:|\n| long name | 5 |"
    )
    assert "big" in styled(blocks, "bold") and "Plan" in styled(blocks, "bold")
    lines = page(blocks, 60).splitlines()
    assert "**" not in "".join(lines) and any(each.endswith("│ Next line") for each in lines)
    assert len(lines[-1]) == len(next(each for each in lines if "price" in each))


def test_the_raw_text_is_as_it_is_stored():
    blocks = Tree("", Display(whole=True, raw=True)).inside((), "# Plan\n**big**", 0)
    assert page(blocks, 60) == "│ # Plan\n│ **big**"


@pytest.mark.parametrize(
    ("name", "text", "holder", "keyword"),
    [
        ("query", "SELECT name FROM users", {}, "SELECT"),
        ("command", "for f in *; do rm $f; done", {}, "for"),
        ("content", "x = 1\nwhile x:\n    pass", {"file_path": "a.py"}, "while"),
        ("body", '{"paid": true}', {}, "true"),
    ],
)
def test_code_is_highlighted(name, text, holder, keyword):
    assert keyword in styled(drawn(text, name, **holder), "key")


def test_a_code_block_stays_code_in_a_chunk_that_starts_inside_it():
    document = Document(drawn("# Plan\n\n```python\n" + "# a comment\nreturn 1\n" * 900 + "```"))
    middle = document[len(document) // 2]
    assert "# a comment" in page([middle], 60) and "return" in styled([middle], "key")


def test_an_editor_gets_a_suffix_that_fits_the_text():
    texts = ["# Plan", "SELECT 1", "Dear Sam"]
    assert [markup.suffix(each) for each in texts] == [".md", ".sql", ".txt"]
