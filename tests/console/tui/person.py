"""Someone at a console, who presses keys and reads the screen."""

import asyncio
import time
from contextlib import asynccontextmanager
from itertools import accumulate

from textual import events
from textual.keys import _character_to_key

from pausepoint.console.tui.app import ConsoleApp
from pausepoint.console.tui.dialogs.dialog import Dialog
from pausepoint.console.tui.keys import REPEAT_DELAY

PATIENCE = 60
QUICK_RUN = 2


@asynccontextmanager
async def console(backend, size=(80, 24), *, import_hangs=False):
    app = ConsoleApp(backend)
    async with app.run_test(size=size) as pilot:
        person = Person(app, pilot, import_hangs)
        await person.settle()
        yield person
    for run in backend.runs.values():
        run.wait(PATIENCE)


class Person:
    def __init__(self, app, pilot, import_hangs):
        self.app, self.pilot, self.main = app, pilot, app.main
        self._import_hangs = import_hangs
        self._run_deadlines = {}

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def words(self):
        """The screen without frames and line breaks, pane by pane, so that a sentence is whole."""
        parts = [line.split("│") for line in self.lines]
        columns = [" ".join(line[at] for line in parts if at < len(line)) for at in range(8)]
        text = " ".join(columns).translate(dict.fromkeys(map(ord, "▌▏▐"), " "))
        return " ".join(text.split())

    @property
    def selected(self):
        return self.main.detail.view.thread_id

    async def press(self, *keys):
        for key in keys:
            # A person takes their time between keys. `hit` and `repeat` do not.
            keyboard = self.app.keyboard
            keyboard.last = keyboard.last._replace(at=keyboard.last.at - REPEAT_DELAY)
            self.hit(key)
            await self.settle()

    async def select(self, thread_id):
        await self.main.inbox.reload(thread_id)
        await self.until(lambda: self.selected == thread_id)

    def hit(self, key, at=None):
        """Press a key without waiting for anything."""
        character = " " if key == "space" else key if len(key) == 1 else None
        name = _character_to_key(key) if len(key) == 1 else key
        event = events.Key(name, character)
        event.time = at or event.time
        self.app.post_message(event)

    def repeat(self, key, start, gaps):
        """The repeats of a key, which the terminal delivered at these gaps from `start` on."""
        for at in accumulate(gaps):
            self.hit(key, start + at)

    async def type(self, text):
        for key in text:
            self.hit(key)
        await self.settle()

    async def retype(self, text):
        """Replace all that the focused field holds."""
        self.app.focused.clear()
        self.app.focused.insert(text)
        await self.settle()

    async def settle(self):
        """Wait until the console is ready for the next key."""
        calm = 0
        deadline = time.monotonic() + PATIENCE
        while calm < 2 and self.app.is_running and not self.app._exit:
            assert time.monotonic() < deadline, f"The console stays busy:\n{self.screen}"
            await self.pilot.pause(0.01)
            calm = calm + 1 if self._is_ready() else 0

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"It never happened:\n{self.screen}"
            await asyncio.sleep(0.05)
        await self.settle()

    async def sees(self, *texts):
        def shown():
            everything = f"{self.screen}\n{self.words}"
            return all(text in everything for text in texts)

        await self.until(shown)

    async def click(self, text, times=1):
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        await self.pilot.click(offset=(line.index(text) + 1, y), times=times)
        await self.settle()

    def _awaits_run(self):
        """A run gets time to stop and be shown. One that a test holds is waited for only once."""
        detail, now = self.main.detail, time.monotonic()
        run = detail.view and detail.backend.runs.get(detail.view.thread_id)
        if not run or (run.finished and detail.view.thread.status != "running"):
            return False
        return now < self._run_deadlines.setdefault(run, now + QUICK_RUN)

    def _is_ready(self):
        top, main = self.app.screen, self.main
        if self._awaits_run():
            return False
        if isinstance(top, Dialog):
            return not top.working and top.drawn_at <= time.monotonic()
        drawn = main.detail.reading is None or main.detail.drawn_at <= time.monotonic()
        jobs = [each for each in self.app.workers if each.name == "reporting"]
        loading = not self._import_hangs and not all(each.is_finished for each in jobs)
        return top is not main or (
            bool(main.query("FooterKey")) and drawn and not main.workspace.busy and not loading
        )
