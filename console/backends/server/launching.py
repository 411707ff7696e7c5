"""What a run is sent with, so that it goes on as the app had run the thread."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pausepoint.console.backends.server.connection import Json
from pausepoint.console.backends.server.threads import DECISION, ServerThread
from pausepoint.engine.checkpoint.threads import Breakpoints, Settings
from pausepoint.engine.constants import END, Config
from pausepoint.engine.proposals.breakpoints import Sides


def run_settings(thread: ServerThread | None, config: Config, context: Mapping[str, Any]) -> Json:
    """The server forgets a run's context, and refuses `configurable` beside one.

    It gives each of the two to the graph as the other, so both are sent as the context.
    """
    earlier = (thread.last_run.get("kwargs") or {}).get("context") if thread else None
    return {
        "config": {name: value for name, value in config.items() if name != "configurable"} or None,
        "context": {**(earlier or {}), **config["configurable"], **context} or None,
    }


def run_metadata(reviewer: str, token: str, settings: Settings) -> Json:
    """The next run reads the app's own breakpoints from here, since ours are added to them."""
    replaced = [list(names) if isinstance(names, tuple) else names for names in settings.replaced]
    return {"pausepoint_reviewer": reviewer, DECISION: {"token": token, "replaced": replaced}}


def run_breakpoints(compiled: Sides, wanted: Sides) -> Json:
    return {
        "interrupt_before": _passed(compiled[0], wanted[0]),
        "interrupt_after": _passed(compiled[1], wanted[1]),
    }


def _passed(compiled: Breakpoints, wanted: Breakpoints) -> str | list[str] | None:
    """A list replaces the graph's own. An empty one would leave them, so `END` stands for none."""
    if wanted == compiled:
        return None
    return "*" if wanted == "*" else [name for name in wanted if "/" not in name] or [END]
