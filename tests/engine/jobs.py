"""One thread of one graph, seen as its reviewer sees it."""

from contextlib import contextmanager

from pausepoint.engine import START, Command, Send, StateGraph, interrupt
from tests.engine.drivers import EitherWay, State, line, thread


def as_node(builder, **options):
    return line(sub=builder.compile(**options))


def called(builder, **options):
    graph = builder.compile(**options)

    def sub(state):
        result = graph.invoke(state)
        return {**result, "log": result["log"][len(state["log"]) :]}

    return line(sub=sub)


def sent(builder, **options):
    outer = StateGraph(State).add_node("sub", builder.compile(**options))
    return outer.add_conditional_edges(START, lambda state: [Send("sub", state)], ["sub"])


NESTINGS = {
    "node": as_node,
    "called": called,
    "sent": sent,
    "deep": lambda builder, **options: as_node(as_node(builder, **options)),
    "remembering": lambda builder, **options: as_node(builder, checkpointer=True, **options),
}
"""The ways to put a graph inside another."""


def under_way(snapshot):
    return [task.state for task in snapshot.tasks if task.state and task.result is None]


class Job:
    """Each call gets its saver from `open_saver`, so nothing need be carried between calls."""

    def __init__(self, graph, run, open_saver, name="t"):
        self.graph, self.run, self.open_saver, self.name = graph, run, open_saver, name
        self.config = thread(name)

    @contextmanager
    def opened(self):
        with self.open_saver() as saver:
            yield self.run(self.graph.copy({"checkpointer": saver}))

    def call(self, name, *args, **options):
        with self.opened() as graph:
            return getattr(graph, name)(*args, **options)

    def start(self, input=None, **options):
        self.call("invoke", {"log": []} if input is None else input, self.config, **options)
        return self

    def resume(self, at=None, **options):
        return self.call("invoke", None, at or self.config, **options)

    def answer(self, value, at=None, **options):
        return self.call("invoke", Command(resume=value), at or self.config, **options)

    def answer_to(self, question, value, **options):
        return self.answer({self.questions[question]: value}, **options)

    def edit(self, values, as_node=None, at=None, **options):
        """Edits the innermost graph that is paused, unless `at` names another place."""
        return self.call("update_state", at or self.inner, values, as_node, **options)

    def reject(self, note=None, **options):
        return self.call("reject", self.config, note, **options)

    def fork(self, name, at=None):
        self.call("fork", at or self.config, name)
        return Job(self.graph, self.run, self.open_saver, name)

    def history(self, at=None):
        return self.call("get_state_history", at or self.config)

    def before(self, node, at=None):
        """The config of the oldest checkpoint at which `node` was pending."""
        return [each for each in self.history(at) if node in each.next][-1].config

    @property
    def inner(self):
        config = self.config
        while inside := under_way(self.call("get_state", config)):
            if self.call("get_state", inside[0]).created_at is None:
                break
            config = inside[0]
        return config

    @property
    def state(self):
        return self.call("get_state", self.config)

    @property
    def inner_state(self):
        return self.call("get_state", self.inner)

    @property
    def thread(self):
        return self.call("get_thread", self.config)

    @property
    def status(self):
        return self.thread.status

    @property
    def pause(self):
        return self.call("get_pause", self.config)

    @property
    def questions(self):
        return {each.value: each.id for each in self.state.interrupts}

    @property
    def decisions(self):
        return self.call("get_decisions", self.config)[::-1]

    @property
    def actions(self):
        return [decision.action for decision in self.decisions]

    @contextmanager
    def unchanged(self):
        before = self.thread, self.history(), self.decisions
        yield
        assert (self.thread, self.history(), self.decisions) == before


class Nodes:
    """Makes nodes, and notes in `ran` each time that one of them starts."""

    def __init__(self):
        self.ran = []

    def does(self, name, then=None):
        def node(state):
            self.ran.append(name)
            return then(state) if then else {"log": [name]}

        return EitherWay(node)

    def says(self, *names):
        return {name: self.does(name) for name in names}

    def asks(self, name):
        return self.does(name, lambda state: {"log": [f"{name}={interrupt(name)}"]})

    def publishes(self):
        return self.does("publish", lambda state: {"log": [f"published {state.get('text')}"]})

    def fails_once(self, name, then=None):
        failures = [ConnectionError("the mail server is down")]

        def attempt(state):
            update = then(state) if then else {"log": [name]}
            if failures:
                raise failures.pop()
            return update

        return self.does(name, attempt)
