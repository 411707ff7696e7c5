import pytest

from tests.console.backends.langgraph.apps import App, ran


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    ran.clear()
    with App(tmp_path / "checkpoints.sqlite") as app:
        yield app
