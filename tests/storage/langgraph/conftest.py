from tests.console.desk.langgraph.conftest import app

__all__ = ["app"]
