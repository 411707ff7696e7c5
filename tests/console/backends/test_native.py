import pytest

from pausepoint.engine import StateGraph, interrupt
from tests.console.backends.contract import BackendContract
from tests.console.backends.graphs import contract_graphs


class TestNativeBackend(BackendContract):
    @pytest.fixture
    def open_backend(self, office):
        office.graphs = contract_graphs(StateGraph, interrupt)
        return office.backend
