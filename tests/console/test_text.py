import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pausepoint.console.text import age, count, visible, visible_json


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2J", r"\x1b[2J"),
        ("\x9b31m", r"\x9b31m"),
        ("pay \u202egpj.exe", r"pay \u202egpj.exe"),
        ("over\rwritten", r"over\rwritten"),
        ("hi\U000e0041", r"hi\U000e0041"),
        ("\ud800", r"\ud800"),
    ],
)
def test_what_would_steer_the_terminal_or_hide_is_spelled_out(text, shown):
    assert visible(text) == shown


def test_ordinary_text_in_any_script_is_left_alone():
    text = "naïve 価格 👩‍💻 می‌خواهم [b]\n\tnext"
    assert visible(text) == text


@given(st.text(st.characters(exclude_categories=())))
def test_one_line_has_no_control_and_can_be_encoded(text):
    shown = visible(text, one_line=True)
    assert not any(unicodedata.category(char) in ("Cc", "Cs") for char in shown)
    assert len(shown.splitlines()) <= 1


@given(st.text())
def test_visible_json_is_safe_to_print_and_parses_back(text):
    shown = visible_json({text: text})
    assert visible(shown) == shown
    assert json.loads(shown) == {text: text}


def test_counts_and_ages_read_naturally():
    assert [count(1, "run"), count(2000, "run")] == ["1 run", "2,000 runs"]
    assert [age(each) for each in (-3, 59, 60, 7300, 90_000)] == ["0s", "59s", "1m", "2h", "1d"]
