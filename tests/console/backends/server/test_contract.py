import pytest

from tests.console.backends.contract import BackendContract


class TestServerBackend(BackendContract):
    @pytest.fixture
    def open_backend(self, server, connect):
        return lambda **options: connect(server.url, **options)
