import re
from datetime import date
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel, Field, ValidationError, create_model

from pausepoint.console.review.errors import FieldError, RequestError
from pausepoint.console.review.forms import Form, check
from pausepoint.console.review.values import parse_json
from pausepoint.engine.errors import InvalidAnswerError


class Address(BaseModel):
    city: str


class Reply(BaseModel):
    decision: Literal["keep", "strike"]
    risk: int = Field(ge=1, le=5)
    address: Address
    urgent: bool = False
    comment: str | None = None
    parent: "Reply | None" = None


FORM = Form.of(Reply.model_json_schema())


def test_a_form_has_a_field_for_each_leaf_with_its_choices_and_bounds():
    assert [(".".join(field.path), field.kind) for field in FORM.fields] == [
        ("decision", "choice"),
        ("risk", "integer"),
        ("address.city", "text"),
        ("urgent", "choice"),
        ("comment", "text"),
        ("parent", "json"),
    ]
    assert FORM.fields[1].hint == "whole number, ≥ 1, ≤ 5"


def test_a_filled_form_gives_typed_nested_values_and_leaves_out_what_is_blank():
    value = FORM.read(["1", " 3 ", "007", "0", "", ""])
    assert value == {"decision": "strike", "risk": 3, "address": {"city": "007"}, "urgent": True}


@pytest.mark.parametrize("risk", ["", "high", "NaN", "9", "1.5"])
def test_a_bad_field_is_named(risk):
    with pytest.raises(FieldError) as refusal:
        check(FORM.read(["0", risk, "Oslo", "", "", ""]), FORM.schema)
    assert refusal.value.path == ("risk",)


def test_what_is_not_retyped_is_kept_exactly():
    arguments = {"to": "jo\x1b", "blank": "", "amount": 1.5, "cc": None}
    form = Form.like(arguments)
    texts = form.texts(arguments)
    texts[2] = "2"
    assert form.read(texts, arguments) == {**arguments, "amount": 2}


def test_a_schema_with_no_better_form_is_typed_as_json():
    for schema in ({"oneOf": [{"type": "array"}, {"type": "string"}]}, {"$ref": "#/missing"}):
        assert Form.of(schema).read(["[1]"]) == [1]


@pytest.mark.parametrize(
    ("kind", "field", "answers"),
    [
        (float, Field(multiple_of=0.01), [19.99, 19.999, 5]),
        (float, Field(ge=0, le=1), [float("nan"), 0.5, 2]),
        (str, Field(pattern=r"^\p{L}+$"), ["Zoë", "Z0e"]),
        (str, Field(pattern=r"^(\w+\s?)*$"), ["Approved by the finance department yesterday!"]),
        (str, Field(pattern=re.compile(r"^(?!x)\w$")), ["a", "x"]),
        (date, Field(), ["2027-01-02", "tomorrow", "2027-02-30"]),
    ],
)
def test_a_schema_takes_just_the_answers_that_its_model_takes(kind, field, answers):
    def takes(validate, refusal):
        try:
            validate()
        except refusal:
            return False
        return True

    model = create_model("Answer", x=(kind, field))
    for given in ({"x": each} for each in answers):
        by_model = takes(partial(model.model_validate, given), ValidationError)
        assert takes(partial(check, given, model.model_json_schema()), FieldError) == by_model


DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"enum": 5},
        {"pattern": "("},
        {"pattern": r"^(?=.)(\w+\s?)*$"},
        {"$ref": "#/title", "title": "No schema"},
        {"$defs": DOUBLING, "$ref": "#/$defs/0"},
    ],
)
def test_a_schema_that_cannot_be_checked_in_a_moment_is_refused(schema, monkeypatch):
    monkeypatch.setattr("pausepoint.engine.checkpoint.answers._PATTERN_SECONDS", 0.5)
    with pytest.raises(InvalidAnswerError, match="schema cannot be used"):
        check("Approved by the finance department yesterday!", schema)


def test_a_reference_to_a_file_is_not_followed(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with pytest.raises(InvalidAnswerError, match="cannot be used"):
        check(1, {"$ref": (tmp_path / "schema.json").as_uri()})


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("{'a': 1}", "double quotes .line 1, column 2"),
        ("[1,]", "comma"),
        ("```json", "fence"),
        ('{"a": 1, "a": 2}', "twice"),
        ("[" * 9999, "nested"),
        ("[" * 300 + "]" * 300, "nested"),
    ],
    ids=["quotes", "comma", "fence", "repeat", "endless", "deep"],
)
def test_bad_json_is_refused_with_its_cause(text, says):
    with pytest.raises(RequestError, match=says):
        parse_json(text)


@pytest.mark.parametrize("text", ['{"amount": NaN}', "[-Infinity]", "1e999"])
def test_a_number_that_is_not_finite_is_refused_before_it_can_pass_a_bound(text):
    with pytest.raises(RequestError, match="finite"):
        parse_json(text)
