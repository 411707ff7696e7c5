"""The console: a Textual application over a `Desk`."""

import gc
import os
import threading

from pausepoint.console.desk import Desk
from pausepoint.console.tui.output import reserving_the_terminal


def run_console(desk: Desk) -> None:
    """Open the console on this terminal, and return when the reviewer quits."""
    # Starting up makes many objects and no garbage. The app collects again once it is drawn.
    gc.disable()
    import asyncio

    from pausepoint.console.tui.app import ConsoleApp

    gc.freeze()
    with reserving_the_terminal():
        app = ConsoleApp(desk)
        # With a loop of its own, Textual does not wait for a read that hangs.
        app.run(loop=asyncio.new_event_loop())
    if any(run.cancelled for run in desk.runs.values()):
        # Python would wait at exit for a sync node that never returns.
        deadline = threading.Timer(2, os._exit, [0])
        deadline.daemon = True
        deadline.start()
    if app.return_code:
        raise SystemExit(app.return_code)
