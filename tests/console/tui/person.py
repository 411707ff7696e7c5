"""Someone at a console, who presses keys and reads the screen."""

import asyncio
import time
from contextlib import asynccontextmanager

from textual import events

from pausepoint.console.tui.app import ConsoleApp
from pausepoint.console.tui.dialogs import Dialog
from pausepoint.console.tui.keys import DOUBLED

PATIENCE = 20


@asynccontextmanager
async def console(desk, size=(80, 24)):
    app = ConsoleApp(desk)
    async with app.run_test(size=size) as pilot:
        person = Person(app, pilot)
        await person.settle()
        yield person
    for run in desk.runs.values():
        run.settle()


class Person:
    def __init__(self, app, pilot):
        self.app, self.pilot, self.main = app, pilot, app.main
        self._approved = 0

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
        return self.main.detail.reading.review.thread_id

    async def press(self, *keys):
        for key in keys:
            if key in ("a", "."):
                await asyncio.sleep(max(0, self._approved + DOUBLED + 0.02 - time.monotonic()))
                self._approved = time.monotonic()
            self.hit(key)
            await self.settle()

    def hit(self, key):
        """Press a key without waiting for anything."""
        character = " " if key == "space" else key if len(key) == 1 else None
        self.app.post_message(events.Key("space" if key == " " else key, character))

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
            await self.pilot.pause(0.002)
            calm = calm + 1 if self._is_ready() else 0

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"It never happened:\n{self.screen}"
            await asyncio.sleep(0.02)
        await self.settle()

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.words or text in self.screen for text in texts))

    async def click(self, text, times=1):
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        await self.pilot.click(offset=(line.index(text) + 1, y), times=times)
        await self.settle()

    def _is_ready(self):
        top, main = self.app.screen, self.main
        if isinstance(top, Dialog):
            return not top._working and top._drawn_at <= time.monotonic()
        drawn = main.detail.reading is None or main.detail.drawn_at <= time.monotonic()
        waiting = main.actions.busy or main.actions._turn.locked() or main.detail._loading.locked()
        return top is not main or (drawn and not waiting)
