"""The `pausepoint` command."""

import gc

from pausepoint.console.startup import lasting_imports

with lasting_imports():
    from pausepoint.console.cli.program import main

# The graphs and their libraries are imported later. By default, every 700 new objects are searched.
gc.set_threshold(20_000)

__all__ = ["main"]
