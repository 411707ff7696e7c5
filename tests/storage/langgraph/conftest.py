from tests.console.backends.langgraph.conftest import app

__all__ = ["app"]
