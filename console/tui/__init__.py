"""The console: a Textual application over a `Desk`."""

from pausepoint.console.tui.app import ConsoleApp, run_console

__all__ = ["ConsoleApp", "run_console"]
