"""The backend for a LangGraph server. It needs none of the app's code."""

from pausepoint.console.backends.server.backend import ServerBackend

__all__ = ["ServerBackend"]
