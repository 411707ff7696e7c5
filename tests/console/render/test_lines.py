import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from pausepoint.console.render.columns import Column, Table
from pausepoint.console.render.document import long_text
from pausepoint.console.render.lines import cells, fit, plain, wrap
from pausepoint.console.text import byte_size, duration, rounded, visible
from tests.console.render.pages import page


@given(st.text(), st.integers(2, 30))
def test_lines_fit_their_width_and_wrapping_drops_nothing(text, width):
    lines = list(map(plain, wrap([(text, "")], width)))
    assert all(cell_len(line.rstrip(" ")) <= width for line in lines)
    assert "".join("".join(lines).split()) == "".join(visible(text).split())
    assert cell_len(plain(fit([(text, "")], width))) <= width


def test_every_character_is_measured_as_rich_measures_it():
    shown = (visible(chr(code), one_line=True) for code in range(0x3000))
    assert [each for each in shown if cells(each) != cell_len(each)] == []


@pytest.mark.parametrize("unit", ["x", "word ", "a line\n", "a paragraph\n\n"])
def test_the_chunks_of_a_long_text_hold_all_of_it(unit):
    whole = unit * 7_001
    assert "".join(page([long_text(whole)], 70).split()) == "".join(whole.split())


def test_a_pipe_gets_a_long_line_unbroken():
    assert page([long_text("word " * 9_000 + "end")]) == "word " * 9_000 + "end"


def test_a_tight_table_cuts_the_widest_columns_and_never_an_id():
    columns = [Column("id"), Column("graph", "cut", needs=60), Column("about", "fill")]
    rows = [[[("a-long-thread-id", "")], [("refunds", "")], [("word " * 20, "")]]]
    assert plain([*Table(columns, rows).lines(70)][1]).startswith("a-long-thread-id  refunds  word")
    assert plain([*Table(columns, rows).lines(30)][1]) == "a-long-thread-id  word word w…"


def test_figures_are_short():
    assert list(map(duration, (0.0002, 0.012, 2.54, 185))) == ["<1 ms", "12 ms", "2.5 s", "3m 05s"]
    assert list(map(rounded, (950, 9_140, 91_000, 999_900))) == ["950", "9.1k", "91k", "1.0M"]
    assert list(map(byte_size, (300, 1_500_000))) == ["300 B", "1.5 MB"]
