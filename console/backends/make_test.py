"""A pytest file that runs the nodes of one recorded step again. `console.testing` supports it."""

from __future__ import annotations

import math
import re
from datetime import date, time
from decimal import Decimal
from typing import Any, Final
from uuid import UUID

from pausepoint.console.backends.catalog import Catalog
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.history import ancestry, parent_state
from pausepoint.console.review.log import awaits_another, in_effect
from pausepoint.console.review.requests import Place
from pausepoint.console.review.values import comparable, is_secret
from pausepoint.console.review.views import State, ThreadView
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.records import StoredObject, Unreadable, Write
from pausepoint.engine.checkpoint.secrets import MASK
from pausepoint.engine.constants import END, INPUT, MISSING, ROOT, START
from pausepoint.storage.codec import encode

_WIDTH: Final = 88
_BRACKETS: Final[dict[type, tuple[str, str]]] = {
    list: ("[", "]"),
    dict: ("{", "}"),
    tuple: ("(", ")"),
}
_PARSED: Final = {Decimal: "decimal.Decimal", UUID: "uuid.UUID"}


def make_test(backend: Backend, catalog: Catalog, thread_id: str, at: Place) -> str:
    view = backend.get_thread(thread_id)
    graph = catalog.owner(view.thread, view.nodes).loaded
    before, writes = _recorded_step(backend, view, at)
    ran = [task for task in before.tasks if writes is not None or not task.finished]
    nodes = [task.node for task in ran]
    tasks = [task.node if task.send is MISSING else (task.node, task.send) for task in ran]
    settings = view.thread.settings
    # What was never stored has to be filled in by hand.
    config = dict(settings.configurable) | dict.fromkeys(settings.withheld)
    options = {
        "subgraph": "/".join(node_path(before.ns)),
        "answers": _answers(backend, view, before),
        "context": dict.fromkeys(settings.context),
    }
    if before.values.get("__previous__") is not None:
        raise RequestError(
            "This run of the entrypoint starts from what an earlier one saved, which a test cannot "
            "give it. Choose the thread's first run with --checkpoint."
        )
    name = re.sub(r"\W+", "_", "_".join(dict.fromkeys(nodes)), flags=re.ASCII).lower()
    about = f"Step {before.step + 1} of thread {thread_id!r}, on its recorded input."
    body = [
        f"    config = {_source(config, 1)}",
        f"    graph = load_graph({graph.target!r}, config)",
        f"    state = {_source(before.values, 1)}",
        "    written = run_step(",
        "        graph,",
        f"        {_source(tasks, 2)},",
        "        state,",
        "        config=config,",
        *(f"        {key}={_source(value, 2)}," for key, value in options.items() if value),
        "    )",
    ]
    if writes is None:
        body += ["    # This step failed. Once it passes, say here what it should write."]
        body += ["    assert isinstance(written, list)"]
    else:
        body += [f"    assert written == {_source(comparable(writes), 1)}"]
    return _file(about, f"test_{name}_at_step_{before.step + 1}", "\n".join(body))


def _recorded_step(
    backend: Backend, view: ThreadView, at: Place
) -> tuple[State, list[Write] | None]:
    """The state that the step started from, and what it wrote unless it failed."""
    thread_id = view.thread_id
    state = backend.get_state(thread_id, at)
    if view.thread.status == "failed" and state.id == view.head.id and at.checkpoint_id is None:
        return state, None
    steps = (each for each in ancestry(backend, thread_id, state) if each.source == "loop")
    entry = next(steps, None)
    if entry and entry.id != state.id and at.checkpoint_id is None:
        state = backend.get_state(thread_id, Place(entry.ns, entry.id))
    before = parent_state(backend, thread_id, state)
    if not entry or entry.id != state.id or not before or before.next[:1] == (START,):
        raise RequestError(
            f"No node ran to reach this checkpoint of thread {thread_id!r}, or the one before it "
            "was pruned. Choose another with --checkpoint or --step."
        )
    writes = backend.get_writes(thread_id, entry)
    if START in before.values or INPUT in before.values:
        # What an entrypoint returned, under either engine's name for it.
        writes = [(ROOT, value) for key, value in writes if key in (ROOT, END)]
    return before, writes


def _answers(backend: Backend, view: ThreadView, before: State) -> list[Any]:
    """The last that each of the step's questions was given, in order."""
    answers: dict[str, Any] = {}
    entries = in_effect(backend.decisions(view.thread_id, values=True))
    for entry in reversed([each for each in entries if each.checkpoint_id == before.id]):
        if entry.action == "answer" and not awaits_another(entry):
            answers |= entry.after
    return [*answers.values()]


def _file(about: str, name: str, body: str) -> str:
    code = re.sub(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", "", body)
    modules = [each for each in ("datetime", "decimal", "uuid") if f"{each}." in code]
    helpers = [
        each for each in ("decode", "instance", "load_graph", "run_step") if f"{each}(" in code
    ]
    imports = "".join(f"import {each}\n" for each in modules) + "\n" * bool(modules)
    return (
        f"# {about}\n\n{imports}from pausepoint.console.testing import {', '.join(helpers)}\n\n\n"
        f"def {name}():\n{body}\n"
    )


def _source(value: Any, depth: int) -> str:
    """Python for a value. Stored names and text appear only as literals, and secrets not at all."""
    if is_secret(value):
        return f"instance('pydantic', 'SecretStr', value={MASK!r})"
    if isinstance(value, StoredObject):
        held = _source(value.fields["value"] if value.wraps else value.fields, depth)
        return f"instance({value.module!r}, {value.name!r}, {'value=' * value.wraps}{held})"
    if type(value) in _BRACKETS:
        return _container(value, depth)
    if isinstance(value, Unreadable):
        raise RequestError(f"A value of this step is {value.kind}, so no test can be made of it.")
    if type(value) is float and not math.isfinite(value):
        return f"float('{value}')"
    if type(value) in (str, bytes, int, float, bool, type(None)):
        return repr(value)
    if type(value) in _PARSED:
        return f"{_PARSED[type(value)]}('{value}')"
    if isinstance(value, date | time) and type(value).__module__ == "datetime":
        return f"datetime.{type(value).__name__}.fromisoformat('{value.isoformat()}')"
    if type(value) in (set, frozenset):
        return f"{type(value).__name__}({_container(sorted(value, key=repr), depth)})"
    return f"decode({encode(value)!r})"


def _container(value: Any, depth: int) -> str:
    if isinstance(value, dict):
        parts = [f"{_source(key, 0)}: {_source(part, depth + 1)}" for key, part in value.items()]
    else:
        parts = [_source(item, depth + 1) for item in value]
    opening, closing = _BRACKETS[type(value)]
    line = ", ".join(parts) + "," * (type(value) is tuple and len(parts) == 1)
    if len(line) + 4 * depth < _WIDTH - 20 and "\n" not in line:
        return f"{opening}{line}{closing}"
    indent = "    " * depth
    return "".join([opening, "\n", *(f"{indent}    {part},\n" for part in parts), indent, closing])
