import copy
import inspect
import typing

import pytest

from pausepoint.engine import tuples


@pytest.fixture(params=[typing.NamedTuple, tuples.NamedTuple], ids=["standard", "ours"])
def base(request):
    return request.param


@pytest.fixture
def point(base):
    class Point(base):
        x: int
        y: int = 2
        cls: str = "near"

        @property
        def total(self):
            return self.x + self.y

    return Point


def test_a_field_is_given_by_place_or_by_name_or_has_its_default(point):
    assert point(1) == point(1, 2) == point(cls="near", x=1) == (1, 2, "near")
    assert (point(1, cls="far").cls, point(1, y=5).total) == ("far", 6)
    assert point._make(iter([1, 2, "near"])) == point(1)
    assert {point(1): "found"}[1, 2, "near"] == "found"


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), ((1, 2, 3, 4), {}), ((1,), {"x": 1}), ((1,), {"z": 1})]
)
def test_a_missing_extra_repeated_or_unknown_field_is_refused(point, values, named):
    with pytest.raises(TypeError):
        point(*values, **named)


def test_a_row_of_another_length_is_refused(point):
    with pytest.raises(TypeError):
        point._make([1, 2])


def test_its_signature_has_its_fields(point):
    parameters = inspect.signature(point).parameters.values()
    assert [*map(str, parameters)] == ["x: int", "y: int = 2", "cls: str = 'near'"]


def test_it_is_copied_and_never_changed(point):
    first = point(1)
    assert first._replace(y=3)._asdict() == {"x": 1, "y": 3, "cls": "near"}
    assert repr(copy.deepcopy(first)) == "Point(x=1, y=2, cls='near')"
    for name in ("x", "z"):
        with pytest.raises(AttributeError):
            setattr(first, name, 0)
    with pytest.raises((TypeError, ValueError)):
        first._replace(z=0)


def test_a_pattern_matches_its_class_and_its_fields(base, point):
    class Empty(base):
        pass

    assert Empty()._fields == ()
    match point(1):
        case Empty():
            pytest.fail("It is of another class.")
        case point(x, y):
            assert (x, y) == (1, 2)


def test_its_type_hints_are_its_fields_alone(point):
    assert typing.get_type_hints(point) == {"x": int, "y": int, "cls": str}
