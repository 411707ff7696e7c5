import pytest
from langgraph.graph import StateGraph
from langgraph.types import interrupt

from tests.console.backends.contract import BackendContract
from tests.console.backends.graphs import contract_graphs
from tests.console.backends.langgraph.apps import on_both_databases


@on_both_databases
class TestLangGraphBackend(BackendContract):
    @pytest.fixture
    def open_backend(self, app):
        app.graph = contract_graphs(StateGraph, interrupt)
        return app.backend
