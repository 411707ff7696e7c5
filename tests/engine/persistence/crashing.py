"""A driver that runs everything on one thread, in a fixed order, and dies when told to."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from pausepoint.engine import ClaimLostError, GraphBubbleUp
from pausepoint.engine.api import calls
from pausepoint.engine.drivers.effects import CallAsync, CallOnThread, Io, Wait, Wakeup


class Power:
    """Counts node runs and writes. From the `lasts`-th on, nothing runs and nothing is stored.

    A death anywhere between two of them leaves the same behind as one just before the second.
    """

    def __init__(self, lasts):
        self.left = lasts
        self.is_cut = False

    def spend(self):
        self.is_cut = self.is_cut or self.left == 0
        self.left -= 1
        if self.is_cut:
            raise ClaimLostError("The process is dead.")

    def restore(self):
        self.left, self.is_cut = -1, False

    def guard(self, owner, *methods):
        """Make each call of these methods a point to die at."""

        def guarded(method):
            return lambda *args, **options: self.spend() or method(*args, **options)

        for name in methods:
            setattr(owner, name, guarded(getattr(owner, name)))
        return owner


@dataclass
class Worker:
    steps: Any
    result: Any = None
    error: BaseException | None = None
    wakeup: Wakeup | None = None
    finished: list = field(default_factory=list)
    """The nodes that it has finished since it last used the saver."""


class ScriptedDriver:
    """Gives each worker one effect in turn. The nodes must be async, and never suspend."""

    is_async = True

    def __init__(self, power):
        self.power = power
        self.workers = deque()
        self.saved = set()
        """The nodes whose worker went on to use the saver."""

    def wakeup(self):
        return Wakeup(lambda: None, None)

    def spawn(self, steps, jobs):
        self.workers.append(Worker(steps))

    def invoke(self, graph, input, config, **options):
        self.spawn(
            calls.steps_of(
                calls.new_run(graph, input, config, options, streams=False), input, self
            ),
            None,
        )
        while self.workers and not self.power.is_cut:
            self.current = self.workers.popleft()
            if self.advance(self.current):
                self.workers.append(self.current)
        while self.workers:
            self.workers.pop().steps.close()

    def advance(self, worker):
        if worker.wakeup is not None:
            if not worker.wakeup.is_set:
                return True
            worker.wakeup.is_set, worker.wakeup = False, None
        try:
            steps = worker.steps
            effect = steps.throw(worker.error) if worker.error else steps.send(worker.result)
        except StopIteration:
            return False
        worker.result = worker.error = None
        try:
            worker.result = self.carry_out(effect, worker)
        except (Exception, GraphBubbleUp) as error:
            worker.error = error
        return True

    def carry_out(self, effect, worker):
        if type(effect) is Wait:
            worker.wakeup = effect.wakeup
            return None
        if type(effect) is Io:
            result = effect.run()
            if not self.power.is_cut:
                self.saved.update(worker.finished)
            return result
        if type(effect) is CallOnThread:
            return effect.function()
        assert type(effect) is CallAsync
        try:
            effect.variables.run(effect.function(effect.argument, **effect.keywords).send, None)
        except StopIteration as end:
            return end.value
        raise AssertionError("A node suspended.")
