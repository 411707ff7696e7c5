import asyncio

import pytest

from tests.engine.drivers import Driven


@pytest.fixture(params=["sync", "async"])
def run(request):
    """`run(graph)` is the graph with sync-looking calls, under each driver in turn."""
    if request.param == "sync":
        yield Driven
        return
    with asyncio.Runner() as loop:
        yield lambda graph: Driven(graph, loop)
