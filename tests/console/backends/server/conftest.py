from contextlib import ExitStack, closing

import pytest
from langgraph_sdk import get_sync_client

from pausepoint.console.backends.server import ServerBackend
from pausepoint.console.backends.server.connection import KEY_VARIABLES
from tests.console.backends.server import dev
from tests.console.backends.server.relay import Relay


@pytest.fixture(autouse=True)
def _without_the_developers_keys(monkeypatch):
    for variable in KEY_VARIABLES:
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def server():
    return dev.dev_server()


@pytest.fixture
def app(server):
    """The app's own client."""
    with get_sync_client(url=server.url, api_key=None) as client:
        yield client


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(closing(ServerBackend(url, **options)))


@pytest.fixture
def backend(server, connect):
    return connect(server.url, reviewer="kim")


@pytest.fixture
def relay():
    with Relay() as relay:
        yield relay
