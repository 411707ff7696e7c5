import pytest
from hypothesis import given
from hypothesis import strategies as st

from pausepoint.console.review.diff import diff_states, word_diff

prose = st.text("ab \n価.", max_size=60)
HI, YO = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "yo"}


@given(prose, prose)
def test_a_word_diff_spells_both_texts(before, after):
    spans = word_diff(before, after)
    assert "".join(text for kind, text in spans if kind != "added") == before
    assert "".join(text for kind, text in spans if kind != "removed") == after


def test_only_the_changed_word_is_marked():
    assert word_diff("Plans rise 8% now", "Plans fall 8% now") == [
        ("same", "Plans "),
        ("removed", "rise"),
        ("added", "fall"),
        ("same", " 8% now"),
    ]


@pytest.mark.parametrize(
    ("before", "after", "summary"),
    [
        ([HI], [HI, YO], "+1 message"),
        ([1, 2, 3], [2, 3, 4, 5], "+2 items, −1 item"),
        ("a b", "a c d", "+2 words, −1 word"),
        (1, True, "1 → true"),
        ({"a": {"b": 1}}, {"a": {"b": 2}}, "1 part changed"),
    ],
)
def test_a_change_is_summed_up_in_its_own_units(before, after, summary):
    assert [change.summary for change in diff_states({"k": before}, {"k": after})] == [summary]


def test_equal_states_have_no_changes_even_with_nan():
    assert diff_states({"k": [float("nan")]}, {"k": [float("nan")]}) == []
