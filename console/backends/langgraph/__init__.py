"""Acting on a LangGraph app's threads, on LangGraph itself. Only binding a graph imports that."""

from pausepoint.console.backends.langgraph.engine import LangGraphEngine, require_langgraph

__all__ = ["LangGraphEngine", "require_langgraph"]
