"""The `pausepoint` command."""

from pausepoint.console.cli.program import main

__all__ = ["main"]
