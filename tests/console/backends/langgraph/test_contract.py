import pytest
from langgraph.graph import StateGraph
from langgraph.types import interrupt

from tests import servers
from tests.console.backends.contract import BackendContract
from tests.console.backends.graphs import contract_graphs
from tests.console.backends.langgraph.apps import App


class TestLangGraphBackend(BackendContract):
    @pytest.fixture(params=["sqlite", "postgres"])
    def open_backend(self, request, tmp_path):
        with App(servers.location(request.param, tmp_path)) as app:
            app.graph = contract_graphs(StateGraph, interrupt)
            yield app.backend
