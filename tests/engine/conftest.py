import asyncio

import pytest

from pausepoint.engine.runtime import asyncio_driver
from tests.engine.drivers import Driven


async def complete_on_the_loop(run, make_steps):
    await asyncio_driver.let_streams_close()
    return await asyncio_driver.drive(make_steps(asyncio_driver.AsyncioDriver()))


@pytest.fixture(params=["sync", "async"])
def run(request, monkeypatch):
    """`run(graph)` is the graph with sync-looking calls, under each driver in turn."""
    if request.param == "sync":
        yield Driven
        return
    # `ainvoke` hands a graph with only sync nodes to the sync driver, which is tested already.
    monkeypatch.setattr(asyncio_driver, "complete", complete_on_the_loop)
    with asyncio.Runner() as loop:
        yield lambda graph: Driven(graph, loop)
