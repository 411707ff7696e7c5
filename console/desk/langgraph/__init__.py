"""Acting on a LangGraph app's threads, on LangGraph itself. Importing this imports LangGraph."""

from pausepoint.console.desk.langgraph.engine import LangGraphEngine
from pausepoint.console.desk.langgraph.savers import create_file, own_checkpointer

__all__ = ["LangGraphEngine", "create_file", "own_checkpointer"]
