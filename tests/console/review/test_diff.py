import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pausepoint.console.review import diff
from pausepoint.console.review.diff import diff_states, hunks, word_diff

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


@given(prose, prose, st.integers(1, 40), st.integers(1, 40))
def test_texts_that_are_cut_into_regions_are_still_spelled_whole(one, other, first, second):
    lines = "".join(f"line {number}\n" for number in range(60))
    before = one + lines + other
    after = other + lines[:first] + one + lines[first:-second] + one
    with patch.multiple(diff, _MAX_COUNTED=30, _ANCHOR=4, _CHUNK=8):
        spans = word_diff(before, after)
    assert "".join(text for kind, text in spans if kind != "added") == before
    assert "".join(text for kind, text in spans if kind != "removed") == after


@pytest.mark.parametrize("separator", ["\n", " "])
def test_changes_far_apart_in_a_huge_text_are_found_in_little_memory(separator):
    before = separator.join(f"word{number}" for number in range(1_000_000))
    after = before.replace("word1234" + separator, "first" + separator).replace(
        "word987654", "last"
    )
    tracemalloc.start()
    changed = [text for hunk in hunks(before, after) for kind, text in hunk if kind != "same"]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert changed == ["word1234", "first", "word987654", "last"]
    assert peak < 1.5 * len(before)


def test_messages_of_two_branches_that_differ_only_in_ids_are_counted_and_not_listed():
    def branch(tag, total):
        call = {"name": "look", "args": {"id": total}, "id": f"call-{tag}"}
        return {
            "messages": [
                {"type": "human", "content": "hi", "id": f"1{tag}"},
                {"type": "ai", "content": "", "id": f"2{tag}", "tool_calls": [call]},
                {"type": "tool", "content": "ok", "id": f"3{tag}", "tool_call_id": f"call-{tag}"},
            ]
        }

    (change,) = diff_states(branch("a", 1), branch("b", 2), fold_ids=True)
    assert [part.path[1:] for part in change.parts] == [(1, "tool_calls", 0, "args", "id")]
    assert change.new_ids == 2
    (change,) = diff_states(branch("a", 1), branch("b", 1), fold_ids=True)
    assert change.summary == "3 messages with new ids only"
