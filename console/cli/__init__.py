"""The `pausepoint` command."""

import gc

# Importing makes many objects and no garbage, and looking for some would take a tenth of the time.
gc.disable()
try:
    from pausepoint.console.cli.program import main
finally:
    gc.freeze()
    gc.enable()

__all__ = ["main"]
