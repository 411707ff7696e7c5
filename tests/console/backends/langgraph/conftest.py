import pytest

from tests import servers
from tests.console.backends.langgraph.apps import App, ran


@pytest.fixture
def app(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    ran.clear()
    on_postgres = getattr(request, "param", None) == "postgres"
    location = (
        servers.server("postgres").new_url() if on_postgres else tmp_path / "checkpoints.sqlite"
    )
    with App(location) as app:
        yield app
