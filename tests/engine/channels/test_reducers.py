import dataclasses
from collections import OrderedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pausepoint.engine.channels.reducers import accumulate_if_relevant, deduplicate, sliding_window
from pausepoint.engine.errors import InvalidUpdateError


@dataclasses.dataclass
class Hit:
    relevance: float


def test_a_sliding_window_keeps_the_newest_items():
    assert sliding_window(3)([1, 2], [3, 4]) == [2, 3, 4]
    assert sliding_window(2)([1, 2], "three") == [2, "three"]


@pytest.mark.parametrize("size", [0, -1, 1.5, "3"])
def test_a_window_that_could_hold_nothing_is_refused(size):
    with pytest.raises(ValueError, match="1 or more"):
        sliding_window(size)


items = st.recursive(
    st.sampled_from(
        [0, 1, 1.0, True, "a", None, b"a", bytearray(b"a"), {1}, frozenset({1}), Hit(1)]
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner)
        | st.dictionaries(st.sampled_from("ab"), inner)
        | st.dictionaries(st.just("a"), inner).map(OrderedDict)
    ),
    max_leaves=2,
)


@given(st.lists(items), st.lists(items))
def test_deduplicate_keeps_the_first_of_equal_items_whether_hashable_or_not(old, new):
    both = old + new
    expected = [item for place, item in enumerate(both) if item not in both[:place]]
    assert list(map(id, deduplicate(old, new))) == list(map(id, expected))


def test_only_new_items_above_the_threshold_are_kept():
    new = [{"relevance": 0.5}, {"relevance": 0.9}, Hit(0.7), Hit(0.1)]
    assert accumulate_if_relevant(0.5)([Hit(0)], new) == [Hit(0), {"relevance": 0.9}, Hit(0.7)]


@pytest.mark.parametrize("item", [{"score": 1}, {"relevance": "high"}, "text"])
def test_an_item_without_a_relevance_is_not_silently_dropped(item):
    with pytest.raises(InvalidUpdateError, match="`relevance`"):
        accumulate_if_relevant(0.5)([], [item])


@pytest.mark.parametrize(
    ("reducer", "name"),
    [
        (sliding_window(3), "sliding_window(3)"),
        (deduplicate, "deduplicate"),
        (accumulate_if_relevant(0.5), "accumulate_if_relevant(0.5)"),
    ],
)
def test_a_reducer_has_a_readable_name_and_leaves_its_lists_alone(reducer, name):
    old, new = [Hit(1)], [Hit(2)]
    assert reducer(old, new) == [Hit(1), Hit(2)]
    assert (old, new, reducer.__name__) == ([Hit(1)], [Hit(2)], name)
