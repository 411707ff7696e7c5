import asyncio
import inspect

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(
        test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
    )
    return True


@pytest.fixture(autouse=True)
def messages_stay(monkeypatch):
    """On a busy machine, what the status line says could fade before a test has read it."""
    monkeypatch.setattr("pausepoint.console.tui.status._LINGER", 3_600)
