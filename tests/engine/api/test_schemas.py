import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, NotRequired, TypeVar

import pytest
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel, Field, ValidationError
from typing_extensions import TypedDict

from pausepoint import engine
from tests.engine.peers import OURS, THREAD, Log, alike, logs, refused


class Typed(TypedDict):
    text: str
    log: Annotated[list[str], operator.add]
    extra: NotRequired[Annotated[int, operator.add]]


@dataclass
class Data:
    text: str
    log: Annotated[list[str], operator.add] = field(default_factory=list)
    extra: int = 3


class Model(BaseModel):
    text: str
    log: Annotated[list[str], operator.add] = []
    extra: int | None = None


class Question(TypedDict):
    text: str


class Answer(TypedDict):
    log: Annotated[list[str], operator.add]


@alike
def test_a_node_gets_the_state_as_its_class_and_the_caller_gets_a_dict(lib, run):
    for schema in (Typed, Data, Model):
        seen = []
        graph = run(lib.chain(schema, logs("a"), ("b", seen.append), saved=True))
        yield graph.invoke({"text": "hi", "unknown": 1}, THREAD), seen
        yield list(graph.get_state_history(THREAD))


@alike
def test_an_instance_of_the_state_class_is_input_and_a_node_may_return_one(lib, run):
    def shout(state):
        state.text = state.text.upper()
        return state

    for schema in (Data, Model):
        graph = run(lib.chain(schema, shout, saved=True))
        yield list(
            graph.stream(schema(text="a", log=["x"]), THREAD, stream_mode=["updates", "values"])
        )
        graph.update_state(THREAD, schema(text="edited"))
        yield graph.get_state(THREAD).values


@alike
def test_pydantic_state_is_validated_and_coerced_for_each_node(lib, run):
    class Address(BaseModel):
        city: str

    class Order(BaseModel):
        count: int = Field(gt=0)
        address: Address | None = None

    seen = []
    graph = run(lib.chain(Order, ("look", seen.append)))
    yield graph.invoke({"count": "2", "address": {"city": "Oslo"}}), seen
    yield refused(ValidationError, graph.invoke, {"count": 0})
    yield refused(ValidationError, graph.invoke, {})


@alike
def test_a_pydantic_state_may_have_aliases_and_computed_defaults(lib, run):
    class Order(BaseModel):
        model_config = {"populate_by_name": True, "extra": "forbid"}
        item_name: str = Field(alias="itemName")
        tags: Annotated[list[str], operator.add] = Field(default_factory=list)

    graph = run(lib.chain(Order, ("tag", lambda state: {"tags": [state.item_name]})))
    yield graph.invoke({"item_name": "tea"})
    yield graph.invoke(Order(itemName="tea"))


@alike
def test_the_state_may_be_one_value(lib, run):
    for schema, first, node in (
        (int, 1, lambda n: n + 1),
        (str, "", lambda text: text + "!"),
        (dict, {"a": 1}, lambda state: {"b": state["a"]}),
        (dict[str, Any], {"a": 1}, lambda state: {**state, "b": 2}),
        (Annotated[list, operator.add], [1], lambda items: [len(items)]),
    ):
        graph = run(lib.chain(schema, ("a", node), ("b", lambda state: None), saved=True))
        yield list(graph.stream(first, THREAD, stream_mode=["values", "updates"]))
        yield graph.invoke(first, THREAD)
        graph.update_state(THREAD, first, "a")
        yield [(each.values, each.next) for each in graph.get_state_history(THREAD)]


@pytest.mark.parametrize(("first", "answer"), [({"a": 1}, {"b": 2}), ("x", "y")])
def test_a_state_of_one_value_can_ask_a_question(run, first, answer):
    graph = run(OURS.chain(type(first), ("ask", engine.interrupt), saved=True))
    assert graph.invoke(first, THREAD)["__interrupt__"][0].value == first
    assert graph.invoke(engine.Command(resume=answer), THREAD) == answer


@alike
def test_input_and_output_schemas_narrow_what_goes_in_and_comes_out(lib, run):
    builder = lib.StateGraph(Typed, input_schema=Question, output_schema=Answer)
    graph = run(
        lib.chain(builder, ("a", lambda s: {"log": [str(sorted(s))], "extra": 2}), saved=True)
    )
    yield graph.invoke({"text": "q", "log": ["dropped"]}, THREAD)
    yield list(graph.stream({"text": "q"}, THREAD, stream_mode=["values", "updates"]))
    yield graph.invoke({"text": "q"}, THREAD, stream_mode="updates")
    yield graph.get_state(THREAD).values


@alike
def test_a_node_reads_the_keys_of_its_own_schema_and_may_add_private_ones(lib, run):
    class Private(TypedDict):
        secret: str

    def hide(state: Question) -> Private:
        return {"secret": str(state)}

    def reveal(state: Private):
        return {"log": [str(state)]}

    graph = lib.chain(Log, hide, reveal, saved=True)
    yield run(graph).invoke({"text": "q", "log": ["x"]}, THREAD)
    yield list(run(graph).stream({"text": "q"}, THREAD, stream_mode="values"))
    yield run(graph).get_state(THREAD).values
    builder = lib.StateGraph(Log).add_node("a", lambda s: {"log": [repr(s)]}, input_schema=Data)
    yield run(builder.set_entry_point("a").compile()).invoke({"text": "q"})


@alike
def test_annotations_may_be_strings_and_classes_may_inherit_or_be_generic(lib, run):
    Item = TypeVar("Item")

    class Postponed(Question, total=False):
        log: "Annotated[list[str], operator.add]"

    class Box(TypedDict, Generic[Item]):
        text: Item
        log: Annotated[list[Item], operator.add]

    def look(state: "Question", config: "RunnableConfig") -> "dict":
        return {"log": [str(state), config["metadata"]["langgraph_node"]]}

    for schema in (Postponed, Box):
        yield run(lib.chain(schema, look)).invoke({"text": "q", "log": ["x"]})


@alike
def test_a_key_cannot_have_two_reducers_or_a_reducer_of_one_argument(lib, run):
    class Other(TypedDict):
        log: Annotated[list, operator.or_]

    class Unary(TypedDict):
        log: Annotated[list, lambda new: new]

    yield refused(ValueError, lib.StateGraph, Log, input_schema=Other)
    yield refused(ValueError, lib.StateGraph, Unary)


@alike
def test_a_description_in_annotated_is_not_a_reducer(lib, run):
    class Described(TypedDict):
        text: Annotated[str, "what was said"]
        count: Annotated[int, Field(description="how often")]
        log: Annotated[Sequence[str], "steps", operator.add]

    graph = run(lib.chain(Described, ("a", lambda s: {"text": "b", "count": 2, "log": ["b"]})))
    yield graph.invoke({"text": "a", "count": 1, "log": ["a"]})


@alike
def test_empty_input_and_empty_updates_are_allowed(lib, run):
    graph = run(lib.chain(Question, ("a", lambda s: {}), ("b", lambda s: None)))
    yield graph.invoke({})
    yield list(graph.stream({}, stream_mode=["values", "updates"]))
    yield graph.invoke({"text": None})
    yield refused(lib.EmptyInputError, graph.invoke, None)
    yield refused(lib.InvalidUpdateError, graph.invoke, "text")
    yield refused(lib.InvalidUpdateError, run(lib.chain(Log, ("a", lambda s: "x"))).invoke, {})


@alike
def test_json_schemas_describe_input_output_and_context(lib, run):
    for schema in (Typed, Model):
        graph = lib.chain(schema, logs("a"))
        yield graph.get_input_jsonschema(), graph.get_output_jsonschema()
        yield graph.get_context_jsonschema()
    for context in (Question, Data, Model):
        builder = lib.StateGraph(Typed, context, input_schema=Question, output_schema=Answer)
        graph = lib.chain(builder, logs("a"), name="Desk")
        yield graph.get_input_jsonschema(), graph.get_output_jsonschema()
        yield graph.get_context_jsonschema()


def test_a_dataclass_or_a_single_value_has_a_json_schema_too():
    described = OURS.chain(Data, logs("a")).get_input_jsonschema()
    assert (described["title"], described["required"]) == ("Data", ["text"])
    assert described["properties"]["extra"] == {"default": 3, "title": "Extra", "type": "integer"}
    described = OURS.chain(int, logs("a")).get_output_jsonschema()
    assert described == {"title": "LangGraphOutput", "type": "integer"}
