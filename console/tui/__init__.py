"""The console: a Textual application over a `Backend`."""

import gc
import os
import sys
import threading
from collections.abc import Mapping, Sequence

from pausepoint.console.review.backend import Backend
from pausepoint.console.text import visible
from pausepoint.console.tui.output import reserving_the_terminal


def run_console(backend: Backend, columns: Mapping[str, Sequence[str]] | None = None) -> None:
    """Open the console on this terminal, and return when the reviewer quits.

    `columns` names, by graph, the fields that the inbox shows first.
    """
    # Starting up makes many objects and no garbage. The app collects again once it is drawn.
    gc.disable()
    import asyncio

    from pausepoint.console.tui.app import ConsoleApp

    gc.freeze()
    # A thread of Textual's writes each frame, and by default waits 5 ms for its turn to do so.
    sys.setswitchinterval(0.001)
    with reserving_the_terminal():
        app = ConsoleApp(backend, columns)
        # Textual's report of a crash prints local variables, and those hold the users' state.
        app.error_console.quiet = True
        # With a loop of its own, Textual does not wait for a read that hangs.
        app.run(loop=asyncio.new_event_loop())
    if any(run.cancelled for run in backend.runs.values()):
        # Python would wait at exit for a sync node that never returns.
        deadline = threading.Timer(2, os._exit, [0])
        deadline.daemon = True
        deadline.start()
    if app.return_code:
        import traceback

        crash = getattr(app, "_exception", None)
        raise SystemExit(visible("".join(traceback.format_exception(crash))))
