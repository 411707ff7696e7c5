from types import SimpleNamespace

import pytest

from pausepoint.engine.review.rebasing import rebased


def items(text):
    """The first letter of each word is its id."""
    return [SimpleNamespace(id=word[0], version=word[1:]) for word in text.split()]


@pytest.mark.parametrize(
    ("old", "new", "inner", "expected"),
    [
        ("a b", "a1 b", "a b c", "a1 b c"),
        ("a b", "s a b n", "a b c", "s a b c n"),
        ("a b", "a b1", "z b", "z b1"),
        ("a b", "b", "z a b", "z b"),
        ("a c", "a b c", "c z", "b c z"),
        ("a b", "a1 b", "z b", "z b"),
        ("a", "a c1", "a b c", "a b c1"),
        ("a", "a b", "a b1 b2", "a b b1 b2"),
    ],
)
def test_a_replacement_keeps_what_was_added_to_the_old_list(old, new, inner, expected):
    assert rebased(items(old), items(new), items(inner)) == items(expected)
